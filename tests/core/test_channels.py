import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError
from inion.core.channels import canonicalize_name, canonicalize_names, match_channels

SITES = ["Fp1", "Fpz", "AFz", "F3", "FCz", "C3", "Cz", "T7", "TP10", "POz", "PO7", "Oz", "FFC1h"]
VENDORS = [
    "{}",
    "EEG {}-REF",
    "EEG {}",
    "{}..",
    "{}-LE",
    "EEG.{}",
    " {} ",
    "{} (uV)",
    "{}:AVG",
    "RAW_{}",
    "EEG({})",
]
montages = st.lists(st.sampled_from(SITES), min_size=2, unique=True)


@given(montages, st.sampled_from(VENDORS), st.sampled_from([str, str.upper, str.lower]))
def test_vendor_spellings_give_standard_name(sites, vendor, case):
    assert canonicalize_names([vendor.format(case(site)) for site in sites]) == sites


@given(montages, st.sampled_from(["{}-A1", "{}-M2", "{}-Pz", "{}-A1A2", "{}-Vref", "Amp1_{}"]))
def test_shared_reference_or_prefix_is_dropped(sites, vendor):
    assert canonicalize_names([vendor.format(site) for site in sites]) == sites


@given(st.text(max_size=20))
def test_canonicalization_is_idempotent(label):
    name = canonicalize_name(label)
    assert canonicalize_name(name) == name


def test_zero_typed_for_o_is_corrected():
    assert canonicalize_names(["P07", "01", "0z", "Cz"]) == ["PO7", "O1", "Oz", "Cz"]
    assert canonicalize_names(["01", "02", "03"]) == ["01", "02", "03"]


def test_old_names_become_new_ones():
    assert canonicalize_names(["T3", "EEG T4-REF", "t5", "T6"]) == ["T7", "T8", "P7", "P8"]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["EEG FPZ-CZ", "EEG Pz-Oz"], ["Fpz-Cz", "Pz-Oz"]),
        (["EEG Fpz-Cz"], ["Fpz-Cz"]),
        (["FP1-F7", "F7-T3"], ["Fp1-F7", "F7-T7"]),
        (["C3-A2", "C4-A1"], ["C3-A2", "C4-A1"]),
    ],
)
def test_bipolar_channels_stay_bipolar(labels, names):
    assert canonicalize_names(labels) == names


def test_channels_match_in_any_order_and_spelling():
    assert match_channels(["T7", "Oz", "C3"], ["C3-A2", "OZ", "Fz", "T3"]) == [3, 1, 0]


@pytest.mark.parametrize(
    ("needed", "available"), [(["Fpz"], ["Fpz-Cz"]), (["Oz"], ["Fz"]), (["C3-A1", "C3-A2"], ["C3"])]
)
def test_missing_channel_is_named(needed, available):
    with pytest.raises(InionError, match=f"night.edf lacks {needed[-1]}; it has {available[0]}"):
        match_channels(needed, available, "night.edf")
