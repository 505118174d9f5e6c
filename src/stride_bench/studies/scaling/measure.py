"""Measure one method at every size, each in a forked process that has its own peak memory."""

import hashlib
import multiprocessing
import os
import pickle
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import r2_score

from stride_bench.methods import Explained
from stride_bench.models import output
from stride_bench.runner.job import Job
from stride_bench.runner.machine import get_peak_megabytes
from stride_bench.runner.timing import time_call
from stride_bench.studies.scaling.train import make_synthetic_rows

# From a model, rows and the largest order of interaction.
Method = Callable[[Any, pd.DataFrame, int], Explained]
HELD_OUT_ROWS = 2000
REPEAT_BELOW_SECONDS = 5
WARM_UP_ROWS = 30_000  # enough to load the code that only large tables need


def run(job: Job) -> None:
    name = job.settings["method"]
    explain = import_module(f"stride_bench.methods.{name}").explain

    def run_method(model: Any, rows: pd.DataFrame, order: int) -> Explained:
        return explain(model, rows, seed=0, **({"max_order": order} if name == "stride" else {}))

    sweep_sizes(job, run_method)


def sweep_sizes(job: Job, method: Method) -> None:
    """Vary one of rows, features and order at a time, until the method exceeds `cap_seconds`."""
    forests, settings = pickle.loads(job.input("forests").read_bytes()), job.settings
    small_rows = make_synthetic_rows(200, 5, seed=2)
    small_forest = RandomForestClassifier(3, max_depth=6, random_state=0).fit(
        small_rows, small_rows.sum(axis=1) > 0
    )
    warm_up = partial(method, small_forest, small_rows, 3)
    method(small_forest, make_synthetic_rows(WARM_UP_ROWS, 5, seed=2), 3)

    @cache
    def measure_point(rows: int, features: int, order: int) -> dict[str, Any]:
        work = partial(_measure_method, method, forests[features], rows, order, warm_up)
        return _run_in_child(work, settings["cap_seconds"])

    results = []
    for axis, sizes in settings["sizes"].items():
        for size in sorted(sizes):
            point = settings["base"] | {axis: size}
            results.append({"axis": axis, "size": size, **point, **measure_point(**point)})
            if not results[-1]["finished"]:
                break
    method_columns = {"method": settings["method"], "threads": int(os.environ["NUMBA_NUM_THREADS"])}
    columns = [*method_columns, "axis", "size", "rows", "features", "order", "finished", "seconds"]
    columns += ["first_seconds", "cpu_seconds", "peak_mb", "result_mb", "heldout_r2", "checksum"]
    columns += ["calibration_seconds", "is_contended"]
    table = pd.DataFrame(results).assign(**method_columns).reindex(columns=columns)
    if table["is_contended"].eq(True).any():  # the runner sees no timing of a child process
        job.notes["disturbed"] = True
    table.to_parquet(job.output("measured"), index=False)


def _run_in_child(work: Callable[[Connection], None], timeout_seconds: float) -> dict[str, Any]:
    """`work` sends three messages: its clock has started, its clock has stopped, its result."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    child.start()
    sender.close()
    try:
        receiver.recv()
        if not receiver.poll(timeout_seconds):
            return {"finished": False}
        receiver.recv()
        return {"finished": True, **receiver.recv()}
    except EOFError:
        child.join()
        raise RuntimeError(f"the measured process ended with code {child.exitcode}") from None
    finally:
        child.kill()
        child.join()


def _measure_method(
    method: Method,
    model: Any,
    row_count: int,
    order: int,
    warm_up: Callable[[], Any],
    sender: Connection,
) -> None:
    warm_up()  # a fork maps the libraries' pages again, which would count as the method's memory
    rows = make_synthetic_rows(row_count, model.n_features_in_, seed=1)
    initial_peak = get_peak_megabytes()
    sender.send("started")
    explained, timing = time_call(lambda: method(model, rows, order))
    peak = get_peak_megabytes() - initial_peak
    sender.send("stopped")
    timings = [timing]
    # The first run also includes page faults for memory that the process has not used yet.
    while timing.runs == 1 and timing.seconds < REPEAT_BELOW_SECONDS and len(timings) < 3:
        del explained
        explained, repeated_timing = time_call(lambda: method(model, rows, order))
        timings.append(repeated_timing)
    timing = sorted(timings)[len(timings) // 2]

    values = np.asarray(explained.attributions)
    result = {
        "seconds": timing.seconds,
        "first_seconds": timings[0].seconds,
        "cpu_seconds": timing.cpu_seconds,
        "calibration_seconds": timing.calibration_seconds,
        "is_contended": timing.is_contended,
        "peak_mb": peak,
        "result_mb": values.nbytes / 1e6,
        "checksum": hashlib.sha256(np.ascontiguousarray(values.T).data).hexdigest(),
    }
    if explained.predict:
        held_out_rows = make_synthetic_rows(HELD_OUT_ROWS, model.n_features_in_, seed=3)
        result["heldout_r2"] = r2_score(
            output(model, held_out_rows), explained.predict(held_out_rows)
        )
    sender.send(result)
