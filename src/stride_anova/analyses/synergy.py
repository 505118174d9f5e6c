"""Synergy: the variance that two features explain together, minus what they explain apart."""

from itertools import combinations

import numpy as np
import pandas as pd

from stride_anova._typing import Subset
from stride_anova.core.decomposition import Decomposition, is_rounding, sum_by_feature
from stride_anova.core.fitted import Fitted
from stride_anova.table.encoded_rows import EncodedRows

# Unlisted pairs are computed only among this many features, those with the largest variance.
MAX_PAIRED_FEATURES = 48


def compute_synergy(fitted: Fitted, rows: EncodedRows | None) -> pd.DataFrame:
    """Compute the synergy matrix (n_features, n_features) over `rows`, or else the background.

    Its numerator expands to 2 Cov(f_i, f_j) + Cov(f_ij, f_ij + 2 f_i + 2 f_j).
    """
    decomposition, features = fitted.decomposition, fitted.component_names.get_feature_labels()
    rows = rows or EncodedRows(fitted.schema, values=fitted.background)
    n_rows, n_features = rows.n_rows, len(features)
    if n_rows < 2:
        raise ValueError(f"synergy() requires at least two rows for its variances, not {n_rows}.")
    pairs = _select_pairs(decomposition)
    i, j = np.array(pairs, dtype=int).reshape(-1, 2).T
    subsets = [*((feature,) for feature in range(n_features)), *pairs]

    outputs, sums, offsets = np.empty(n_rows), np.zeros(len(subsets)), None
    main_products, pair_products = np.zeros((n_features, n_features)), np.zeros(len(pairs))
    for row_slice, values in rows.iter_blocks(len(subsets)):
        outputs[row_slice] = decomposition.compute_output(values)
        components = decomposition.compute_components(values, subsets)
        # Subtracting the first block's means avoids cancellation where the means are large.
        offsets = components.mean(axis=1, keepdims=True) if offsets is None else offsets
        components = components - offsets
        main, pair = components[:n_features], components[n_features:]
        sums += components.sum(axis=1)
        main_products += main @ main.T
        pair_products += np.einsum("pr,pr->p", pair, pair + 2 * (main[i] + main[j]))

    main, pair = sums[:n_features] / n_rows, sums[n_features:] / n_rows
    numerators = np.triu(2 * (main_products / n_rows - np.outer(main, main)), 1)
    numerators[i, j] += pair_products / n_rows - pair * (pair + 2 * (main[i] + main[j]))
    variance = float(outputs.var())
    is_constant = is_rounding(variance, abs(decomposition.baseline) + abs(outputs[0]))
    matrix = np.zeros_like(numerators) if is_constant else (numerators + numerators.T) / variance
    return pd.DataFrame(matrix, features, features.view())


def _select_pairs(decomposition: Decomposition) -> list[Subset]:
    """Select the pairs whose interaction is computed. Any other pair's counts as zero."""
    pairs = {subset for subset in decomposition.subsets if len(subset) == 2}
    if decomposition.is_exact:  # what is unlisted is then in other components, not in a residual
        variances = sum_by_feature(decomposition.subsets, decomposition.compute_variances())
        top_features = np.argsort(-variances, kind="stable")[:MAX_PAIRED_FEATURES]
        pairs.update(combinations(sorted(top_features.tolist()), 2))
    return sorted(pairs)
