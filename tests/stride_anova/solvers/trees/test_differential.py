"""Random tree models, pipelines and tables against the model's own output.

`make test-differential` runs the same test on many more cases.
"""

import os
import warnings
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import xgboost
from hypothesis import HealthCheck, Phase, assume, event, example, given, note, seed, settings
from hypothesis import strategies as st
from sklearn import ensemble, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

import stride_anova as sa

CASE_COUNT = int(os.environ.get("STRIDE_DIFFERENTIAL_CASES", 60))
SEED = int(os.environ.get("STRIDE_DIFFERENTIAL_SEED", 0))
ROW_COUNT, NUMERIC_COLUMNS, MARKER = 160, ["a", "b", "c"], -999.9

DISTRIBUTIONS = {
    "rounded": lambda rng, size: rng.normal(size=size).round(1),
    "continuous": lambda rng, size: rng.lognormal(size=size),
    "counts": lambda rng, size: rng.poisson(3, size).astype(float),
    "mostly zero": lambda rng, size: rng.normal(size=size).round(2) * (rng.random(size) < 0.4) + 0,
    "years": lambda rng, size: 2020 - rng.exponential(15, size).round(),
    "timestamps": lambda rng, size: 1.7e9 + rng.integers(0, 3000, size),
    "tiny": lambda rng, size: rng.normal(size=size).round(1) * 1e-6,
    "marked": lambda rng, size: np.where(rng.random(size) < 0.1, MARKER, rng.normal(size=size)),
}
CATEGORY_NAMES = {
    "ascii": ["p", "q", "rr", "s", "tt", "new"],
    "accented": ["Zürich", "Bern", "Genève", "Évian", "東京", "Köln"],
    "codes": [0, 1, 2, 3, 5, 4],
    "large codes": [7, 70_000, 3, 1_000_003, 12, 900],
}
NUMERIC_STEPS = {
    "standard": preprocessing.StandardScaler,
    "uncentred": lambda: preprocessing.StandardScaler(with_mean=False),
    "min-max": lambda: preprocessing.MinMaxScaler(clip=True),
    "max-abs": preprocessing.MaxAbsScaler,
    "robust": preprocessing.RobustScaler,
    "power": preprocessing.PowerTransformer,
    "box-cox": lambda: make_pipeline(
        preprocessing.MinMaxScaler((1, 2)), preprocessing.PowerTransformer("box-cox")
    ),
    "quantile": lambda: preprocessing.QuantileTransformer(n_quantiles=20),
    "normal": lambda: preprocessing.QuantileTransformer(
        n_quantiles=30, output_distribution="normal"
    ),
    "bins": lambda: preprocessing.KBinsDiscretizer(6, encode="ordinal", strategy="uniform"),
    "mean": SimpleImputer,
    "median": lambda: SimpleImputer(strategy="median", add_indicator=True),
    "mode": lambda: SimpleImputer(strategy="most_frequent"),
    "zero imputer": lambda: SimpleImputer(missing_values=0),
    "selector": VarianceThreshold,
    "union": lambda: make_union(preprocessing.StandardScaler(), MissingIndicator(features="all")),
}
ENCODERS = {
    "one-hot": lambda: preprocessing.OneHotEncoder(handle_unknown="ignore"),
    "dense": lambda: preprocessing.OneHotEncoder(
        handle_unknown="ignore", drop="first", sparse_output=False, dtype=np.float32
    ),
    "infrequent": lambda: preprocessing.OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=4
    ),
    "scaled": lambda: make_pipeline(
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
        preprocessing.StandardScaler(with_mean=False),
    ),
    "imputed": lambda: make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
    ),
    "ordinal": lambda: preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    ),
    "target": lambda: preprocessing.TargetEncoder(target_type="continuous"),
}
SETTINGS = {
    "tree": [{}, {"splitter": "random"}],
    "forest": [{}, {"max_depth": 5}, {"bootstrap": False, "max_features": 1}],
    "boosting": [{}, {"loss": "huber"}, {"init": "zero"}],
    "histograms": [{}, {"loss": "poisson"}, {"max_bins": 16}],
    "xgboost": [
        *({}, {"missing": 0.0}, {"missing": MARKER}, {"missing": 1.0}, {"tree_method": "approx"}),
        *({"booster": "dart", "rate_drop": 0.3}, {"objective": "reg:tweedie"}),
        *({"max_cat_to_onehot": 9}, {"objective": "reg:absoluteerror"}),
    ],
    "lightgbm": [
        *({}, {"zero_as_missing": True}, {"use_missing": False}, {"objective": "poisson"}),
        *({"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, {"extra_trees": True}),
        *({"reg_sqrt": True}, {"max_cat_to_onehot": 1}),
    ],
    "catboost": [{}, {"nan_mode": "Max"}, {"one_hot_max_size": 9}, {"loss_function": "Poisson"}],
}
NUMERIC_DTYPES = ["float64", "float32", "float16", "downcast", "integers", "nullable", "mixed"]


def make_estimator(library, options, has_categories):
    if library == "tree":
        return DecisionTreeRegressor(random_state=0, **options)
    if library == "forest":
        return ensemble.RandomForestRegressor(3, random_state=0, **options)
    if library == "boosting":
        return ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0, **options)
    if library == "histograms":
        categorical = ["g"] if has_categories else None
        return ensemble.HistGradientBoostingRegressor(
            max_iter=5, min_samples_leaf=3, categorical_features=categorical, **options
        )
    if library == "xgboost":
        return xgboost.XGBRegressor(n_estimators=5, n_jobs=1, enable_categorical=True, **options)
    if library == "lightgbm":
        small_leaves = {"min_child_samples": 3, "min_data_per_group": 3, "min_data_in_bin": 1}
        return lightgbm.LGBMRegressor(
            n_estimators=5, n_jobs=1, verbose=-1, cat_smooth=1, **small_leaves, **options
        )
    return catboost.CatBoostRegressor(
        8,
        depth=4,
        cat_features=["g"] if has_categories else None,
        max_ctr_complexity=1,
        verbose=0,
        allow_writing_files=False,
        thread_count=1,
        **options,
    )


def cast_numbers(frame, dtype):
    """Return the frame with its numeric columns in one of NUMERIC_DTYPES."""
    frame = frame.copy()
    for index, name in enumerate(NUMERIC_COLUMNS):
        column = frame[name]
        is_integer = (column % 1 == 0).all() and column.abs().max() < 2**53
        if dtype == "nullable":
            frame[name] = column.astype(
                "Int64" if is_integer else ["Float64", "Float32"][index % 2]
            )
        elif is_integer and dtype in ("downcast", "integers"):
            column = column.astype(np.int64)
            frame[name] = (
                pd.to_numeric(column, downcast="integer") if dtype == "downcast" else column
            )
        elif dtype == "float16" and column.abs().max() < 6e4:
            frame[name] = column.astype(np.float16)
        elif dtype in ("float32", "float16", "downcast") or (dtype == "mixed" and index == 0):
            frame[name] = column.astype(np.float32)
    return frame


def to_container(frame, container):
    if container == "numpy":
        return frame.to_numpy()
    if container == "sparse":
        return scipy.sparse.csr_matrix(frame.to_numpy())
    if container == "arrow":
        return pa.Table.from_pandas(frame, preserve_index=False)
    return pl.from_pandas(frame) if container == "polars" else frame


@dataclass
class Case:
    data_seed: int
    library: str
    options: dict
    distributions: list
    category_names: str | None
    category_dtype: str
    steps: list
    encoder: str | None
    branch_weight: float | None
    sparse_threshold: float
    outputs_frames: bool
    container: str
    dtypes: list  # of the training rows, the background and the explained rows
    missing_rates: list  # of the training rows and the explained rows
    has_new_category: bool
    is_grouped: bool

    def make_frame(self, rng, missing_rate, category_count):
        columns = [DISTRIBUTIONS[name](rng, ROW_COUNT) for name in self.distributions]
        frame = pd.DataFrame(dict(zip(NUMERIC_COLUMNS, columns, strict=True)))
        frame = frame.mask(rng.random(frame.shape) < [missing_rate, missing_rate, 0])
        if self.category_names is None:
            return frame
        names = CATEGORY_NAMES[self.category_names][:category_count]
        categories = pd.Series([names[k] for k in rng.integers(len(names), size=ROW_COUNT)])
        is_missing = rng.random(ROW_COUNT) < missing_rate * (self.library != "catboost")
        if self.category_dtype == "category":
            return frame.assign(g=pd.Categorical(categories.mask(is_missing), names))
        if self.category_dtype == "object" and isinstance(names[0], str):
            categories = categories.astype(object)
            categories[is_missing] = [
                [None, np.nan][k] for k in rng.integers(2, size=is_missing.sum())
            ]
            return frame.assign(g=categories)
        return frame.assign(g=categories.mask(is_missing))

    def make_model(self):
        is_native = self.category_names is not None and self.encoder is None
        estimator = make_estimator(self.library, self.options, is_native)
        steps = [NUMERIC_STEPS[name]() for name in self.steps]
        if self.encoder is None and self.branch_weight is None:
            return make_pipeline(*steps, estimator) if steps else estimator
        branches = [("numbers", make_pipeline(*steps) if steps else "passthrough", [1, 0])]
        if self.encoder:
            branches.append(("categories", ENCODERS[self.encoder](), [3]))
        transformer = ColumnTransformer(
            branches,
            remainder="passthrough",
            sparse_threshold=self.sparse_threshold,
            transformer_weights=self.branch_weight and {"numbers": self.branch_weight},
        )
        if self.outputs_frames:
            transformer.set_output(transform="pandas")
        return make_pipeline(transformer, estimator)

    def prepare(self, frame, stage):
        return to_container(cast_numbers(frame, self.dtypes[stage]), self.container)

    def predict(self, model, rows):
        """Return the model's public prediction, on the scale of the margin."""
        has_link = {"poisson", "Poisson", "reg:tweedie"} & set(self.options.values())
        predictions = np.asarray(model.predict(rows), np.float64)
        if self.options.get("reg_sqrt"):
            return np.sign(predictions) * np.sqrt(np.abs(predictions))
        return np.log(predictions) if has_link else predictions


def draw_case(data_seed):
    """Draw every choice independently from one seed, which covers their combinations evenly."""
    rng = np.random.default_rng(data_seed)

    def choose(options):
        return list(options)[rng.integers(len(options))]

    library, layout = choose(SETTINGS), choose(["bare", "steps", "branches", "branches"])
    is_native = layout == "bare" and library in ("histograms", "xgboost", "lightgbm", "catboost")
    has_categories = (is_native or layout == "branches") and rng.random() < 0.7
    containers = ["pandas", "pandas", "pandas", "polars", "arrow"]
    container = choose(containers if has_categories else [*containers, "numpy", "numpy", "sparse"])
    needs_category = is_native and library in ("xgboost", "lightgbm")
    if is_native and has_categories and library in ("lightgbm", "catboost"):
        container = "pandas"  # combined crash the process on other libraries' categories
    dtypes = [choose(NUMERIC_DTYPES) for _ in range(3)]
    if library == "lightgbm" and container in ("polars", "arrow"):  # and this on Arrow's float16
        dtypes = [dtype.replace("16", "32") for dtype in dtypes]
    has_missing = rng.random() < (0.6 if library != "boosting" else 0.2)
    step_count = 0 if layout == "bare" else rng.integers(layout == "steps", 3)
    return Case(
        data_seed=data_seed,
        library=library,
        options=choose(SETTINGS[library]),
        distributions=[choose(DISTRIBUTIONS) for _ in NUMERIC_COLUMNS],
        category_names=choose(CATEGORY_NAMES) if has_categories else None,
        category_dtype="category" if needs_category else choose(["category", "object", "default"]),
        steps=[choose(NUMERIC_STEPS) for _ in range(step_count)],
        encoder=choose(ENCODERS) if has_categories and layout == "branches" else None,
        branch_weight=choose([1.0, 0.3, -2.0]) if layout == "branches" else None,
        sparse_threshold=choose([0, 1]),
        outputs_frames=rng.random() < 0.15,
        container=container,
        dtypes=dtypes if rng.random() < 0.5 else dtypes[:1] * 3,
        missing_rates=[0.1 * (has_missing and rng.random() < 0.7), 0.1 * has_missing],
        has_new_category=rng.random() < 0.5,
        is_grouped=rng.random() < 0.15,
    )


def move_to_thresholds(frame, explainer, rng):
    """Put half of the values on a threshold, or next to one in float64 or float32."""
    frame = frame.copy()
    for index, name in enumerate(NUMERIC_COLUMNS):
        feature = name if name in explainer.fitted.schema.names else f"x{index}"
        if feature not in explainer.fitted.schema.names or rng.random() < 0.3:
            continue
        edges = explainer.effect(feature).get("up_to", pd.Series([np.inf])).to_numpy()
        if len(edges := edges[np.abs(edges) < 1e12]):
            rounded = edges.astype(np.float32)
            nearby = [edges, np.nextafter(edges, np.inf), rounded]
            nearby += [np.nextafter(rounded, np.float32(sign * np.inf)) for sign in (-1, 1)]
            values = rng.choice(np.concatenate(nearby), len(frame))
            frame[name] = frame[name].mask(rng.random(len(frame)) < 0.5, values)
    return frame


def assert_matches_output(explainer, rows, expected, scale):
    explanation = explainer.explain(rows)
    assert explanation.error == 0
    totals = explanation.attributions.sum(axis=1) + explanation.baseline
    np.testing.assert_allclose(totals, expected, atol=2e-5 * scale)
    np.testing.assert_allclose(explanation.output, expected, atol=2e-5 * scale)


def call_or_discard(function, *arguments):
    """Discard a case that the model itself rejects."""
    try:
        return function(*arguments)
    except Exception:
        assume(False)


@seed(SEED)
@settings(
    max_examples=CASE_COUNT,
    database=None,
    deadline=None,
    derandomize=False,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@example(data_seed=1010)  # a `missing` marker that equals a category code
@example(data_seed=28961)  # an imputer's marker outside the domain of Box-Cox
@example(data_seed=73272)  # the first missing category comes after the fit
@given(data_seed=st.integers(0, 2**48))
def test_tree_explanations_match_the_model(brute_force, whole_row_brute_force, data_seed):
    note(case := draw_case(data_seed))
    with warnings.catch_warnings(action="ignore"):
        if data_seed % 3:
            check_case(case, brute_force, measure="product")
        else:
            check_case(case, whole_row_brute_force, measure="interventional")


def check_case(case, brute_force, **options):
    rng = np.random.default_rng(case.data_seed)
    training = case.make_frame(rng, case.missing_rates[0], category_count=5)
    ranks = training.apply(lambda column: pd.factorize(column, sort=True)[0] / column.nunique())
    y = 3 + np.sin(9 * ranks).sum(axis=1) * 0.4 + ranks["a"] * ranks.iloc[:, -1]
    X = call_or_discard(case.prepare, training, 0)
    model = call_or_discard(case.make_model().fit, X, y.to_numpy())
    background_frame = training[: rng.choice([4, 30, ROW_COUNT])]
    background = call_or_discard(case.prepare, background_frame, 1)
    expected_background = call_or_discard(case.predict, model, background)
    scale = np.abs(expected_background).max()
    assume(np.isfinite(scale))

    is_named = case.container not in ("numpy", "sparse")
    options |= {"method": "trees", "max_order": 4}
    if case.library not in ("tree", "forest"):
        options["scale"] = "margin"
    if case.is_grouped:
        options["groups"] = {"pair": ["b", "c"] if is_named else ["x1", "x2"]}
    # XGBoost would apply such a marker to Polars' category codes, which the solver cannot access.
    is_coded = case.category_names and not case.encoder and case.container != "pandas"
    assume(not (is_coded and case.options.get("missing", -1) >= 0))
    explainer = sa.Stride(model, **options).fit(background)
    assert_matches_output(explainer, background, expected_background, scale)

    frame = case.make_frame(rng, case.missing_rates[1], 5 + case.has_new_category)
    frame.loc[:59, NUMERIC_COLUMNS] = training.loc[100:, NUMERIC_COLUMNS].to_numpy()
    frame = move_to_thresholds(frame, explainer, rng)
    rows = call_or_discard(case.prepare, frame, 2)
    expected = call_or_discard(case.predict, model, rows)
    assert_matches_output(explainer, rows, expected, scale)
    np.testing.assert_allclose(explainer.predict(rows), expected, atol=2e-5 * scale)
    expected_first = call_or_discard(case.predict, model, rows[:1])
    assert_matches_output(explainer, rows[:1], expected_first, scale)

    with TemporaryDirectory() as directory:
        explainer.save(path := f"{directory}/explainer.stride")
        with_model, without_model = sa.load(path, model), sa.load(path)
    assert_matches_output(with_model, rows, expected, scale)
    for table, outputs in (background, expected_background), (rows, expected):
        try:
            assert_matches_output(without_model, table, outputs, scale)
            event("explained without the model", table is rows)
        except ValueError as error:
            assert "Pass model=" in str(error)
            event("rejected without the model", table is rows)

    # Rows that mix the two tables have a defined dtype only if the tables agree on it.
    combined = cast_numbers(pd.concat([background_frame[:3], frame[60:64]]), case.dtypes[1])
    if "g" in combined and case.category_dtype == "category":
        combined["g"] = combined["g"].astype(frame["g"].dtype)
    players = [["a"], ["b", "c"], *[["g"]] * ("g" in combined)] if case.is_grouped else None
    try:
        ground_truth = brute_force(
            lambda mixed: case.predict(model, to_container(mixed, case.container)),
            combined[:3],
            combined[3:],
            players=players,
        )
    except Exception:  # the model rejects these rows in this dtype
        return
    small_background, small_rows = (
        to_container(subset, case.container) for subset in (combined[:3], combined[3:])
    )
    explanation = sa.explain(model, small_rows, background=small_background, **options)
    np.testing.assert_allclose(
        explanation.attributions, ground_truth.compute_attributions(), atol=2e-5 * scale
    )
    event("brute_force")
