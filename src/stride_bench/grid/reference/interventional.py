"""Exact Shapley values of trees in the game "interventional", one leaf at a time.

Absent features come from one whole background row. A mixture of an explained row and that row
reaches a leaf if each feature of the path comes from a row that meets the path's conditions on it.
"""

import numpy as np
from scipy.special import beta

from stride_bench.grid.reference.shapley import Condition, iterate_leaves
from stride_bench.grid.reference.trees import Node


def compute_interventional_values(
    trees: list[Node], rows: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Return the values, with shape (n_rows, n_features)."""
    all_rows, totals = np.asfortranarray(np.vstack([rows, background])), np.zeros(rows.shape)
    root_conditions = [Condition(np.ones(len(all_rows), bool), np.empty(0), 1.0)] * rows.shape[1]
    for tree in trees:
        for value, path in iterate_leaves(tree, {}, all_rows, root_conditions):
            if path:
                failures = ~np.column_stack([condition.is_met for condition in path.values()])
                totals[:, list(path)] += value * _attribute_leaf(*np.split(failures, [len(rows)]))
    return totals


def _attribute_leaf(row_failures: np.ndarray, background_failures: np.ndarray) -> np.ndarray:
    """Return the Shapley values of reaching a leaf. Each array has a column for each path feature.

    The features that the background row fails must be present, and those that the explained row
    fails must be absent. A feature's value is the fraction of orders in which it decides that.
    """
    packed = np.packbits(background_failures, axis=1)
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}"), True, return_counts=True)
    absent, present = row_failures.astype(float), background_failures[first].astype(float)
    weights = (absent @ present.T == 0) * counts / counts.sum()
    # Clipping a count of 0 avoids an infinite factor that no feature would receive.
    a, b = absent.sum(axis=1)[:, None], present.sum(axis=1)
    gains, losses = beta(a + 1, b.clip(1)), beta(a.clip(1), b + 1)
    return (weights * gains) @ present - absent * (weights * losses).sum(axis=1)[:, None]
