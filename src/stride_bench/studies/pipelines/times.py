"""Time a pipeline against its own `transform` plus its bare model, on synthetic data."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.studies.trees.comparison import WARM_UP_ROWS, compute_attributions
from stride_bench.studies.trees.summary import MODELS
from stride_bench.studies.trees.train import MODEL_FACTORIES

TRAINING_ROWS, NUMERIC_COLUMNS, CATEGORY_COUNTS = (
    5_000,
    list("abcdefghij"),
    {"u": 4, "v": 12, "w": 30},
)
NOTE = (
    "One thread, fit included, on synthetic data. Ten numeric columns are imputed, with "
    "indicators, and scaled. Three text columns of 4, 12 and 30 categories are one-hot encoded. "
    "The bare model explains the transformed array. The ratio is the pipeline's time over the sum "
    "of the other two."
)


def make_data(row_count: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, len(NUMERIC_COLUMNS))), columns=NUMERIC_COLUMNS)
    y = X["a"] * X["b"] + np.sin(X["c"]) + X["d"] + 0.3 * rng.normal(size=row_count)
    X = X.mask(rng.random(X.shape) < 0.03)
    for name, count in CATEGORY_COUNTS.items():
        codes = rng.integers(count, size=row_count)
        X[name], y = np.array([f"c{k}" for k in range(count)])[codes], y + np.sin(codes) / 2
    return X, y


def train_pipeline(model_name: str, options: dict[str, Any]) -> Any:
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), NUMERIC_COLUMNS),
        (OneHotEncoder(handle_unknown="ignore"), list(CATEGORY_COUNTS)),
        sparse_threshold=0,
    )
    model = MODEL_FACTORIES[model_name]("regression", 0, **options)
    return make_pipeline(steps, model).fit(*make_data(TRAINING_ROWS, seed=0))


def run(job: Job) -> None:
    results = []
    for name, options in job.settings["models"].items():
        pipeline = train_pipeline(name, options)
        compute_attributions(pipeline, make_data(WARM_UP_ROWS, seed=2)[0])
        for row_count in job.settings["rows"]:
            rows = make_data(row_count, seed=1)[0]
            transformed, transform = time_call(partial(pipeline[0].transform, rows))
            bare = time_call(partial(compute_attributions, pipeline[-1], transformed))[1].seconds
            whole = time_call(partial(compute_attributions, pipeline, rows))[1].seconds
            ratio = whole / (transform.seconds + bare)
            results.append((MODELS[name], row_count, transform.seconds, bare, whole, ratio))
    columns = ["Model", "Rows", "transform (s)", "Bare model (s)", "Pipeline (s)", "Ratio"]
    write_table(
        job.outputs["table"],
        pd.DataFrame(results, columns=columns),
        title="Pipelines",
        notes=[NOTE],
    )
