"""The classifiers' cross-validated log loss and time to fit, side by side."""

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job

_CLASSIFIER_LABELS = {"oak": "OAK", "ebm": "EBM", "logistic": "Logistic"}


def run(job: Job) -> None:
    folds = pd.concat(map(pd.read_parquet, job.inputs["scores"]))
    values = folds.groupby(["dataset", "classifier"], sort=False, as_index=False).mean()
    labels, classifiers = dict(job.settings["datasets"]), job.settings["classifiers"]
    by_classifier = values.pivot(index="dataset", columns="classifier").loc[list(labels)]
    by_classifier.loc["mean"] = by_classifier.mean()
    formatted = pd.DataFrame({"Data set": [*labels.values(), "Mean"]}, by_classifier.index)
    formatted["Rows"] = [*map("{:,.0f}".format, by_classifier["rows", classifiers[0]][:-1]), ""]
    for name in classifiers:
        formatted[f"{_CLASSIFIER_LABELS[name]}, log loss"] = by_classifier["log_loss", name].map(
            "{:.4f}".format
        )
    for name in classifiers:
        formatted[f"{_CLASSIFIER_LABELS[name]}, fit (s)"] = by_classifier["cpu_seconds", name].map(
            "{:.1f}".format
        )
    notes = [
        f"Means over {len(folds) // len(values)} stratified folds, which all the classifiers "
        "share. Times are CPU seconds on one thread.",
        "Logistic regression's features are standardised, and its time includes choosing its "
        "penalty by cross-validation. The others have their defaults.",
    ]
    write_table(job.outputs["table"], values, formatted, title="Two classes", notes=notes)
