"""`inion evaluate`: compare methods on held-out trials."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from inion.cli.messages import print_message
from inion.cli.options import decoder_options
from inion.cli.options.data_options import DataArgument, add_data_options, split_names
from inion.core.errors import ParameterError


def _make_list_option(text: str) -> Any:
    return Option(metavar="A,B", help=text, show_default=False)


Windows = Annotated[list[str] | None, _make_list_option("Lengths of the window, in seconds.")]
Seeds = Annotated[list[str] | None, _make_list_option("Seeds, over which scores are averaged.")]
Split = Annotated[str | None, Option(help="Hold out by block, session, subject or time.")]
Folds = Annotated[int | None, Option(help="This many folds, in place of leaving one out.")]
FirstFolds = Annotated[int | None, Option(help="Run only the first this many folds.")]
Jobs = Annotated[int | None, Option(help="Processes. By default one per core, for long runs.")]


@add_data_options
def run_command(
    data: DataArgument,
    paradigm: decoder_options.Paradigm,
    method: Annotated[
        list[str] | None,
        _make_list_option(
            "Methods; auto by default. Your own is module:name. A variant adds its settings: "
            "aetf:n_layers=1, mine:pipeline:band=8-30."
        ),
    ] = None,
    window: Windows = None,
    calibration: Annotated[
        list[str] | None,
        _make_list_option(
            "How many blocks, sessions, subjects or trials to train on: 0 or more; else all."
        ),
    ] = None,
    seed: Seeds = None,
    split: Split = None,
    folds: Folds = None,
    first_folds: FirstFolds = None,
    test: Annotated[
        list[str] | None,
        _make_list_option(
            "Test only these blocks, sessions or subjects; with time, the last N trials."
        ),
    ] = None,
    test_data: Annotated[
        list[str] | None, Option(metavar="DATA", help="Test on these recordings. May be repeated.")
    ] = None,
    trial_end: Annotated[
        float | None, Option(help="End calibration trials this many seconds after the event.")
    ] = None,
    population: Annotated[
        str | None,
        Option(help="Fit a first stage per fold: on the `others`, or the training set of `all`."),
    ] = None,
    tmin: decoder_options.Tmin = None,
    stimuli: decoder_options.Stimuli = None,
    pretrained: decoder_options.Pretrained = None,
    dynamic: decoder_options.Dynamic = False,
    accuracy: decoder_options.Accuracy = None,
    idle: decoder_options.Idle = None,
    settings: decoder_options.Settings = None,
    adapt: decoder_options.Adapt = None,
    self_paced: Annotated[
        bool, Option("--self-paced", help="Also score commands that are found without markers.")
    ] = False,
    false_per_minute: decoder_options.FalsePerMinute = decoder_options.DEFAULT_FALSE_PER_MINUTE,
    target: decoder_options.Target = None,
    groups: Annotated[
        str | None,
        Option(help="A regular expression for the subject in each file's name, or `one`."),
    ] = None,
    band: Annotated[
        str | None, Option(metavar="LOW-HIGH", help="The pass band of your own models, in Hz.")
    ] = None,
    permutations: Annotated[
        int, Option(min=0, help="With one label per subject: refit on this many permutations.")
    ] = 0,
    json: Annotated[Path | None, Option(help="Write scores, folds and versions here.")] = None,
    csv: Annotated[Path | None, Option(help="Write each subject's scores here.")] = None,
    report: Annotated[Path | None, Option(help="Write a self-contained HTML report here.")] = None,
    jobs: Jobs = None,
    cache: Annotated[
        Path | None, Option(help="Cache finished fits in this directory, for later runs.")
    ] = None,
) -> None:
    """Compare methods on held-out trials. An interrupted run resumes."""
    from inion.evaluation import evaluate
    from inion.io.files.atomic import check_writable

    outputs, inputs = [json, csv, report], [*data.inputs, *(test_data or ()), stimuli, pretrained]
    output_kinds = "record of an evaluation", "table of scores", "report"
    for index, path in enumerate(outputs):
        if path:
            check_writable(path, output_kinds[index], [*inputs, *outputs[:index]])
    test_options = data.options | {"events_file": None}  # the file belongs to DATA only
    evaluation = evaluate(
        data.read_recordings(),
        paradigm=paradigm.lower(),
        method=_parse_variants(parse_list("--method", method, str) or ["auto"]),
        window=parse_list("--window", window, float),
        calibration=parse_list("--calibration", calibration, int),
        random_state=parse_list("--seed", seed, int) or 0,
        split=split and split.lower(),
        folds=folds,
        first_folds=first_folds,
        test=parse_list("--test", test, str),
        test_data=DataArgument(test_data, test_options).read_recordings() if test_data else None,
        trial_end=trial_end,
        population=population and population.lower(),
        tmin=tmin,
        stimuli=stimuli,
        pretrained=pretrained,
        dynamic=dynamic,
        accuracy=accuracy,
        idle=idle,
        settings=decoder_options.parse_settings(settings),
        adapt=adapt,
        self_paced=self_paced,
        false_per_minute=false_per_minute,
        target=target,
        groups=groups,
        band=band and band.replace(",", "-"),
        permutations=permutations,
        n_jobs=jobs,
        cache=cache,
    )
    evaluation.settings["reading"] = data.options
    print_message(evaluation)
    savers = evaluation.save_json, evaluation.save_csv, evaluation.save_report
    for path, save in zip(outputs, savers, strict=True):
        if path:
            save(path)
            typer.echo(f"Saved {path}.")


def parse_list(option: str, values: list[str] | None, convert: Callable[[str], Any]) -> list[Any]:
    items = split_names(values or [])
    try:
        return [convert(item) for item in items]
    except ValueError:
        expected = "whole numbers, as in 1,2" if convert is int else "numbers, as in 0.2,0.3"
        raise ParameterError(f"{option} got {','.join(items)}, but needs {expected}.") from None


def _parse_variants(names: list[str]) -> dict[str, dict[str, Any]]:
    from inion.methods.registry import METHODS

    variants = {}
    for name in names:
        method, *settings = name.split(":")
        is_user_model = bool(settings) and "=" not in settings[0] and method.lower() not in METHODS
        method = f"{method}:{settings.pop(0)}" if is_user_model else method.lower()
        options = {"method": method, "settings": decoder_options.parse_settings(settings)}
        variants[name if settings else method] = options
    return variants
