"""The DATA... argument and the reading options, declared once for every command."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from inion.core.errors import ParameterError

if TYPE_CHECKING:
    from inion.core.recording import Recording


@dataclass(frozen=True)
class DataArgument:
    """The DATA... paths of a command, and its reading options."""

    paths: list[str]
    options: dict[str, Any]  # keywords for `inion.read`

    @property
    def inputs(self) -> list[Any]:
        """Every input path, none of which may be overwritten."""
        return [*self.paths, self.options.get("events_file")]

    def read_recordings(self) -> "list[Recording]":
        from inion.io.reading import read

        return read(self.paths, **self.options)


def split_names(values: list[str]) -> list[str]:
    return [name.strip() for names in values for name in names.split(",") if name.strip()]


def split_renames(values: list[str]) -> dict[str, str]:
    pairs = [[side.strip() for side in pair.rsplit("=", 1)] for pair in split_names(values)]
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise ParameterError(
                f"Cannot rename {'='.join(pair)!r}. Write OLD=NEW, as in T1=left,T2=right."
            )
    return dict(pairs)


class _ReadOption(NamedTuple):
    """A reading option. `parse` converts its text to the keyword argument of `inion.read`."""

    value_type: Any
    metavar: str
    help: str
    parse: Callable[[Any], Any] = lambda value: value


def _make_list_option(text: str) -> _ReadOption:
    return _ReadOption(list[str], "A,B", text, split_names)


def _make_rename_option(text: str) -> _ReadOption:
    return _ReadOption(list[str], "OLD=NEW,...", text, split_renames)


_OPTIONS = {
    "channels": _make_list_option("Use only these channels."),
    "rename_channels": _make_rename_option("Rename channels; those of one name are averaged."),
    "bad_channels": _make_list_option("Treat these channels as bad."),
    "labels": _make_list_option("Read only events with these labels."),
    "rename_labels": _make_rename_option("Rename labels; those of one name merge."),
    "markers": _make_list_option(
        "Read only the events of this stream, trigger channel, type or column."
    ),
    "events_file": _ReadOption(
        Path, "FILE", "Take events from this table, -eve.fif file or hypnogram."
    ),
    "sfreq": _ReadOption(float, "HZ", "Sampling rate of arrays and text files."),
    "ch_names": _make_list_option(
        "Channel names of arrays, text files and streams that lack them."
    ),
    "axes": _ReadOption(str, "ORDER", "Axes of an array, such as samples,channels,trials."),
    "variable": _ReadOption(str, "NAME", "The array to read from a .mat or .npz file."),
    "start": _ReadOption(
        float, "S", "Seconds from the event to the first sample of an array's trials."
    ),
    "xdf_stream": _ReadOption(str, "NAME", "The EEG stream to read from an XDF file."),
    "board": _ReadOption(str, "NAME", "The board that wrote a BrainFlow file, if that is unclear."),
}
_PATHS = typer.Argument(
    metavar="DATA...", help="Recordings, directories of them, or moabb:NAME.", show_default=False
)


def add_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add DATA... and the reading options to a command, whose `data` receives a `DataArgument`."""

    @functools.wraps(command)
    def call_with_data(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _OPTIONS}
        options = {name: _OPTIONS[name].parse(v) for name, v in values.items() if v is not None}
        command(**arguments | {"data": DataArgument(arguments["data"], options)})

    keyword = inspect.Parameter.KEYWORD_ONLY
    declared = inspect.signature(command, eval_str=True).parameters
    parameters = {name: parameter.replace(kind=keyword) for name, parameter in declared.items()}
    parameters["data"] = inspect.Parameter("data", keyword, annotation=Annotated[list[str], _PATHS])
    for name, (value_type, metavar, text, _) in _OPTIONS.items():
        option = typer.Option(metavar=metavar, help=text, show_default=False)
        annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
        parameters[name] = inspect.Parameter(name, keyword, default=None, annotation=annotation)
    call_with_data.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    call_with_data.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return call_with_data
