"""shapiq's TreeExplainer, restricted to Shapley values."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import shapiq
from packaging.version import Version

from stride_bench.methods import Explained

# Version 1.4, the last for Python 3.11, takes about a second per row of the paper's forests.
MAX_ROWS = 2 if Version(version("shapiq")) < Version("1.5") else None


def explain(model: Any, rows: pd.DataFrame, *, seed: int) -> Explained:
    explainer = shapiq.TreeExplainer(model, index="SV", max_order=1, min_order=1)
    explanations = explainer.explain_X(rows.to_numpy())
    return Explained(np.array([values.get_n_order_values(1) for values in explanations]), "path")
