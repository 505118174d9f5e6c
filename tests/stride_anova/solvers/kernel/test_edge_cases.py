"""Tables with outliers, heavy tails or many categories, against closed forms."""

import numpy as np
import pandas as pd
import pytest

import stride_anova as sa

pytestmark = pytest.mark.filterwarnings("error")


def create_uniform_frame(n_rows=3000):
    return pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (n_rows, 4)), columns=list("abcd"))


def compute_relative_error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def center_values(values):
    return values - values.mean()


def compute_product_attribution(first, second):
    """Compute the Shapley value of `first` in the product of both."""
    return center_values(first) * (second + second.mean()) / 2


@pytest.mark.parametrize("outliers", [[999_999], [-1e9], np.geomspace(1e2, 1e6, 10)])
def test_outliers_do_not_distort_components_of_inliers(outliers):
    X = create_uniform_frame()
    X.iloc[: len(outliers), 0] = outliers
    result = sa.explain(lambda Z: Z.a + Z.b * Z.c + np.sin(4 * Z.d), X, complete=False)
    assert (
        compute_relative_error(result.components["b:c"], center_values(X.b) * center_values(X.c))
        < 0.02
    )
    assert compute_relative_error(result.components["d"], center_values(np.sin(4 * X.d))) < 0.03
    assert (
        compute_relative_error(center_values(result.components["a"][10:]), center_values(X.a[10:]))
        < 0.02
    )
    assert result.baseline == pytest.approx(X.a.mean(), rel=1e-3)


def test_interacting_outlier_shifts_attributions_of_all_rows():
    X = create_uniform_frame()
    X.iloc[0, 0] = 999_999
    actual = sa.explain(lambda Z: Z.a * np.exp(Z.b) + Z.c, X).attributions[1:]
    exact = np.c_[
        compute_product_attribution(X.a, np.exp(X.b)),
        compute_product_attribution(np.exp(X.b), X.a),
        center_values(X.c),
        0 * X.d,
    ]
    assert compute_relative_error(actual, exact[1:]) < 0.03


@pytest.mark.parametrize("is_weighted", [False, True])
def test_heavy_tailed_table_is_centered_on_all_rows(is_weighted):
    rng = np.random.default_rng(5)
    X = rng.lognormal(0, 2, (100_000, 2))
    weights = rng.integers(0, 3, len(X)) if is_weighted else None
    result = sa.Stride(lambda Z: Z.sum(axis=1)).fit(X, weights).explain(X[:200])
    means = np.average(X, axis=0, weights=weights)
    assert result.baseline == pytest.approx(means.sum(), rel=1e-3)
    assert compute_relative_error(result.attributions, X[:200] - means) < 0.005


def test_thousands_of_categories_have_accurate_effects():
    X, effects = create_uniform_frame(4000), np.random.default_rng(1).normal(size=3000)
    X["a"] = [f"code {k % 3000}" for k in range(len(X))]
    by_code = {f"code {k}": effect for k, effect in enumerate(effects)}
    result = sa.Stride(lambda Z: Z.a.map(by_code) + Z.b, probes=800).fit(X).explain(X[::40])
    exact = np.c_[center_values(X.a.map(by_code)), center_values(X.b), 0 * X.c, 0 * X.d]
    assert compute_relative_error(result.attributions, exact[::40]) < 0.05


@pytest.mark.parametrize(
    ("index", "read_index"),
    [
        (None, lambda index: index % 7),
        (pd.date_range("2024-01-01", periods=100), lambda index: index.month),
    ],
)
def test_index_dependent_model_raises_value_error(index, read_index):
    X = create_uniform_frame(100) if index is None else create_uniform_frame(100).set_axis(index)
    with pytest.raises(ValueError, match="Make the index a column"):
        sa.explain(lambda Z: Z.a + read_index(Z.index), X)


@pytest.mark.parametrize("kind", ["noise", "batch_statistics"])
def test_nondeterministic_model_is_not_reported_as_index_dependent(kind):
    rng = np.random.default_rng(0)
    models = {
        "noise": lambda Z: Z.a + rng.normal(0, 0.01, len(Z)),
        "batch_statistics": lambda Z: Z.a - Z.a.mean(),
    }
    with pytest.raises(ValueError, match=r"not deterministic.*for the same row"):
        sa.explain(models[kind], create_uniform_frame(100))


def test_rounding_noise_is_accepted():
    rng, X = np.random.default_rng(0), create_uniform_frame(100)
    result = sa.explain(lambda Z: Z.a + rng.normal(0, 1e-4, len(Z)), X)
    assert compute_relative_error(result.attributions["a"], center_values(X.a)) < 0.05
