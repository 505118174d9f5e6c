"""STRIDE's errors on the scored rows, at several tolerances."""

import numpy as np
import pandas as pd

from stride_anova import Stride
from stride_bench.studies.models.cost.case import BenchmarkCase, estimate_attribution_error

# Completion, but not the fit, is repeated with these seeds to reduce the error's variance.
SEEDS = range(4)
TOLERANCES = (None, 0.2, 0.1, 0.05)


def make_explainer(case: BenchmarkCase) -> Stride:
    """Pass the model itself, as a user would, and explain the same output as the peers."""
    has_probability = hasattr(case.model, "predict_proba")
    return Stride(case.model, scale="probability" if has_probability else "auto")


def count_model_rows(explainer: Stride) -> int:
    """Count the model rows since the start of `fit`, including those of the compiled predictor."""
    assert explainer.fitted_.model is not None
    return explainer.fitted_.model.evaluation_count


def _count_surrogate_rows(explainer: Stride, row: np.ndarray, tolerance: float | None) -> int:
    """Count the model rows that only the first call at `tolerance` spends, on a surrogate."""
    if tolerance is None:
        return 0
    explainer.fitted_.surrogates.clear()
    counts = [count_model_rows(explainer)]
    for _ in range(2):
        explainer.explain(row, tolerance=tolerance)
        counts.append(count_model_rows(explainer))
    first, second = np.diff(counts)
    return int(first - second)


def measure_errors(
    explainer: Stride, case: BenchmarkCase, references: np.ndarray, fit_cost: float
) -> pd.DataFrame:
    """`fit_cost` is the fit's model rows divided by the number of explained rows."""
    rows, records = case.test[: references.shape[1]], []
    # The references' own noise widens what a standard error has to cover.
    reference_mean, noise = references.mean(axis=0), np.square(references[0] - references[1]) / 4
    for tolerance in TOLERANCES:
        amortized_cost = fit_cost + _count_surrogate_rows(explainer, rows[:1], tolerance) / len(
            case.test
        )
        for seed in SEEDS:
            initial_count, explainer.random_state = count_model_rows(explainer), seed
            if tolerance is None:
                explanation = explainer.explain(rows, complete=False)
            else:
                explanation = explainer.explain(rows, tolerance=tolerance)
            values, errors = explanation.attributions.to_numpy(), explanation.standard_errors
            record = {
                "tolerance": tolerance,
                "model_rows": amortized_cost
                + (count_model_rows(explainer) - initial_count) / len(rows),
                "squared_error": estimate_attribution_error(values, references) ** 2,
            }
            if errors is not None:
                is_within = np.square(values - reference_mean) <= 4 * (
                    np.square(errors.to_numpy()) + noise
                )
                record |= {"stated_error": explanation.error, "covered": is_within.mean()}
            records.append(record)
    means = (
        pd.DataFrame(records).groupby("tolerance", dropna=False, sort=False).mean().reset_index()
    )
    means["error"] = np.sqrt(means.pop("squared_error"))
    return means.assign(method="STRIDE")
