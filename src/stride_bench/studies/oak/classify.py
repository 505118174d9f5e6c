"""Cross-validate one classifier on one data set."""

import time
from importlib import import_module

import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from stride_bench.datasets import load_dataset
from stride_bench.runner.job import Job

_WARM_UP_ROWS = 40


def run(job: Job) -> None:
    X, y = load_dataset(job.input("data"))
    name, dataset = job.settings["classifier"], job.settings["dataset"]
    make_classifier = import_module(f"stride_bench.studies.oak.classifiers.{name}").make_classifier
    warm_up_index = y.groupby(y).head(_WARM_UP_ROWS // 2).index
    make_classifier().fit(
        X.loc[warm_up_index].iloc[:, :2], y[warm_up_index]
    )  # load and compile before timing
    scores = []
    splitter = StratifiedKFold(job.settings["folds"], shuffle=True, random_state=0)
    for train, test in splitter.split(X, y):
        start = time.process_time()
        model = make_classifier().fit(X.iloc[train], y.iloc[train])
        seconds = time.process_time() - start
        loss = log_loss(y.iloc[test], model.predict_proba(X.iloc[test]))
        scores.append({"log_loss": loss, "cpu_seconds": seconds})
    table = pd.DataFrame(scores).assign(dataset=dataset, classifier=name, rows=len(y))
    table.to_parquet(job.output("scores"), index=False)
