"""Exact Shapley values of trees, one leaf at a time.

A leaf of value v adds v * prod_j s_j to the output, where s_j is 1 if the row meets all of the
path's conditions on feature j. When j is absent, s_j is replaced by its probability p_j. In the
game "marginals" that is the fraction of the background rows that meet the conditions. In the game
"path" it is the product of the fractions of training rows that follow the path at its splits on j.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from stride_bench.grid.reference.trees import Leaf, Node

_get_gauss_legendre_rule = cache(np.polynomial.legendre.leggauss)


class Condition(NamedTuple):
    """The conjunction of a path's conditions on one feature."""

    is_met: np.ndarray  # (n_rows,): whether each explained row meets it
    background: np.ndarray  # the background values that meet it
    path_probability: float


def compute_shapley_values(
    trees: list[Node], rows: np.ndarray, background: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the values of each game, with shape (n_rows, n_features)."""
    root_conditions = [
        Condition(np.ones(len(rows), bool), column, 1.0) for column in background.T.copy()
    ]
    totals = {game: np.zeros(rows.shape[::-1]) for game in ("marginals", "path")}
    for tree in trees:
        by_length = defaultdict(list)
        for value, path in iterate_leaves(tree, {}, rows, root_conditions):
            if path:
                by_length[len(path)].append((value, path))
        for leaves in by_length.values():
            values = np.array([value for value, _ in leaves])
            features = np.array([list(path) for _, path in leaves])
            paths = [path.values() for _, path in leaves]
            indicators = np.array([[c.is_met for c in path] for path in paths], dtype=float)
            probabilities_by_game = {
                "marginals": [
                    [len(c.background) / len(background) for c in path] for path in paths
                ],
                "path": [[c.path_probability for c in path] for path in paths],
            }
            for game, probabilities in probabilities_by_game.items():
                unit_values = _compute_product_shapley(
                    indicators, np.array(probabilities)[:, :, None]
                )
                np.add.at(totals[game], features, values[:, None, None] * unit_values)
    return {game: total.T for game, total in totals.items()}


def iterate_leaves(
    node: Node, path: dict[int, Condition], rows: np.ndarray, root_conditions: list[Condition]
) -> Iterator[tuple[float, dict[int, Condition]]]:
    if isinstance(node, Leaf):
        yield node.value, path
        return
    parent = path.get(node.feature, root_conditions[node.feature])
    row_goes_left, background_goes_left = (
        ~(values > node.threshold) if node.missing_goes_left else values <= node.threshold
        for values in (rows[:, node.feature], parent.background)
    )
    for child, is_left in ((node.left, True), (node.right, False)):
        condition = Condition(
            parent.is_met & (row_goes_left == is_left),
            parent.background[background_goes_left == is_left],
            parent.path_probability * child.cover / node.cover,
        )
        yield from iterate_leaves(child, path | {node.feature: condition}, rows, root_conditions)


def _compute_product_shapley(present: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return the Shapley values of a product of k factors, with shape (n_leaves, k, n_rows).

    A factor's value is its own change times the integral of the other factors' product, along the
    line from absent to present (Owen, 1972). That product is a polynomial of degree k - 1, which
    Gauss-Legendre quadrature integrates exactly.
    """
    change = present - absent
    integrals = np.zeros(change.shape)
    for point, weight in zip(*_get_gauss_legendre_rule((present.shape[1] + 1) // 2), strict=True):
        factors = absent + (point + 1) / 2 * change
        weighted_product = weight / 2 * factors.prod(axis=1, keepdims=True)
        # A factor of zero has no change, so its quotient is never used.
        integrals += weighted_product / np.where(factors > 0, factors, 1)
    return change * integrals
