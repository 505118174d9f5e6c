from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier

import stride_anova as sa


def enumerate_shapley_values(compute_loss, background, row):
    """Average over every feature order, and over the product of the background's marginals."""
    marginals = [background[name].value_counts(normalize=True) for name in background]
    grid = pd.DataFrame(product(*(m.index for m in marginals)), columns=background.columns)
    weights = np.prod(list(product(*marginals)), axis=1)
    values, orders = {}, list(permutations(background.columns))
    result = pd.Series(0.0, background.columns)
    for order in orders:
        for k in range(len(order) + 1):
            if (coalition := frozenset(order[:k])) not in values:
                values[coalition] = weights @ compute_loss(grid.assign(**row[list(coalition)]))
            if k:
                result[order[k - 1]] += values[coalition] - values[frozenset(order[: k - 1])]
    return result / len(orders)


def check_explanation(explanation, compute_loss, background, X, y):
    assert_allclose(explanation.output, compute_loss(X, y), atol=1e-9)
    totals = explanation.baseline + explanation.attributions.sum(axis=1)
    assert_allclose(totals, explanation.output, atol=1e-6)
    expected = [
        enumerate_shapley_values(lambda Z, k=k: compute_loss(Z, y[k]), background, X.iloc[k])
        for k in range(len(X))
    ]
    error = np.linalg.norm(explanation.attributions - np.array(expected)) / np.linalg.norm(expected)
    assert error < min(0.1, 2 * explanation.error + 0.005)


def test_squared_error_matches_enumeration(case, rows):
    X, y = rows[:5], np.array([3.0, -2, 0, 1, 5])
    explanation = case.explainer.explain_loss(X, y)
    check_explanation(explanation, lambda Z, y: (case.predict(Z) - y) ** 2, rows, X, y)
    assert "Explanation of the squared error" in repr(explanation)
    assert explanation.importance(by="kind").shape[0] == 3
    row = explanation.iloc[1]
    assert row.baseline.item() == row.single_output.baseline == explanation.baseline.iloc[1]
    assert not (explanation - explanation).baseline.any()
    sa.plots.waterfall(explanation, 1)
    sa.plots.dependence(explanation, "b")


@pytest.mark.parametrize(("class_count", "is_oak"), [(2, False), (3, False), (2, True)])
def test_log_loss_matches_enumeration(rows, class_count, is_oak):
    background = rows[["a", "b"]]
    labels = np.array(["no", "yes", "maybe"])[(rows.b + (rows.kind == "x")) % class_count]
    if is_oak:
        explainer = model = sa.OAKClassifier().fit(background, labels)
    else:
        model = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5)
        explainer = sa.Stride(model.fit(background, labels)).fit(background)

    def compute_loss(Z, y):
        if is_oak:  # the explained log-odds are the posterior mean
            margins = explainer.explain(Z).output.to_numpy()
            return np.logaddexp(0, np.where(y == "yes", -margins, margins))
        return -np.log(model.predict_proba(Z)[np.arange(len(Z)), model.classes_.searchsorted(y)])

    X, y = background[:4], np.array(["no", "yes", "no", labels[labels != "no"][-1]])
    check_explanation(explainer.explain_loss(X, y), compute_loss, background, X, y)
    with pytest.raises(ValueError, match="'never', which is not among the model's classes"):
        explainer.explain_loss(X[:2], ["no", "never"])


def test_invalid_loss_arguments_raise_errors(cases, rows):
    explainer = cases["trees"].explainer
    with pytest.raises(ValueError, match="y has the shape"):
        explainer.explain_loss(rows, [1, 2])
    with pytest.raises(ValueError, match="in another order"):
        explainer.explain_loss(rows, rows["a"][::-1])
    with pytest.raises(ValueError, match="requires the model"):
        sa.Stride(None, probes=0).fit(rows, outputs=rows["a"]).explain_loss(rows, rows["a"])
