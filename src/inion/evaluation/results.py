"""`Evaluation`: the public result of `evaluate`, with printing and saving."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from inion.evaluation.formatting import format_plain_text
from inion.evaluation.provenance import get_versions, serialize_folds, to_json_data
from inion.evaluation.report.conclusion import build_conclusion
from inion.evaluation.scores.comparison import Comparison
from inion.io.files.atomic import atomic_write, check_writable, write_csv

_SERIALIZED_ATTRIBUTES = (
    "conclusion",
    "settings",
    "labels",
    "summary",
    "results",
    "comparisons",
    "commands",
    "quality",
    "skipped",
    "notes",
    "versions",
)


class Evaluation(Comparison):
    """The result of `evaluate`. Printing it shows the summary and the conclusion.

    Attributes
    ----------
    summary : DataFrame
        One row per setting (method, window and calibration size), with 95% intervals.
    results : DataFrame
        One row per setting, seed and subject.
    comparisons : DataFrame
        One row per paired test between two methods.
    decisions : DataFrame
        One row per setting, seed and test trial.
    commands : DataFrame
        Metrics of self-paced commands or speller selections, per setting, seed and subject.
    quality : DataFrame
        The channel faults of each subject.
    by_use : DataFrame
        Scores as a function of the number of test trials decoded so far.
    conclusion : str
        The recommended method and its expected score.
    notes : list of str
        The warnings of the run.
    versions : dict of str to str
        The versions of Inion, Python and the numerical libraries.
    """

    @property
    def conclusion(self) -> str:
        return " ".join(build_conclusion(self))

    def __repr__(self) -> str:
        return format_plain_text(self, self.conclusion)

    @property
    def versions(self) -> dict[str, str]:
        return get_versions()

    def to_dict(self) -> dict[str, Any]:
        """Return the scores, settings, folds and versions.

        Returns
        -------
        dict
            JSON-serialisable. Tables are lists of rows.
        """
        content = {name: getattr(self, name) for name in _SERIALIZED_ATTRIBUTES}
        return to_json_data(content | {"folds": serialize_folds(self.folds, self.trials)})

    def save_json(self, path: str | Path) -> None:
        """Write the result of `to_dict` as JSON.

        Parameters
        ----------
        path : str or Path
        """
        check_writable(path, "record of an evaluation")
        _write_text(json.dumps(self.to_dict(), indent=1, ensure_ascii=False, allow_nan=False), path)

    def save_csv(self, path: str | Path) -> None:
        """Write `results` as CSV.

        Parameters
        ----------
        path : str or Path
        """
        check_writable(path, "table of scores")
        write_csv(self.results, path)

    def save_report(self, path: str | Path, figures: Mapping[str, Any] | None = None) -> None:
        """Write one self-contained HTML file.

        Parameters
        ----------
        path : str or Path
        figures : mapping of str to Figure, optional
            Additional figures, by caption.
        """
        from inion.evaluation.report.page import render_report

        check_writable(path, "report")
        _write_text(render_report(self, figures), path)


def _write_text(text: str, path: str | Path) -> None:
    with atomic_write(path) as temporary_path:  # a recording's file name may not be valid Unicode
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")
