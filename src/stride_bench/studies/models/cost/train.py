"""Train one model for the cost comparison, with scikit-learn's default settings."""

import pickle
import warnings
from typing import Any

from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, SVR

from stride_bench.datasets import load_dataset
from stride_bench.grid.train import split_rows
from stride_bench.runner.job import Job
from stride_bench.studies.models.cost.case import SVM_ROWS, TRAINING_ROWS, BenchmarkCase

STACK_FOLDS = 3


def make_model(family: str, is_classification: bool, seed: int) -> Any:
    if family == "boosting":
        booster = (
            HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
        )
        return booster(random_state=seed)
    if family == "stack":
        members = [
            (name, make_model(name, is_classification, seed))
            for name in ("mlp", "boosting", "linear")
        ]
        return (StackingClassifier if is_classification else StackingRegressor)(
            members, cv=STACK_FOLDS
        )
    regressor, classifier = {
        "mlp": (MLPRegressor(random_state=seed), MLPClassifier(random_state=seed)),
        "svm": (SVR(), SVC()),
        "linear": (Ridge(), LogisticRegression()),
    }[family]
    return make_pipeline(StandardScaler(), classifier if is_classification else regressor)


def run(job: Job) -> None:
    family, task, seed = (job.settings[key] for key in ("family", "task", "seed"))
    features, target = load_dataset(job.input("data"))
    train, test = split_rows(target, task, seed)
    train, test = train[:TRAINING_ROWS], test[: job.settings["rows"]]
    X, y = features.to_numpy(), target.to_numpy()
    is_classification = task == "classification" or family == "boosting"
    if task == "regression":
        y = y > target.median() if is_classification else scale(y)
    fit_indices = train[:SVM_ROWS] if family == "svm" else train
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = make_model(family, is_classification, seed).fit(X[fit_indices], y[fit_indices])
    job.output("case").write_bytes(pickle.dumps(BenchmarkCase(model, X[train], X[test])))
