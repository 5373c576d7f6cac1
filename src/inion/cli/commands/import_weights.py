"""`inion import`: convert published weights to an encoder file."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from inion.core.errors import import_optional


def run_command(
    checkpoint: Annotated[
        str, Argument(help="A file, or a Hugging Face name such as braindecode/signal-jepa.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The encoder file to write.")],
) -> None:
    """Turn published EEGPT or S-JEPA weights into an encoder file. No code in them is run."""
    config = import_optional("inion.nn.encoders.importing", extra="train").import_weights(
        checkpoint, output
    )
    typer.echo(
        f"Wrote {output}: a {config.method} encoder of {len(config.channel_indices)} channels."
    )
