"""One test for each kind of input on which an explanation could wrongly claim to be exact."""

import tracemalloc

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import ensemble, preprocessing
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import stride_anova as sa
from stride_anova.models import lineage
from stride_anova.table import encoded_rows

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names, but LGBM")

RNG, ROW_COUNT = np.random.default_rng(3), 600
X = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)).round(1), columns=list("abc"))
Y = (X.a * X.b + np.cos(2 * X.c) + RNG.normal(0, 0.2, ROW_COUNT)).to_numpy()
CITIES = X.assign(city=RNG.integers(40, size=ROW_COUNT).astype(str))
CITY_Y = Y + np.sin(CITIES.city.astype(int)).to_numpy()


def make_xgboost(**options):
    return xgboost.XGBRegressor(n_estimators=10, n_jobs=1, **options)


def make_lightgbm(kind=lightgbm.LGBMRegressor, **options):
    return kind(**{"n_estimators": 10, "n_jobs": 1, "verbose": -1} | options)


def make_catboost(kind=catboost.CatBoostRegressor, **options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(15, depth=4, max_ctr_complexity=1, **quiet, **options)


def make_forest():
    return ensemble.RandomForestRegressor(3, random_state=0)


def make_one_hot(column="city"):
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((encoder, [column]), remainder="passthrough")


def assert_exact(explainer, rows, expected, atol=1e-4):
    explanation = explainer.explain(rows)
    assert explanation.error == 0
    assert_allclose(explanation.attributions.sum(axis=1) + explanation.baseline, expected, 0, atol)


def reload(explainer, tmp_path, model=None):
    explainer.save(tmp_path / "explainer.stride")
    return sa.load(tmp_path / "explainer.stride", model)


@pytest.mark.parametrize("background_dtype", ["float64", "float32"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "Float32"])
def test_rows_in_any_dtype_behind_a_scaler(background_dtype, dtype, tmp_path):
    model = make_pipeline(preprocessing.StandardScaler(), make_xgboost()).fit(X, Y)
    explainer, rows = sa.Stride(model).fit(X.astype(background_dtype)), X.astype(dtype)
    assert_exact(explainer, rows, model.predict(rows))
    assert_exact(explainer, rows.iloc[5], model.predict(rows[5:6]))
    if dtype == background_dtype:
        assert_exact(reload(explainer, tmp_path), rows, model.predict(rows))
    else:
        with pytest.raises(ValueError, match=f"Column 'a' has the dtype {dtype}"):
            reload(explainer, tmp_path).explain(rows)


def test_array_keeps_its_precision_when_the_background_was_a_frame():
    model = make_pipeline(preprocessing.StandardScaler(), make_xgboost()).fit(X, Y)
    rows = X.astype("float32")
    assert_exact(sa.Stride(model).fit(X), rows.to_numpy(), model.predict(rows))
    assert_exact(sa.Stride(model).fit(rows), X.to_numpy(), model.predict(X))


def test_large_input_is_converted_again_in_chunks(monkeypatch):
    model = make_pipeline(make_one_hot(), make_xgboost()).fit(CITIES, CITY_Y)
    expected = sa.explain(model, CITIES)
    monkeypatch.setattr(encoded_rows, "MAX_COPIED_ELEMENTS", 0)
    actual = sa.explain(model, pd.concat([CITIES] * 30)).iloc[-ROW_COUNT:]
    assert_allclose(actual.attributions, expected.attributions, atol=1e-6)


def test_lightgbm_rounds_integer_arrays_to_float32(tmp_path):
    times = 1_700_000_000 + RNG.integers(20_000, size=(ROW_COUNT, 2))
    model = make_lightgbm().fit(times.astype(float), np.sin(times[:, 0] / 900))
    assert not np.allclose(model.predict(times), model.predict(times.astype(float)))
    explainer = sa.Stride(model).fit(times.astype(float))
    for rows in times, times.astype(float):
        assert_exact(explainer, rows, model.predict(rows))
        assert_exact(reload(explainer, tmp_path), rows, model.predict(rows))
    assert explainer.explain(times).reasons(1).value.iloc[0] in times[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_xgboost_compares_its_missing_marker_in_float32(dtype):
    marked = X.mask(X > 1.5, -99.9).astype(dtype)
    model = make_xgboost(missing=-99.9).fit(marked, Y)
    assert_exact(sa.Stride(model).fit(marked), marked, model.predict(marked))


def test_none_and_nan_are_different_categories(tmp_path):
    rows = X.assign(city=pd.Series(["p", None, np.nan] * 200, dtype=object))
    model = make_pipeline(make_one_hot(), make_forest()).fit(rows, Y + np.arange(ROW_COUNT) % 3)
    explainer = sa.Stride(model).fit(rows)
    assert_exact(explainer, rows, model.predict(rows))
    with pytest.raises(ValueError, match="'city' has missing values of type"):
        reload(explainer, tmp_path).explain(rows)


@pytest.mark.parametrize("weight", [0.5, -3.0])
def test_branch_weights_move_the_thresholds(weight):
    step = ColumnTransformer([("a", "passthrough", ["a"])], remainder="passthrough")
    step.set_params(transformer_weights={"a": weight})
    model = make_pipeline(step, make_forest()).fit(X, np.sign(X.a - 0.55))
    explainer = sa.Stride(model).fit(X)
    assert_exact(explainer, X, model.predict(X))
    assert explainer.effect("a").up_to.iloc[0] == pytest.approx(0.55)


def test_lightgbm_prediction_parameters_lead_to_sampling():
    options = {"pred_early_stop": True, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.5}
    model = make_lightgbm(lightgbm.LGBMClassifier, **options).fit(X, Y > 0)
    explanation = sa.explain(model, X[:5], background=X, tolerance=0.3)
    assert_allclose(explanation.output, model.predict(X[:5], raw_score=True))
    assert "sampled because it predicts with pred_early_stop=True" in " ".join(
        repr(explanation).split()
    )


@pytest.mark.parametrize(
    "model",
    [
        make_xgboost(objective="reg:quantileerror", quantile_alpha=np.array([0.45, 0.5, 0.55])),
        make_lightgbm(reg_sqrt=True),
        make_catboost(loss_function="RMSEWithUncertainty"),
    ],
    ids=["sorted quantiles", "square root", "uncertainty"],
)
def test_output_is_the_public_prediction_under_any_objective(model):
    explanation = sa.explain(model.fit(X, Y), X, complete=False)
    expected = model.predict(X).reshape(ROW_COUNT, -1)[:, -1]
    assert_allclose(explanation[explanation.labels[-1]].output, expected, atol=1e-5)


def test_unknown_step_setting_leads_to_sampling(monkeypatch):
    monkeypatch.setitem(lineage._KNOWN_PARAMETERS, "MinMaxScaler", "feature_range copy")
    for clip, reason in (False, None), (True, "its step MinMaxScaler has the unknown setting"):
        model = make_pipeline(preprocessing.MinMaxScaler(clip=clip), make_forest()).fit(X, Y)
        explainer = sa.Stride(model, max_model_rows=500).fit(X)
        assert explainer.fallback_reason_ == (reason and f"{reason} clip=True")


@pytest.mark.parametrize("one_hot_max_size", [2, 50])
def test_catboost_categories_outside_the_background(one_hot_max_size, tmp_path):
    model = make_catboost(cat_features=["city"], one_hot_max_size=one_hot_max_size)
    model.fit(CITIES, CITY_Y)
    explainer, expected = sa.Stride(model, max_order=4).fit(CITIES[:10]), model.predict(CITIES)
    assert_allclose(explainer.predict(CITIES), expected, atol=1e-9)
    assert explainer.surgery(CITIES, expected, ["city"]).before.iloc[0] == pytest.approx(1)
    assert_exact(reload(explainer, tmp_path, model), CITIES, expected)
    assert_exact(reload(explainer, tmp_path), CITIES[:10], expected[:10])
    with pytest.raises(ValueError, match="Column 'city' has the value"):
        reload(explainer, tmp_path).predict(CITIES)


def replace_trees(model):
    other = make_xgboost().fit(X, Y + X.a)
    model.get_booster().load_model(other.get_booster().save_raw())


def edit_leaf(model):
    leaf = model.predict(X[:1], pred_leaf=True)[0, 3]
    model.booster_.set_leaf_output(3, leaf, model.booster_.get_leaf_output(3, leaf) + 0.01)


def make_scaled_forest():
    return make_pipeline(preprocessing.StandardScaler(), make_forest())


CHANGES = {
    "load_model": (make_xgboost, replace_trees),
    "missing": (make_xgboost, lambda model: model.set_params(missing=0.0)),
    "best_iteration": (
        make_xgboost,
        lambda model: model.get_booster().set_attr(best_iteration="2"),
    ),
    "set_leaf_output": (make_lightgbm, edit_leaf),
    "pred_early_stop": (make_lightgbm, lambda model: model.set_params(pred_early_stop=True)),
    "shrink": (make_catboost, lambda model: model.shrink(5)),
    "set_scale_and_bias": (make_catboost, lambda model: model.set_scale_and_bias(2, [1])),
    "set_leaf_values": (make_catboost, lambda m: m.set_leaf_values(2 * m.get_leaf_values())),
    "one member": (make_forest, lambda model: model.estimators_[0].fit(X.to_numpy(), -Y)),
    "learning_rate": (
        lambda: ensemble.GradientBoostingRegressor(n_estimators=5),
        lambda model: model.set_params(learning_rate=1.0),
    ),
    "partial_fit": (make_scaled_forest, lambda model: model[0].partial_fit(X + 1)),
    "with_std": (make_scaled_forest, lambda model: model[0].set_params(with_std=False)),
    "step": (make_scaled_forest, lambda model: model.set_params(standardscaler="passthrough")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_model_changed_in_place_raises_an_error(name):
    make_model, change = CHANGES[name]
    model = make_model().fit(X, Y)
    explainer = sa.Stride(model).fit(X)
    change(model)
    for call in explainer.explain, explainer.predict, explainer.synergy:
        with pytest.raises(ValueError, match="Fit the explainer again"):
            call(X)
    with pytest.raises(ValueError, match="Fit the explainer again"):
        explainer.explain(X[:1])


@pytest.mark.parametrize("make_model", [make_xgboost, make_lightgbm, make_forest])
def test_changing_n_jobs_does_not_invalidate_explainer(make_model):
    model = make_model().fit(X, Y)
    explainer = sa.Stride(model).fit(X)
    assert_exact(explainer, X, model.set_params(n_jobs=2).predict(X))


def test_refitting_pipeline_does_not_change_effects(tmp_path):
    model = make_scaled_forest().fit(X, Y)
    expected, explainer = sa.Stride(model).fit(X).effect("a"), sa.Stride(model).fit(X)
    model.fit(X * 10, Y)
    pd.testing.assert_frame_equal(explainer.effect("a"), expected)


def test_loading_with_other_steps_raises_an_error(tmp_path):
    model = make_scaled_forest().fit(X, Y)
    explainer = sa.Stride(model).fit(X)
    model[0].partial_fit(X + 1)
    with pytest.raises(ValueError, match="not the one whose trees were saved"):
        reload(explainer, tmp_path, model).explain(X)


@pytest.mark.parametrize("make_model", [make_forest, make_lightgbm, make_catboost])
def test_attributions_sum_to_output_despite_very_large_leaves(make_model):
    model = make_model().fit(X, Y + 1e8 * (X.c > 1.6))
    explainer, rows = sa.Stride(model).fit(X), X[X.c < 1]
    expected = model.predict(rows)
    assert_exact(explainer, rows, expected, atol=1e-4 * expected.std())


def test_step_that_overflows_far_from_the_data(tmp_path):
    years = X.assign(c=2020 - RNG.exponential(12, ROW_COUNT).round())
    steps = preprocessing.PowerTransformer(), preprocessing.MinMaxScaler()
    model = make_pipeline(*steps, make_forest()).fit(years, Y + years.c / 20)
    explainer = sa.Stride(model).fit(years)
    assert_exact(explainer, years, model.predict(years))
    assert_exact(reload(explainer, tmp_path), years, model.predict(years))


def test_catboost_sum_of_classifiers():
    members = [make_catboost(catboost.CatBoostClassifier, random_seed=seed) for seed in (1, 2)]
    model = catboost.sum_models([member.fit(X, Y > 0) for member in members], [0.3, 0.7])
    assert_exact(sa.Stride(model).fit(X), X, model.predict(X))


def test_xgboost_with_accented_categories():
    names = np.array(["Ålesund", "Ærø", "Besançon", "Kraków", "Oslo"])
    rows = X.assign(city=pd.Categorical(names[np.arange(ROW_COUNT) % 5]))
    model = make_xgboost(enable_categorical=True).fit(rows, Y + np.arange(ROW_COUNT) % 5)
    explainer = sa.Stride(model).fit(rows)
    assert_exact(explainer, rows, model.predict(rows))
    assert set(explainer.effect("city").index) == set(names)


def test_large_category_codes_need_no_large_tables():
    rows = X.assign(code=np.array([3, 900_001, 17, 5_000_000])[np.arange(ROW_COUNT) % 4])
    model = make_lightgbm(min_data_per_group=5)
    model.fit(rows, Y + np.arange(ROW_COUNT) % 4, categorical_feature=["code"])
    explainer = sa.Stride(model).fit(rows)
    assert_exact(explainer, rows, model.predict(rows))
    assert len(explainer.fitted.decomposition.ensemble.sets) < 10_000


@pytest.mark.parametrize("library", ["lightgbm", "pipeline"])
def test_missing_value_or_new_category_in_any_container(library):
    table = CITIES.assign(a=(10 * X.a).astype(int))
    if library == "lightgbm":
        table = table.astype({"city": "category"})
        model = make_lightgbm().fit(table, CITY_Y)
    else:
        step = make_one_hot().set_params(remainder=SimpleImputer())
        model = make_pipeline(step, make_xgboost()).fit(table, CITY_Y)
    explainer, row = sa.Stride(model).fit(table), table.iloc[0].to_dict()
    for name, value in ("a", None), ("city", "new"), ("city", None), ("b", None):
        frame = table[:1].assign(**{name: np.nan if value is None else value})
        expected = model.predict(
            frame.astype({"city": "category" if library == "lightgbm" else object})
        )
        changed = row | {name: value}
        for rows in changed, [changed], pd.Series(changed), pl.DataFrame([row, changed])[1:]:
            assert_exact(explainer, rows, expected)


def test_memory_is_linear_in_the_number_of_one_hot_categories():
    peaks = []
    for category_count in (10, 500, 2000):
        codes = np.arange(3 * category_count) % category_count
        rows = pd.DataFrame({"city": codes.astype(str), "a": np.sin(np.arange(len(codes)))})
        booster = make_lightgbm(n_estimators=30, min_child_samples=2, min_data_in_bin=1)
        model = make_pipeline(make_one_hot(), booster).fit(rows, np.cos(codes) + rows.a)
        tracemalloc.start()
        explainer = sa.Stride(model).fit(rows)
        assert_exact(explainer, rows, model.predict(rows))
        assert len(explainer.effect("city")) == category_count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 5 * peaks[1]


def test_file_with_values_that_are_not_finite_is_rejected(tmp_path):
    model = make_pipeline(make_one_hot(), make_xgboost()).fit(CITIES, CITY_Y)
    sa.explain(model, CITIES).save(path := tmp_path / "explanation.stride")
    with np.load(path) as archive:
        arrays = dict(archive)
    targets = [(name, None) for name, array in arrays.items() if array.dtype.kind == "f"]
    splits = "decomposition0/ensemble.splits"
    targets += [(splits, field) for field in ("left_value", "right_value", "left_cover")]
    for name, field in targets:
        # In rows and in the lookup, NaN is a missing value.
        for value in [np.inf] if name in ("rows", "inputs/values") else [np.inf, np.nan]:
            corrupted = arrays[name].copy()
            (corrupted if field is None else corrupted[field]).flat[0] = value
            with path.open("wb") as file:
                np.savez(file, **arrays | {name: corrupted})
            with pytest.raises(ValueError, match="damaged"):
                sa.load(path)
