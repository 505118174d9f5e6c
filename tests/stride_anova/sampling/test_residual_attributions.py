import datetime as dt
import tracemalloc
from decimal import Decimal
from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

import stride_anova as sa


def enumerate_shapley_values(model, rows, background, weights=None):
    """Compute Shapley values under the product of the marginals, from every coalition."""
    n_features = rows.shape[1]
    weights = np.ones(len(background)) if weights is None else weights
    supports = [np.unique(column) for column in background.T]
    marginals = [
        [weights[column == value].sum() / weights.sum() for value in support]
        for column, support in zip(background.T, supports, strict=True)
    ]
    grid = np.array(list(product(*supports)))
    probabilities = np.prod(list(product(*marginals)), axis=1)
    phi = np.zeros(rows.shape)
    for size in range(n_features + 1):
        for coalition in combinations(range(n_features), size):
            in_coalition = np.isin(range(n_features), coalition)
            samples = np.where(in_coalition, rows[:, None], grid).reshape(-1, n_features)
            coalition_values = model(samples).reshape(len(rows), -1) @ probabilities
            member_weight = 1 / (n_features * comb(n_features - 1, size - 1)) if size else 0
            absent_weight = (
                1 / (n_features * comb(n_features - 1, size)) if size < n_features else 0
            )
            phi += np.outer(coalition_values, np.where(in_coalition, member_weight, -absent_weight))
    return phi


def predict_high_order(X):
    """Evaluate a function with interactions of every order, which ignores the last feature."""
    return X[:, 0] + np.sin(X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3]) + (X[:, :4].sum(axis=1) % 3)


@pytest.fixture(scope="module")
def X():
    X = np.random.default_rng(0).integers(0, 4, (300, 5)).astype(float)
    X[:200, 1] = X[:200, 0]
    X[:250, 4] = X[:250, 2]
    return X


@pytest.fixture(scope="module")
def explainer(X):
    return sa.Stride(predict_high_order, max_order=2).fit(X)


@pytest.fixture(scope="module")
def exact(X):
    return enumerate_shapley_values(predict_high_order, X[-30:], X)


def assert_efficiency(explanation):
    total = explanation.attributions.sum(axis=1) + explanation.baseline
    np.testing.assert_allclose(total, explanation.output, rtol=0, atol=1e-9)


def assert_within_standard_errors(sampled, exact):
    errors = sampled.standard_errors.to_numpy()
    assert errors.max() < 0.04
    assert (np.abs(sampled.attributions - exact) <= 6 * errors + 1e-9).all(axis=None)
    assert_efficiency(sampled)


def test_attributions_converge_to_enumerated_values(X, explainer, exact):
    unsampled = explainer.explain(X[-30:], complete=False)
    sampled = explainer.explain(X[-30:], complete=True, max_evals=40_000)
    assert np.abs(unsampled.attributions - exact).max(axis=None) > 0.2
    assert_within_standard_errors(sampled, exact)


def test_attributions_respect_sample_weights(X):
    weights = np.where(X[:, 0] > 1, 5.0, 1.0)
    explainer = sa.Stride(predict_high_order, max_order=1).fit(X, weights)
    sampled = explainer.explain(X[:10], complete=True, max_evals=40_000)
    exact = enumerate_shapley_values(predict_high_order, X[:10], X, weights)
    assert_within_standard_errors(sampled, exact)


def compute_relative_error(explanation, exact):
    return np.linalg.norm(explanation.attributions - exact) / np.linalg.norm(exact)


class RbfModel:
    """A kernel machine. Each term is a product over the features, which gives exact values."""

    def __init__(self, n_features):
        rng = np.random.default_rng(1)
        self.centers, self.coefficients = rng.normal(size=(30, n_features)), rng.normal(size=30)

    def compute_factors(self, X):
        return np.exp(-2 * np.square(X[:, None] - self.centers) / X.shape[1])

    def __call__(self, X):
        return self.compute_factors(X).prod(axis=2) @ self.coefficients

    def compute_shapley_values(self, rows, background):
        factors, mean = self.compute_factors(rows), self.compute_factors(background).mean(axis=0)
        phi = np.zeros(rows.shape)
        for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
            blend = mean + (node + 1) / 2 * (factors - mean)
            terms = blend.prod(axis=2, keepdims=True) * (factors - mean) / blend
            phi += weight / 2 * np.einsum("b,rbf->rf", self.coefficients, terms)
        return phi


@pytest.fixture(scope="module")
def rbf_case():
    model, rows = RbfModel(8), np.random.default_rng(2).normal(size=(500, 8))
    exact = model.compute_shapley_values(rows[:60], rows)
    return sa.Stride(model, probes=4000).fit(rows), rows[:60], exact


@pytest.mark.parametrize("tolerance", [0.07, 0.05, 0.025])
def test_error_is_within_tolerance_and_matches_estimate(rbf_case, tolerance):
    explainer, rows, exact = rbf_case
    assert compute_relative_error(explainer.explain(rows, complete=False), exact) > 0.08
    result = explainer.explain(rows, tolerance=tolerance)
    assert_efficiency(result)
    assert compute_relative_error(result, exact) < tolerance
    assert result.single_output.error == pytest.approx(
        compute_relative_error(result, exact), rel=0.2
    )
    assert not result.single_output.budget_exhausted.any()
    assert 0.92 < np.mean(np.abs(result.attributions - exact) < 2 * result.standard_errors) < 0.98


@pytest.mark.parametrize("complete", ["auto", True])
def test_error_decreases_with_max_evals(rbf_case, complete):
    explainer, rows, exact = rbf_case
    results = [explainer.explain(rows, complete=complete, max_evals=n) for n in (33, 100, 400)]
    unsampled = explainer.explain(rows, complete=False)
    errors = [compute_relative_error(result, exact) for result in [unsampled, *results]]
    assert errors == sorted(errors, reverse=True)
    assert results[0].single_output.budget_exhausted.any() == (complete == "auto")


def test_small_residual_uses_under_ten_evaluations_per_row():
    sizes, rows = [], np.random.default_rng(0).normal(size=(1000, 10))
    explainer = sa.Stride(lambda Z: sizes.append(len(Z)) or Z @ np.arange(10) + Z[:, 0] * Z[:, 1])
    explainer.fit(rows)
    sizes.clear()
    assert_efficiency(explainer.explain(rows))
    assert sum(sizes) < 10 * len(rows)


def test_explain_without_sampling_sums_to_reconstruction(X, explainer, tmp_path):
    explainer.save(tmp_path / "saved")
    for result in (
        explainer.explain(X, complete=False),
        sa.explain(predict_high_order, X, probes=0),
        sa.load(tmp_path / "saved").explain(X),
    ):
        assert result.single_output.error is None
        total = result.attributions.sum(axis=1) + result.baseline
        np.testing.assert_allclose(total, result.reconstruction)
    with pytest.raises(ValueError, match="has none"):
        sa.load(tmp_path / "saved").explain(X, tolerance=0.01)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_background_meets_tolerance(X, size):
    background, rows = X[-size:], X[:20]
    result = sa.Stride(predict_high_order).fit(background).explain(np.vstack([rows, background]))
    assert_efficiency(result)
    assert (
        compute_relative_error(
            result,
            enumerate_shapley_values(predict_high_order, np.vstack([rows, background]), background),
        )
        < 0.05
    )


def test_values_outside_background_are_attributed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.uniform(-1, 1, 400), "b": rng.normal(size=400)})
    frame["c"] = rng.choice(["old", "older", "new"], 400)

    def model(Z):
        return 3 * np.maximum(Z.a, 0) + Z.b + 2 * (Z.c == "new")

    background = frame[(frame.a <= 0) & (frame.c != "new")]
    exact = np.c_[3 * np.maximum(frame.a, 0), frame.b - background.b.mean(), 2 * (frame.c == "new")]
    assert compute_relative_error(sa.Stride(model).fit(background).explain(frame), exact) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_interaction_of_rare_category_meets_tolerance(seed):
    rows = np.random.default_rng(0).normal(size=(5000, 6))
    flag, step = np.arange(5000) < 5, 1.0 * (rows[:, 1] > 0)
    rows[:, 0], exact = flag, np.zeros(rows.shape)
    exact[:, 0] = 2.5 * (flag - flag.mean()) * (step + step.mean())
    exact[:, 1] = 2.5 * (flag + flag.mean()) * (step - step.mean())
    exact[:, 2] = rows[:, 2] - rows[:, 2].mean()
    explainer = sa.Stride(lambda Z: 5 * Z[:, 0] * (Z[:, 1] > 0) + Z[:, 2], random_state=seed)
    assert compute_relative_error(explainer.fit(rows).explain(rows[:5]), exact[:5]) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"complete": "yes"}, "complete must be"),
        ({"tolerance": 5}, "between 0 and 1"),
        ({"tolerance": 0}, "between 0 and 1"),
        ({"complete": False, "max_evals": 100}, "complete is False"),
        ({"complete": True, "tolerance": 0.1}, "needs complete='auto'"),
    ],
)
def test_invalid_options_raise_value_error(X, explainer, options, message):
    with pytest.raises(ValueError, match=message):
        explainer.explain(X, **options)


def test_unused_feature_has_zero_attribution(X, explainer):
    sampled = explainer.explain(X[:40])
    assert np.abs(sampled.attributions["x4"]).max() < 1e-12
    assert sampled.standard_errors["x4"].max() < 1e-12


def test_attributions_are_independent_of_batch(X, explainer):
    full_batch = explainer.explain(X)
    for rows in ([7], [299, 3, 3, 250]):
        small_batch = explainer.explain(X[rows])
        assert small_batch.baseline == full_batch.baseline
        for table in ("attributions", "standard_errors"):
            expected = getattr(full_batch, table).iloc[rows]
            np.testing.assert_allclose(getattr(small_batch, table), expected, atol=1e-12)


def test_random_state_determines_attributions(X):
    first, repeated, other = (
        sa.explain(
            predict_high_order, X, max_order=1, complete=True, max_evals=50, random_state=seed
        )
        for seed in (1, 1, 2)
    )
    assert first.attributions.equals(repeated.attributions)
    assert not np.allclose(first.attributions, other.attributions)


@pytest.mark.parametrize("n_rows", [1, 300])
def test_calls_are_batched_and_within_budget(X, n_rows):
    sizes = []
    explainer = sa.Stride(
        lambda rows: sizes.append(len(rows)) or predict_high_order(rows), max_order=1
    ).fit(X)
    sizes.clear()
    explainer.explain(X[:n_rows] + 0.5, complete=True, max_evals=203)
    assert 0.75 * 203 * n_rows < sum(sizes) <= 203 * n_rows
    assert len(sizes) <= 3


@pytest.mark.parametrize("max_evals", [20, 0, 100.0, True, "auto"])
def test_invalid_max_evals_raises_value_error(X, explainer, max_evals):
    with pytest.raises(ValueError, match="at least 21 for 5 features"):
        explainer.explain(X, complete=True, max_evals=max_evals)


def test_wide_tables_take_bounded_memory(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    X = np.random.default_rng(0).normal(size=(100, 400))
    explainer = sa.Stride(lambda X: X[:, 0] * X[:, 1], max_order=1, probes=0).fit(X)
    tracemalloc.start()
    sampled = explainer.explain(X[:2], complete=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6  # the perturbed samples and their source rows would take 650 MB at once
    assert_efficiency(sampled)


def test_single_feature_satisfies_efficiency():
    X = np.random.default_rng(0).normal(size=(200, 1))
    assert_efficiency(sa.explain(lambda X: np.sin(40 * X[:, 0]), X, complete=True))


def test_progress_bar_counts_rows(X, capsys):
    explainer = sa.Stride(predict_high_order, max_order=1, progress=True).fit(X)
    capsys.readouterr()
    explainer.explain(np.vstack([X, X]), complete=True)
    assert "/600" in capsys.readouterr().err


def test_multiclass_forest_matches_enumerated_values(X):
    forest = RandomForestClassifier(10, random_state=0).fit(X, X[:, :4].sum(axis=1) % 3)
    explainer = sa.Stride(forest, max_order=1, method="kernel").fit(X)
    sampled = explainer.explain(X[:8], complete=True, max_evals=40_000)
    exact = enumerate_shapley_values(lambda rows: forest.predict_proba(rows)[:, 2], X[:8], X)
    assert_within_standard_errors(sampled[2], exact)
    for label in sampled.labels:
        assert_efficiency(sampled[label])
    selected = explainer[2].explain(X[:8], complete=True, max_evals=40_000)
    np.testing.assert_allclose(selected.attributions, sampled[2].attributions, atol=1e-12)


def convert_to_frame(X):
    """Convert X to categories with missing values, a one-one_hot group and dates."""
    codes = X.astype(int)
    frame = pd.DataFrame({"a": np.array(["p", "q", "r", None])[codes[:, 0]]})
    frame[["b0", "b1", "b2", "b3"]] = np.eye(4, dtype=int)[codes[:, 1]]
    frame["c"] = pd.cut(X[:, 2], [-1, 0, 1, 2, 3])
    frame["d"] = pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(X[:, 3], unit="D")
    return frame.assign(e=X[:, 4])


@pytest.mark.parametrize("is_saved", [False, True])
def test_categories_groups_and_dates_match_enumerated_values(X, exact, is_saved, tmp_path):
    frame = convert_to_frame(X)

    def model(rows):
        assert rows.dtypes.equals(frame.dtypes)
        one_hot = rows[["b0", "b1", "b2", "b3"]].to_numpy()
        assert (one_hot.sum(axis=1) == 1).all()
        a = rows["a"].map({"p": 0, "q": 1, "r": 2}).fillna(3)
        days = (rows["d"] - frame["d"].min()) / pd.Timedelta(days=1)
        return predict_high_order(
            np.column_stack([a, one_hot.argmax(axis=1), rows["c"].cat.codes, days])
        )

    explainer = sa.Stride(model, max_order=1, groups={"b": ["b0", "b1", "b2", "b3"]}).fit(frame)
    if is_saved:
        explainer.save(tmp_path / "saved")
        explainer = sa.load(tmp_path / "saved", model)
    sampled = explainer.explain(frame.iloc[-5:], complete=True, max_evals=40_000)
    assert_within_standard_errors(sampled, exact[-5:])


def test_continuous_group_is_sampled_without_quantization():
    X = np.random.default_rng(0).normal(size=(600, 13))

    def model(X):
        return np.square(X[:, :12]).sum(axis=1) * X[:, 12]

    groups = {"vector": [f"x{j}" for j in range(12)]}
    sampled = sa.Stride(model, groups=groups).fit(X).explain(X[:20], complete=True, max_evals=9001)
    squared_norm, factor = np.square(X[:, :12]).sum(axis=1), X[:, 12]
    exact = (squared_norm - squared_norm.mean()) * (factor + factor.mean()) / 2
    assert (np.abs(sampled.attributions["vector"] - exact[:20]) < 0.25).all()


CODES = np.random.default_rng(0).integers(0, 4, 60)
COLUMNS = {
    "string": pd.Series([f"category {code}" for code in CODES]),
    "category": pd.Series(CODES, dtype="category"),
    "boolean": pd.Series(CODES > 1),
    "nullable": pd.Series(CODES, dtype="Int64").where(CODES > 0),
    "float32": pd.Series(CODES / 7, dtype="float32"),
    "decimal": pd.Series([Decimal(int(code) + 1) / 10 for code in CODES]),
    "date": pd.Series([dt.date(2024, 1, 1 + code) for code in CODES]),
    "timestamp": pd.Series(pd.to_datetime(CODES, unit="h")).where(CODES > 0),
    "period": pd.Series(pd.period_range("2024-01", periods=4, freq="M")[CODES]),
    "duration": pd.Series(pd.to_timedelta(CODES, unit="m")),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_loaded_explainer_restores_background_dtypes(kind, tmp_path):
    frame = pd.DataFrame({"a": COLUMNS[kind], "b": np.linspace(-1, 1, 60)})
    code_by_repr = dict(zip(map(repr, frame["a"]), CODES, strict=True))

    def model(rows):
        assert rows.dtypes.equals(frame.dtypes)
        return np.array([code_by_repr[repr(value)] for value in rows["a"]]) * rows["b"]

    explainer = sa.Stride(model, max_order=1, probes=0).fit(frame)
    explainer.save(tmp_path / "saved")
    loaded = sa.load(tmp_path / "saved", model)
    first, second = (source.explain(frame[:1], complete=True) for source in (explainer, loaded))
    np.testing.assert_allclose(first.attributions, second.attributions, atol=1e-12)


def test_loaded_explainer_rejects_unrecoverable_objects(tmp_path):
    frame = pd.DataFrame({"a": [(code, code) for code in CODES], "b": np.linspace(-1, 1, 60)})
    explainer = sa.Stride(lambda rows: rows["a"].str[0] * rows["b"], probes=0).fit(frame)
    assert_efficiency(explainer.explain(frame[:1], complete=True))
    explainer.save(tmp_path / "saved")
    with pytest.raises(ValueError, match="category dtype with every category"):
        sa.load(tmp_path / "saved", explainer.model).explain(frame[:1], complete=True)


@pytest.mark.parametrize("container", [pl.DataFrame, sparse.csr_matrix, lambda X: X.astype(int)])
def test_model_receives_original_container(X, container):
    def model(rows):
        assert type(rows) is type(container(X))
        return predict_high_order(rows.toarray() if sparse.issparse(rows) else np.asarray(rows))

    expected, actual = (
        sa.explain(*arguments, max_order=1, complete=True, max_evals=50).attributions
        for arguments in ((predict_high_order, X), (model, container(X)))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_oak_has_no_residual_to_sample(X):
    oak = sa.OAKRegressor(max_order=2).fit(X[:60], predict_high_order(X[:60]))
    sampled = oak.explain(X[-5:], complete=True)
    assert_efficiency(sampled)
    assert sampled.attributions.equals(oak.explain(X[-5:]).attributions)
    assert (sampled.standard_errors == 0).all(axis=None)
