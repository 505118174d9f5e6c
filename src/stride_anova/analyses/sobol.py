"""Sobol indices by component, feature or order."""

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.progress import create_progress_bar
from stride_anova.analyses.model_sobol import ModelSobolEstimator, count_min_evaluations
from stride_anova.core.decomposition import Decomposition, is_rounding
from stride_anova.core.fitted import Fitted
from stride_anova.solvers.kernel.marginal_sample import substitute_marginal_sample


def normalize_variances(decomposition: Decomposition, variances: Floats) -> Floats:
    """Divide `variances` by the total over all components. A constant model gives zeros."""
    total = decomposition.compute_total_variance()
    is_constant = is_rounding(total, decomposition.baseline)
    return np.zeros_like(variances) if is_constant else variances / total


def compute_interaction_fraction(decomposition: Decomposition) -> float:
    """Compute the fraction of a non-constant decomposition's variance outside its main effects."""
    variance = np.array(decomposition.compute_interaction_variance())
    return float(normalize_variances(decomposition, variance))


def compute_sobol_indices(
    fitted: Fitted, by: str, max_evaluations: float, progress: bool | str
) -> pd.Series:
    """Implement `Explainer.sobol`. Totals include the residual if `max_evaluations` suffices."""
    decomposition, names = fitted.decomposition, fitted.component_names
    if decomposition.measure == "interventional":
        raise ValueError(
            "Sobol indices require orthogonal components, and those of measure='interventional' "
            "are not orthogonal. Fit the explainer with measure='product'."
        )
    if by == "subset":
        indices = normalize_variances(decomposition, decomposition.compute_variances())
        labels = names.get_component_labels(decomposition.subsets).rename("component")
        return pd.Series(indices, labels, name="share").sort_values(ascending=False, kind="stable")
    if by not in ("feature", "order"):
        raise ValueError(f"by must be 'subset', 'feature' or 'order', not {by!r}.")
    if (sampled := _sample_indices(fitted, by, max_evaluations, progress)) is not None:
        indices = sampled.copy()
    elif by == "feature":
        indices = normalize_variances(decomposition, decomposition.compute_variances_by_feature())
    else:
        indices = normalize_variances(decomposition, decomposition.compute_variances_by_order())
    if by == "feature":
        labels = names.get_feature_labels().rename("feature")
        return pd.Series(indices, labels, name="share").sort_values(ascending=False, kind="stable")
    result = pd.Series(indices, pd.RangeIndex(1, len(indices) + 1, name="order"), name="share")
    if sampled is not None and len(indices) < decomposition.n_features:
        result.attrs["includes_higher_orders"] = True
    return result


def _sample_indices(
    fitted: Fitted, by: str, max_evaluations: float, progress: bool | str
) -> Floats | None:
    """Estimate the indices from model evaluations, once. Return None if that is not possible."""
    if max_evaluations < count_min_evaluations(fitted.decomposition.n_features):
        return None
    if by not in fitted.sobol_cache and (inputs := substitute_marginal_sample(fitted)):
        with create_progress_bar(None, "Sampling Sobol indices", "rows", progress) as bar:
            estimator = ModelSobolEstimator(*inputs, max_evaluations, bar.update)
            if by == "feature":
                fitted.sobol_cache[by] = estimator.estimate_total_indices()
            else:
                fitted.sobol_cache[by] = estimator.estimate_order_indices()
    return fitted.sobol_cache.get(by)
