"""Names for the columns of an array."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa

X = np.random.default_rng(0).normal(size=(40, 3))
NAMES = ["age", "income", "debt"]


def predict_array(rows):
    assert isinstance(rows, np.ndarray)
    return rows[:, 0] + rows[:, 1] * rows[:, 2]


@pytest.mark.parametrize("final", [Ridge(), DecisionTreeRegressor(max_depth=3), None])
def test_names_replace_the_default_names_everywhere(final, tmp_path):
    model = predict_array
    if final is not None:
        model = make_pipeline(StandardScaler(), final).fit(X, predict_array(X))
    unnamed = sa.Stride(model, groups={"money": ["x1", "x2"]}, max_model_rows=300).fit(X)
    expected = unnamed.explain(X[:3], complete=False).attributions
    options = {"groups": {"money": NAMES[1:]}, "feature_names": np.array(NAMES)}
    explainer = sa.Stride(model, max_model_rows=300, **options).fit(X)
    explainer.save(tmp_path / "named.stride")
    loaded = sa.load(tmp_path / "named.stride", model)
    for candidate in explainer, loaded, pickle.loads(pickle.dumps(explainer)):
        for rows in X[:3], pd.DataFrame(X[:3], columns=NAMES).iloc[:, ::-1]:
            attributions = candidate.explain(rows, complete=False).attributions
            assert list(attributions) == ["age", "money"]
            assert_allclose(attributions, expected)
        assert_allclose(candidate.effect("age"), unnamed.effect("x0"))


@pytest.mark.parametrize(
    ("rows", "names", "message"),
    [
        (X, NAMES[:2], "one name for each of X's 3 columns"),
        (X, "abc", "one name for each"),
        (X, ["a", "a", "b"], "'a'"),
        (pd.DataFrame(X), NAMES, "differs from X's own"),
    ],
)
def test_invalid_names_are_refused(rows, names, message):
    with pytest.raises(ValueError, match=message):
        sa.explain(predict_array, rows, feature_names=names)
