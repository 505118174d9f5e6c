"""Shapley values by permutation sampling, implemented independently of every compared method."""

import numpy as np

from stride_bench.runner.job import Job
from stride_bench.studies.models.cost.case import BenchmarkCase


def sample_shapley_values(
    case: BenchmarkCase, row: np.ndarray, budget: int, rng: np.random.Generator
) -> np.ndarray:
    """Antithetic permutation sampling, with at most `budget` model rows.

    Each background row of a Latin hypercube is used with one permutation and with its reverse.
    """
    feature_count = len(row)
    sample_count = max(1, budget // (2 * (feature_count + 1)))
    background = np.tile(case.sample_latin_hypercube(sample_count, rng), (2, 1))
    positions = rng.random((sample_count, feature_count)).argsort(axis=1)
    positions = np.vstack([positions, feature_count - 1 - positions])
    outputs = [
        case(np.where(positions < size, row, background)) for size in range(feature_count + 1)
    ]
    return np.take_along_axis(np.diff(outputs, axis=0).T, positions, axis=1).mean(axis=0)


def run(job: Job) -> None:
    case, rng = BenchmarkCase.from_file(job.input("case")), np.random.default_rng(0)
    rows, budget = case.test[: job.settings["scored_rows"]], job.settings["budget"]
    estimates = [[sample_shapley_values(case, row, budget, rng) for row in rows] for _ in range(2)]
    np.save(job.output("references"), estimates)
