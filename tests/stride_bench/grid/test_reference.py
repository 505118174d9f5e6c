from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import pytest

from stride_bench.grid.reference.interventional import compute_interventional_values
from stride_bench.grid.reference.shapley import compute_shapley_values
from stride_bench.grid.reference.trees import parse_trees
from stride_bench.methods import treeshap
from stride_bench.models import forest, lightgbm, output, xgboost


def enumerate_shapley_values(model, row, background):
    """Apply Shapley's formula, with each absent feature taking each of its background values."""
    n = len(row)

    def evaluate_coalition(coalition):
        columns = [[row[j]] if j in coalition else background[:, j] for j in range(n)]
        return output(model, pd.DataFrame(product(*columns), columns=list("abc"))).mean(dtype=float)

    game_values = {
        s: evaluate_coalition(s) for size in range(n + 1) for s in combinations(range(n), size)
    }
    return [
        sum(
            (game_values[tuple(sorted((*s, i)))] - game_values[s]) / (n * comb(n - 1, len(s)))
            for s in game_values
            if i not in s
        )
        for i in range(n)
    ]


@pytest.mark.filterwarnings("ignore:LightGBM binary")
@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("family", [forest, xgboost, lightgbm])
def test_reference_agrees_with_enumeration_and_with_shap(family, task):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).round(1), columns=list("abc"))
    y = X["a"] * X["b"] + X["a"] * X["b"] * X["c"] + X["c"]
    X.loc[::5, "b"] = np.nan
    model = family.make_model(task, 0, n_estimators=4).fit(
        X, y > 0 if task == "classification" else y
    )
    trees, dtype = parse_trees(model)
    rows = X[:9].to_numpy(dtype).astype(float)
    games = compute_shapley_values(trees, rows[:2], background=rows)

    exact = [enumerate_shapley_values(model, row, rows) for row in rows[:2]]
    np.testing.assert_allclose(games["marginals"], exact, atol=1e-5)
    treeshap_values = treeshap.explain(model, X[:2], seed=0).attributions
    np.testing.assert_allclose(games["path"], treeshap_values, atol=1e-5)
    interventional = [
        np.mean([enumerate_shapley_values(model, row, z[None]) for z in rows[:4]], 0)
        for row in rows[-1:]
    ]
    np.testing.assert_allclose(
        compute_interventional_values(trees, rows[-1:], rows[:4]), interventional, atol=1e-5
    )
