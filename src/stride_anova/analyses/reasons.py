"""Find the features with the largest attributions in each row."""

from numbers import Integral

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.analyses.mixed_array import to_storable_series
from stride_anova.analyses.values import decode_row_values
from stride_anova.core.explained import Explained

# For each `direction`, the function of an attribution that features are ranked by.
SORT_KEYS = {"both": np.abs, "up": np.positive, "down": np.negative}
CLASS_SCALES = ("probability", "log-odds", "margin")


def find_reasons(explanation: Explained, top: int, direction: str) -> pd.DataFrame:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a positive integer, not {top!r}.")
    if direction not in SORT_KEYS:
        raise ValueError(f"direction must be 'both', 'up' or 'down', not {direction!r}.")
    has_classes = len(explanation.labels) > 1 and explanation.scale in CLASS_SCALES
    if has_classes:
        class_indices, attributions = _select_predicted_classes(explanation)
    else:
        attributions = explanation.single_output.attributions
    chunk_results = []
    for chunk in explanation.rows.chunks:
        keys = SORT_KEYS[direction](attributions[:, chunk].T, order="C")
        features = _find_top_columns(keys, min(top, len(attributions)))
        # From here on, `rows`, `features` and `values` have one element for each reason.
        rows, features = np.indices(features.shape)[0].ravel(), features.ravel()
        if direction != "both":
            has_direction = keys[rows, features] > 0
            rows, features = rows[has_direction], features[has_direction]
        encoded, values = explanation.rows.read_chunk(chunk), np.empty(len(rows), dtype=object)
        for feature in np.unique(features):
            selected = rows[is_feature := features == feature]
            arguments = feature, encoded[:, selected], chunk.start + selected
            values[is_feature] = decode_row_values(explanation, *arguments)
        chunk_results.append((chunk.start + rows, features, values))
    rows, features, values = map(np.concatenate, zip(*chunk_results, strict=True))
    columns = {
        "feature": explanation.component_names.get_feature_labels()[features],
        "value": to_storable_series(values),
        "attribution": attributions[features, rows],
    }
    if has_classes:
        columns["label"] = pd.Index(explanation.labels)[class_indices[rows]]
    return pd.DataFrame(columns).set_axis(explanation.index[rows])


def _select_predicted_classes(explanation: Explained) -> tuple[Array, Floats]:
    """Return each row's class with the largest output, and the attributions to that class."""
    results = list(explanation.output_explanations.values())
    # The output is NaN without a model.
    outputs = [r.reconstruction if np.isnan(r.output[0]) else r.output for r in results]
    class_indices = np.argmax(outputs, axis=0)
    attributions = np.empty_like(results[0].attributions)
    for index, result in enumerate(results):
        np.copyto(attributions, result.attributions, where=class_indices == index)
    return class_indices, attributions


def _find_top_columns(keys: Floats, count: int) -> Array:
    """Find the columns (n_rows, count) of each row's largest `keys`, in descending order."""
    columns = np.sort(np.argpartition(-keys, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(-np.take_along_axis(keys, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)
