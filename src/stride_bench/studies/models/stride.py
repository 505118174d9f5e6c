"""Fit the kernel method on each model's training rows, and score it on the test rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from stride_anova import Explanation, Stride
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.studies.models.cases import Case, load_cases


def warm_up_kernel_method() -> None:
    """Load the compiled code, on another model."""
    rows = np.random.default_rng(0).normal(size=(200, 4)).round(1)
    for X in (rows, pd.DataFrame(rows)):
        Stride(lambda Z: np.prod(np.asarray(Z), axis=1), probes=800).fit(X).explain(X[:5])


def fit_and_explain(case: Case, rows: pd.DataFrame) -> tuple[Stride, Explanation]:
    scale = "probability" if hasattr(case.model, "predict_proba") else "auto"
    explainer = Stride(case.model, method="kernel", scale=scale, random_state=case.seed)
    explainer.fit(case.train)
    return explainer, explainer.explain(rows, complete=False)


def _compute_explained_output(model: Any, rows: pd.DataFrame) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)[:, 1]
    return model.decision_function(rows) if hasattr(model, "classes_") else model.predict(rows)


def _measure_case(case: Case) -> dict[str, Any]:
    (explainer, explanation), timing = time_call(partial(fit_and_explain, case, case.test))
    expected_output = _compute_explained_output(case.model, case.test)
    return {
        "family": case.family,
        "seed": case.seed,
        "model_score": case.score,
        "heldout_r2": r2_score(expected_output, explanation.reconstruction),
        "fidelity": explainer.fidelity_,
        "model_rows": explainer.model_rows_,
        "model_calls": explainer.model_calls_,
        "seconds": timing.seconds,
        "cpu_seconds": timing.cpu_seconds,
    }


def run(job: Job) -> None:
    warm_up_kernel_method()
    dataset_columns = {key: job.settings[key] for key in ("dataset", "label")}
    scores = pd.DataFrame(
        [dataset_columns | _measure_case(case) for case in load_cases(job.input("models"))]
    )
    scores.to_parquet(job.output("scores"), index=False)
