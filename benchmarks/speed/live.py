"""Live decoding: latency, the adaptation step, and an hour of signal over LSL."""

import json
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from timeit import timeit
from typing import Any
from unittest import mock

import numpy as np

import inion
from benchmarks.accuracy.trials import is_correct, select_trials
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    ACCURACY,
    AGREEMENT,
    MEDIAN_TIME,
    P99_TIME,
    PEAK_MEMORY,
    Metric,
    Rows,
    Values,
    make_cost,
    make_percentage,
)
from benchmarks.harness.timing import measure_cpu_time
from inion.core.recording import Recording, make_array_reader
from inion.io.simulation import KEYPAD
from inion.methods.vep.response.response_model import ResponseModel
from inion.paradigms.stimuli import generate_gold_codes
from inion.pipeline.runner import Runner
from inion.pipeline.window_source import RecordingSource

PARADIGM_FILES = {
    "c-VEP": ("cvep", "cvep/sub-01_epo.fif"),
    "ERP": ("erp", "erp-speller/sub-01.edf"),
    "Imagery, Graz": ("mi", "mi-graz/sub-04_ses-1_epo.fif"),
    "Imagery, PhysioNet": ("mi", "mi-physionet/S001R04.edf"),
}
# The command line, which prints its memory statistics at exit.
LIVE_SCRIPT = """import atexit, sys, inion.cli
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
inion.cli.main()"""
CHUNK_SIZE = 8  # samples
CHUNKS_PER_TRIAL = 40
NOISY_CHANNEL = "POz"
DECISION_COUNT = Metric("Decisions")


def summarize_latencies(seconds: Any) -> Values:
    median, p99 = np.percentile(seconds, [50, 99])
    return {DECISION_COUNT: len(seconds), MEDIAN_TIME: median, P99_TIME: p99}


def prepare_keypad(context: Context, dynamic: bool) -> tuple[Path, Recording]:
    """Return the path of a fitted model, and a test recording."""
    directory, path = (
        context.data_directory / "awkward",
        context.temporary_directory / "model.inion",
    )
    stimuli = context.get_stimuli_path("ssvep-keypad")
    decoder = inion.Decoder("ssvep", stimuli=stimuli, dynamic=dynamic)
    decoder.fit(directory / "calibration.edf").save(path)
    return path, inion.read(directory / "same/clean.edf")[0]


def start_live_process(model: Path, *options: object) -> subprocess.Popen:
    command = [sys.executable, "-c", LIVE_SCRIPT, "live", model, "--until-closed", *options]
    with (
        model.with_suffix(".jsonl").open("w") as output,
        model.with_suffix(".log").open("w") as log,
    ):
        return subprocess.Popen(command, stdout=output, stderr=log)


def read_decisions(model: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in model.with_suffix(".jsonl").read_text().splitlines()]


def stream_trials(model: Path, recording: Recording, seconds: float, overlap: int) -> list[float]:
    """Play trials in real time, with `overlap` markers each, and return the round-trip seconds."""
    from inion.live.sources import lsl

    sfreq, pylsl = recording.sfreq, lsl.pylsl
    markers = lsl.create_text_outlet("cues", "Markers", "benchmark")
    signal = lsl.create_signal_outlet("amplifier", sfreq, recording.ch_names, "benchmark")
    process = start_live_process(model)
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "inion")[0], recover=False)
    inlet.open_stream()
    if not (markers.wait_for_consumers(60) and signal.wait_for_consumers(60)):
        raise RuntimeError("`inion live` did not connect within 60 s.")
    channels, length = range(len(recording.ch_names)), CHUNK_SIZE * CHUNKS_PER_TRIAL
    trials = [recording.read(channels, start, start + length) for start in recording.events.sample]
    samples = np.hstack(trials).T
    origin, round_trips, n_chunks = lsl.local_clock(), [], round(seconds * sfreq / CHUNK_SIZE)
    for index in range(n_chunks):
        start = index * CHUNK_SIZE
        has_full_window = (n_chunks - index) * CHUNK_SIZE > 1.5 * sfreq
        if index % (CHUNKS_PER_TRIAL // overlap) == 0 and has_full_window:
            markers.push_sample([str(recording.events.label[0])], origin + start / sfreq)
        chunk = samples.take(range(start, start + CHUNK_SIZE), axis=0, mode="wrap")
        timestamp = origin + (start + CHUNK_SIZE - 1) / sfreq
        time.sleep(max(timestamp - lsl.local_clock(), 0))
        send_time = lsl.local_clock()
        signal.push_chunk(chunk, timestamp)
        while inlet.pull_sample(max(timestamp + 0.9 * CHUNK_SIZE / sfreq - lsl.local_clock(), 0))[
            0
        ]:
            round_trips.append(lsl.local_clock() - send_time)
    del signal  # closes the stream, which ends the process
    process.wait()
    return round_trips


def measure_lsl_latency(context: Context, seconds: float = 130.0) -> Rows:
    for name, dynamic in context.limit_items([("`auto`, dynamic", True), ("`auto`", False)]):
        model, recording = prepare_keypad(context, dynamic)
        for overlap in context.limit_items([1, 5]):
            duration = context.choose_size(seconds / overlap, 6)
            round_trips = stream_trials(model, recording, duration, overlap)
            latencies = [decision["latency_ms"] / 1000 for decision in read_decisions(model)]
            title = name if overlap == 1 else f"{name}, a marker every 0.25 s"
            yield f"{title}: last sample received to decision sent", summarize_latencies(latencies)
            yield f"{title}: amplifier to listener", summarize_latencies(round_trips)


def measure_decoder_latency(context: Context) -> Rows:
    """Time the chunks that complete a decision, without LSL."""
    for name, (paradigm, path) in context.limit_items(PARADIGM_FILES.items()):
        (recording,) = inion.read(context.data_directory / path)
        trials = select_trials(recording, recording.events.label != "T0")
        stimuli = context.get_stimuli_path("cvep") if paradigm == "cvep" else None
        live = inion.LiveDecoder(inion.Decoder(paradigm, stimuli=stimuli).fit(trials))
        for label, sample in zip(trials.events.label, trials.events.sample, strict=True):
            live.mark(label, sample / recording.sfreq)
        channels, latencies = range(len(recording.ch_names)), []
        for first in context.limit_items(range(0, recording.n_times, CHUNK_SIZE), 1000):
            chunk = recording.read(channels, first, min(first + CHUNK_SIZE, recording.n_times))
            start = time.perf_counter()
            latencies += [time.perf_counter() - start for _ in live.feed(chunk)]
        yield name, {Metric("Channels"): len(channels), **summarize_latencies(latencies)}


def add_channel_noise(recording: Recording, seed: int) -> Recording:
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    row = samples[recording.ch_names.index(NOISY_CHANNEL)]
    row += 5 * row.std() * np.random.default_rng(seed).normal(size=len(row))
    return replace(recording, read=make_array_reader(samples))


def measure_endurance(context: Context, speed: float = 40.0) -> Rows:
    """Replay an hour with adaptation and two restarts. One channel is noisy in the middle third."""
    from inion.live.sources.replayer import replay_recordings

    model, recording = prepare_keypad(context, dynamic=True)
    n_copies = context.choose_size(round(3600 * recording.sfreq / recording.n_times + 0.5), 2)
    copies = [
        add_channel_noise(recording, index) if 3 * index // n_copies == 1 else recording
        for index in range(n_copies)
    ]
    predicted = []
    for start, stop in pairwise(sorted({0, n_copies // 12, n_copies // 2, n_copies})):
        xdf_path, adapted_path = model.with_name(f"{start}.xdf"), model.with_name("adapted.inion")
        process = start_live_process(model, "--record", xdf_path, "--save", adapted_path)
        threading.Thread(
            target=replay_recordings, args=(copies[start:stop], "replay", speed)
        ).start()
        process.wait()
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", model.with_suffix(".log").read_text())[0]
        decisions = read_decisions(model)
        predicted += [decision["predicted"] for decision in decisions]
        recorded = inion.read(xdf_path)[0].n_times / recording.n_times / (stop - start)
        values = {
            DECISION_COUNT: len(decisions),
            Metric("Trials"): (stop - start) * len(recording.events),
            ACCURACY: np.mean([row["predicted"] == row["label"] for row in decisions]),
            Metric("Fault reports"): sum(NOISY_CHANNEL in str(row["faults"]) for row in decisions),
            make_percentage("Recorded"): recorded,
            PEAK_MEMORY: 1024 * int(peak_kib),
        }
        yield f"Minutes {60 * start / n_copies:.0f}-{60 * stop / n_copies:.0f}", values
    offline = inion.load(model).decide(copies, adapt=True)["predicted"]
    yield "Against one offline run", {AGREEMENT: np.mean(offline == predicted)}


def measure_adaptation(context: Context) -> Rows:
    model, recording = prepare_keypad(context, dynamic=True)
    runner, durations = Runner.from_recording(inion.load(model).model_, recording), []
    while len(durations) < context.choose_size(1000, 1):
        for _ in runner.iter_predictions(
            RecordingSource(runner.state.model, recording, recording.events)
        ):
            durations.append(timeit(runner.apply_feedback, number=1))
    for start in context.limit_items([0, 200, 900]):
        median = np.median(durations[start : start + 100])
        yield f"Trials {start + 1}-{start + 100}", {MEDIAN_TIME: median}


def time_zero_calibration(paradigm: str, stimuli: dict, n_blocks: int) -> Values:
    recording = inion.simulate(paradigm, n_blocks, stimuli=stimuli, signal=0.5)
    decoder = inion.Decoder(paradigm, stimuli=stimuli).start(256, recording.ch_names)
    durations, original_update = [], ResponseModel.adapted

    def time_update(*arguments: Any) -> ResponseModel:
        models = []
        durations.append(measure_cpu_time(lambda: models.append(original_update(*arguments))))
        return models[0]

    with mock.patch.object(ResponseModel, "adapted", time_update):
        table = decoder.decide(recording)
    groups = {
        "Trials 2-20": durations[1:20],
        "Slowest of those": max(durations[1:20]),
        "Trials 121-140": durations[120:140],
        "Last 20": durations[-20:],
    }
    values = {make_cost(name, "ms", ".0f"): np.mean(group) for name, group in groups.items()}
    return values | {ACCURACY: is_correct(table).mean()}


def measure_zero_calibration_steps(context: Context) -> Rows:
    """Simulate a weak response, so that trials are long."""
    keys = {f"k{i}": inion.Stimulus(8 + 0.18 * i, 0.35 * np.pi * i, 60) for i in range(45)}
    codes = {
        f"k{i}": inion.Stimulus(refresh_rate=60, code=c)
        for i, c in enumerate(generate_gold_codes(45))
    }
    runs = [("ssvep", KEYPAD, 25), ("ssvep", keys, 4), ("cvep", codes, 4)]
    for paradigm, stimuli, n_blocks in context.choose_size(runs, [("ssvep", KEYPAD, 1)]):
        yield f"{paradigm}, {len(stimuli)} keys", time_zero_calibration(paradigm, stimuli, n_blocks)
