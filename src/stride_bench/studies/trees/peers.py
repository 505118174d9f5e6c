"""Each peer as a function from a model and rows to its exact values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stride_bench.models import get_library_name

Peer = Callable[[Any, pd.DataFrame], Any]


def compute_native_values(model: Any, rows: pd.DataFrame) -> np.ndarray:
    """Return path-dependent values (n_rows, n_features) from the model's library, or from shap."""
    if get_library_name(model) == "xgboost":
        from xgboost import DMatrix

        return model.get_booster().predict(DMatrix(rows), pred_contribs=True)[:, :-1]
    if get_library_name(model) == "lightgbm":
        return model.predict(rows, pred_contrib=True)[:, :-1]
    if get_library_name(model) == "catboost":
        from catboost import Pool

        return model.get_feature_importance(Pool(rows), type="ShapValues", thread_count=1)[:, :-1]
    from shap import TreeExplainer

    return np.atleast_3d(TreeExplainer(model).shap_values(rows, check_additivity=False))[:, :, -1]


def compute_interaction_values(model: Any, rows: pd.DataFrame) -> Any:
    from shap import TreeExplainer

    return TreeExplainer(model).shap_interaction_values(rows)


def compute_woodelf_values(model: Any, rows: pd.DataFrame) -> Any:
    from woodelf import WoodelfExplainer

    return WoodelfExplainer(model).shap_values(rows, verbose=False)


def compute_shapiq_values(model: Any, rows: pd.DataFrame) -> Any:
    from shapiq import TreeExplainer

    explainer = TreeExplainer(model, index="SV", max_order=1, min_order=1)
    return [explainer.explain(row) for row in rows.to_numpy()]


PEERS: dict[str, Peer] = {
    "own": compute_native_values,
    "pairs": compute_interaction_values,
    "woodelf": compute_woodelf_values,
    "shapiq": compute_shapiq_values,
}
