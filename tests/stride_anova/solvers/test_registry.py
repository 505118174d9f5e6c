"""A solver is one class and one line in the registry."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.solvers import registry, selection
from stride_anova.solvers.trees.solver import TreeSolver

X = np.random.default_rng(0).normal(size=(60, 3))
TREE = DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, X[:, 0] * X[:, 1])


class StumpSolver(TreeSolver):
    name = "stumps"

    def fit(self, problem):
        if problem.predictor.estimator.get_depth() > 1:
            raise UnsupportedModelError("its tree has more than one split")
        return super().fit(problem)


def test_auto_takes_the_first_solver_that_fits(monkeypatch):
    solvers = [StumpSolver(), *registry.SOLVERS]
    for module in registry, selection:
        monkeypatch.setattr(module, "SOLVERS", solvers)
    stump = DecisionTreeRegressor(max_depth=1).fit(X, X[:, 0])
    explainer = sa.Stride(stump).fit(X)
    assert explainer.method_ == "stumps"
    np.testing.assert_allclose(explainer.explain(X).output, stump.predict(X))
    explainer = sa.Stride(TREE).fit(X)
    assert (explainer.method_, explainer.fallback_reason_) == ("trees", None)


def test_fallback_reason_is_set_only_when_auto_ends_at_the_kernel_method():
    assert "not a tree model" in sa.Stride(TREE.predict).fit(X).fallback_reason_
    assert sa.Stride(TREE, method="kernel").fit(X).fallback_reason_ is None


def test_options_of_different_solvers_are_named_in_the_error():
    with pytest.raises(ValueError, match="measure='path', probes=100"):
        sa.Stride(TREE, measure="path", probes=100).fit(X)


def test_documented_table_matches_the_selected_solvers():
    page = (Path(__file__).parents[3] / "docs/engine.md").read_text(encoding="utf-8")
    section = page.split("## Solvers")[1].split("\n## ")[0]
    table = dict(re.findall(r"^\| `([a-z_]+)` \| .* \| (.*) \|$", section, re.MULTILINE)[1:])
    assert list(table) == [solver.name for solver in registry.SOLVERS]
    labels = X[:, 0] > 0
    logistic = LogisticRegression().fit(X, labels)
    cases = {
        "trees": [(TREE, "auto")],
        "linear": [
            (Ridge().fit(X, labels), "auto"),
            (RidgeClassifier().fit(X, labels), "auto"),
            (logistic, "log-odds"),
            (PoissonRegressor().fit(X, labels), "auto"),
        ],
        "kernel": [(logistic, "auto"), (TREE.predict, "auto")],
    }
    for method, attributions in table.items():
        for model, scale in cases[method]:
            explainer = sa.Stride(model, scale=scale, max_model_rows=300).fit(X)
            assert (explainer.method_, explainer.fitted.is_exact) == (
                method,
                attributions == "Exact",
            )
