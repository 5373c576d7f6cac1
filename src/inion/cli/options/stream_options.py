"""The options that choose a live amplifier, declared once for every command."""

from typing import Annotated, Any

from typer import Option

from inion.cli.options.data_options import split_names, split_renames
from inion.core.errors import ParameterError

Stream = Annotated[str | None, Option(metavar="NAME", help="The EEG stream, if there are several.")]
Board = Annotated[
    str | None, Option(metavar="NAME", help="A BrainFlow board, such as cyton, in place of LSL.")
]
BoardOption = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="For the board, such as serial_port=COM3. May be repeated."),
]
Names = list[str] | None
Delay = Annotated[
    float | None, Option(metavar="S", help="Screen and amplifier delay; by default the model's.")
]
Wait = Annotated[float, Option(metavar="S", help="Timeout for finding the EEG stream.")]
Duration = Annotated[float | None, Option(metavar="S", help="Stop after this many seconds.")]
Sfreq = Annotated[
    float | None, Option(metavar="HZ", help="The rate, where the stream misstates it.")
]
ChNames = Annotated[Names, Option(metavar="A,B", help="A name for each of the stream's channels.")]
Channels = Annotated[Names, Option(metavar="A,B", help="Treat only these as EEG.")]
RenameChannels = Annotated[Names, Option(metavar="OLD=NEW,...", help="Rename channels.")]
BadChannels = Annotated[
    Names, Option(metavar="A,B", help="Interpolate these channels from the others.")
]


def parse_channel_options(channels: Names, renames: Names, bads: Names) -> dict[str, Any]:
    return {
        "channels": split_names(channels or []),
        "rename_channels": split_renames(renames or []),
        "bad_channels": split_names(bads or []),
    }


def parse_board_options(values: list[str] | None) -> dict[str, str]:
    pairs = [option.partition("=") for option in values or ()]
    if without_value := [key for key, separator, _ in pairs if not separator]:
        raise ParameterError(
            f"The board option {without_value[0]!r} has no value, as in serial_port=COM3."
        )
    return {key.strip().replace("-", "_"): value for key, _, value in pairs}
