"""Code-modulated VEP: codes, the response model and the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from simulated import as_arrays, compute_decision_accuracy

import inion
from inion.exporting.runtime import open_decoder
from inion.io.simulation import CODES, KEYPAD, Observer
from inion.methods.base import OnlineTrial
from inion.paradigms.stimuli import Stimulus, generate_gold_codes

SFREQ = 128


def simulate_cvep(n_blocks, seed=0, **options):
    return inion.simulate("cvep", n_blocks, seed=seed, sfreq=SFREQ, **options)


def fit_decoder(data, stimuli=CODES, **options):
    return inion.Decoder("cvep", stimuli=stimuli, adapt=False, **options).fit(data)


def test_code_repeats_cyclically():
    stimulus = Stimulus(code="0110", refresh_rate=50)
    assert stimulus.frames(6).tolist() == [0, 1, 1, 0, 0, 1]
    np.testing.assert_allclose(stimulus.edges(0.13) * 50, [1, 3, 5])


def test_gold_codes_are_nearly_orthogonal_with_short_runs():
    codes = generate_gold_codes(63)
    signs = 2 * np.array([list(map(int, code)) for code in codes]) - 1
    assert np.abs(signs @ signs.T - 126 * np.eye(63)).max() <= 2
    assert not any("000" in code or "111" in code for code in codes)


def test_uncalibrated_codes_are_decoded_early():
    calibrated_codes = dict(list(CODES.items())[:4])
    table = fit_decoder(simulate_cvep(1, stimuli=calibrated_codes), dynamic=True).decide(
        simulate_cvep(2, seed=1)
    )
    assert compute_decision_accuracy(table[~table["label"].isin(calibrated_codes)]) > 0.9
    assert table["seconds"].mean() < 1


def test_shifts_of_one_code_are_discriminated():
    code = generate_gold_codes(1)[0]
    keys = {f"k{k}": Stimulus(code=code[k:] + code[:k], refresh_rate=60) for k in range(0, 24, 4)}
    decoder = fit_decoder(simulate_cvep(1, stimuli=keys), keys, window=1.0)
    assert decoder.score(simulate_cvep(2, seed=1, stimuli=keys)) > 0.9


def test_idle_trials_give_no_command():
    decoder = fit_decoder(simulate_cvep(1), idle="rest", window=1.0)
    assert compute_decision_accuracy(decoder.decide(simulate_cvep(2, seed=1, idle="rest"))) > 0.9


@pytest.mark.parametrize(("silent_from", "expected"), [(None, 2.2), (1.0, 1.0)])
def test_template_length_matches_response_duration(silent_from, expected):
    X, y = as_arrays(simulate_cvep(1), 2.2)
    if silent_from:
        X[..., SFREQ:] = as_arrays(simulate_cvep(1, signal=0), 2.2)[0][..., SFREQ:]
    decoder = inion.Decoder("cvep", "response", stimuli=CODES, window=0.5).fit(X, y, sfreq=SFREQ)
    assert decoder.model_.method.templates_.shape[-1] / SFREQ == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("paradigm", "stimuli", "advice"), [("ssvep", CODES, "cvep"), ("cvep", KEYPAD, "ssvep")]
)
def test_mismatched_stimulus_table_error_names_paradigm(paradigm, stimuli, advice):
    with pytest.raises(inion.InionError, match=f'`paradigm="{advice}"`'):
        inion.Decoder(paradigm, stimuli=stimuli).fit(simulate_cvep(1))


class TestObserver:
    def simulate_response(self, frames, chunk, paradigm="cvep", **options):
        simulator = Observer(paradigm, sfreq=SFREQ, **options)
        times = np.arange(len(frames)) / 60
        starts = range(0, len(frames), chunk)
        chunks = [(times[start : start + chunk], frames[start : start + chunk]) for start in starts]
        return np.hstack([simulator.see(t, lit, t[-1] + 1 / 60) for t, lit in chunks])

    @pytest.mark.parametrize("paradigm", ["cvep", "erp"])
    def test_output_is_chunk_invariant(self, paradigm):
        frames = np.random.default_rng(0).random(600) < 0.05
        expected = self.simulate_response(frames, 600, paradigm)
        assert expected.shape == (8, 10 * SFREQ)
        np.testing.assert_allclose(self.simulate_response(frames, 7, paradigm), expected, atol=1e-9)

    def test_output_is_decoded_by_simulated_calibration(self):
        decoder = fit_decoder(simulate_cvep(1), window=1.0)
        X = [
            self.simulate_response(stimulus.frames(60), 3, seed=k)
            for k, stimulus in enumerate(CODES.values())
        ]
        assert decoder.predict(np.array(X)).tolist() == list(CODES)


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_model_exports_with_or_without_calibration(is_calibrated, tmp_path):
    pytest.importorskip("onnxruntime")
    decoder, test = inion.Decoder("cvep", stimuli=CODES, window=0.5), simulate_cvep(1, seed=1)
    if is_calibrated:
        decoder.fit(simulate_cvep(1))
    else:
        method = decoder.start(SFREQ, test.ch_names).model_.method
        trial = OnlineTrial(as_arrays(test, 0.5)[0][0], np.full(12, 1 / 12))
        decoder.model_ = replace(decoder.model_, method=method.adapted(trial))
    inion.export(decoder, tmp_path / "model.onnx")
    actual = open_decoder(tmp_path / "model.onnx").predict_proba(test)
    np.testing.assert_allclose(actual, decoder.predict_proba(test, adapt=False), atol=1e-3)
