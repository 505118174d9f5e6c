"""Time one booster in new processes: compiling, on two cores, and restricted to AVX2."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job

SCRIPT = """
import pickle, statistics, sys, time
from stride_anova import explain
from stride_bench.datasets import load_dataset
from stride_bench.studies.trees.comparison import draw_rows

model = pickle.load(open(sys.argv[1], "rb"))
rows = draw_rows(load_dataset(sys.argv[2])[0], int(sys.argv[3]), 0)
def time_explain(rows):
    start = time.perf_counter()
    explain(model, rows)
    return time.perf_counter() - start
print(time_explain(rows[:1000]), statistics.median(time_explain(rows) for _ in range(5)))
"""
ONE_THREAD = {"NUMBA_NUM_THREADS": "1"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


def run(job: Job) -> None:
    row_count = job.settings["rows"]
    arguments = [job.input("model"), job.input("data"), row_count]
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    with TemporaryDirectory() as cache_directory:

        def run_script(variables: dict[str, str]) -> list[float]:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory} | variables
            return list(map(float, subprocess.check_output(command, env=environment).split()))

        first_call, one_thread = run_script(ONE_THREAD)
        two_threads = run_script({"NUMBA_NUM_THREADS": "2"})[1]
        avx2_only = run_script(ONE_THREAD | AVX2)[1]
    table = pd.DataFrame(
        [
            ("First call after installing, 1,000 rows", first_call, None),
            (f"{row_count:,} rows, one thread", one_thread, 1),
            (f"{row_count:,} rows, two threads", two_threads, one_thread / two_threads),
            (
                f"{row_count:,} rows, one thread, compiled for AVX2 only",
                avx2_only,
                one_thread / avx2_only,
            ),
        ],
        columns=["Case", "Seconds", "Speed against one thread"],
    )
    note = f"Default XGBoost on {job.settings['label']}, with rows drawn from it."
    write_table(job.outputs["table"], table, title="Compiling and cores", notes=[note])
