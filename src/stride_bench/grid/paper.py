"""The figures in Tables 1 and 3 of Ko (2025), arXiv:2509.09070: means over ten seeds."""

import pandas as pd

# The paper's algorithm computes its components on the way to the attributions.
_COLUMNS = """features with_components_seconds treeshap_seconds with_components_speedup r2
spearman_main spearman_total"""
_ROWS = {
    "year_prediction": (90, 72.613, 168.976, 2.3, 0.808, 0.549, 0.553),
    "german_credit": (57, 0.131, 0.240, 1.9, 0.958, 0.862, 0.842),
    "breast_cancer": (30, 0.069, 0.038, 0.6, 0.999, 0.728, 0.736),
    "credit_default": (23, 1.609, 11.679, 7.3, 0.988, 0.930, 0.945),
    "online_shoppers": (25, 1.039, 3.914, 3.8, 0.965, 0.920, 0.898),
    "heart_disease": (13, 0.030, 0.048, 1.6, 0.999, 0.929, 0.866),
    "california_housing": (8, 0.550, 5.331, 9.7, 0.932, 0.952, 0.955),
    "abalone": (10, 0.418, 1.084, 2.6, 0.958, 0.881, 0.878),
    "wine_red": (11, 0.624, 1.848, 3.0, 0.903, 0.821, 0.804),
    "diabetes": (10, 0.041, 0.116, 3.0, 0.993, 0.779, 0.747),
}
SUBSET = "year_prediction_subset"
SUBSET_NOTE = "The paper's YearPredictionMSD figures are for the full data, and ours for a subset."

FIGURES = pd.DataFrame.from_dict(
    {**_ROWS, SUBSET: _ROWS["year_prediction"]}, orient="index", columns=_COLUMNS.split()
)
