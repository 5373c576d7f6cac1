"""The context of a recipe: its data, protocol and output directory."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from matplotlib.figure import Figure

import inion
from inion.core.errors import ParameterError
from inion.core.recording import Recording
from inion.estimators.decoder import Decoder
from inion.evaluation.engine import evaluate
from inion.evaluation.recipes.datasets import resolve_sources
from inion.evaluation.results import Evaluation

log = logging.getLogger("inion")

Variants = dict[str, dict[str, Any]]
RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
_DECODER_OPTIONS = ("paradigm", "tmin", "stimuli", "idle")
_REDUCED_CORPUS_SIZE = 24  # recordings


class RecipeResult(NamedTuple):
    """The result of `run_recipe`.

    Attributes
    ----------
    evaluation : Evaluation
    figures : dict of str to Figure
        By caption.
    """

    evaluation: Evaluation
    figures: dict[str, Figure]  # by caption


@dataclass(frozen=True)
class Study:
    recordings: list[Recording]
    protocol: dict[str, Any]  # options of `evaluate`
    output_directory: Path
    reduced: bool
    unlabelled: Sequence[Any] = ()
    pretrained: str | Path | None = None
    probe_settings: Mapping[str, Any] = field(default_factory=dict)  # of EEGPT, for this data set
    settings: Mapping[str, Any] = field(default_factory=dict)  # override the recipe's
    pretraining: Mapping[str, Any] = field(default_factory=dict)  # override the recipe's

    def make_variant(
        self, method: str, settings: Mapping[str, Any], **options: Any
    ) -> dict[str, Any]:
        """Return a variant for `compare_variants`."""
        return {"method": method, "settings": {**settings, **self.settings}} | options

    def compare_variants(self, variants: Variants) -> Evaluation:
        """Evaluate the variants, and save fits and scores at once, in case a later step fails."""
        options: dict[str, Any] = {"cache": self.output_directory / "fits"} | self.protocol
        evaluation = evaluate(self.recordings, method=variants, **options)
        evaluation.save_json(self.output_directory / RESULTS_FILE)
        evaluation.save_report(self.output_directory / REPORT_FILE)
        return evaluation

    def fit_for_figures(
        self, variant: Mapping[str, Any], window: float, data: Any = None
    ) -> Decoder:
        """Fit a decoder for inspection only. It is never scored."""
        log.info("The scores are saved. Fitting one more model, for the report's figures.")
        options: dict[str, Any] = {key: self.protocol.get(key) for key in _DECODER_OPTIONS}
        options |= {key: value for key, value in variant.items() if "population" not in key}
        return Decoder(**options, window=window).fit(data or self.recordings)

    def pretrain_encoder(self, name: str, method: str, **settings: Any) -> Path:
        """Pre-train on the unlabelled data, unless the output directory has the same encoder.

        The published objectives learn nothing in a few hundred steps, so reduced runs use Inion's.
        """
        # A collapse is one of the results, so it must not end the experiment.
        defaults = {"recipe": "inion" if self.reduced else "authors", "stop_on_collapse": False}
        settings = defaults | settings
        settings |= self.pretraining
        key = joblib.hash([method, settings, list(map(_identify_source, self._corpus))])[:8]
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        path = self.output_directory / f"{stem}-{key}.inion"
        if not path.exists():
            log.info("Encoder: %s.", name)
            inion.pretrain(self._corpus, path, method, **settings)
        return path

    @cached_property
    def _corpus(self) -> list[Any]:
        if not self.unlabelled:
            raise ParameterError(
                "This recipe pre-trains, so it needs recordings of subjects that it does not test. "
                "Set `unlabelled` to directories, or to names such as physionet-mi or lee.",
                parameter="unlabelled",
            )
        sources = [source for data in self.unlabelled for source in resolve_sources(data)]
        return sources[:_REDUCED_CORPUS_SIZE] if self.reduced else sources


def _identify_source(source: Any) -> tuple[Any, ...]:
    if isinstance(source, Recording):
        return source.origin, source.n_times
    if isinstance(source, Path):
        return str(source), source.stat().st_size, source.stat().st_mtime
    return (str(source),)
