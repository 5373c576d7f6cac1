"""The items that a live source yields. Times are seconds on LSL's local clock."""

from types import MappingProxyType
from typing import NamedTuple

from inion.core.recording import Array
from inion.io.events.flashes import FlashDetails


class SampleChunk(NamedTuple):
    arrival: float
    samples: Array  # (n_stream_channels, n_times), in the channels' declared units
    timestamps: Array
    expected_arrival: float  # the arrival time at the baseline delay


class Marker(NamedTuple):
    arrival: float
    label: str
    time: float
    fault: str = ""
    details: FlashDetails = MappingProxyType({})  # a flash's `flashed` and `selection`


class StreamClosed(NamedTuple):
    """The signal has ended. The source keeps trying to reconnect."""

    arrival: float


SourceItem = SampleChunk | Marker | StreamClosed
