"""Scores and interval coverage of each kind of split, on simulated noise with random labels."""

import numpy as np

from benchmarks.harness.context import Context
from benchmarks.harness.metrics import NEITHER, SUMMARY_METRICS, Rows, make_percentage
from devtools.null_simulation import CHANCE_LEVELS, DESIGNS, contains_chance, simulate_summaries


def measure_null(context: Context, draws: int = 200) -> Rows:
    for name, design in DESIGNS.items():
        summaries = simulate_summaries(design, context.choose_size(draws, 2), seed=1)
        values = {}
        for column in CHANCE_LEVELS:
            metric = SUMMARY_METRICS[column]._replace(direction=NEITHER)
            coverage = make_percentage(f"{metric.name}: coverage")
            values[metric] = summaries[column].dropna()
            values[coverage] = np.mean(contains_chance(summaries, column))
        yield name, values
