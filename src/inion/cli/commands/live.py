"""`inion live`: decode or record a stream."""

import gc
import logging
import os
import signal
import stat
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from inion.cli.options import decoder_options, stream_options
from inion.cli.options.data_options import split_names
from inion.cli.options.stream_options import Board, BoardOption, Names, Stream, parse_board_options
from inion.core.errors import ParameterError

log = logging.getLogger("inion")


def run_command(
    model: Annotated[
        Path | None,
        Argument(
            metavar="MODEL", help="From `fit` or `export`; omit it with --paradigm or --record."
        ),
    ] = None,
    paradigm: Annotated[
        str | None, Option(help="Without MODEL, start with no calibration: ssvep, cvep or mi.")
    ] = None,
    stimuli: decoder_options.Stimuli = None,
    pretrained: decoder_options.Pretrained = None,
    window: Annotated[
        float | None, Option(metavar="S", help="With --paradigm; for VEP, the maximum window.")
    ] = None,
    adapt: decoder_options.Adapt = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the adapted model here, and go on from it.")
    ] = None,
    keep_trials: Annotated[
        bool, Option("--keep-trials", help="With --save, also store the buffered EEG trials.")
    ] = False,
    self_paced: decoder_options.SelfPaced = False,
    false_per_minute: decoder_options.FalsePerMinute = decoder_options.DEFAULT_FALSE_PER_MINUTE,
    control: Annotated[
        bool, Option("--control", help="Also send a smoothed value, 16 times a second.")
    ] = False,
    stream: Stream = None,
    board: Board = None,
    board_option: BoardOption = None,
    markers: Annotated[
        str | None,
        Option(metavar="NAME", help="Decode only this marker stream or trigger channel."),
    ] = None,
    events: Annotated[
        Names, Option(metavar="A,B", help="Decode these markers, not the model's labels.")
    ] = None,
    every: Annotated[
        float | None, Option(metavar="S", help="Slide a window by this many seconds.")
    ] = None,
    delay: stream_options.Delay = None,
    record: Annotated[
        Path | None, Option(metavar="FILE.xdf", help="Record the signal and markers.")
    ] = None,
    name: Annotated[str, Option(help="Name of the LSL stream of decisions.")] = "inion",
    max_lag: Annotated[
        float, Option(metavar="S", help="Skip a window that has waited this long.")
    ] = 2.0,
    wait: stream_options.Wait = 30.0,
    duration: stream_options.Duration = None,
    until_closed: Annotated[
        bool, Option("--until-closed", help="Stop when the EEG stream closes.")
    ] = False,
    sfreq: stream_options.Sfreq = None,
    ch_names: stream_options.ChNames = None,
    channels: stream_options.Channels = None,
    rename_channels: stream_options.RenameChannels = None,
    bad_channels: stream_options.BadChannels = None,
) -> None:
    """Decode or record a Lab Streaming Layer stream or a BrainFlow board."""
    if model and (paradigm or stimuli or pretrained or window):
        raise ParameterError(
            "A MODEL brings its own paradigm, stimuli and window. Leave those out."
        )
    decoder_options.check_self_paced_options(self_paced, false_per_minute)
    if events and (every or self_paced or control):
        raise ParameterError("--events has no effect with --every, --self-paced or --control.")
    if keep_trials and not save:
        raise ParameterError("--keep-trials applies to --save, which is not set.")
    decoding_options = stimuli, pretrained, window, save, self_paced, control, events, every
    if not (model or paradigm) and (not record or any(decoding_options) or adapt is not None):
        raise ParameterError(
            "Give a MODEL to decode with, --paradigm to start without one, or --record FILE.xdf "
            "only to record."
        )

    from inion.estimators.decoder import Decoder
    from inion.exporting.runtime import open_decoder
    from inion.io.stimulus_table import read_stimuli
    from inion.live.session import LiveOptions, run_session
    from inion.live.sinks.terminal import open_terminal_view
    from inion.paradigms import paradigm_of

    settings = LiveOptions(
        stream=stream,
        board=board,
        board_options=parse_board_options(board_option),
        markers=markers,
        name=name,
        events=split_names(events or []) or None,
        every=every,
        delay=delay,
        max_lag=max_lag,
        record=record,
        wait=wait,
        duration=duration,
        until_closed=until_closed,
        sfreq=sfreq,
        ch_names=split_names(ch_names or []) or None,
        channel_options=stream_options.parse_channel_options(
            channels, rename_channels, bad_channels
        ),
        decoder_options={
            "adapt": adapt,
            "self_paced": self_paced,
            "false_per_minute": false_per_minute,
            "control": control,
        },
        save=save,
        keep_trials=keep_trials,
    )
    decoder = open_decoder(model) if model else None
    if paradigm:
        resolved = paradigm_of(paradigm.lower())
        decoder = Decoder(
            resolved.name,
            window=window,
            stimuli=stimuli,
            pretrained=pretrained,
            dynamic=resolved.response.supports_dynamic_stopping,
        )
        if stimuli:  # reports an invalid table before waiting for a stream
            read_stimuli(stimuli, resolved.response.stimulus_column == "code")
    if save and decoder and hasattr(decoder, "model_") and not decoder.model_.method.is_storable:
        raise ParameterError("An ONNX graph does not adapt, so there is nothing to --save.")
    # A downstream program in a pipe may print too, and the view would erase its output.
    shows_view = sys.stderr.isatty() and not stat.S_ISFIFO(os.fstat(1).st_mode)
    title = model.name if model else paradigm or f"Recording {record}"
    stop = threading.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:  # a signal handler must not block on a lock
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop.set).start())
    gc.freeze()  # or a full collection could traverse every module during a decision
    with open_terminal_view(title) if shows_view else nullcontext() as show:
        run_session(
            decoder,
            settings,
            stop,
            None if shows_view and sys.stdout.isatty() else _print_line,
            show,
        )


def _print_line(line: str) -> None:
    """Print a decision. A closed pipe or a full disk stops neither recording nor LSL output."""
    try:
        print(line, flush=True)
    except OSError as error:  # on Windows, a closed pipe is no BrokenPipeError
        log.warning("Decisions are no longer printed: %s. They still go to LSL.", error.strerror)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
