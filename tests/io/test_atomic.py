import os
from pathlib import Path

import pytest

from inion.core.errors import InionError
from inion.io.files.atomic import atomic_write, check_writable

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and modes")


def write_text(path):
    with atomic_write(path) as scratch:
        scratch.write_text("new")


@posix
def test_replace_keeps_mode_and_symlink(tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)
    write_text(link)
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


@posix
def test_pipe_or_device_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InionError, match="device or pipe"):
        write_text(pipe)
    assert pipe.is_fifo()


def test_input_is_detected_under_any_alias(tmp_path):
    (tmp_path / "cues.csv").touch()
    os.link(tmp_path / "cues.csv", tmp_path / "other.csv")  # as CUES.CSV is on macOS
    with pytest.raises(InionError, match="destroy"):
        check_writable(tmp_path / "other.csv", "table of decisions", [tmp_path / "cues.csv"])


@posix
def test_long_name_in_home_directory_is_writable(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    name = "é" * 125
    check_writable(f"~/{name}", "decoder")
    write_text(f"~/{name}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_file_that_another_program_holds_open_is_kept(tmp_path, monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "Access is denied")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(InionError, match="Close any program"):
        write_text(tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_two_outputs_cannot_share_path(tmp_path):
    with pytest.raises(InionError, match="destroy"):
        check_writable(tmp_path / "new.csv", "report", [tmp_path / "new.csv"])
