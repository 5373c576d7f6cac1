import numpy as np
import pytest

import inion
from inion import InionError
from inion.io.readers.board_layouts import BoardLayout, load_board_layouts, normalise_board_name


def write_board_file(path, board, n_times=150):
    rows = np.random.default_rng(0).normal(0, 10, (board.n_rows, n_times))
    rows[board.counter_row], rows[board.marker_row] = np.arange(n_times), 0
    rows[board.timestamp_row] = 1.7e9 + np.arange(n_times) / board.sfreq
    rows[board.marker_row, 100] = 3
    np.savetxt(path, rows.T, "%.6f", "\t")
    return rows[board.first_eeg_row :][: board.n_eeg]


@pytest.mark.parametrize(
    "name", {board: name for name, board in load_board_layouts().items()}.values()
)
def test_file_matches_board_layout_or_raises(tmp_path, name):
    board = load_board_layouts()[name]
    eeg = write_board_file(tmp_path / "a.csv", board)
    try:
        (recording,) = inion.read(tmp_path / "a.csv")
    except InionError as error:
        assert name in str(error) and "`board`" in str(error)
        (recording,) = inion.read(tmp_path / "a.csv", board=name)
    np.testing.assert_allclose(recording.read(range(board.n_eeg), 0, 150), eeg, atol=1e-5)
    assert (recording.events.label.tolist(), recording.events.sample[0]) == (["3"], 100)
    sent = [
        channel.label.replace("T3", "T7").replace("T4", "T8")
        for channel in board.build_channel_infos()
        if not channel.channel_type
    ]
    assert [name.upper() for name in recording.ch_names] == [name.upper() for name in sent]


def test_ch_names_override_board_names(tmp_path):
    write_board_file(tmp_path / "a.csv", load_board_layouts()["muse-2"])
    assert inion.read(tmp_path / "a.csv")[0].ch_names == ("TP9", "AF7", "AF8", "TP10")
    assert inion.read(tmp_path / "a.csv", ch_names="O1,O2,Oz,Pz")[0].ch_names[0] == "O1"


def test_layouts_match_brainflow():
    pytest.importorskip("brainflow")
    pytest.importorskip("pylsl")
    from inion.live.sources.brainflow_board import import_brainflow

    library = import_brainflow()
    known = {normalise_board_name(board.name): board.value for board in library.BoardIds}
    for name, layout in load_board_layouts().items():
        assert (
            BoardLayout.from_description(library.BoardShim.get_board_descr(known[name])) == layout
        )
