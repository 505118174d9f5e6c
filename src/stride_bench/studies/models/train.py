"""Train an MLP, an SVM and boosted trees on each seed's split of a data set."""

import pickle
import warnings
from typing import Any

import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from stride_bench.datasets import load_dataset
from stride_bench.grid.train import split_rows
from stride_bench.runner.job import Job
from stride_bench.studies.models.cases import MAX_ROWS, SVM_ROWS, Case

FAMILIES = ("mlp", "stopped_mlp", "svm", "boosting")


def train_model(family: str, task: str, X: pd.DataFrame, y: pd.Series, seed: int) -> Any:
    """Use scikit-learn's defaults. X is in random order, so its first rows are a sample."""
    is_classification = task == "classification"
    if family == "boosting":
        boosting = (
            HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
        )
        return boosting(random_state=seed).fit(X, y)
    if family in ("mlp", "stopped_mlp"):
        network = MLPClassifier if is_classification else MLPRegressor
        model = network(early_stopping=family == "stopped_mlp", random_state=seed)
    else:
        model = SVC() if is_classification else SVR()
        X, y = X.iloc[:SVM_ROWS], y.iloc[:SVM_ROWS]
    model = make_pipeline(StandardScaler(), model)
    if not is_classification:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


def run(job: Job) -> None:
    task = job.settings["task"]
    X, y = load_dataset(job.input("data"))
    if task == "classification":
        y = y.astype(int)
    cases = []
    for seed in job.settings["seeds"]:
        train_indices, test_indices = (rows[:MAX_ROWS] for rows in split_rows(y, task, seed))
        X_train, X_test = X.iloc[train_indices], X.iloc[test_indices]
        for family in FAMILIES:
            model = train_model(family, task, X_train, y.iloc[train_indices], seed)
            score = model.score(X_test, y.iloc[test_indices])
            cases.append(Case(family, seed, model, score, X_train, X_test))
    job.output("models").write_bytes(pickle.dumps(cases))
