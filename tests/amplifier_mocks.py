"""Counters and timestamps as BrainFlow's drivers assign them, for samples of known true times."""

from typing import NamedTuple

import numpy as np

MIN_LATENCY = 0.0005  # seconds
UNIX_OFFSET = 1.7e9  # Unix time minus the monotonic clock
START_TIME = 1000.0  # of sample 0, on the monotonic clock


class Driver(NamedTuple):
    board: str
    sfreq: int
    packet_size: int
    get_counter: object  # from packet indices
    timestamp_mode: str = "arrival"
    burst_size: int = 1  # packets


DRIVERS = {
    "cyton": Driver("cyton", 250, 1, lambda i: i % 256),
    "cyton-bursts": Driver("cyton", 250, 1, lambda i: i % 256, burst_size=120),
    "cyton-long-bursts": Driver("cyton", 250, 1, lambda i: i % 256, burst_size=128),
    "daisy-bursts": Driver("cyton-daisy", 125, 1, lambda i: 2 * i % 256, burst_size=60),
    "ganglion": Driver("ganglion", 200, 2, lambda i: 101 + i % 100),
    "muse": Driver("muse-2", 256, 12, lambda i: (i + 65400) % 65536, "spread"),
    "explore": Driver("explore-8-chan", 250, 16, lambda i: i % 256, "spread"),
    "athena": Driver("muse-s-athena", 256, 8, lambda i: (i + 65400) % 65536 << 8, "continued"),
}


class Transmission(NamedTuple):
    indices: np.ndarray  # of the received samples among those acquired
    counter: np.ndarray
    timestamps: np.ndarray  # Unix time
    arrivals: np.ndarray  # on the monotonic clock


def simulate_transmission(driver, n_times, lost_packets=(), drift=0.0, clock_step=(0, 0), seed=0):
    """`clock_step` is (seconds after sample 0, size in seconds) of a system clock step."""
    size, period = driver.packet_size, (1 + drift) / driver.sfreq
    packets = np.delete(np.arange(n_times // size), list(lost_packets))
    packets = packets[: len(packets) // driver.burst_size * driver.burst_size]
    last_packets = packets[driver.burst_size - 1 :: driver.burst_size]
    latency = MIN_LATENCY + np.random.default_rng(seed).exponential(0.0004, len(last_packets))
    arrivals = START_TIME + ((last_packets + 1) * size - 1) * period + latency
    arrivals = np.repeat(arrivals, driver.burst_size)
    unix = arrivals + UNIX_OFFSET + clock_step[1] * (arrivals > START_TIME + clock_step[0])
    previous = np.append(unix[0] - size * period, unix[:-1])
    fraction = np.arange(1, size + 1) / size
    timestamps = np.repeat(unix[:, None], size, axis=1)
    if driver.timestamp_mode != "arrival":
        timestamps = previous[:, None] + (unix - previous)[:, None] * fraction
    if driver.timestamp_mode == "continued":
        continued = previous[:, None] + fraction * size / driver.sfreq
        timestamps = np.where(continued <= unix[:, None], continued, timestamps)
    subpackets = np.tile(np.arange(size) // 4, len(packets)) * (driver.board == "muse-s-athena")
    indices = (packets[:, None] * size + np.arange(size)).ravel()
    counter = np.repeat(driver.get_counter(packets), size) + subpackets
    return Transmission(indices, counter * 1.0, timestamps.ravel(), np.repeat(arrivals, size))


def create_board_rows(layout, transmission, eeg):
    """Return BrainFlow's array `(n_rows, n_received)` for `eeg` of all acquired samples."""
    rows = np.zeros((layout.n_rows, len(transmission.indices)))
    rows[layout.counter_row] = transmission.counter
    rows[layout.timestamp_row] = transmission.timestamps
    eeg = eeg[: layout.n_eeg, transmission.indices]
    rows[layout.first_eeg_row : layout.first_eeg_row + len(eeg)] = eeg
    return rows
