"""`inion export`: write a model as an ONNX graph."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `fit`.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    int8: Annotated[
        bool, typer.Option("--int8", help="Store a network's large layers as 8-bit integers.")
    ] = False,
    check: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Compare the graph with the model on this recording."),
    ] = None,
) -> None:
    """Write a model as one ONNX graph, with its preprocessing inside."""
    from inion.exporting.writing import export

    report = export(model, output, int8, check)
    typer.echo(f"{report}\nSaved {output} ({report.n_bytes / 1e6:.1f} MB).")
    if int8 and not report.accuracies:
        typer.echo("To measure what int8 costs in accuracy, add --check with a labelled recording.")
