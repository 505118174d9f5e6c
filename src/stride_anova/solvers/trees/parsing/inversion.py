"""Build an `InputLookup`: tabulate each split column as a step function of its raw column."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.models.lineage import get_known_categories
from stride_anova.models.row_requirements import infer_requirements
from stride_anova.models.synthetic_rows import create_unseen_value
from stride_anova.solvers.trees.bins import MAX_THRESHOLD, Bins
from stride_anova.solvers.trees.parsing.bisection import find_breakpoints
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.solvers.trees.parsing.synthetic_rows import TransformEvaluator
from stride_anova.table.feature import BOOLEAN_CATEGORIES

MAX_MAGNITUDE = 1e30  # below the maximum of float32 by enough to be scaled


class _StepFunction(NamedTuple):
    """The split columns of one encoded row in each of its bins, as `Bins` numbers them."""

    edges: Floats
    values: Floats  # (n_split_columns, n_bins)
    is_exact: Array  # (n_bins,)


def build_lookup(evaluator: TransformEvaluator, background: Floats) -> InputLookup:
    """Tabulate the model's conversion. `background` holds encoded rows that the model accepts."""
    converter = evaluator.converter
    requirements = infer_requirements(
        evaluator, converter.sparse_zeros_are_missing, converter.rounds_integer_arrays
    )
    sources, tabulated = np.empty(0, np.int64), {}
    if evaluator.lineages:
        sources = converter.layout.sources.astype(np.int64)
        used = np.unique(sources[evaluator.bins.counts > 2]).tolist()
        discrete = [row for row in used if evaluator.features[row].kind == "categorical"]
        discrete += [row for row in used if row in evaluator.numeric_categories]
        continuous = {row: background[row] for row in used if row not in discrete}
        tabulated = _tabulate_categories(evaluator, discrete)
        tabulated |= _tabulate_continuous(evaluator, continuous, requirements.requires_dtypes)
        _add_missing_values(evaluator, tabulated, requirements.requires_dtypes)
    unused = _StepFunction(np.empty(0), np.zeros((1, 2)), np.ones(2, bool))
    functions = [tabulated.get(row, unused) for row in range(len(evaluator.features))]
    edges, values, is_exact = zip(*functions, strict=True)
    # A pipeline step treats a stored zero and an absent entry alike, and the library does not.
    has_missing_zeros = converter.sparse_zeros_are_missing and evaluator.is_sparse
    is_ambiguous = has_missing_zeros and bool(converter.model_input.steps)
    offsets = np.cumsum([0, *map(len, edges)])
    bins = Bins(offsets, np.concatenate(edges), has_missing_zeros and not is_ambiguous)
    ranks = pd.Series(sources).groupby(sources).cumcount().tolist()
    columns = [values[row][rank] for row, rank in zip(sources, ranks, strict=True)]
    outputs = np.concatenate([*columns, np.empty(0)]).clip(-MAX_THRESHOLD, MAX_THRESHOLD)
    exact_mask = np.concatenate(is_exact) & (not is_ambiguous)
    return InputLookup(bins, exact_mask, sources, outputs, requirements)


def _tabulate_categories(
    evaluator: TransformEvaluator, rows: Sequence[int]
) -> dict[int, _StepFunction]:
    """Give each known category a bin of its own. The bins in between hold unseen categories."""
    codes, known, unseen = {}, {}, {}
    for row in rows:
        feature, lineages = evaluator.features[row], evaluator.lineages[row]
        categories = get_known_categories(lineages)
        if feature.kind == "categorical":
            known[row] = evaluator.get_raw_categories(row)
            codes[row] = np.arange(len(known[row]), dtype=np.float64)
        else:
            special = [value for lineage in lineages for value in lineage.special_values]
            values = np.array([*categories, *special, *evaluator.numeric_categories[row]], float)
            codes[row] = np.unique(values[~np.isnan(values)])
            known[row] = codes[row].tolist()
        is_closed = all(x.categories is not None and x.encodes_unknown_alike for x in lineages)
        if is_closed and feature.categories != BOOLEAN_CATEGORIES:
            unseen[row] = [create_unseen_value(feature.categories or known[row])]
    known_outputs = evaluator.evaluate_valid({row: known[row] for row in rows if known[row]})
    unseen_outputs, functions = evaluator.evaluate_valid(unseen), {}
    for row in rows:
        edges = np.column_stack([np.nextafter(codes[row], -np.inf), codes[row]]).ravel()
        column_count = np.count_nonzero(evaluator.converter.layout.sources == row)
        values, is_exact = np.zeros((column_count, len(edges) + 2)), np.zeros(len(edges) + 2, bool)
        values[:, 1::2], values[:, 2::2] = unseen_outputs.get(row, 0), known_outputs.get(row, 0)
        is_exact[1::2], is_exact[2::2] = row in unseen_outputs, row in known_outputs
        functions[row] = _StepFunction(edges, values, is_exact)
    return functions


def _tabulate_continuous(
    evaluator: TransformEvaluator, backgrounds: Mapping[int, Floats], keeps_dtypes: bool
) -> dict[int, _StepFunction]:
    """Find by bisection where the split columns of each encoded row cross a threshold."""
    observed = {row: values[~np.isnan(values)] for row, values in backgrounds.items()}
    seeds, thresholds, functions = {}, {}, {}
    for row in observed:
        # A value that counts as missing lies between the edges of its range.
        ranges, lineages = evaluator.converter.missing_ranges, evaluator.lineages[row]
        thresholds[row] = [
            np.unique([*evaluator.bins.get_edges(column), *ranges.get(column, ()), 0])
            for column in np.flatnonzero(evaluator.converter.layout.sources == row).tolist()
        ]
        points = [observed[row], *(_add_neighbors(np.array(x.special_values)) for x in lineages)]
        if not any(lineage.is_rescaled for lineage in lineages):
            points += [*thresholds[row], *(np.nextafter(t, np.inf) for t in thresholds[row])]
        dtype = evaluator.get_dtype(row) if keeps_dtypes else np.dtype(float)
        dtype = getattr(dtype, "numpy_dtype", dtype) if dtype.kind in "iuf" else np.dtype(float)
        seeds[row] = _cast_points(np.concatenate(points), dtype)
        zeros = np.zeros((len(thresholds[row]), 2))  # for a row that has no valid bounds
        functions[row] = _StepFunction(np.empty(0), zeros, np.zeros(2, bool))
    lows, highs = (_find_bounds(evaluator, observed, seeds, sign) for sign in (-1, 1))
    seeds = {
        row: np.concatenate([lows[row], x[(x > lows[row]) & (x < highs[row])], highs[row]])
        for row, x in seeds.items()
        if row in lows and row in highs
    }
    for row, (edges, values) in find_breakpoints(evaluator.evaluate, seeds, thresholds).items():
        is_exact = np.full(len(edges) + 3, all(x.is_invertible for x in evaluator.lineages[row]))
        is_exact[[1, -1]] = False  # the bins outside the bounds
        values = values[:, [0, 0, *range(len(edges)), -1]]
        edges = np.append(np.nextafter(lows[row].astype(np.float64), -np.inf), edges)
        functions[row] = _StepFunction(edges, values, is_exact)
    return functions


def _find_bounds(
    evaluator: TransformEvaluator, observed: dict[int, Floats], seeds: dict[int, Array], sign: int
) -> dict[int, Array]:
    """Return, for each encoded row, the outermost value on one side that the steps accept."""
    candidate_rules: list[Callable[[float, float], float]] = [
        lambda end, span: sign * max(MAX_MAGNITUDE, sign * end),
        lambda end, span: 1 / MAX_MAGNITUDE if sign < 0 < end else end + sign * 1e3 * span,
        lambda end, span: end + sign * span,
        lambda end, span: end,
    ]
    bounds: dict[int, Array] = {}
    for rule in candidate_rules:
        candidates = {}
        for row in seeds.keys() - bounds.keys():
            values = observed[row]
            end, span = (sign * np.max(sign * values), np.ptp(values)) if len(values) else (1, 1)
            candidate = _cast_points(np.array([rule(end, span)], float), seeds[row].dtype)
            # That the steps accept an imputer's marker says nothing of the values next to it.
            is_marker = any(candidate[0] in x.special_values for x in evaluator.lineages[row])
            if not is_marker or candidate[0] == end:
                candidates[row] = candidate
        outputs = evaluator.evaluate_valid(candidates)
        bounds |= {row: candidates[row] for row in outputs if not np.isinf(outputs[row]).any()}
    return bounds


def _add_missing_values(
    evaluator: TransformEvaluator, functions: dict[int, _StepFunction], keeps_dtypes: bool
) -> None:
    """Fill bin 0 of each function in place."""
    inputs = {}
    for row in functions:
        dtype = evaluator.get_dtype(row)
        # NaN would change such a column's dtype, and with it the precision of the others.
        if not (keeps_dtypes and isinstance(dtype, np.dtype) and dtype.kind in "iub"):
            inputs[row] = [evaluator.missing_values[row]]
    outputs = evaluator.evaluate_valid(inputs)
    for row, function in functions.items():
        function.is_exact[0], function.values[:, :1] = row in outputs, outputs.get(row, np.nan)


def _add_neighbors(values: Floats) -> Floats:
    """Append the adjacent values on both sides, in each dtype that a column may have."""
    cases = product((np.float16, np.float32, np.float64), (-np.inf, np.inf))
    with np.errstate(over="ignore"):
        neighbors = [np.nextafter(values.astype(dtype), limit) for dtype, limit in cases]
    return np.concatenate([values, values - 1, values + 1, *neighbors])


def _cast_points(values: Floats, dtype: np.dtype[Any]) -> Array:
    """Return the sorted, distinct values of `dtype` that are nearest to `values`."""
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    else:
        low, high = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
    return np.unique(values.clip(low, high).astype(dtype))
