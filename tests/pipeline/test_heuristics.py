"""Each test fails if one heuristic of the quality monitor or the latency tracker is disabled."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import signal
from simulated import compute_decision_accuracy

import inion
from inion.core.recording import make_array_reader
from inion.io.simulation import KEYPAD
from inion.pipeline.latency_tracking import LatencyPosterior, LatencyTracker
from inion.pipeline.preprocessor import Preprocessor
from inion.quality.baseline import OVERALL, POWER
from inion.quality.faults import FaultType
from inion.quality.monitor import Diagnosis

SFREQ = 128
THREE_CHANNELS = ("C3", "Cz", "C4")
MIDLINE_MONTAGE = ("Fz", "C3", "Cz", "C4", "Pz")
N_CLASSES = 4
MOTOR_MONTAGE = ("FC3", "FCz", "FC4", "C3", "Cz", "C4", "CP3", "CP4")


@cache
def simulate_imagery(ch_names, seed):
    return inion.simulate("mi", 4 - seed, seed=seed, sfreq=SFREQ, ch_names=ch_names, signal=2)


@cache
def fit_imagery(ch_names):
    return inion.Decoder("mi", "riemann", adapt=False).fit(simulate_imagery(ch_names, 0))


def decide_imagery(ch_names, apply_fault=lambda samples: None):
    """Decode 30 trials, after `apply_fault` has modified their samples in place."""
    recording = simulate_imagery(ch_names, 1)
    samples = recording.read(range(len(ch_names)), 0, recording.n_times).copy()
    apply_fault(samples)
    return fit_imagery(ch_names).decide(replace(recording, read=make_array_reader(samples)))


def generate_noise(shape, band):
    sos = signal.butter(4, band, "bandpass", fs=SFREQ, output="sos")
    noise = signal.sosfilt(sos, np.random.default_rng(0).normal(size=shape))
    return noise / noise.std()


def swap_c3_and_c4(ch_names):
    def apply_fault(samples):
        pair = [ch_names.index("C3"), ch_names.index("C4")]
        samples[pair] = samples[pair[::-1]]

    return apply_fault


def compute_quality_score(z_scores):
    """Return the first window's score, given its features' `(n_bands, 2, n_channels + 2)`."""
    model = fit_imagery(MOTOR_MONTAGE).model_
    diagnosis = Diagnosis({}, deviation=z_scores)
    return model.quality_monitor.compute_quality_score(diagnosis, model.task)[0]


def test_quality_score_is_inverse_of_large_squared_deviation():
    z_scores = np.random.default_rng(0).choice([-1.0, 1.0], (3, 2, 10))
    assert compute_quality_score(z_scores) == 1
    assert compute_quality_score(5 * z_scores) == pytest.approx(0.1)


def test_overall_band_power_lowers_quality_score():
    z_scores = np.zeros((3, 2, 10))
    z_scores[-1, POWER, OVERALL] = 10  # the mean square of all features is only 1.7
    assert compute_quality_score(z_scores) == pytest.approx(0.225)


def test_sustained_deviation_lowers_quality_score_unless_model_adapts():
    model, rng = fit_imagery(MOTOR_MONTAGE).model_, np.random.default_rng(0)

    def score_last_window(mean_z_score, adapts):
        monitor = model.quality_monitor
        for z_scores in rng.normal(mean_z_score, 0.5, (24, 3, 2, 10)):
            diagnosis = Diagnosis({}, None, z_scores, monitor.baseline.covariance)
            monitor = monitor.update_statistics(diagnosis, model.task.n_times, adapts)
        return monitor.compute_quality_score(diagnosis, model.task, adapts)[0]

    assert score_last_window(0, adapts=False) == score_last_window(1.2, adapts=True) == 1
    assert score_last_window(1.2, adapts=False) == pytest.approx(0.6 / 1.2**2, abs=0.05)


def test_interpolated_channel_caps_confidence():
    def flatten_fcz(samples):
        samples[MOTOR_MONTAGE.index("FCz")] = 0

    assert decide_imagery(MOTOR_MONTAGE)["confidence"].max() > 0.99
    quality_score = (7 / 8) ** 2
    confidence = decide_imagery(MOTOR_MONTAGE, flatten_fcz)["confidence"].max()
    assert 0.8 < confidence <= quality_score + (1 - quality_score) / 2


def test_interpolated_channel_keeps_its_unpredictable_power():
    model = fit_imagery(MOTOR_MONTAGE).model_
    recording = simulate_imagery(MOTOR_MONTAGE, 1)
    rows = [MOTOR_MONTAGE.index(name) for name in model.task.ch_names]
    start, stop = model.task.get_sample_range(SFREQ)
    X = np.stack([recording.read(rows, i + start, i + stop) for i in recording.events.sample])

    def compute_smallest_eigenvalue(bads):
        windows = Preprocessor.from_model(model, bads).preprocess_windows(
            X, np.full(len(X), stop - start), SFREQ, model.task.n_window, model.quality_monitor
        )
        return np.linalg.eigvalsh(np.cov(np.hstack([window.X for window in windows])))[0]

    assert compute_smallest_eigenvalue(["FCz"]) > compute_smallest_eigenvalue([]) / 2


def test_unrepairable_trials_are_rejected():
    def add_noise(samples):
        samples[::2] += 4 * samples.std() * generate_noise(samples[::2].shape, (6, 40))

    table = decide_imagery(MOTOR_MONTAGE, add_noise)
    assert table["reason"].str.contains("is noisy").mean() > 0.9


def test_unrepairable_window_has_lower_quality_score():
    model, faults = fit_imagery(MOTOR_MONTAGE).model_, dict.fromkeys(range(4), FaultType.NOISY)
    for deviation in np.zeros((3, 2, 10)), None:  # with and without a baseline
        diagnosis = Diagnosis(faults, deviation=deviation, is_unrepairable=True)
        quality_score, _ = model.quality_monitor.compute_quality_score(diagnosis, model.task)
        assert model.quality_monitor.should_abstain(quality_score, 0.6)


def test_clipped_channel_is_reported(caplog):
    def clip_c4(samples):
        channel = samples[MOTOR_MONTAGE.index("C4")]
        np.minimum(channel, channel.std() / 2, out=channel)

    decide_imagery(MOTOR_MONTAGE, clip_c4)
    assert "C4 is clipped" in caplog.text


def test_evident_channel_swap_is_repaired():
    expected = decide_imagery(MOTOR_MONTAGE)
    actual = decide_imagery(MOTOR_MONTAGE, swap_c3_and_c4(MOTOR_MONTAGE))
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=1e-6)


def test_suspected_channel_swap_lowers_confidence():
    table = decide_imagery(MIDLINE_MONTAGE, swap_c3_and_c4(MIDLINE_MONTAGE))[10:]
    assert compute_decision_accuracy(table) < 0.2  # the montage is too symmetric for a repair
    assert table["confidence"].max() < 2 / 3


def test_confidence_is_capped_while_channel_swap_is_possible():
    confidences = decide_imagery(THREE_CHANNELS)["confidence"]
    assert confidences[1:6].max() == pytest.approx(0.89) and confidences[20:].max() > 0.99


def test_line_noise_off_its_nominal_frequency_is_removed():
    def add_line_noise(samples):
        samples += 300 * np.sin(2 * np.pi * 49.8 * np.arange(samples.shape[1]) / SFREQ)

    expected, actual = decide_imagery(MOTOR_MONTAGE), decide_imagery(MOTOR_MONTAGE, add_line_noise)
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=0.02)


@cache
def fit_keypad():
    decoder = inion.Decoder(stimuli=KEYPAD, window=1.0, dynamic=True, adapt=False)
    return decoder.fit(inion.simulate(n_blocks=2, signal=1.5))


def create_tracker():
    return LatencyTracker.from_method(fit_keypad().model_.method)


def simulate_logits(tracker, peak, latency=0, seed=0):
    """Return noisy `(n_latencies, n_classes)` logits, with `peak` for class 0 at `latency`."""
    logits = np.random.default_rng(seed).normal(0, 0.1, (len(tracker.shifts), N_CLASSES))
    logits[tracker.candidate_latencies == latency, 0] += peak
    return logits


def test_latency_jump_is_followed_after_long_stable_period():
    tracker = create_tracker()
    for seed, latency in enumerate([0] * 50 + [9] * 3):
        logits = simulate_logits(tracker, 10, latency, seed)
        tracker = tracker.update_priors(tracker.compute_posterior(logits, None))
    assert tracker.latency == 9


def test_one_outlier_trial_does_not_move_latency():
    tracker = create_tracker()
    for peak, latency in (20, 0), (100, 9):
        posterior = tracker.compute_posterior(simulate_logits(tracker, peak, latency), None)
        tracker = tracker.update_priors(posterior)
    assert tracker.latency == 0


def test_latency_moves_only_once_current_one_is_improbable():
    tracker = create_tracker()
    posterior = tracker.compute_posterior(simulate_logits(tracker, 12, 9), None)
    log_posterior = posterior.latency_log_posterior
    assert tracker.candidate_latencies[log_posterior.argmax()] == 9
    assert tracker.update_priors(posterior).latency == 0


def test_weak_evidence_for_another_latency_is_tempered():
    tracker = create_tracker()
    posterior = tracker.compute_posterior(simulate_logits(tracker, 8.5, 9), None)
    assert tracker.candidate_latencies[posterior.latency_log_posterior.argmax()] == 0


def test_first_trial_waits_while_distant_latency_is_plausible():
    recording = inion.simulate(n_blocks=1, seed=1, signal=1.5)
    events = replace(recording.events, sample=recording.events.sample + 4)  # 16 ms late
    tables = [fit_keypad().decide(replace(recording, events=events[[i]])) for i in range(12)]
    assert np.mean([compute_decision_accuracy(table) for table in tables]) > 0.9


def test_only_first_trial_needs_margin_over_distant_latency():
    tracker = create_tracker()
    logits = simulate_logits(tracker, 10) + simulate_logits(tracker, 9, -9)[:, ::-1]
    assert tracker.is_latency_ambiguous(logits, 64, is_stateful=True)
    assert not replace(tracker, is_first_trial=False).is_latency_ambiguous(logits, 64, True)


@pytest.mark.parametrize(("confidence", "marginal"), [(0.97, 0.92), (0.7, 0.5)])
def test_marginal_posterior_replaces_confidence_only_outside_dead_band(confidence, marginal):
    tracker = create_tracker()

    def apply_marginal(value):
        posterior = LatencyPosterior(np.array([value, 1 - value, 0, 0]), tracker.log_posterior, 0.0)
        return tracker.apply_posterior(np.array([confidence, 1 - confidence, 0, 0]), posterior)[0]

    assert apply_marginal(marginal) == confidence
    assert apply_marginal(0.3) == pytest.approx(0.3)


def test_idle_trials_raise_idle_prior():
    tracker = create_tracker()
    logits = simulate_logits(tracker, 0)
    assert tracker.compute_posterior(logits, 2.0).idle_probability < 0.1
    for _ in range(5):
        tracker = tracker.update_priors(tracker.compute_posterior(logits, 20.0))
    assert tracker.compute_posterior(logits, 2.0).idle_probability > 0.9


def test_idle_threshold_is_lower_after_idle_trial():
    tracker = create_tracker()
    posterior = LatencyPosterior(np.full(N_CLASSES, 1 / N_CLASSES), tracker.log_posterior, 0.9999)
    assert not tracker.is_idle(posterior)
    assert tracker.update_priors(posterior).is_idle(posterior)
