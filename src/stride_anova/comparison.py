"""Compare the feature importances of several explanations."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._utils.formatting import format_names
from stride_anova.analyses.importance import compute_mean_abs_attributions
from stride_anova.explanation import Explanation


def compare(explanations: Mapping[Any, Explanation]) -> pd.DataFrame:
    """Compare feature importance between explanations, such as those of two models or periods.

    Parameters
    ----------
    explanations : mapping of name to Explanation
        At least two explanations of one output each, on the same scale.

    Returns
    -------
    pandas.DataFrame of shape (n_features, n_explanations)
        Mean absolute attributions, with the features whose importance differs most first. A
        feature that an explanation lacks is NaN there, and counts as 0 for the order.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> old = sa.explain(lambda rows: 3 * rows.a + rows.b, X)
    >>> new = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b, X)
    >>> sa.compare({"old": old, "new": new}).round(1)
             old  new
    feature
    b        1.0  2.0
    a        3.0  3.0
    """
    is_mapping = isinstance(explanations, Mapping)
    if not is_mapping or not all(isinstance(value, Explanation) for value in explanations.values()):
        raise TypeError("compare takes named explanations, as in {'old': first, 'new': second}.")
    if len(explanations) < 2:
        raise ValueError(f"compare requires at least two explanations, not {len(explanations)}.")
    check_same_scale({name: explanations[name].scale for name in explanations})
    columns = {}
    for name, explanation in explanations.items():
        means = compute_mean_abs_attributions(explanation.single_output)
        columns[name] = pd.Series(means, explanation.component_names.get_feature_labels())
    table = pd.concat(columns, axis=1, sort=False).rename_axis("feature")
    ranges = np.ptp(table.fillna(0).to_numpy(), axis=1)
    return table.iloc[np.argsort(-ranges, kind="stable")]


def check_same_scale(scales: Mapping[Hashable, str]) -> None:
    """Raise ValueError if the scales differ. "prediction" is unspecified, and matches any scale."""
    if len(set(scales.values()) - {"prediction"}) > 1:
        raise ValueError(
            f"{format_names(scales)} are on different scales: {format_names(scales.values())}. "
            "Explain them with the same `scale` to compare them."
        )
