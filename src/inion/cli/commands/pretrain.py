"""`inion pretrain`: self-supervised pre-training of an encoder."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from inion.cli.options.data_options import DataArgument, add_data_options
from inion.cli.options.decoder_options import Seed, Settings, parse_settings
from inion.core.errors import import_optional


@add_data_options
def run_command(
    data: DataArgument,
    method: Annotated[str, Option(help="eegpt or sjepa.")],
    output: Annotated[Path, Option("--output", "-o", help="The encoder file to write.")],
    size: Annotated[
        str | None, Option(help="EEGPT: tiny1, tiny2, tiny3, little, base1, base2, base3 or large.")
    ] = None,
    steps: Annotated[int | None, Option(help="Steps to train, in place of whole epochs.")] = None,
    batch: Annotated[int | None, Option(help="Batch size, summed over all processes.")] = None,
    seconds: Annotated[float | None, Option(help="Length of an example.")] = None,
    cache: Annotated[Path | None, Option(help="Directory for the converted recordings.")] = None,
    seed: Seed = 0,
    settings: Settings = None,
) -> None:
    """Pre-train an encoder on unlabelled recordings. The same command resumes a stopped run."""
    pretraining = import_optional("inion.training.pretraining.job", extra="train")
    shortcuts: dict[str, Any] = {"size": size, "steps": steps, "batch": batch, "seconds": seconds}
    arguments = {name: value for name, value in shortcuts.items() if value is not None}
    arguments |= {"data": data.paths, "output": output, "method": method, "cache": cache}
    result = pretraining.pretrain(
        **{"seed": seed} | (parse_settings(settings) or {}) | data.options | arguments
    )
    if result.wrote:
        typer.echo(result)
