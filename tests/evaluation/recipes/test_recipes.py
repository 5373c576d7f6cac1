import json
from dataclasses import replace

import pytest

from inion import InionError, simulate
from inion.evaluation.protocol.candidates import list_candidates
from inion.evaluation.recipes import RECIPES, run_recipe
from inion.evaluation.recipes.datasets import DATASETS
from inion.evaluation.recipes.study import Study
from inion.io.simulation import KEYPAD

pytest.importorskip("torch")

STIMULI = dict(list(KEYPAD.items())[:3])


def simulate_states(subjects):
    return [
        simulate("state", 1, subject, sfreq=128, ch_names=["Fz", "Cz", "O1"])
        for subject in subjects
    ]


@pytest.fixture
def eegpt_options(tmp_path):
    return {
        "paradigm": "state",
        "window": 2,
        "reduced": True,
        "first_folds": 1,
        "n_jobs": 1,
        "pretraining": {"steps": 2, "cache": tmp_path / "corpus"},
        "settings": {"epochs": 0},
    }


def test_probe_recipe_runs_and_checks_reused_encoder(tmp_path, eegpt_options):
    result = run_recipe(
        "eegpt-probe",
        simulate_states(range(3)),
        tmp_path,
        unlabelled=simulate_states([7, 8]),
        **eegpt_options,
    )
    assert len(json.loads((tmp_path / "results.json").read_text())["summary"]) == 7
    assert all(
        caption in (tmp_path / "report.html").read_text("utf-8") for caption in result.figures
    )
    (encoder,) = tmp_path.glob("*.inion")
    del eegpt_options["pretraining"]
    with pytest.raises(InionError, match="trained on test trials of simulated-7"):
        run_recipe(
            "eegpt-probe", simulate_states([7, 1, 2]), tmp_path, pretrained=encoder, **eegpt_options
        )


def test_aetf_ablation_runs(tmp_path):
    options = {
        "stimuli": STIMULI,
        "window": 0.2,
        "reduced": True,
        "settings": {"steps": 1},
        "n_jobs": 1,
    }
    result = run_recipe("aetf-ablation", [simulate(stimuli=STIMULI)], tmp_path, **options)
    assert len(result.evaluation.summary) == 6
    assert len(result.figures) == 3


def test_scores_and_fits_are_saved_if_figure_fails(tmp_path):
    without_positions = replace(simulate(stimuli=STIMULI), ch_names=tuple("abcdefgh"))
    options = {"stimuli": STIMULI, "window": 0.2, "settings": {"steps": 1}, "n_jobs": 1}
    with pytest.raises(InionError, match="scalp map"):
        run_recipe("aetf-ablation", [without_positions], tmp_path, reduced=True, **options)
    assert len(json.loads((tmp_path / "results.json").read_text())["summary"]) == 6
    assert (tmp_path / "report.html").exists() and len(list(tmp_path.glob("fits/*"))) == 6


class VariantCount(Exception):
    pass


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("eegpt-probe", (7, 7)),
        ("eegpt-ablation", (5, 5)),
        ("eegpt-scaling", (11, 4)),
        ("sjepa-grid", (57 + 1, 28)),
        ("bgmix", (36 + 2, 17)),
        ("bgmix-amount", (8, 6)),
        ("aetf-ablation", (6, 6)),
    ],
)
def test_every_variant_has_valid_settings(monkeypatch, tmp_path, name, counts, reduced):
    from inion.nn.objectives.pretraining_settings import build_recipe

    def raise_variant_count(_, variants):
        raise VariantCount(len(list_candidates(variants, [], [0], {})))

    monkeypatch.setattr(
        "inion.pretrain",
        lambda _, __, method, **settings: build_recipe(method, settings),
        raising=False,
    )
    monkeypatch.setattr("inion.evaluation.recipes.eegpt_recipes._get_size_name", lambda _: "tiny1")
    monkeypatch.setattr(
        "inion.evaluation.recipes.eegpt_recipes._get_recipe_name", lambda _: "authors"
    )
    monkeypatch.setattr(Study, "compare_variants", raise_variant_count)
    probe = DATASETS["tuev"].probe_settings | DATASETS["sleep-edf"].probe_settings
    with pytest.raises(VariantCount, match=f"^{counts[reduced]}$"):
        RECIPES[name].run(
            Study([], {}, tmp_path, reduced, simulate_states([0]), probe_settings=probe)
        )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("eegpt", {}, "Unknown recipe"),
        ("sjepa-grid", {}, "needs `paradigm`"),
        ("sjepa-grid", {"paradigm": "state"}, "`unlabelled`"),
        ("bgmix", {"pretrained": "m.inion"}, "takes no `pretrained`"),
        ("bgmix", {"pretraining": {"steps": 2}}, "does not pre-train"),
    ],
)
def test_invalid_options_raise(tmp_path, name, options, message):
    with pytest.raises(InionError, match=message):
        run_recipe(name, simulate_states([0]), tmp_path, **options)
