"""AETF and BGMix on the SSVEP keypad."""

import inion
from benchmarks.accuracy.trials import KEYPAD_TRIAL_SECONDS, format_blocks
from benchmarks.harness.context import Context, select_entries
from benchmarks.harness.metrics import Rows, extract_estimates

AETF_VARIANTS = {
    "etrca": {"method": "etrca"},
    "bgmix": {"method": "aetf"},
    "plain": {"method": "aetf", "settings": {"augmentation": "none"}},
    "two-stage": {"method": "aetf", "population": "all", "population_settings": {}},
    "no-transformer": {"method": "aetf", "settings": {"n_layers": 0}},
    "student": {"method": "aetf", "settings": {"student": True}},
    "untrained": {"method": "aetf", "settings": {"steps": 0}},
    "paper": {"method": "aetf", "settings": {"recipe": "paper"}, "population": "all"},
}


def measure_aetf(
    context: Context,
    variants: tuple[str, ...] = ("etrca", "bgmix", "plain"),
    blocks: tuple[int, ...] = (4,),
    n_jobs: int = 0,
) -> Rows:
    """Variants: etrca, bgmix, plain, two-stage, no-transformer, student, untrained, paper."""
    summary = inion.evaluate(
        context.get_dataset("ssvep-keypad"),
        method=select_entries(context.choose_size(variants, ["etrca", "untrained"]), AETF_VARIANTS),
        stimuli=context.get_stimuli_path("ssvep-keypad"),
        window=0.3,
        calibration=list(blocks),
        trial_end=KEYPAD_TRIAL_SECONDS,
        n_jobs=n_jobs or None,
        **context.choose_size({}, {"first_folds": 1}),
    ).summary
    for row in summary.to_dict("records"):
        label = f"`{row['method']}`, {format_blocks(row['calibration'])}"
        yield label, extract_estimates(row, "accuracy", "itr")


def measure_bgmix(
    context: Context,
    network: str = "aetf",
    copies: tuple[str, ...] = (),
    seeds: int = 3,
    folds: int = 5,
    window: float = 0.3,
    n_jobs: int = 0,
    cache: str = "",
) -> Rows:
    """Train both stages with the authors' schedules. `copies` adds fixed amounts of BGMix."""
    paper = context.choose_size({"recipe": "paper"}, {"recipe": "paper", "steps": 2})
    arms = {"No augmentation": {"augmentation": "none"}, "BGMix": {}}
    arms |= {f"{count} copies": {"copies": int(count)} for count in copies}
    stage_one = {"method": network, "population": "all", "population_settings": paper}
    methods = {name: stage_one | {"settings": paper | changes} for name, changes in arms.items()}
    evaluation = inion.evaluate(
        context.get_dataset("ssvep-keypad", 2),
        method=methods | {"etrca": {}},
        stimuli=context.get_stimuli_path("ssvep-keypad"),
        window=window,
        first_folds=context.choose_size(folds, 1),
        random_state=context.limit_items(range(seeds)),
        n_jobs=n_jobs or None,
        cache=cache or None,
    )
    print(evaluation)  # with the paired tests
    for row in evaluation.summary.to_dict("records"):
        yield row["method"], extract_estimates(row, "accuracy")
