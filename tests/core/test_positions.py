import numpy as np

from inion.core.channels import get_channel_positions


def test_positions_match_electrode_names():
    c3, c4, fz, oz, unknown = get_channel_positions(["C3", "EEG C4-A1", "Fz", "Oz", "EXG 1"])
    assert c3[0] < -0.05 < 0.05 < c4[0]
    assert oz[1] < -0.1 < 0.05 < fz[1]
    assert np.isnan(unknown).all()


def test_bipolar_channel_lies_on_scalp_between_its_electrodes():
    channel, between = get_channel_positions(["Fz-Pz", "Cz"])
    assert np.linalg.norm(channel - between) < 0.015


def test_lettered_montage_has_no_standard_sites():
    assert np.isnan(
        get_channel_positions([f"{row}{i}" for row in "ABC" for i in range(1, 5)])
    ).all()
