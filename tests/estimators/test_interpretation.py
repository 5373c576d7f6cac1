"""Class patterns and permutation importance recover a known effect."""

import numpy as np
import pytest

import inion

NAMES, TIMES = ["C3", "Cz", "Oz", "Pz"], np.arange(128) / 128


def make_trials(waveform):
    """Return noise trials, with `waveform` added to Pz in every other trial."""
    X = np.random.default_rng(0).normal(0, 5, (120, 4, 128))
    X[::2, 3] += waveform
    return X, ["with", "without"] * 60


@pytest.mark.parametrize("kind", ["mean", "haufe"])
def test_evoked_pattern_peaks_at_simulated_response(kind, tmp_path):
    X, y = make_trials(8 * np.exp(-(((TIMES - 0.34) / 0.04) ** 2)))
    inion.Decoder("erp").fit(X, y, sfreq=128, ch_names=NAMES).save(tmp_path / "m.inion")
    evoked = inion.load(tmp_path / "m.inion").patterns(kind)["with"]
    channel, latency, volts = evoked.get_peak(return_amplitude=True)
    assert (channel, latency) == ("Pz", pytest.approx(0.34, abs=0.03))
    assert 2e-6 < volts < 9e-6 and evoked.get_montage() is not None


def test_spectra_and_importance_locate_simulated_rhythm():
    X, y = make_trials(6 * np.sin(2 * np.pi * 10 * TIMES) * (TIMES >= 0.5))
    decoder = inion.Decoder("mi", "riemann", tmin=0).fit(X, y, sfreq=128, ch_names=NAMES)
    spectrum = decoder.patterns("haufe")["with"]
    channel, frequency = np.unravel_index(spectrum.get_data().argmax(), spectrum.shape)
    assert (spectrum.ch_names[channel], spectrum.freqs[frequency]) == (
        "Pz",
        pytest.approx(10, abs=1),
    )
    table = decoder.importance(X, y)
    best = table.loc[table.groupby("kind")["importance"].idxmax()].set_index("kind")["part"]
    assert (best["channel"], best["band"]) == ("Pz", "8-13 Hz")
    assert float(best["time"].partition("-")[0]) >= 0.5
