"""`inion predict`: decode recordings with a model."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import inion
from inion.cli.options import decoder_options
from inion.cli.options.data_options import DataArgument, add_data_options, split_names
from inion.core.errors import DataError, ParameterError, escape_control_characters, format_list


@add_data_options
def run_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `fit`.")],
    data: DataArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV here, not to the screen.")
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="A,B", help="Decode these events, not the model's labels.")
    ] = None,
    every: Annotated[
        float | None, typer.Option(help="Slide a window by this many seconds, ignoring events.")
    ] = None,
    adapt: decoder_options.Adapt = None,
    self_paced: decoder_options.SelfPaced = False,
    false_per_minute: decoder_options.FalsePerMinute = decoder_options.DEFAULT_FALSE_PER_MINUTE,
    target: decoder_options.Target = None,
    delay: decoder_options.Delay = None,
    hypnogram: Annotated[
        Path | None,
        typer.Option(help="Plot the stages and their probabilities here: PNG, SVG or PDF."),
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="Write the decisions here, as a .txt file that MNE reads.")
    ] = None,
) -> None:
    """Decode recordings with a model."""
    from inion.estimators.acquisition import read_for_model
    from inion.estimators.fitted import open_fitted
    from inion.io.files.atomic import check_writable
    from inion.pipeline.selection_table import has_selections

    output_kinds = "table of decisions", "plot", "file of decoded annotations"
    outputs = [output, hypnogram, annotations]
    for index, path in enumerate(outputs):
        if path:
            check_writable(path, output_kinds[index], [model, *data.inputs, *outputs[:index]])
    if self_paced and (events or hypnogram or annotations or target):
        raise ParameterError(
            "--self-paced excludes --events, --hypnogram, --annotations, --target."
        )
    decoder_options.check_self_paced_options(self_paced, false_per_minute)
    decoder = open_fitted(model)
    event_labels = split_names([events]) if events else None
    options = data.options | {"delay": delay}
    recordings = read_for_model(decoder.model_, data.paths, options, rename_labels=not event_labels)
    # The stored defaults have been applied, and must not override an explicit value afterwards.
    decoder.model_ = replace(decoder.model_, marker_delay=0.0, reading_options={})
    if self_paced:
        steps = {"every": every} if every else {}
        table = decoder.commands(recordings, false_per_minute, adapt=adapt, **steps)
        _write_table(table, output)
        typer.echo(f"Found {len(table)} commands.", err=True)
        return
    decoder.target = target or decoder.target
    if not (event_labels or every or hypnogram or annotations) and has_selections(
        decoder.model_, recordings
    ):
        table = decoder.select(recordings, adapt=adapt)
        _write_table(table, output)
        labelled = table[table["label"] != ""]
        typer.echo(f"Made {len(table)} selections{_format_agreement(labelled)}.", err=True)
        return
    table = decoder.decide(recordings, events=event_labels, every=every, adapt=adapt)
    decoded = table[table["reason"] == ""]
    if table["confidence"].isna().all():
        raise DataError(
            f"None of the {len(table)} trials can be decoded: "
            f"{format_list(table['reason'].unique(), 3)}. `inion inspect` shows the signal's state."
        )
    if hypnogram:
        from inion.evaluation import figures

        figures.save(figures.hypnogram(table), hypnogram)
    if annotations:
        inion.annotations(table, annotations)
    _write_table(table, output)
    labelled = decoded[decoded["label"].isin(decoder.classes_)]
    typer.echo(
        f"Decoded {len(decoded)} of {len(table)} trials{_format_agreement(labelled)}.", err=True
    )


def _format_agreement(labelled: Any) -> str:
    matching = (labelled["label"] == labelled["predicted"]).mean()
    return f"; {matching:.1%} match their labels" if len(labelled) else ""


def _write_table(table: Any, output: Path | None) -> None:
    from inion.io.files.atomic import format_csv, write_csv

    if output:
        write_csv(table, output)
    elif sys.stdout.isatty():
        typer.echo(escape_control_characters(format_csv(table)), nl=False)
    else:  # the bytes that -o writes, whatever the system's encoding
        typer.echo(format_csv(table).encode(), nl=False)
