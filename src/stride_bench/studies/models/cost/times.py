"""Time and score STRIDE's fit and completion, and time each peer on a subset of the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from stride_anova import Stride
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.studies.models.cost.case import BenchmarkCase
from stride_bench.studies.models.cost.errors import count_model_rows, make_explainer, measure_errors
from stride_bench.studies.models.cost.peers import PEERS, compute_peer_values
from stride_bench.studies.models.stride import warm_up_kernel_method

WARM_UP_ROWS, WARM_UP_BUDGET = 100, (4, 100)


def _measure_cost(call: Callable[[], int]) -> dict[str, float]:
    """`call` returns the number of model rows that it used."""
    row_count, timing = time_call(call)
    return {"seconds": timing.seconds, "model_rows": row_count}


def _warm_up_surrogate() -> None:
    """The surrogate's code is compiled only for a model that the components fit poorly."""
    rows = np.random.default_rng(0).normal(size=(WARM_UP_ROWS, 8))
    Stride(lambda X: np.sin(X.sum(axis=1)), probes=1000).fit(rows).explain(rows[:2])


def run(job: Job) -> None:
    case = BenchmarkCase.from_file(job.input("case"))
    explainer, rows = make_explainer(case), case.test[: job.settings["completed_rows"]]

    def complete_attributions() -> int:
        initial_count = count_model_rows(explainer)
        explainer.explain(rows)
        return count_model_rows(explainer) - initial_count

    def run_peer(name: str, rows: np.ndarray, per_feature: int, budget: int) -> int:
        case.model_rows = 0
        compute_peer_values(name, case, rows, per_feature, budget, seed=0)
        return case.model_rows

    warm_up_kernel_method()
    _warm_up_surrogate()
    make_explainer(case).fit(case.train[:WARM_UP_ROWS]).explain(rows[:1], tolerance=0.2)
    fit = _measure_cost(lambda: count_model_rows(explainer.fit(case.train)))
    completion = _measure_cost(complete_attributions)
    stride_cost = {key: fit[key] + completion[key] * len(case.test) / len(rows) for key in fit}
    records = [
        {"method": "STRIDE", "rows": len(case.test), "fit_seconds": fit["seconds"], **stride_cost}
    ]
    references, fit_cost = np.load(job.input("references")), fit["model_rows"] / len(case.test)
    errors = measure_errors(explainer, case, references, fit_cost)
    errors.to_parquet(job.output("errors"), index=False)
    timed_rows = case.test[: job.settings["timed_rows"]]
    for name in PEERS:
        run_peer(name, timed_rows[:1], *WARM_UP_BUDGET)  # shap compiles on first use
        for per_feature, budget in job.settings["budgets"]:
            peer_cost = _measure_cost(partial(run_peer, name, timed_rows, per_feature, budget))
            peer_columns = {"method": name, "per_feature": per_feature, "budget": budget}
            records.append({**peer_columns, "rows": len(timed_rows), **peer_cost})
    pd.DataFrame(records).to_parquet(job.output("times"), index=False)
