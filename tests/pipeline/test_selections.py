"""P300 selections, offline and live, on a simulated 6 by 6 speller."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import inion
from inion.pipeline.policies.flash_evidence import compute_log_bayes_factors
from inion.pipeline.policy_config import SelectionConfig

SYMBOLS = list("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789")
GRID = np.reshape(SYMBOLS, (6, 6))
LINES = [" ".join(line) for line in (*GRID, *GRID.T)]


@cache
def simulate_spelling(text, seed=1, signal=1.0):
    """48 flashes a letter."""
    recording = inion.simulate("erp", len(text), seed=seed, sfreq=128, signal=signal)
    events, flashed = recording.events, []
    for letter, labels in zip(text, events.label.reshape(len(text), -1), strict=True):
        lines = {True: [], False: []}
        for line in LINES * 4:
            lines[letter in line].append(line)
        flashed += [lines[label == "target"].pop() for label in labels]
    details = {"flashed": np.array(flashed), "selection": 1 + np.arange(len(events)) // 48}
    return replace(recording, events=replace(events, details=details))


def replace_event_columns(recording, **columns):
    label = columns.pop("label", recording.events.label)
    events = replace(recording.events, label=label, details=recording.events.details | columns)
    return replace(recording, events=events)


@pytest.fixture(scope="module")
def decoder():
    return inion.Decoder("erp", "toeplitz").fit(simulate_spelling("CAL1", seed=0))


def stream_flashes(live, recording, size, marker_advance=0):
    """Stream `recording`, with each flash marker `marker_advance` samples before its signal."""
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    events, selections, row = recording.events, [], 0
    for start in range(0, recording.n_times, size):
        while row < len(events) and events.sample[row] < start + size + marker_advance:
            details = (events.details[name][row] for name in ("flashed", "selection"))
            selections += live.flash(*details, events.onset[row])
            row += 1
        selections += live.push(samples[:, start : start + size])
    return selections + live.flush()


def test_selections_stop_early_and_ignore_labels(decoder):
    recording = simulate_spelling("HI5")
    table = decoder.select(recording)
    columns = ["selection", "label", "predicted", "confidence", "seconds", "n_flashes", "reason"]
    assert list(table) == columns
    assert "".join(table["label"]) == "".join(table["predicted"]) == "HI5"
    assert table["n_flashes"].mean() < 45
    np.testing.assert_allclose(table["seconds"], 0.2 * (table["n_flashes"] - 1) + 0.8, atol=0.02)
    unlabelled = decoder.select(replace_event_columns(recording, label=np.full(144, "flash")))
    pd.testing.assert_frame_equal(unlabelled, table.assign(label=""))
    assert (decoder.select(recording, threshold=1, adapt=False)["n_flashes"] == 48).all()


@settings(max_examples=3)
@given(size=st.integers(5, 5000), early=st.sampled_from([-200, 0, 900]))
def test_live_selections_equal_offline_for_any_chunking(decoder, size, early):
    recording, threshold = simulate_spelling("OK", signal=0.7), 0.97
    table = decoder.select(recording, threshold)
    selections = stream_flashes(
        inion.LiveSelector(decoder, threshold=threshold), recording, size, early
    )
    assert [(item.selection, item.predicted, item.n_flashes) for item in selections] == list(
        table[["selection", "predicted", "n_flashes"]].itertuples(index=False, name=None)
    )
    np.testing.assert_allclose(
        [item.confidence for item in selections], table["confidence"], atol=1e-6
    )


def test_prior_reduces_flashes_without_excluding_symbols_or_training_model(decoder):
    recording, histories = simulate_spelling("HI5"), []

    def get_true_prior(history):
        histories.append(history)
        return {"HI5"[len(history)]: 1.0}

    uniform, informed = (
        decoder.select(recording, symbols=SYMBOLS, prior=p) for p in (None, get_true_prior)
    )
    assert informed["n_flashes"].sum() < uniform["n_flashes"].sum() and histories[-1] == ("H", "I")
    misled = decoder.select(simulate_spelling("HI5", signal=2.0), prior=lambda history: {"Z": 1.0})
    assert "".join(misled["predicted"]) == "HI5"
    selectors = [
        inion.LiveSelector(decoder, threshold=1, prior=p) for p in (None, lambda _: {"Z": 1})
    ]
    for live in selectors:
        stream_flashes(live, simulate_spelling("OK", signal=0.7), 500)
    first, second = (live.model.method.weights_ for live in selectors)
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, decoder.model_.method.weights_)


def test_prior_issues_no_command_in_idle_state(decoder):
    live = inion.LiveSelector(decoder, symbols=SYMBOLS, prior=lambda _: {"E": 1.0}, adapt=False)
    selections = stream_flashes(live, simulate_spelling("AAAA", signal=0.0), 2000)
    assert [item.command for item in selections] == [None] * 4


def test_correction_reverts_selection_update(decoder, tmp_path):
    live = inion.LiveSelector(decoder)
    assert [
        item.command for item in stream_flashes(live, simulate_spelling("A", signal=2.0), 500)
    ] == ["A"]

    def compute_class_separation(method):
        return np.ptp(method.class_means_, axis=0).max()

    adapted_separation = compute_class_separation(live.model.method)
    live.correct()
    live.save(tmp_path / "model.inion")
    assert (
        compute_class_separation(inion.load(tmp_path / "model.inion").model_.method)
        < adapted_separation
    )


def test_adaptation_improves_one_letter_calibration():
    weak = inion.Decoder("erp", "toeplitz").fit(simulate_spelling("A", seed=0, signal=0.7))
    live, test = inion.LiveSelector(weak), simulate_spelling("TESTS", seed=2, signal=0.7)
    stream_flashes(live, simulate_spelling("PRACTISING", signal=0.7), 2000)
    before, after = (item.decide(test, adapt=False)["p_target"] for item in (weak, live.decoder))
    is_target = test.events.label == "target"
    assert after.corr(pd.Series(is_target)) > before.corr(pd.Series(is_target))


@pytest.mark.parametrize("per_flash", [1, 4, 12])
@pytest.mark.parametrize("size", [0.0, 1.2])
def test_symbol_posterior_is_calibrated_for_any_grouping_scale_and_offset(per_flash, size):
    rng, n, outcomes = np.random.default_rng(0), 72, []
    for _ in range(150):
        flash_matrix = np.concatenate([rng.permutation(36) for _ in range(2 * per_flash)]).reshape(
            n, -1
        )
        flash_matrix = (flash_matrix[..., None] == np.arange(36)).any(axis=1)
        scores = 7 * (size * flash_matrix[:, 0] + rng.normal(size=n)) - 40
        probabilities = softmax(
            compute_log_bayes_factors(scores, 0.2 * np.arange(n), flash_matrix, SelectionConfig())
        )
        outcomes.append((probabilities.max(), probabilities.argmax() == 0))
    confidence, is_right = np.array(outcomes).T
    assert np.mean((confidence > 0.9) & (is_right == 0)) < 0.04
    assert size == 0 or abs(confidence.mean() - is_right.mean()) < 0.1


def test_selection_without_samples_has_reason(decoder):
    recording = simulate_spelling("HI5")
    samples = recording.read(range(8), 0, recording.n_times).copy()
    samples[:, recording.events.sample[96] :] = np.nan
    broken = replace(recording, read=lambda rows, start, stop: samples[rows, start:stop])
    last = decoder.select(broken).iloc[-1]
    assert last["predicted"] == "" and "NaN" in last["reason"]


def test_invalid_input_raises_descriptive_error(decoder):
    recording = simulate_spelling("HI5")
    flashed = np.where(np.arange(144) // 48 == 1, "", recording.events.details["flashed"])
    for data, options, message in [
        (replace_event_columns(recording, flashed=flashed), {}, "no flash in selection 2"),
        (replace_event_columns(recording, selection=np.full(144, -1)), {}, "names no selection"),
        (inion.simulate("erp", 1, sfreq=128), {}, "no flashed and no selection"),
        (recording, {"symbols": [*SYMBOLS, "é"]}, "never flashes é"),
        (recording, {"symbols": SYMBOLS[1:]}, "flashes A, but"),
        (recording, {"threshold": 90}, "`threshold` is 90"),
    ]:
        with pytest.raises(inion.InionError, match=message):
            decoder.select(data, **options)
    with pytest.raises(inion.InionError, match="need an ERP model"):
        inion.Decoder("mi").start(128, ["C3", "C4"]).select(recording)


def test_predict_spells_real_letters(data, tmp_path):
    runs = [str(data / "erp-letters" / f"sub-07_run-{run}.edf") for run in (1, 2)]
    model, output = str(tmp_path / "model.inion"), tmp_path / "letters.csv"
    inion.Decoder("erp", "toeplitz").fit(runs[0]).save(model)
    command = [sys.executable, "-m", "inion", "predict", model, runs[1], "--no-adapt", "-o", output]
    subprocess.run(command, check=True)
    table = pd.read_csv(output, dtype=str)
    assert len(table) == 5
    assert (table["label"] == table["predicted"]).sum() >= 4
