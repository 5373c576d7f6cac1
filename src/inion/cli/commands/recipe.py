"""`inion recipe`: run one of the papers' experiments."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from inion.cli.commands.evaluate import FirstFolds, Folds, Jobs, Seeds, Split, Windows, parse_list
from inion.cli.messages import print_message
from inion.cli.options import decoder_options
from inion.cli.options.data_options import DataArgument, add_data_options

_RECIPE_NAMES_HELP = (
    "eegpt-probe, eegpt-ablation, eegpt-scaling, sjepa-grid, bgmix, bgmix-amount or aetf-ablation."
)


@add_data_options
def run_command(
    name: Annotated[str, typer.Argument(metavar="NAME", help=_RECIPE_NAMES_HELP)],
    data: DataArgument,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The output directory; NAME by default.")
    ] = None,
    reduced: Annotated[
        bool, Option("--reduced", help="A few subjects, folds and steps: minutes on two cores.")
    ] = False,
    unlabelled: Annotated[
        list[str] | None, Option(metavar="DATA", help="What to pre-train on. May be repeated.")
    ] = None,
    pretrained: Annotated[
        str | None, Option(help="For eegpt-probe: an encoder, or builtin.")
    ] = None,
    pretraining: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A setting of pre-training, such as steps=2000."),
    ] = None,
    people: Annotated[int | None, Option(min=1, help="Use only this many subjects.")] = None,
    paradigm: Annotated[str | None, Option(help="Of your own data: ssvep, mi, erp, ...")] = None,
    tmin: decoder_options.Tmin = None,
    window: Windows = None,
    stimuli: decoder_options.Stimuli = None,
    split: Split = None,
    folds: Folds = None,
    first_folds: FirstFolds = None,
    seed: Seeds = None,
    settings: decoder_options.Settings = None,
    jobs: Jobs = None,
    cache: Annotated[
        Path | None, Option(help="Cache finished fits here, not in the output directory.")
    ] = None,
) -> None:
    """Run one of the papers' experiments.

    DATA is your own recordings, or a paper's data set: bcic-2a, bcic-2b, lee-mi, lee-erp,
    lee-ssvep, nakanishi or benchmark, which MOABB downloads; or NAME:DIRECTORY for tuab, tuev,
    sleep-edf, kaggle-ern or physio-p300. --unlabelled also takes physionet-mi, hgd, lee,
    seed:DIRECTORY and m3cv:DIRECTORY.
    """
    from inion.evaluation.recipes import run_recipe

    output_directory = output or Path(name.lower())
    result = run_recipe(
        name.lower(),
        data.paths[0] if len(data.paths) == 1 else data.paths,
        output_directory,
        reduced=reduced,
        people=people,
        unlabelled=unlabelled or (),
        pretrained=pretrained,
        pretraining=decoder_options.parse_settings(pretraining),
        settings=decoder_options.parse_settings(settings),
        reading=data.options,
        paradigm=paradigm and paradigm.lower(),
        tmin=tmin,
        window=parse_list("--window", window, float) or None,
        stimuli=stimuli,
        split=split and split.lower(),
        folds=folds,
        first_folds=first_folds,
        random_state=parse_list("--seed", seed, int) or None,
        n_jobs=jobs,
        cache=cache,
    )
    print_message(f"{result.evaluation}\nSaved results.json and report.html in {output_directory}.")
