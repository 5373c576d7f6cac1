"""Cross-validated evaluation: splits, leakage checks, statistics and a report."""

from inion.evaluation.engine import evaluate
from inion.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
