"""Sobol indices and bands on the Ishigami function, whose components are known."""

import numpy as np
import pandas as pd

import stride_anova as sa
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job

A, B = 7, 0.1
FOURTH_MOMENT = np.pi**4 / 5
VARIANCES = {
    "x0": (1 + B * FOURTH_MOMENT) ** 2 / 2,
    "x1": A**2 / 8,
    "x0:x2": B**2 * (np.pi**8 / 9 - FOURTH_MOMENT**2) / 2,
}
HEADINGS = {
    "main coverage": "Coverage of 90% bands, main effects",
    "pair coverage": "Coverage of 90% bands, x0:x2",
    "main half-width": "Half-width of the bands, main effects",
    "pair half-width": "Half-width of the bands, x0:x2",
    "true stability": "Stability of x0:x2",
    "false stability": "Stability of the most stable false interaction",
}


def evaluate_ishigami(X: np.ndarray) -> np.ndarray:
    return np.sin(X[:, 0]) * (1 + B * X[:, 2] ** 4) + A * np.sin(X[:, 1]) ** 2


def compute_true_components(X: np.ndarray) -> pd.DataFrame:
    components = {
        "x0": np.sin(X[:, 0]) * (1 + B * FOURTH_MOMENT),
        "x1": A * (np.sin(X[:, 1]) ** 2 - 0.5),
        "x2": 0.0,
        "x0:x2": B * np.sin(X[:, 0]) * (X[:, 2] ** 4 - FOURTH_MOMENT),
    }
    return pd.DataFrame(components)


def draw_rows(seed: int, row_count: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-np.pi, np.pi, (row_count, 3))


def compute_sobol_error(seed: int, row_count: int) -> float:
    """Return the largest absolute error of any component's Sobol index."""
    sobol_indices = (
        sa.Stride(evaluate_ishigami, random_state=seed).fit(draw_rows(seed, row_count)).sobol()
    )
    return (
        sobol_indices.sub(pd.Series(VARIANCES) / sum(VARIANCES.values()), fill_value=0).abs().max()
    )


def evaluate_bands(seed: int, row_count: int, resamples: int = 30) -> dict[str, float]:
    """Measure how often 90% bands cover the true components, at 200 new points."""
    X, points = np.split(draw_rows(seed, row_count + 200), [row_count])
    uncertainty = (
        sa.Stride(evaluate_ishigami, random_state=seed).fit(X).uncertainty(X, resamples=resamples)
    )
    expected = compute_true_components(points)
    bands, stability = uncertainty.bands(points, expected.columns), uncertainty.stability
    covered = ((bands["lower"] <= expected) & (expected <= bands["upper"])).mean()
    half_width = (bands["upper"] - bands["estimate"]).mean()
    return {
        "main coverage": covered.iloc[:3].mean(),
        "pair coverage": covered["x0:x2"],
        "main half-width": half_width.iloc[:3].mean(),
        "pair half-width": half_width["x0:x2"],
        "true stability": stability["x0:x2"],
        "false stability": max(stability.drop("x0:x2"), default=0),
    }


def run(job: Job) -> None:
    trial_count, error_heading = job.settings["trials"], "Largest error of any Sobol index"
    values = pd.DataFrame(
        {
            "rows": row_count,
            "seed": seed,
            error_heading: compute_sobol_error(seed, row_count),
            **evaluate_bands(seed, row_count),
        }
        for row_count in job.settings["rows"]
        for seed in range(trial_count)
    )
    formatted = pd.DataFrame()
    for row_count, trials in values.drop(columns="seed").set_index("rows").groupby("rows"):
        column = trials.mean().map("{:.3f}".format) + trials.sem().map(" ± {:.3f}".format)
        column[error_heading] += f" (worst trial {trials[error_heading].max():.3f})"
        formatted[f"{row_count:,} rows"] = column
    write_table(
        job.outputs["table"],
        values,
        formatted.rename(HEADINGS).rename_axis("Measure").reset_index(),
        title="The Ishigami function",
        notes=[f"Means over {trial_count} trials ± their standard error."],
    )
