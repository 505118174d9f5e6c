"""Time interventional values and each peer on one model, in the same process."""

import pickle
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import stride_anova as sa
from stride_bench.datasets import load_dataset
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.studies.trees.comparison import draw_rows

WARM_UP_ROWS = 2


def compute_stride_values(model: Any, background: pd.DataFrame, rows: pd.DataFrame) -> Any:
    return sa.explain(model, rows, background=background, measure="interventional").attributions


def compute_shap_values(model: Any, background: pd.DataFrame, rows: pd.DataFrame) -> Any:
    import shap

    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.TreeExplainer(model, masker, enable_experimental=True)
    return np.atleast_3d(explainer.shap_values(rows, check_additivity=False))[:, :, -1]


def compute_woodelf_values(model: Any, background: pd.DataFrame, rows: pd.DataFrame) -> Any:
    from woodelf import WoodelfExplainer

    return WoodelfExplainer(model, background).shap_values(rows, verbose=False)


PEERS = {"shap": compute_shap_values, "woodelf": compute_woodelf_values}


def run(job: Job) -> None:
    settings, model = job.settings, pickle.loads(job.input("model").read_bytes())
    features = load_dataset(job.input("data"))[0]
    rows, results = draw_rows(features, settings["rows"], settings["seed"]), []
    for compute_values in compute_stride_values, compute_shap_values:
        compute_values(model, rows[:WARM_UP_ROWS], rows[:WARM_UP_ROWS])
    for row_count in settings["background_rows"]:
        arguments = model, draw_rows(features, row_count, settings["seed"] + 1), rows
        actual, timing = time_call(partial(compute_stride_values, *arguments))
        result = {name: settings[name] for name in ("dataset", "model", "rows")}
        result |= {"background_rows": row_count, "seconds": timing.seconds}
        for peer in settings["peers"]:
            expected, timing = time_call(partial(PEERS[peer], *arguments))
            result[f"{peer}_seconds"] = timing.seconds
            if peer == "shap":
                result["difference"] = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        results.append(result)
    pd.DataFrame(results).to_parquet(job.output("times"), index=False)
