"""The command line: each command parses, calls the library and prints.

Command modules import the library inside their functions, so that `--help` is fast.
"""

import atexit
import gc
import io
import logging
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from inion import __version__
from inion.cli.messages import format_message, register_app
from inion.core.errors import InionError

# Command name: the module of `commands` that defines its `run_command`.
COMMANDS = {
    "demo": "demo",
    "inspect": "inspect",
    "fit": "fit",
    "predict": "predict",
    "evaluate": "evaluate",
    "recipe": "recipe",
    "pretrain": "pretrain",
    "embed": "embed",
    "import": "import_weights",
    "export": "export",
    "live": "live",
    "replay": "replay",
    "speller": "speller",
}

_OBJECTS_PER_COLLECTION = 200_000

app = typer.Typer(
    name="inion",
    help="From a lab's own EEG recordings to a decoder running live.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name, _module in COMMANDS.items():
    app.command(_name)(import_module(f"inion.cli.commands.{_module}").run_command)
register_app(app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"inion {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Options that precede any command."""


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return format_message(record.getMessage())


def main() -> None:
    """Run a command. Log messages go to standard error, and bad input ends in one message."""
    log, handler = logging.getLogger("inion"), logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a character of some label
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding the stack, as after Ctrl-C, removes temporary files and ends worker processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports create many objects and no garbage; collection costs a fifth of a short command.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    try:
        app(prog_name="inion")
    except SystemExit as exit_request:
        if exit_request.code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            log.info("Stopped. Every file is either complete or as it was before.")
        raise
    except InionError as error:
        sys.exit(format_message(f"Error: {error}"))
    except OSError as error:
        advice = "Check the path, its permissions and the space on the disk."
        sys.exit(format_message(f"Error: {error}. {advice}"))
    except MemoryError:
        sys.exit("Error: Out of memory. Give fewer recordings or channels, or a shorter window.")
