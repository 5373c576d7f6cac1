"""Sources without LSL streams: BrainFlow's synthetic board, and unit correction."""

from contextlib import closing

import numpy as np
import pytest
from file_factories import EEG, NAMES, SFREQ, TIMES

import inion
from inion.core.errors import ParameterError
from inion.io.contents import ChannelInfo
from inion.live.sources.channel_mapping import UnitCorrector
from inion.live.sources.items import SampleChunk, StreamClosed

pytest.importorskip("pylsl")
pytest.importorskip("brainflow")

from live.board_mocks import patch_synthetic_timestamps

from inion.live.sources import brainflow_board
from inion.live.sources.receiver import open_source


def collect_items(source, item_type, n_times=0):
    items = []
    while not items or sum(len(getattr(item, "timestamps", ())) for item in items) < n_times:
        item = source.get_item(60)
        assert item is not None
        items += [item] if isinstance(item, item_type) else []
    return items


def test_board_is_recorded_and_reconnects(tmp_path, monkeypatch):
    monkeypatch.setattr(brainflow_board, "_RETRY_INTERVAL_SECONDS", 0.01)
    patch_synthetic_timestamps(monkeypatch)
    names = [f"E{i}" for i in range(16)]
    source = open_source(board="SYNTHETIC_BOARD", ch_names=names)
    with closing(source.start_receiving(tmp_path / "run.xdf", follow_markers=False)):
        first = np.hstack([chunk.samples for chunk in collect_items(source, SampleChunk, 130)])
        source.amplifier._shim.release_session()
        collect_items(source, StreamClosed)
        collect_items(source, SampleChunk, 10)
    (recording,) = inion.read(tmp_path / "run.xdf")
    assert recording.ch_names == tuple(names)
    np.testing.assert_array_equal(recording.read(range(16), 0, 130), first[1:17, :130])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("cytron", {}, "Choose one of: .*cyton-daisy"),
        ("synthetic", {"port": "COM3"}, "serial_port"),
        ("synthetic", {"timeout": "soon"}, "expected an integer"),
        ("playback", {"file": "absent.csv"}, "no file 'absent.csv'"),
        ("playback", {"file": __file__}, "master_board"),
    ],
)
def test_invalid_board_options_raise(name, options, cause):
    with pytest.raises(ParameterError, match=cause):
        open_source(board=name, board_options=options)


def correct_units(samples, unit):
    corrector = UnitCorrector([ChannelInfo(name, unit) for name in NAMES], SFREQ)
    chunks = (
        SampleChunk(0, samples[:, i : i + 32], TIMES[i : i + 32], 0) for i in range(0, 1024, 32)
    )
    return np.hstack([ready.samples for chunk in chunks for ready in corrector(chunk)])


@pytest.mark.parametrize(("unit", "declared_scale"), [("", 1), ("microvolts", 1), ("volts", 1e6)])
@pytest.mark.parametrize("true_scale", [1, 1e3, 1e6])
def test_stream_unit_is_corrected_like_file_unit(unit, declared_scale, true_scale):
    corrected = correct_units(EEG / true_scale, unit)
    np.testing.assert_allclose(declared_scale * corrected, EEG[:, :1024])


def test_initially_detached_electrodes_do_not_fix_unit():
    samples = EEG * np.where(TIMES < 1, 300, 1)
    np.testing.assert_allclose(correct_units(samples, "")[:, 512:], EEG[:, 512:1024])
