"""Rank interactions without computing them.

A component is a sum of terms, as `cpu.components` describes. The sum of the terms' norms is an
upper bound on the component's norm, and interactions are ranked by that bound.
"""

import numpy as np

from stride_anova._typing import Array, Floats, Subset
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble

MAX_LISTED_INTERACTIONS = 1_000
# Only the splits and terms with the largest variances are searched, up to about these counts.
MAX_PATH_ENTRIES, MAX_TERMS = 300_000, 400_000
# Probabilities are clipped this far from 0 and 1. A component that is constant on the background,
# but not on other rows, then ranks last instead of being omitted.
MIN_PROBABILITY = 1e-7


def compute_split_variances(weighted: WeightedEnsemble) -> Floats:
    """Return the variance that each split adds to its tree, in units of `output_scale` squared."""
    stats, parents = weighted.stats, weighted.ensemble.splits["parent"]
    slots, p_left = weighted.ensemble.splits["stack_slot"], _clip_probabilities(stats["p_left"])
    p_node, depths = np.where(slots & 1, 1 - p_left[parents], p_left[parents]), slots >> 1
    p_node[depths == 0] = 1
    order = np.argsort(depths, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(depths[order])) + 1)[1:]:
        p_node[indices] *= p_node[parents[indices]]
    differences = (stats["left_mean"] - stats["right_mean"]) / weighted.output_scale
    return np.square(differences) * p_node * p_left * (1 - p_left)


def rank_interactions(
    weighted: WeightedEnsemble, split_variances: Floats, max_order: int
) -> list[Subset]:
    """Return the subsets of 2 to `max_order` features with the largest bounds, largest first."""
    max_splits = 2 * MAX_PATH_ENTRIES // weighted.n_stack_slots
    count = min(int(np.count_nonzero(split_variances)), max_splits)
    split_indices = np.argsort(-split_variances, kind="stable")[:count]
    features, p = _list_path_features(weighted, split_indices)
    # A path feature passes the fraction 1 - p of a split's variance to the subsets that contain it.
    path_lengths, odds = (features >= 0).sum(axis=1), (1 - p) / p
    # Each term has a path, its subset's members, and the next position on the path to extend it by.
    paths, next_positions = np.arange(count), np.zeros(count, np.intp)
    members = weighted.stats["feature"][split_indices].astype(np.int64)[:, None]
    variances = split_variances[split_indices] * p.prod(axis=1)
    candidates: list[tuple[float, Subset]] = []
    for _ in range(1, max_order):
        counts = path_lengths[paths] - next_positions  # of each term's extensions
        ranked = np.argsort(-variances, kind="stable")
        ranked = ranked[np.cumsum(counts[ranked]) <= MAX_TERMS]
        terms, ends = np.repeat(ranked, counts[ranked]), np.cumsum(counts[ranked])
        if not len(terms):
            break
        paths = paths[terms]
        positions = np.arange(len(terms)) - np.repeat(ends, counts[ranked]) + path_lengths[paths]
        members = np.column_stack([members[terms], features[paths, positions]])
        variances, next_positions = variances[terms] * odds[paths, positions], positions + 1
        candidates += _select_top_subsets(members, np.sqrt(variances), weighted.n_features)
    return [subset for _, subset in sorted(candidates, reverse=True)[:MAX_LISTED_INTERACTIONS]]


def _list_path_features(weighted: WeightedEnsemble, indices: Array) -> tuple[Array, Floats]:
    """Return the other features above the splits `indices`, and their regions' probabilities.

    Both arrays have shape (n_splits, max_depth), and are padded with -1 and with 1.
    """
    splits, stats = weighted.ensemble.splits, weighted.stats
    feature_steps, p_steps = [stats["feature"][indices].astype(np.int64)], [np.ones(len(indices))]
    while (slots := splits["stack_slot"][indices]).any():
        indices = np.where(slots > 0, splits["parent"][indices], indices)
        p_left = stats["p_left"][indices]
        feature_steps.append(np.where(slots > 0, stats["feature"][indices].astype(np.int64), -1))
        p_steps.append(stats["p_region"][indices] * np.where(slots & 1, 1 - p_left, p_left))
    # Only a feature's deepest split counts, and step 0 is the split's own feature.
    features, p = np.column_stack(feature_steps), _clip_probabilities(np.column_stack(p_steps))
    order = np.argsort(features, axis=1, kind="stable")
    features, p = np.take_along_axis(features, order, 1), np.take_along_axis(p, order, 1)
    is_selected = (np.diff(features, axis=1, prepend=-1) != 0) & (order != 0)
    order = np.argsort(~is_selected, axis=1, kind="stable")
    features, p = np.where(is_selected, features, -1), np.where(is_selected, p, 1)
    return np.take_along_axis(features, order, 1), np.take_along_axis(p, order, 1)


def _select_top_subsets(
    members: Array, norms: Floats, n_features: int
) -> list[tuple[float, Subset]]:
    """Sum the terms' `norms` by subset, and return the largest sums with their subsets.

    `members` has shape (n_terms, order).
    """
    hashes = np.random.default_rng(0).integers(2**64, size=n_features, dtype=np.uint64)
    _, first, inverse = np.unique(hashes[members].sum(axis=1), True, return_inverse=True)
    bounds = np.bincount(inverse, norms)
    top = np.argsort(-bounds, kind="stable")[:MAX_LISTED_INTERACTIONS]
    subsets = map(tuple, np.sort(members[first[top]], axis=1).tolist())
    return list(zip(bounds[top].tolist(), subsets, strict=True))


def _clip_probabilities(probabilities: Floats) -> Floats:
    return np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
