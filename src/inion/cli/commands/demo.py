"""`inion demo`: compare, calibrate and decode, on simulated data."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")] = Path(
        "inion-demo"
    ),
) -> None:
    """Compare methods, calibrate and decode, on simulated data. It needs no network."""
    from inion.estimators.decoder import load
    from inion.evaluation import demo_steps as demo

    model, test_path, report = (
        output / "model.inion",
        output / demo.TEST_FILE,
        output / "report.html",
    )
    demo.write_recordings(output)
    typer.echo(
        f"1. Simulated {demo.N_SUBJECTS} subjects at a 12-key SSVEP keypad, in {output}. The data "
        "is simulated,\n   so its scores say nothing about real subjects.\n"
    )
    if demo.has_torch():
        typer.echo("2. Comparing AETF with eTRCA and auto. This takes a minute or two.\n")
    else:
        typer.echo(
            "2. PyTorch is not installed, so AETF is left out; to add it, run pip install "
            '".[train]"\n   in Inion\'s source directory. Comparing eTRCA with auto.\n'
        )
    evaluation = demo.compare_methods(output)
    typer.echo(f"{evaluation}\n")
    decoder = demo.calibrate_best(evaluation, output)
    decoder.save(model)
    typer.echo(f"3. Calibrated the best on subject 1, and saved {model}.\n\n{decoder.summary()}\n")
    decisions = load(model).decide(test_path)
    n_correct = (decisions["label"] == decisions["predicted"]).sum()
    preview = decisions.loc[:4, :"seconds"].to_string(index=False, float_format="%.2f")
    typer.echo(
        f"4. Decoded a new recording: {n_correct} of {len(decisions)} keys right.\n\n{preview}\n"
    )
    uncalibrated = demo.decode_without_calibration(output)
    typer.echo(
        "5. Decoded it with zero calibration, from the stimulus table alone, adapting online:\n"
    )
    for start in range(0, len(uncalibrated), 24):
        keys = uncalibrated[start : start + 24]
        n_correct, mean_seconds = (keys["label"] == keys["predicted"]).sum(), keys["seconds"].mean()
        typer.echo(
            f"   Keys {start + 1}-{start + len(keys)}: {n_correct} right, "
            f"after {mean_seconds:.2f} s each"
        )
    evaluation.save_report(report)
    typer.echo(
        f"\n6. Try: inion predict {model} {test_path}\n\nThe report: {report.resolve().as_uri()}"
    )
