import logging

from evaluation.factories import MEMORISER_OPTIONS, make_noise_recording

from inion import evaluate
from inion.evaluation.runner.warning_collection import collect_warnings, summarise_warnings

log = logging.getLogger("inion")


def test_warnings_are_grouped_by_source_not_by_text():
    with collect_warnings() as warnings:
        for channel in "C3", "C3", "C4", "Cz", "Pz", "Oz":
            log.warning("Dropped %s.", channel)
        log.warning("Dropped Fz.")
    assert summarise_warnings(warnings) == [
        "Dropped C3.",
        "Dropped C4.",
        "Dropped Cz. Similar warnings omitted: 2.",
        "Dropped Fz.",
    ]


def test_cached_jobs_keep_their_warnings(fits, monkeypatch, tmp_path):
    from inion.methods.memoriser import Memoriser

    def fit_with_warning(self, *arrays, fit=Memoriser.learn_and_validate):
        log.warning("The fit did not converge.")
        return fit(self, *arrays)

    monkeypatch.setattr(Memoriser, "learn_and_validate", fit_with_warning)
    for _ in range(2):
        evaluation = evaluate(make_noise_recording(), **MEMORISER_OPTIONS, folds=2, cache=tmp_path)
        assert evaluation.notes == ["The fit did not converge."]
    assert len(fits) == 2
