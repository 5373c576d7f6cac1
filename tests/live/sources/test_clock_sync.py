import numpy as np
import pytest

from inion.live.sources import clock_sync
from inion.live.sources.clock_sync import ClockCorrection

UNIX_OFFSET = -1.7e9  # the local clock minus Unix time
LATENCY = 0.02


def feed_chunks(clock, start, stop, offset=0.0, stall_end=0.0, speed=1.0):
    """Feed 0.1 s chunks at 100 Hz. Return the maximum error, the jumps and the final lag."""
    errors, jumps = [], []
    for chunk_index in range(round(10 * start), round(10 * stop)):
        true_times = 100 + (10 * chunk_index + np.arange(10)) / 100
        arrival = max(100 + (true_times[-1] - 100) / speed + LATENCY, stall_end)
        timestamps, expected_arrival, jump = clock.correct_signal(true_times + offset, arrival)
        errors.append(np.abs(timestamps - true_times).max())
        jumps += [] if jump is None else [chunk_index]
    return max(errors), jumps, arrival - expected_arrival


@pytest.mark.parametrize("jump", [-3600, -0.3, 0.3, 5, 1e9])
def test_jump_is_removed_for_markers_on_either_clock(jump):
    clock = ClockCorrection(100, UNIX_OFFSET)
    feed_chunks(clock, 0, 3)
    error, jumps, _ = feed_chunks(clock, 3, 6, offset=jump)
    assert error < 1e-6 and jumps == [30]
    assert clock.correct_marker(106, 106.001) == pytest.approx(106, abs=1e-6)
    assert clock.correct_marker(106 + jump, 106.001) == pytest.approx(106, abs=1e-6)


def test_jump_with_dropout_is_aligned_by_arrival():
    clock = ClockCorrection(100, UNIX_OFFSET)
    feed_chunks(clock, 0, 3)
    error, jumps, _ = feed_chunks(clock, 5, 6, offset=-50)
    assert error < 1e-6 and jumps == [50]


def test_dropout_and_stall_are_not_jumps():
    clock = ClockCorrection(100, UNIX_OFFSET)
    feed_chunks(clock, 0, 3)
    assert feed_chunks(clock, 7, 9)[:2] == (0, [])
    error, jumps, overdue = feed_chunks(clock, 9, 9.1, stall_end=114)
    assert (error, jumps) == (0, []) and overdue == pytest.approx(4.9, abs=0.05)
    assert feed_chunks(clock, 9.1, 15, stall_end=114) == (0, [], pytest.approx(0))


def test_accelerated_replay_is_unchanged_and_never_overdue():
    clock = ClockCorrection(100, UNIX_OFFSET)
    feed_chunks(clock, 0, 40, speed=20)
    error, jumps, overdue = feed_chunks(clock, 44, 50, speed=20)
    assert (error, jumps) == (0, []) and overdue < 0
    assert clock.correct_marker(160, 102.5) == 160


@pytest.mark.parametrize("offset, tolerance", [(-UNIX_OFFSET, 1e-6), (-100, 1.1 * LATENCY)])
def test_foreign_signal_clock_is_converted(offset, tolerance):
    clock = ClockCorrection(100, UNIX_OFFSET)
    assert feed_chunks(clock, 0, 3, offset)[0] < tolerance
    assert clock.correct_marker(103 + offset, 103) == pytest.approx(103, abs=tolerance)
    assert clock.correct_marker(103, 103) == 103


def test_burst_starting_at_arrival_keeps_timestamps():
    timestamps = 100 + np.arange(4000) / 100
    np.testing.assert_array_equal(
        ClockCorrection(100, UNIX_OFFSET).correct_signal(timestamps, 100).timestamps, timestamps
    )


def test_foreign_marker_clock_is_aligned_from_second_marker():
    clock = ClockCorrection(100, UNIX_OFFSET)
    feed_chunks(clock, 0, 3)
    assert clock.correct_marker(98, 103) == 98  # a late marker on the same clock
    assert clock.correct_marker(103, 103.03) == 103
    assert clock.correct_marker(4, 104.03) is None
    assert clock.correct_marker(5, 105.04) == pytest.approx(105)


def test_unix_offset_is_exact_with_coarse_system_clock(monkeypatch):
    local_time = [100.007]

    def read_local_clock():
        local_time[0] += 1e-5
        return local_time[0]

    monkeypatch.setattr(
        clock_sync, "unix_time", lambda: (local_time[0] + 5000) // 0.015625 * 0.015625
    )
    assert abs(clock_sync.measure_unix_offset(read_local_clock) + 5000) < 1e-4
