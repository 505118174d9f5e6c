"""A saved estimator loads with the same attributes and results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.exceptions import NotFittedError

import stride_anova as sa
from stride_anova.storage.archive import read_archive, write_archive

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=300), "b": rng.choice(["x", "y", None], 300)})
Y = np.abs(X.a) + (X.b == "x") + 0.02 * rng.normal(size=300)
X_TEST = X[:20].assign(a=lambda rows: 10 * rows.a)


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = sa.load(tmp_path / "model")
    assert type(loaded) is type(model) and loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.log_marginal_likelihood_ == model.log_marginal_likelihood_
    assert_series_equal(loaded.lengthscales_, model.lengthscales_)
    assert_series_equal(loaded.sobol(), model.sobol())
    return loaded


@pytest.mark.parametrize("n_inducing", [2000, 8])
def test_loaded_regressor_gives_same_results(n_inducing, tmp_path):
    model = sa.OAKRegressor(2, n_inducing=n_inducing).fit(X, Y)
    loaded = save_and_load(model, tmp_path)
    assert loaded.noise_variance_ == model.noise_variance_
    assert_array_equal(
        loaded.predict(X_TEST, return_std=True), model.predict(X_TEST, return_std=True)
    )
    assert_frame_equal(loaded.component("a", X_TEST), model.component("a", X_TEST))
    assert_frame_equal(loaded.explain(X_TEST).attributions, model.explain(X_TEST).attributions)


@pytest.mark.parametrize(
    "classes", [[False, True], [3, 7], ["no", "sì"], np.array(["0", "1"], object)]
)
def test_loaded_classifier_preserves_class_dtype(classes, tmp_path):
    rows = X[["a"]].to_numpy()[:60]
    model = sa.OAKClassifier().fit(rows, np.asarray(classes)[1 * (Y[:60] > 1)])
    loaded = save_and_load(model, tmp_path)
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))


def test_unfitted_save_and_invalid_load_raise(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(NotFittedError):
        sa.OAKRegressor().save(path)
    model = sa.OAKClassifier().fit(X[:40], Y[:40] > 1)
    model.save(path)
    with pytest.raises(ValueError, match="takes no model"):
        sa.load(path, model)
    header, arrays = read_archive(path)
    write_archive(path, header | {"classes": [True]}, arrays)
    with pytest.raises(ValueError, match="damaged"):
        sa.load(path)
