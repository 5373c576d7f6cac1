import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion.nn.encoders.channel_matching import assign_one_to_one, describe_matches, match_nearest
from inion.nn.encoders.input_signal import PreprocessingConfig

SET_19 = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2".split()  # noqa: SIM905


def make_sines(sfreq, *frequencies):
    time = np.arange(round(6 * sfreq)) / sfreq
    return sum(np.sin(2 * np.pi * frequency * time) for frequency in frequencies)[None, None]


@given(st.sampled_from([125, 128, 160, 250, 256, 499.7, 2048]), st.floats(1e-6, 1e6))
def test_output_is_invariant_to_sfreq_scale_and_offset(sfreq, scale):
    output = PreprocessingConfig(256)(scale * (make_sines(sfreq, 7, 23) + 100), sfreq)
    assert output.shape == (1, 1, 1536)
    np.testing.assert_allclose(
        output[..., 256:-256], make_sines(256, 7, 23)[..., 256:-256], atol=0.03
    )


def test_line_noise_and_drift_are_removed():
    output = PreprocessingConfig(128)(make_sines(500, 10) + 3 * make_sines(500, 0.05, 50), 500)[
        0, 0, 128:-128
    ]
    assert np.corrcoef(output, make_sines(128, 10)[0, 0, 128:-128])[0, 1] > 0.995


def test_whitening_gain_increases_with_frequency():
    output = PreprocessingConfig(256, whitening=2.0)(make_sines(256, 10, 30), 256)[0, 0, 256:-256]
    spectrum = np.abs(np.fft.rfft(output))
    assert spectrum[120] / spectrum[40] == pytest.approx(2.9, abs=0.1)


@pytest.mark.parametrize(("n_channels", "referenced"), [(3, False), (8, True)])
def test_average_reference_requires_eight_channels(n_channels, referenced):
    output = PreprocessingConfig(128)(
        np.random.default_rng(0).normal(size=(2, n_channels, 40)), 128
    )
    assert np.allclose(output.mean(axis=1), 0) == referenced


def test_channels_match_by_name_then_position_then_unused():
    names = ["C3", "PO7", "Fpz-Cz", "lead 7"]
    matches = match_nearest(names, SET_19)
    assert matches == {"C3": "C3", "PO7": "O1", "Fpz-Cz": "Fz", "lead 7": "Fp1"}
    description = describe_matches(names, matches)
    assert (
        "1 by name (C3)" in description
        and "PO7 as O1" in description
        and "lead 7 as Fp1" in description
    )


@given(st.permutations(["O1", "Oz", "O2", "POz", "PO3", "x"]))
def test_assignment_is_injective_and_order_invariant(names):
    matches = assign_one_to_one(names, SET_19)
    assert len(set(matches.values())) == 6 and matches == assign_one_to_one(sorted(names), SET_19)
    assert (matches["O1"], matches["O2"]) == ("O1", "O2")


@pytest.mark.parametrize("line_frequency", [50, 60])
def test_line_noise_is_removed_at_window_edges(line_frequency):
    preprocess, clean = (
        PreprocessingConfig(256, high=45, whitening=2.0),
        make_sines(250, 10)[..., 7:290],
    )
    noisy = clean + 10 * make_sines(250, line_frequency)[..., 7:290]
    np.testing.assert_allclose(preprocess(noisy, 250), preprocess(clean, 250), atol=1e-6)
