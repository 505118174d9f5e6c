"""Mean absolute attributions and components on the explained rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stride_anova._typing import Floats, Subset
from stride_anova.analyses.mixed_array import to_storable_labels
from stride_anova.core.explained import Explained, OutputExplanation


def compute_mean_abs_attributions(result: OutputExplanation) -> Floats:
    """Compute mean |phi_i|, of shape (n_features,), without a copy of all the attributions."""
    return np.array([np.abs(phi).mean() for phi in result.attributions])


def compute_output_importance(explanation: Explained) -> pd.DataFrame:
    """Compute mean |phi_i| for each output, of shape (n_features, n_outputs)."""
    results = explanation.output_explanations.values()
    means = np.column_stack([compute_mean_abs_attributions(result) for result in results])
    features = explanation.component_names.get_feature_labels().rename("feature")
    table = pd.DataFrame(
        means, features, to_storable_labels(pd.Index(explanation.labels, name="label"))
    )
    return table.iloc[np.argsort(-means.sum(axis=1), kind="stable")]


def compute_importance(explanation: Explained) -> pd.DataFrame:
    """Split mean |phi_i| in proportion to mean |f_i| and mean |phi_i - f_i|.

    With several outputs, return `compute_output_importance` instead.
    """
    if len(explanation.labels) > 1:
        return compute_output_importance(explanation)
    result = explanation.single_output
    total = compute_mean_abs_attributions(result)
    main_sums, interaction_sums = np.zeros((2, len(total)))
    subsets, compute = [(j,) for j in range(len(total))], result.decomposition.compute_components
    for row_slice, main_effects in explanation.rows.iter_components(compute, subsets):
        main_sums += np.abs(main_effects).sum(axis=1)
        interaction_sums += np.abs(result.attributions[:, row_slice] - main_effects).sum(axis=1)
    fraction = main_sums / np.where(main_sums > 0, main_sums + interaction_sums, 1)
    columns = {"main": total * fraction, "interactions": total * (1 - fraction), "total": total}
    features = explanation.component_names.get_feature_labels().rename("feature")
    return pd.DataFrame(columns, features).sort_values("total", ascending=False, kind="stable")


def compute_interaction_importance(explanation: Explained) -> pd.Series:
    """Compute mean |f_S| of the listed interactions, in descending order of their variance."""
    decomposition = explanation.single_output.decomposition
    interaction_count = len(decomposition.subsets) - decomposition.n_features
    subsets, _ = decomposition.find_largest_interactions(interaction_count)
    return compute_mean_abs_components(explanation, subsets)


def compute_mean_abs_components(explanation: Explained, subsets: Sequence[Subset]) -> pd.Series:
    """Compute mean |f_S| over the explained rows, of shape (n_subsets,)."""
    compute = explanation.single_output.decomposition.compute_components
    sums = np.zeros(len(subsets))
    for _, components in explanation.rows.iter_components(compute, subsets):
        sums += np.abs(components).sum(axis=1)
    index = explanation.component_names.get_component_labels(subsets).rename("component")
    return pd.Series(sums / explanation.rows.n_rows, index, name="size")
