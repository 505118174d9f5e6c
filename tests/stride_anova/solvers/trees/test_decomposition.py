"""Attributions, components, variances and options of the tree solver."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa
from stride_anova.solvers.trees import interaction_ranking
from stride_anova.solvers.trees.decomposition import TreeDecomposition

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(600, 5)), columns=list("abcde"))
Y = X.a * X.b * (1 + X.c) + np.sign(X.d * X.e * X.a * X.c) + X.b
X = X.mask(RNG.random(X.shape) < [0.1, 0, 0, 0, 0.1])


@pytest.fixture(scope="module")
def booster():
    return xgboost.XGBRegressor(n_estimators=20, n_jobs=1).fit(X, Y)


@pytest.mark.parametrize("groups", [None, {"ace": ["a", "c", "e"]}])
@pytest.mark.usefixtures("each_algorithm")
def test_weighted_grouped_results_match_brute_force(booster, brute_force, relative_error, groups):
    background, rows, weights = X[:7], X[10:13], np.array([3, 1, 0, 2, 1, 5, 1.0])
    explainer = sa.Stride(booster, groups=groups, max_order=5).fit(background, weights)
    players = groups and [["a", "c", "e"], ["b"], ["d"]]
    ground_truth = brute_force(booster.predict, background, rows, weights, players)
    explanation = explainer.explain(rows)
    assert relative_error(explanation.attributions, ground_truth.compute_attributions()) < 1e-5
    assert_allclose(explanation.residual, 0, atol=1e-9)
    decomposition = explainer.fitted.decomposition
    expected = [ground_truth.compute_component(subset) for subset in decomposition.subsets]
    assert relative_error(explanation.components.T, np.array(expected)) < 1e-5
    expected = [ground_truth.compute_variance(subset) for subset in decomposition.subsets]
    assert_allclose(decomposition.compute_variances(), expected, rtol=1e-4, atol=1e-9)


def compute_exact_sobol_indices(model, rows):
    """Evaluate a model of three features on the Cartesian product of the columns of `rows`."""
    grid = np.stack(np.meshgrid(*rows.T, indexing="ij"), axis=-1)
    table = model.predict(grid.reshape(-1, 3)).reshape(grid.shape[:3])
    sobol_indices = {}
    for subset in [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]:
        component = table
        for axis in range(3):
            mean = component.mean(axis, keepdims=True)
            component = component - mean if axis in subset else mean
        sobol_indices[":".join(f"x{j}" for j in subset)] = np.mean(component**2) / table.var()
    return pd.Series(sobol_indices)


@pytest.mark.parametrize("max_order", [1, 2, 3])
@pytest.mark.parametrize("tails", [np.asarray, np.exp], ids=["normal", "heavy"])
def test_sobol_indices_are_fractions_of_total_variance_at_any_max_order(tails, max_order):
    rows = tails(np.random.default_rng(1).normal(size=(170, 3)))
    model = RandomForestRegressor(3, random_state=0).fit(rows, rows.prod(axis=1) + rows[:, 0])
    sobol_indices = sa.Stride(model, max_order=max_order).fit(rows).sobol()
    assert len(sobol_indices) == (3, 6, 7)[max_order - 1]
    assert_allclose(
        sobol_indices, compute_exact_sobol_indices(model, rows)[sobol_indices.index], atol=0.002
    )


def test_unlisted_interactions_are_small_and_selectable(booster, monkeypatch):
    complete = sa.Stride(booster).fit(X)
    monkeypatch.setattr(interaction_ranking, "MAX_LISTED_INTERACTIONS", 6)
    truncated = sa.Stride(booster).fit(X)
    explanation = truncated.explain(X)
    assert len(explanation.subsets) == 5 + 6
    monkeypatch.undo()
    ranked = complete.sobol().drop(list(X)).sort_values(ascending=False).index
    assert set(ranked[:2]) <= set(explanation.components)
    unlisted = [name for name in ranked if name not in explanation.components]
    assert_frame_equal(
        explanation.select_components(unlisted), complete.explain(X).components[unlisted]
    )
    assert_allclose(
        explanation.reconstruction, explanation.baseline + explanation.components.sum(axis=1)
    )


def test_path_with_forty_features_matches_closed_form(relative_error):
    """A tree that isolates one corner of a cube is a product, with closed-form Shapley values."""
    width = 40
    rows = np.vstack([np.ones(width), 1 - np.eye(width)])
    model = DecisionTreeRegressor().fit(rows, rows.prod(axis=1))
    probabilities = np.resize([0.02, 0.5, 0.98], width)
    background = 1.0 * (np.arange(50)[:, None] < 50 * probabilities)
    points, weights = np.polynomial.legendre.leggauss(width)
    factors = probabilities + (rows[:, None] - probabilities) * (points[:, None] + 1) / 2
    expected = (rows - probabilities) * (
        weights / 2 @ (factors.prod(axis=2, keepdims=True) / factors)
    )
    assert (
        relative_error(sa.explain(model, rows, background=background).attributions, expected) < 1e-5
    )


@pytest.mark.usefixtures("each_algorithm")
def test_outlier_leaf_does_not_reduce_precision_of_other_rows(brute_force, relative_error):
    rows = X[list("bcd")].copy()
    rows.iloc[-1, 0] = -50
    model = DecisionTreeRegressor(max_depth=5).fit(rows, np.append(Y[:-1], 1e5) + 1e6)
    expected = brute_force(model.predict, rows[:9], rows[20:29]).compute_attributions()
    assert (
        relative_error(sa.explain(model, rows[20:29], background=rows[:9]).attributions, expected)
        < 1e-4
    )


@pytest.mark.parametrize(
    ("depth", "width"), [(3, 2), (4, 2), (4, 9), (5, 40), (6, 3), (6, 12), (6, 70)]
)
def test_lookup_tables_match_shap_at_any_batch_size(depth, width, relative_error):
    """Many features need many table groups, and 700 trees need several flushes of the sums."""
    import shap

    rng = np.random.default_rng(width)
    rows = rng.normal(size=(300, width))
    model = ExtraTreesRegressor(700 if width == 12 else 9, max_depth=depth, random_state=0)
    explainer = sa.Stride(model.fit(rows, rng.normal(size=300)), measure="path").fit(rows)
    actual = explainer.explain(rows).attributions
    assert relative_error(actual[-20:], shap.TreeExplainer(model).shap_values(rows[-20:])) < 1e-5
    for size in (1, 9, 33, 129):
        assert_array_equal(explainer.explain(rows[-size:]).attributions, actual[-size:])


@pytest.mark.usefixtures("each_algorithm")
def test_internal_node_values_are_ignored(booster):
    """A library may store any value for an internal node, including NaN."""
    decomposition = sa.Stride(booster).fit(X).fitted.decomposition
    splits = decomposition.ensemble.splits.copy()
    for side in ("left", "right"):
        splits[f"{side}_value"][splits[side] > 0] = np.nan
    changed = replace(decomposition, ensemble=replace(decomposition.ensemble, splits=splits))
    assert_array_equal(
        changed.compute_attributions(X.values.T), decomposition.compute_attributions(X.values.T)
    )


def test_monotone_model_has_monotone_main_effect():
    model = lightgbm.LGBMRegressor(monotone_constraints=[0, 1, 0, 0, 0], verbose=-1, n_jobs=1)
    effect = sa.explain(model.fit(X, Y), X).select_components("b")["b"]
    assert np.diff(effect.iloc[np.argsort(X.b)]).min() > -1e-12
    assert effect.nunique() > 10


def test_marginals_use_all_background_rows():
    rows = np.random.default_rng(2).normal(size=(70_000, 2))
    model = RandomForestRegressor(4, max_depth=1, random_state=0).fit(
        rows[:99], rows[:99].sum(axis=1)
    )
    assert sa.Stride(model).fit(rows).explain(rows[:1]).baseline == pytest.approx(
        model.predict(rows).mean(), abs=1e-12
    )


@pytest.mark.usefixtures("each_algorithm")
def test_attributions_are_independent_of_seed_threads_and_batch(booster, monkeypatch):
    rows = pd.concat([X] * 40, ignore_index=True)
    results = []
    for threads, seed in (("1", 0), ("3", 1)):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        explainer = sa.Stride(booster, random_state=seed).fit(rows)
        results += [explainer.explain(rows[:size]).attributions[:33] for size in (33, 9000, None)]
    for result in results[1:]:
        assert_array_equal(result, results[0])


def test_trees_without_splits_have_zero_attributions():
    explainer = sa.Stride(RandomForestRegressor(3).fit(X, np.full(len(X), 7.0))).fit(X)
    explanation = explainer.explain(X)
    assert (explainer.method_, explanation.baseline) == ("trees", pytest.approx(7))
    assert not explanation.attributions.any(axis=None)
    assert not explanation.components.any(axis=None)
    assert not explainer.sobol().any()
    assert "baseline" in repr(explanation)


@pytest.mark.parametrize(
    ("options", "method", "scale"),
    [
        ({}, "trees", "log-odds"),
        ({"scale": "margin", "target": False}, "trees", "log-odds"),
        ({"scale": "probability"}, "kernel", "probability"),
        ({"probes": 100}, "kernel", "log-odds"),
        ({"kernel": "rbf"}, "kernel", "log-odds"),
        ({"measure": "data"}, "kernel", "log-odds"),
        ({"method": "kernel"}, "kernel", "log-odds"),
    ],
)
def test_options_select_method_and_scale_of_boosted_classifier(options, method, scale):
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(X, Y > 0)
    explainer = sa.Stride(model, max_model_rows=3000, **options).fit(X)
    assert (explainer.method_, explainer.scale_) == (method, scale)
    expected = (
        model.predict_proba(X)[:, 1] if scale == "probability" else model.predict(X, raw_score=True)
    )
    sign = -1 if "target" in options else 1
    assert_allclose(explainer.explain(X, complete=False).output, sign * expected)


def test_kernel_method_evaluates_forest_with_compiled_predictor(monkeypatch):
    model = RandomForestClassifier(5, random_state=0).fit(X, np.digitize(Y, [-1, 1]))
    expected = model.predict_proba(X)[:, 2]
    explainer = sa.Stride(model, method="kernel", target=2, max_model_rows=3000).fit(X)
    with monkeypatch.context() as patch:
        patch.setattr(explainer.fitted.model.adapter, "predict", None)
        assert_allclose(explainer.explain(X, complete=False).output, expected)
    model.fit(X, np.digitize(-Y, [-1, 1]))
    assert_allclose(explainer.explain(X, complete=False).output, model.predict_proba(X)[:, 2])
    with pytest.raises(ValueError, match="Fit the explainer again"):
        model.fit(X, Y > 0)
        explainer.explain(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tree"}, "method must be"),
        ({"method": "trees", "probes": 0}, "No solver supports"),
        ({"method": "kernel", "measure": "path"}, "No solver supports"),
        ({"measure": "path", "scale": "log-odds"}, "not the sum of its trees"),
        ({"scale": "margin"}, "requires a gradient-boosted model"),
    ],
)
def test_unsupported_options_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        sa.explain(RandomForestClassifier(2).fit(X, Y > 0), X, **options)


def test_few_rows_require_background_of_at_least_one_row(booster):
    with pytest.raises(ValueError, match=r"5 rows.*background="):
        sa.explain(booster, X[:5])
    changed = X[:1].assign(b=2.0)
    explanation = sa.explain(booster, changed, background=X[:1])
    difference = (booster.predict(changed) - booster.predict(X[:1]))[0]
    assert_allclose(explanation.attributions, [[0, difference, 0, 0, 0]], atol=1e-5)


@pytest.mark.parametrize("measure", ["product", "path"])
def test_saved_and_pickled_explainers_reproduce_results(measure, tmp_path):
    rows = X.assign(c=np.where(X.c > 0, "up", "down"))
    options = {"verbose": 0, "allow_writing_files": False, "cat_features": ["c"], "thread_count": 1}
    model = catboost.CatBoostClassifier(5, **options).fit(rows, np.digitize(Y, [-1, 1]))
    explainer = sa.Stride(model, measure=measure, groups={"bc": ["b", "c"]}).fit(rows)
    explainer.save(tmp_path / "fit")
    before = explainer.explain(rows)[2]
    before.save(tmp_path / "result")
    copies = (
        sa.load(tmp_path / "fit"),
        sa.load(tmp_path / "fit", model),
        pickle.loads(pickle.dumps(explainer)),
    )
    for after in (sa.load(tmp_path / "result"), *(copy.explain(rows)[2] for copy in copies)):
        assert_frame_equal(after.attributions, before.attributions, check_exact=True)
        assert_frame_equal(after.components, before.components, check_exact=True)
        assert_array_equal(after.output, before.output)
    other = catboost.CatBoostClassifier(4, **options).fit(rows, np.digitize(Y, [-1, 1]))
    with pytest.raises(ValueError, match="Fit the explainer again"):
        sa.load(tmp_path / "fit", other).explain(rows)


def test_out_of_range_index_raises_error_naming_the_array(booster):
    arrays = sa.Stride(booster, groups={"ab": ["a", "b"]}).fit(X).fitted.decomposition.to_arrays()
    TreeDecomposition.from_arrays(arrays)
    changes = [
        (name, None) for name, array in arrays.items() if array.ndim and array.dtype.kind == "i"
    ]
    changes += [("ensemble.splits", name) for name in arrays["ensemble.splits"].dtype.names[:8]]
    for name, field in changes:
        corrupted = arrays[name].copy()
        (corrupted if field is None else corrupted[field])[-1] += 10**6
        with pytest.raises(ValueError, match=f"Invalid TreeDecomposition: .*{name}"):
            TreeDecomposition.from_arrays(arrays | {name: corrupted})


AVX2_SCRIPT = """
import numpy as np, shap, stride_anova as sa
from sklearn.ensemble import RandomForestRegressor
from stride_anova.solvers.trees.cpu import table_lookup, traversal

X = np.random.default_rng(0).normal(size=(300, 6))
cases = (None, traversal._traverse_trees, "fmadd"), (6, table_lookup._add_table_rows, "vaddps")
for depth, kernel, instruction in cases:
    model = RandomForestRegressor(3, max_depth=depth, random_state=0).fit(X, X.prod(axis=1))
    actual = sa.explain(model, X, measure="path").attributions
    np.testing.assert_allclose(actual, shap.TreeExplainer(model).shap_values(X), atol=1e-5)
    code = "".join(kernel.inspect_asm().values())
    ymm_lines = [line for line in code.splitlines() if instruction in line and "ymm" in line]
    assert len(ymm_lines) > 10 and "zmm" not in code
"""


def test_both_algorithms_are_correct_and_vectorized_on_avx2(tmp_path):
    from llvmlite.binding import get_host_cpu_features

    if not get_host_cpu_features().get("avx2"):
        pytest.skip("needs a processor with AVX2")
    environment = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", AVX2_SCRIPT], env=os.environ | environment, check=True)
