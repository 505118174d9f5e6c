from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from stride_bench.methods import treeshap
from stride_bench.models import forest, lightgbm, output, xgboost


def train_model(family):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    model = family.make_model("classification", 0, n_estimators=3, max_depth=3)
    return model.fit(X, X["a"] + X["b"] * X["c"] / 3 > 0), X


@pytest.mark.filterwarnings("ignore:LightGBM binary")
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("woodelf", forest),
        ("woodelf", xgboost),
        ("shapiq", forest),
        ("native", xgboost),
        ("native", lightgbm),
    ],
)
def test_exact_peer_matches_treeshap(name, family):
    model, X = train_model(family)
    explained = import_module(f"stride_bench.methods.{name}").explain(model, X[:5], seed=0)
    expected = treeshap.explain(model, X[:5], seed=0)
    np.testing.assert_allclose(explained.attributions, expected.attributions, atol=1e-5)
    assert explained.game == expected.game


def test_striders_approximates_the_model_output():
    pytest.importorskip("striders", reason="it has no wheel for Arm Linux")
    model, X = train_model(forest)
    explained = import_module("stride_bench.methods.striders").explain(model, X, seed=0)
    assert np.corrcoef(explained.predict(X), output(model, X))[0, 1] > 0.8
