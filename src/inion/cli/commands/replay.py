"""`inion replay`: play a recording as LSL streams."""

from typing import Annotated

from typer import Option

from inion.cli.options.data_options import DataArgument, add_data_options


@add_data_options
def run_command(
    data: DataArgument,
    name: Annotated[str, Option(help="Of the EEG stream; markers go to NAME-markers.")] = "replay",
    speed: Annotated[float, Option(help="Playback speed, relative to real time.")] = 1.0,
    wait: Annotated[bool, Option(help="Start only once a receiver has connected.")] = True,
) -> None:
    """Play a recording and its markers as LSL streams."""
    from inion.live.sources.replayer import replay_recordings

    replay_recordings(data.read_recordings(), name, speed, wait)
