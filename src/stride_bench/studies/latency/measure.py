"""Time common calls on a small and a large synthetic table."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stride_anova as sa
from stride_bench.models import xgboost
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call

Times = Iterator[tuple[str, float]]
SMALL_SHAPE, LARGE_FEATURES = (500, 10), 50
CLASS_COUNT, TRAINING_ROWS = 20, 2000
CATEGORIES = list("abcdefgh")
IMPORT = "import stride_anova"
IMPORT_EXPLAIN = "import stride_anova; stride_anova.explain"
# The clock starts once the user has a model and rows, and so has imported pandas and scikit-learn.
LOAD = "import joblib, pandas; model, X = joblib.load('model'), pandas.read_parquet('rows.parquet')"
FIRST_CALL = "import stride_anova; stride_anova.explain(model, X)"
COMMAND = "import sys; from stride_anova.cli import main; sys.exit(main())"


def measure_seconds(call: Callable[[], Any]) -> float:
    return time_call(call)[1].seconds


def time_warm_call(call: Callable[[], Any]) -> float:
    call()
    return measure_seconds(call)


def time_fast_call(call: Callable[[], Any]) -> float:
    return time_warm_call(lambda: [call() for _ in range(50)]) / 50


def run_python(directory: Path, *arguments: str, **variables: str) -> bytes:
    command = [sys.executable, "-c", *arguments]
    return subprocess.check_output(command, cwd=directory, env=os.environ | variables)


def time_in_subprocess(directory: Path, code: str, setup: str = "", **variables: str) -> float:
    clock = "time.perf_counter()"
    script = f"import time\n{setup}\nstart = {clock}\n{code}\nprint({clock} - start)"
    return float(run_python(directory, script, **variables))


def make_read_only_install(directory: Path) -> dict[str, str]:
    """Return environment variables that select a library copy and a home with no writable cache."""
    package = directory / "site" / "stride_anova"
    shutil.copytree(Path(sa.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    unwritable_path = str(package / "__pycache__" / "home")
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], unwritable_path)
    return {"PYTHONPATH": str(package.parent), **homes}


def evaluate_formula(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A model of negligible cost, so that the measured time is the library's."""
    x = list(columns)
    return sum(column / (j + 1) for j, column in enumerate(x)) + x[0] * x[1] + np.sin(x[2]) * x[-1]


def predict_array(X: Any) -> np.ndarray:
    return evaluate_formula(X.T)


def predict_frame(X: Any) -> np.ndarray:
    columns = (c.cat.codes if c.dtype == "category" else c for _, c in X.items())
    return evaluate_formula(column.to_numpy(float) for column in columns)


def make_tables(
    row_count: int, feature_count: int
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """Return the same data as an array, a frame, and a frame with three categorical columns."""
    rng = np.random.default_rng(0)
    array = rng.normal(size=(row_count, feature_count))
    array[:, -3:] = rng.integers(len(CATEGORIES), size=(row_count, 3))
    frame = pd.DataFrame(array).add_prefix("x")
    categorical_columns = {
        c: pd.Categorical.from_codes(frame[c].astype(int), CATEGORIES) for c in frame.columns[-3:]
    }
    return array, frame, frame.assign(**categorical_columns)


def make_forest(forest_class: type, frame: pd.DataFrame, target: np.ndarray) -> Any:
    forest = forest_class(200, max_depth=6, max_features=0.3, random_state=0)
    return forest.fit(frame[:TRAINING_ROWS], target[:TRAINING_ROWS])


def time_booster_steps(array: np.ndarray, frame: pd.DataFrame, categories: pd.DataFrame) -> Times:
    def fit_model(model: Any, X: Any) -> Any:
        return model.fit(X[:TRAINING_ROWS], predict_array(array[:TRAINING_ROWS]))

    for name, X in (("array", array), ("DataFrame", frame)):
        explainer = sa.Stride(fit_model(xgboost.make_model("regression", 0), X)).fit(X)
        yield (
            f"One row of default XGBoost: {name}",
            time_fast_call(partial(explainer.explain, X[:1])),
        )
    large = fit_model(
        xgboost.make_model("regression", 0, n_estimators=1000, learning_rate=0.02), frame
    )
    yield "Fit and explain XGBoost: 1,000 trees", time_warm_call(partial(sa.explain, large, frame))
    encoder = OneHotEncoder(sparse_output=False), categories.columns[-3:].tolist()
    steps = make_column_transformer(encoder, remainder=StandardScaler())
    pipeline = fit_model(make_pipeline(steps, xgboost.make_model("regression", 0)), categories)
    yield (
        "Fit and explain XGBoost: in a pipeline",
        time_warm_call(partial(sa.explain, pipeline, categories)),
    )


def time_in_process_steps(
    directory: Path, array: np.ndarray, frame: pd.DataFrame, categories: pd.DataFrame, forest: Any
) -> Times:
    for name, model, X in (
        ("array", predict_array, array),
        ("DataFrame", predict_frame, frame),
        ("DataFrame with categories", predict_frame, categories),
    ):
        fit_and_explain = partial(sa.explain, model, X, complete=False)
        yield f"Fit and explain a formula, not completed: {name}", time_warm_call(fit_and_explain)
        explainer, row = sa.Stride(model).fit(X), X[:1]
        calls = (partial(explainer.explain, complete=False), model)
        total_seconds, model_seconds = (time_fast_call(partial(call, row)) for call in calls)
        yield (
            f"One row, not completed, less the model's call: {name}",
            total_seconds - model_seconds,
        )
        yield f"One row, completed: {name}", time_warm_call(partial(explainer.explain, row))

    yield "Fit and explain a forest: regression", time_warm_call(lambda: sa.explain(forest, frame))
    for class_count in (2, CLASS_COUNT):
        classes = pd.qcut(predict_array(array), class_count, labels=False)
        model = make_forest(RandomForestClassifier, frame, classes)
        yield (
            f"Fit and explain a forest: {class_count} classes",
            time_warm_call(partial(sa.explain, model, frame)),
        )

    yield from time_booster_steps(array, frame, categories)

    explainer = sa.Stride(forest).fit(frame)
    for name, saved in (("explainer", explainer), ("explanation", explainer.explain(frame))):
        yield f"Save an {name}", time_warm_call(partial(saved.save, directory / name))
        yield f"Load an {name}", time_warm_call(partial(sa.load, directory / name))


def time_subprocess_steps(directory: Path, frame: pd.DataFrame, forest: Any) -> Times:
    joblib.dump(forest, directory / "model")
    frame.to_parquet(directory / "rows.parquet")
    frame.to_csv(directory / "rows.csv", index=False, float_format="%.6g")
    yield "First call, compiled code cached", time_in_subprocess(directory, FIRST_CALL, LOAD)
    for suffix in ("parquet", "csv"):
        start = time.perf_counter()
        run_python(
            directory, COMMAND, "explain", f"rows.{suffix}", "--model", "model", "--out", suffix
        )
        yield f"Command line, with its report: .{suffix}", time.perf_counter() - start


def time_startup_steps(directory: Path) -> Times:
    for name, code in (("Import", IMPORT), ("Import, with `explain` loaded", IMPORT_EXPLAIN)):
        yield name, median(time_in_subprocess(directory, code) for _ in range(3))
    yield "Command line: --help", measure_seconds(lambda: run_python(directory, COMMAND, "--help"))
    for name, variables in (
        ("First call, nothing cached", {"NUMBA_CACHE_DIR": str(directory / "empty")}),
        ("First call, read-only install and no home", make_read_only_install(directory)),
    ):
        yield name, time_in_subprocess(directory, FIRST_CALL, LOAD, **variables)


def time_all_steps(shape: tuple[int, int]) -> dict[str, float]:
    array, frame, categories = make_tables(*shape)
    forest = make_forest(RandomForestRegressor, frame, predict_array(array))
    with TemporaryDirectory() as name:
        directory = Path(name)
        times = dict(time_in_process_steps(directory, array, frame, categories, forest))
        times |= dict(time_subprocess_steps(directory, frame, forest))
        return dict(time_startup_steps(directory)) | times if shape == SMALL_SHAPE else times


def format_seconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def run(job: Job) -> None:
    shapes = SMALL_SHAPE, (job.settings["large_rows"], LARGE_FEATURES)
    times = pd.DataFrame(
        {"{:,} rows × {}".format(*shape): time_all_steps(shape) for shape in shapes}
    )
    times = times.rename_axis("Step")
    write_table(
        job.outputs["table"],
        times.reset_index(),
        times.map(format_seconds, na_action="ignore").reset_index(),
        title="Waiting times on synthetic data",
        notes=[f"Threads: {os.environ['NUMBA_NUM_THREADS']}."],
    )
