"""Train one tree model, with its library's defaults, on a whole data set."""

import pickle
from typing import Any

from stride_bench.datasets import load_dataset
from stride_bench.models import forest, lightgbm, xgboost
from stride_bench.runner.job import Job


def make_catboost(task: str, seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model_class = CatBoostClassifier if task == "classification" else CatBoostRegressor
    return model_class(random_seed=seed, thread_count=1, verbose=0, allow_writing_files=False)


MODEL_FACTORIES: dict[str, Any] = {
    "xgboost": xgboost.make_model,
    "lightgbm": lightgbm.make_model,
    "catboost": make_catboost,
    "grown_forest": forest.make_model,
    "paper_forest": forest.make_model,
}


def run(job: Job) -> None:
    settings = job.settings
    features, target = load_dataset(job.input("data"))
    if settings["task"] == "classification":
        target = target.astype(int)
    model = MODEL_FACTORIES[settings["model"]](
        settings["task"], settings["seed"], **settings["options"]
    )
    job.output("model").write_bytes(pickle.dumps(model.fit(features, target)))
