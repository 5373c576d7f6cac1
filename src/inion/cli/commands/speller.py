"""`inion speller`: type with an on-screen keyboard."""

import json
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from inion.cli.messages import print_message
from inion.cli.options import stream_options
from inion.cli.options.data_options import split_names
from inion.cli.options.stream_options import Board, BoardOption, Names, Stream, parse_board_options
from inion.core.errors import ParameterError
from inion.io.files.paths import expand_home

if TYPE_CHECKING:
    from inion.speller.session.spelling import SessionResult


def run_command(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="From `fit`, or an earlier session's.")
    ] = None,
    paradigm: Annotated[str | None, Option(metavar="NAME", help="ssvep, cvep or erp.")] = None,
    simulate: Annotated[
        str | None, Option(metavar="TEXT", help="Let a simulated user type this.")
    ] = None,
    offscreen: Annotated[
        bool, Option("--offscreen", help="Draw without a display; a simulation is not paced.")
    ] = False,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write the result as JSON.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIRECTORY", help="A new session directory.")
    ] = None,
    copy: Annotated[
        str | None, Option(metavar="TEXT", help="Copy this text, which labels the recording.")
    ] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="Begin with a short cued calibration.")
    ] = False,
    cues: Annotated[int | None, Option(metavar="N", help="Calibrate on this many keys.")] = None,
    keys: Annotated[Names, Option(metavar="A,B", help="Labels of your own, as keys.")] = None,
    stimuli: Annotated[
        Path | None, Option(metavar="FILE", help="A table of the keys' frequencies or codes.")
    ] = None,
    language: Annotated[
        Path | None, Option(metavar="FILE", help="Learn the language from this text.")
    ] = None,
    prior: Annotated[bool, Option(help="Favour the keys that the language makes likely.")] = True,
    adapt: Annotated[bool, Option(help="Learn during use.")] = True,
    rest: Annotated[float, Option(metavar="S", help="Time to find the next key.")] = 1.0,
    duration: stream_options.Duration = None,
    contrast: Annotated[float, Option(help="Of the flicker, from 0.05 to 1.")] = 1.0,
    accept_flicker: Annotated[
        bool,
        Option("--accept-flicker", help="All who see the screen accept the risk of seizures."),
    ] = False,
    photodiode: Annotated[
        bool, Option("--photodiode", help="Light the top left corner at each onset.")
    ] = False,
    delay: stream_options.Delay = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="A window, in place of the full screen.")
    ] = None,
    screen: Annotated[int, Option(metavar="N", help="Which screen, counted from 1.")] = 1,
    font: Annotated[Path | None, Option(metavar="FILE", help="A font for other scripts.")] = None,
    refresh_rate: Annotated[float, Option(metavar="HZ", help="Of a simulated screen.")] = 60.0,
    seed: Annotated[int, Option(help="Of the cues, the flashes and the simulation.")] = 0,
    name: Annotated[str, Option(help="Name of the LSL stream of selections.")] = "inion-speller",
    stream: Stream = None,
    board: Board = None,
    board_option: BoardOption = None,
    wait: stream_options.Wait = 30.0,
    sfreq: stream_options.Sfreq = None,
    ch_names: stream_options.ChNames = None,
    channels: stream_options.Channels = None,
    rename_channels: stream_options.RenameChannels = None,
    bad_channels: stream_options.BadChannels = None,
) -> None:
    """Type with the EEG. The keys flicker, which can cause seizures."""
    from inion.io.files.atomic import check_writable
    from inion.speller.application import run_speller
    from inion.speller.settings import SpellerSettings

    settings = SpellerSettings(
        output_directory=expand_home(out) if out else _make_session_directory_name(),
        paradigm=paradigm and paradigm.lower(),
        model=model,
        keys=split_names(keys or []) or None,
        stimuli=stimuli,
        calibrate=calibrate,
        cues=cues,
        copy=copy,
        language=language,
        prior=prior,
        adapt=adapt,
        rest=rest,
        duration=duration,
        name=name,
        size=_parse_window_size(size) if size else None,
        screen=screen,
        contrast=contrast,
        photodiode=photodiode,
        font=font,
        accept_flicker=accept_flicker,
        delay=delay,
        simulate=simulate,
        offscreen=offscreen,
        refresh_rate=refresh_rate,
        seed=seed,
        stream=stream,
        board=board,
        board_options=parse_board_options(board_option),
        wait=wait,
        sfreq=sfreq,
        ch_names=split_names(ch_names or []) or None,
        channel_options=stream_options.parse_channel_options(
            channels, rename_channels, bad_channels
        ),
    )
    if json_file:
        check_writable(json_file, "speller result", [model, stimuli, language, font])
    result = run_speller(settings)
    if settings.output_directory.exists():
        print_message(f"{result.summary()}\nThe session is in {settings.output_directory}.")
    if json_file:
        _write_result(result, json_file)
    if result.error:
        raise result.error


def _make_session_directory_name() -> Path:
    directory = base_name = Path(time.strftime("speller-%Y%m%d-%H%M%S"))
    number = 1
    while directory.exists():
        directory = Path(f"{base_name}-{(number := number + 1)}")
    return directory


def _parse_window_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[x×](\d+)", text.lower())):
        raise ParameterError(f"--size is {text!r}; expected a width and a height, as 1280x720.")
    return int(match[1]), int(match[2])


def _write_result(result: "SessionResult", path: Path) -> None:
    from inion.io.files.atomic import atomic_write

    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(result.to_dict(), indent=2))
