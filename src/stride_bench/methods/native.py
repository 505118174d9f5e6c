"""The exact, path-dependent Shapley values that XGBoost and LightGBM compute themselves."""

from typing import Any

import pandas as pd

from stride_bench.methods import Explained
from stride_bench.models import get_library_name


def explain(model: Any, rows: pd.DataFrame, *, seed: int) -> Explained:
    if get_library_name(model) == "xgboost":
        from xgboost import DMatrix

        values = model.get_booster().predict(DMatrix(rows), pred_contribs=True)
    else:
        values = model.predict(rows, pred_contrib=True)
    return Explained(values[:, :-1], "path")  # the last column is the baseline
