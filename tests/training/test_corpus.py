import tracemalloc

import numpy as np
import pytest
from encoders import NAMES, make_recording, make_samples, write_corpus
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError
from inion.nn.encoders.input_signal import iter_clean_segments
from inion.nn.objectives.pretraining_settings import EegptRecipe
from inion.training.pretraining import window_store as cache
from inion.training.pretraining.collection import CorpusBuilder, group_by_subject
from inion.training.pretraining.window_store import CropSampler, split_subjects

RECIPE = EegptRecipe(seconds=1)


def build_corpus(data, directory, recipe=RECIPE):
    builder = CorpusBuilder(data, {}, recipe)
    builder.scan_sources()
    return group_by_subject(builder.build_cache(directory)[0])


def test_cache_entry_is_keyed_by_content_and_settings(tmp_path, monkeypatch):
    write_calls, write_entry = [], cache._write_entry
    monkeypatch.setattr(
        cache, "_write_entry", lambda *given: write_calls.append(1) or write_entry(*given)
    )
    ((entry,),) = build_corpus([make_recording(0)], tmp_path).values()
    build_corpus([make_recording(9, NAMES[::-1], signal=make_samples(0)[::-1])], tmp_path)
    assert len(write_calls) == 1
    build_corpus([make_recording(1)], tmp_path)
    build_corpus([make_recording(0)], tmp_path, EegptRecipe(seconds=1, high=30))
    assert len(write_calls) == 3
    original_bytes = entry.path.read_bytes()
    entry.path.write_bytes(original_bytes[:100])
    build_corpus([make_recording(0)], tmp_path)
    assert entry.path.read_bytes() == original_bytes


def test_batch_has_one_montage_and_is_sharded(tmp_path):
    entries_by_subject = build_corpus(
        [make_recording(0), make_recording(1, ("O1", "O2"), 250)], tmp_path
    )
    entries = {entry.ch_names: entry for (entry,) in entries_by_subject.values()}
    sampler, sampled_montages = CropSampler(list(entries.values()), 128), set()
    for step in range(8):
        names, signal = sampler.sample_batch((0, step), 4)
        stored = np.fromfile(entries[names].path, "<f2").reshape(-1, len(names))
        assert all(example.T.tobytes() in stored.tobytes() for example in signal.numpy())
        assert sampler.sample_batch((0, step), 4, slice(1, None, 2))[1].equal(signal[1::2])
        sampled_montages.add(names)
    assert sampled_montages == set(entries)
    for entry in entries.values():
        entry.path.unlink()
    with pytest.raises(InionError, match="missing or truncated"):
        sampler.sample_batch((0, 0), 4)


@given(st.lists(st.integers(0, 299), max_size=6), st.integers(2, 40))
def test_segments_contain_exactly_all_finite_windows(nan_indices, n_window):
    signal = make_samples(0, 2, 1, 300)
    signal[1, nan_indices] = np.nan
    segments = list(
        iter_clean_segments(make_recording(0, ("C3", "C4"), 1, signal=signal), n_window, hop=1)
    )
    starts = [
        round(p.onset) + i for p in segments for i in range(p.samples.shape[1] - n_window + 1)
    ]
    expected = [i for i in range(301 - n_window) if np.isfinite(signal[:, i : i + n_window]).all()]
    assert starts == expected


def test_conversion_memory_is_independent_of_duration(tmp_path):
    def measure_peak_bytes(seconds):
        data = make_recording(0, ("C3", "C4"), seconds=seconds)
        tracemalloc.start()
        build_corpus([data], tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(12)
    assert measure_peak_bytes(2400) < 1.5 * measure_peak_bytes(240)


@given(st.integers(2, 30), st.floats(0.01, 0.9), st.floats(0.01, 1))
def test_train_and_validation_subjects_are_disjoint(n_subjects, validation_fraction, fraction):
    entries_by_subject = {str(i): [(i, "a"), (i, "b")] for i in range(n_subjects)}
    training, validation = split_subjects(entries_by_subject, 256, validation_fraction, fraction, 0)
    assert training and validation and not {i for i, _ in training} & {i for i, _ in validation}
    assert validation == split_subjects(entries_by_subject, 256, validation_fraction, 1.0, 0)[1]


def test_single_subject_is_split_chronologically(tmp_path, caplog):
    (early,), (late,) = split_subjects(
        build_corpus([make_recording(0)], tmp_path), 128, 0.1, 1.0, 0
    )
    assert early.spans.max() == late.spans.min() == round(0.9 * 12 * 128)
    assert "only one subject" in caplog.text


def test_duplicate_recording_is_dropped(tmp_path):
    assert (
        len(build_corpus([make_recording(0), make_recording(1, signal=make_samples(0))], tmp_path))
        == 1
    )


def test_equal_subject_ids_in_two_datasets_are_distinct(tmp_path):
    for directory, names in ("a", NAMES), ("b", NAMES[:3]):
        write_corpus(tmp_path / directory, 2, names)
    assert len(build_corpus([tmp_path / "a", tmp_path / "b"], tmp_path / "cache")) == 4


def test_random_montage_preserves_channel_names(tmp_path):
    (entries,) = build_corpus([make_recording(0)], tmp_path).values()
    all_names, full_signal = CropSampler(entries, 128).sample_batch((0, 0), 4)
    names, signal = CropSampler(entries, 128, random_montage_fraction=1).sample_batch((0, 0), 4)
    assert len(names) == 3 and signal.equal(
        full_signal[:, [all_names.index(name) for name in names]]
    )
