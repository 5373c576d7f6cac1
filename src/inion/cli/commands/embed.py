"""`inion embed`: write an encoder's features."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from inion.cli.options.data_options import DataArgument, add_data_options
from inion.core.errors import import_optional


@add_data_options
def run_command(
    encoder: Annotated[
        str, Argument(help="builtin, builtin:sjepa, or a file from `pretrain` or `import`.")
    ],
    data: DataArgument,
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    window: Annotated[
        float | None, Option(help="Seconds in a window. By default 4, or the whole epoch.")
    ] = None,
    step: Annotated[
        float | None, Option(help="Seconds between windows. By default they do not overlap.")
    ] = None,
    pool: Annotated[
        bool, Option(help="Summarise each window's tokens by their mean and log-variance.")
    ] = True,
    per_channel: Annotated[
        bool, Option("--per-channel", help="Each channel's own tokens; best within one montage.")
    ] = False,
    precision: Annotated[str, Option(help="auto, fp32 or bf16.")] = "auto",
) -> None:
    """Write an encoder's features for each window, with its source and onset."""
    from inion.io.files.atomic import check_writable

    check_writable(output, "file of embeddings", [encoder, *data.inputs])
    embed = import_optional("inion.nn.encoders.embedding", extra="train").embed
    options = {"pool": pool, "precision": precision} | data.options
    result = embed(encoder, data.paths, window, step, per_channel=per_channel, **options)
    result.save(output)
    n_windows, n_features = result.embeddings.shape
    typer.echo(f"Wrote {n_windows} windows of {n_features} features to {output}.")
