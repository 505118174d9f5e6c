"""shap's TreeExplainer: exact Shapley values in two games, or its approximation of them."""

from typing import Any

import pandas as pd
import shap

from stride_bench.methods import Explained


def explain(
    model: Any,
    rows: pd.DataFrame,
    *,
    seed: int,
    approximate: bool = False,
    measure: str = "path",
    **options: Any,
) -> Explained:
    if measure == "interventional":  # without a masker, shap would keep 100 background rows
        options["data"] = shap.maskers.Independent(rows, max_samples=len(rows))
    explainer = shap.TreeExplainer(model, **options)
    values = explainer.shap_values(rows, approximate=approximate, check_additivity=False)
    return Explained(values[:, :, 1] if values.ndim == 3 else values, measure)
