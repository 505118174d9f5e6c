"""Expand components into terms, and evaluate them on rows.

A split on feature i adds one *term* to f_S for each S that contains i and otherwise only features
that are split on above it:

    (left mean - right mean) x e x the product over the other j in S of (s_j - p_j)
                                 x the product over the j that are not in S of p_j

Here s_j is 1 if the row is in feature j's region, and p_j is that region's probability. The
centered indicator e is (1 if the row goes left, else 0) - r in feature i's region, and 0 outside.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from stride_anova._jit.decorators import jit_no_alloc
from stride_anova._jit.simd import LANES, allocate_aligned, load, splat, store
from stride_anova._typing import Array, Floats, Subset
from stride_anova.solvers.trees.split_probabilities import WeightedEnsemble
from stride_anova.solvers.trees.splits import get_left_slot, select_left

BLOCK_SPLITS = 1_024  # splits whose terms are listed at a time

TERM = np.dtype([("split", "u4"), ("subset", "u4"), ("weight", "f8")])
# A factor s_j - p_j: the nearest ancestor on feature j, its child on the path, and p_j.
FACTOR = np.dtype([("split", "u4"), ("stack_slot", "u4"), ("p_region", "f8")])


class TermBlock(NamedTuple):
    """The terms of the splits in range(start, end), in the order of those splits."""

    start: int
    end: int
    terms: Array  # (n_terms,) of TERM
    factors: Array  # (n_terms, max_order - 1) of FACTOR
    factor_counts: Array  # (n_subsets,)
    is_feature_used: Array  # (n_features,): whether any subset contains the feature


class _SubsetIndex(NamedTuple):
    """The features of each subset, and the subsets of each feature, both in CSR form."""

    features: Array
    feature_offsets: Array  # (n_subsets + 1,)
    subsets: Array
    subset_offsets: Array  # (n_features + 1,)


def iterate_terms(
    weighted: WeightedEnsemble, subsets: Sequence[Subset], block_splits: int
) -> Iterator[TermBlock]:
    """Yield the terms of `subsets` for blocks of whole trees, of about `block_splits` splits."""
    ensemble, n_features = weighted.ensemble, weighted.n_features
    sizes, features = np.array(list(map(len, subsets))), np.fromiter(chain(*subsets), np.uint32)
    order, factor_counts = np.argsort(features, kind="stable"), sizes - 1
    by_feature = np.repeat(np.arange(len(subsets), dtype=np.uint32), sizes)[order]
    offsets = np.searchsorted(features[order], np.arange(n_features + 1))
    index = _SubsetIndex(features, np.append(0, np.cumsum(sizes)), by_feature, offsets)
    path, visited_by = np.zeros(n_features, FACTOR), np.full(n_features, -1)
    capacity, width = 4 * min(block_splits, len(ensemble.splits)) + 1, int(factor_counts.max())
    is_used = offsets[1:] > offsets[:-1]
    for start, end in pairwise(ensemble.roots[ensemble.partition_trees(block_splits)].tolist()):
        while True:
            terms, factors = np.empty(capacity, TERM), np.empty((capacity, width), FACTOR)
            count = _list_terms(
                ensemble.splits, weighted.stats, start, end, index, path, visited_by, terms, factors
            )
            if count <= capacity:
                break
            capacity, visited_by[:] = count + count // 4, -1
        yield TermBlock(start, end, terms[:count], factors[:count], factor_counts, is_used)


def evaluate_components(
    weighted: WeightedEnsemble, subsets: Sequence[Subset], tiles: Array, sum_subsets: bool = False
) -> Floats:
    """Return each f_S, of shape (n_subsets, n_tiles * LANES), or one row with their sum."""
    splits, sets = weighted.ensemble.splits, weighted.ensemble.sets
    height = 1 if sum_subsets else len(subsets)
    out = allocate_aligned(len(tiles) * height * LANES, np.float64).reshape(-1, height, LANES)
    stack = allocate_aligned(weighted.n_stack_slots * LANES, np.float64)
    scratch = np.empty(LANES, np.int32)
    for block in iterate_terms(weighted, subsets, BLOCK_SPLITS):
        _add_terms(splits, sets, weighted.stats, block, tiles, stack, scratch, out)
    return out.transpose(1, 0, 2).reshape(height, -1)


@jit_no_alloc
def _list_terms(
    splits: Array, stats: Array, start: int, end: int, subset_index: _SubsetIndex, path: Array,
    visited_by: Array, terms: Array, factors: Array,
) -> int:  # fmt: skip
    """Fill `terms` and `factors` up to their capacity, and return the capacity that is required.

    `path[j]` is feature j's factor at the split `visited_by[j]`.
    """
    features, feature_offsets, subsets, subset_offsets = subset_index
    count = 0
    for index in range(start, end):
        feature = stats[index].feature
        if subset_offsets[feature] == subset_offsets[feature + 1]:
            continue
        # Zero probabilities are counted and not multiplied, so that they can be divided out.
        visited_by[feature], product, path_zeros, node = index, 1.0, 0, np.uint32(index)
        while splits[node].stack_slot:
            slot, node = splits[node].stack_slot, splits[node].parent
            ancestor = stats[node]
            if visited_by[ancestor.feature] != index:
                visited_by[ancestor.feature], factor = index, path[ancestor.feature]
                p = ancestor.p_region * (1 - ancestor.p_left if slot & 1 else ancestor.p_left)
                factor.split, factor.stack_slot, factor.p_region = node, slot, p
                product, path_zeros = product * (p or 1.0), path_zeros + (p == 0)
        for k in range(subset_offsets[feature], subset_offsets[feature + 1]):
            subset, is_on_path = subsets[np.uint64(k)], True
            for member in range(feature_offsets[subset], feature_offsets[subset + 1]):
                is_on_path &= visited_by[features[np.uint64(member)]] == index
            if not is_on_path:
                continue
            weight, zeros = (stats[index].left_mean - stats[index].right_mean) * product, path_zeros
            term, n_factors = min(count, len(terms) - 1), 0
            for member in range(feature_offsets[subset], feature_offsets[subset + 1]):
                if features[member] != feature:
                    factor = path[features[member]]
                    p = factor.p_region
                    weight, zeros = weight / (p or 1.0), zeros - (p == 0)
                    if count < len(terms):
                        factors[term, n_factors] = factor
                    n_factors += 1
            if weight != 0 and not zeros:
                terms[term].split, terms[term].subset, terms[term].weight = index, subset, weight
                count += 1
    return count


@jit_no_alloc
def _add_terms(
    splits: Array, sets: Array, stats: Array, block: TermBlock, tiles: Array, stack: Array,
    scratch: Array, out: Array,
) -> None:  # fmt: skip
    """Add the terms to `out`, of shape (n_tiles, n_subsets or 1, LANES).

    `stack` holds the indicator of each stack slot's region.
    """
    terms, factors, stride = block.terms, block.factors, LANES * (out.shape[1] > 1)
    store(stack, 0, splat(1.0))
    for tile in range(len(tiles)):
        term = np.uint64(0)
        for index in range(np.uint64(block.start), np.uint64(block.end)):
            split, stat = splits[index], stats[index]
            if not block.is_feature_used[stat.feature]:
                continue
            in_region, left = load(stack, stat.region_slot * LANES), get_left_slot(split) * LANES
            in_left = select_left(split, sets, tiles, tile, scratch, in_region)
            store(stack, left, in_left)
            store(stack, left + LANES, in_region - in_left)
            centered = in_left - splat(stat.p_left) * in_region
            while term < np.uint64(len(terms)) and terms[term].split == index:
                value = centered
                for k in range(block.factor_counts[terms[term].subset]):
                    slot, p = factors[term, k].stack_slot, factors[term, k].p_region
                    value = value * (load(stack, slot * LANES) - splat(p))
                target = tile * out.shape[1] * LANES + terms[term].subset * stride
                store(out, target, load(out, target) + value * splat(terms[term].weight))
                term += np.uint64(1)
