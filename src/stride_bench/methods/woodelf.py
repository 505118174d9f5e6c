"""The woodelf-explainer package: another algorithm for TreeSHAP's values."""

from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from woodelf import WoodelfExplainer

from stride_bench.methods import Explained
from stride_bench.models import get_library_name


def explain(model: Any, rows: pd.DataFrame, *, seed: int) -> Explained:
    values = WoodelfExplainer(model).shap_values(rows, verbose=False)
    # For a forest it explains the first class's probability, which is one minus the second's.
    is_first_class = is_classifier(model) and get_library_name(model) == "sklearn"
    return Explained(-values if is_first_class else values, "path")
