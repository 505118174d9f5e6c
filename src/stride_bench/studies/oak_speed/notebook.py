"""Time the notebook's fit on Auto MPG, with this library and with GPJax."""

import json
import os
import subprocess
import sys

import pandas as pd

from stride_bench.datasets import load_dataset
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.studies.oak.notebook import split_rows
from stride_bench.studies.oak_speed import fits

ONE_XLA_THREAD = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


def run(job: Job) -> None:
    X, y = load_dataset(job.input("data"))
    train, _ = split_rows(len(y))
    standardised = (y - y.mean()) / y.std(ddof=0)
    rows = json.dumps([X.iloc[train].to_numpy().tolist(), standardised.iloc[train].tolist()])
    rounds, with_gpjax = job.settings["rounds"], job.settings["with_gpjax"]
    runs = [_fit_in_subprocess("GPJax", rows, os.environ["GPJAX_PYTHON"])] if with_gpjax else []
    for name in [name for name in fits.FIT_FACTORIES if name != "GPJax"]:
        runs += [_fit_in_subprocess(name, rows, sys.executable) for _ in range(rounds)]

    values = pd.DataFrame(runs).groupby("fit", sort=False, as_index=False).median()
    formatted = pd.DataFrame({"Fit": values["fit"]})
    for column, heading in (("first_seconds", "First fit"), ("second_seconds", "Second fit")):
        formatted[heading] = values[column].map("{:.3g} s".format)
        if with_gpjax:
            formatted[heading] += (values[column][0] / values[column]).map(" ({:.0f}×)".format)
    formatted["Objective"] = values["objective"].map("{:.6f}".format)
    notes = [f"Transforms included, on one core. Ours are medians of {rounds} processes."]
    write_table(job.outputs["table"], values, formatted, title="The notebook's fit", notes=notes)


def _fit_in_subprocess(name: str, rows: str, python: str) -> dict[str, object]:
    environment = os.environ | {"XLA_FLAGS": ONE_XLA_THREAD}
    command = [python, "-P", fits.__file__, name]
    stdout = subprocess.check_output(command, input=rows, env=environment, text=True)
    return {"fit": name, **json.loads(stdout.splitlines()[-1])}
