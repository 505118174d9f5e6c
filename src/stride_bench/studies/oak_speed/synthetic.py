"""Time one fit on a synthetic table, and score it against the known function."""

import numpy as np
import pandas as pd
from scipy.special import expit

from stride_anova import OAKClassifier, OAKRegressor
from stride_bench.runner.job import Job
from stride_bench.runner.machine import get_peak_megabytes
from stride_bench.runner.timing import time_call

_TEST_ROWS, _WARM_UP_ROWS = 3000, 30


def run(job: Job) -> None:
    case = job.settings["options"]
    function, row_count, noise = case["function"], case["rows"], case["noise"]
    rng = np.random.default_rng(job.settings["seed"])
    X, true_values = _draw_rows(function, (case["features"], row_count + _TEST_ROWS), rng)
    if noise is None:
        estimator_class, y = OAKClassifier, rng.random(len(true_values)) < expit(true_values)
    else:
        estimator_class, y = OAKRegressor, true_values + noise * rng.normal(size=len(true_values))
    estimator_class(n_inducing=5).fit(
        X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]
    )  # loads the compiled loops
    model = estimator_class(n_inducing=case.get("n_inducing", 2000))
    _, timing = time_call(lambda: model.fit(X[:row_count], y[:row_count]))
    megabytes = get_peak_megabytes()
    if isinstance(model, OAKClassifier):
        mean, sd = model.decision_function(X[row_count:], return_std=True)
    else:
        mean, sd = model.predict(X[row_count:], return_std=True, include_noise=False)
    errors = np.abs(mean - true_values[row_count:])
    measured = {
        "function": function,
        "rows": row_count,
        "features": case["features"],
        "noise": np.nan if noise is None else noise,
        "inducing_rows": len(model.posterior_.fit.weights),
        "seconds": timing.seconds,
        "megabytes": megabytes,
        "rmse": np.sqrt(np.mean(errors**2)),
        "coverage": np.mean(errors < 1.96 * sd),
    }
    pd.DataFrame([measured]).to_parquet(job.output("measured"), index=False)


def _draw_rows(
    function: str, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and the function's values. Friedman uses five features, and Ring all."""
    if function == "Friedman":
        x = rng.random(shape)
        return x.T, 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    x = rng.normal(size=shape)
    return x.T, (np.sin(2 * x) + np.tanh(x * np.roll(x, 1, axis=0)) / 2).sum(axis=0)
