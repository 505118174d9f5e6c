import subprocess
import sys

import pandas as pd

SETTINGS = {
    "rows": [100, 40_000],
    "features": [4, 8],
    "orders": [1, 3],
    "base": {"rows": 100, "features": 8, "order": 3},
    "peers": ["treeshap"],
}
# Run in a separate process, because forking one that has threads is not safe.
MOCK_METHOD_SCRIPT = """
import pickle, sys, time
from pathlib import Path
import numpy as np
from stride_bench.runner.job import Job
from stride_bench.methods import Explained
from stride_bench.studies.scaling import measure, train

def run_method(model, rows, order):
    time.sleep(1000 if len(rows) in (1000, 2000) else 0)
    np.ones(25_000_000 if len(rows) == 300 else 1)
    return Explained(rows)

forests, measured = Path("forests"), Path("measured.parquet")
train.run(Job({"features": [3], "forest": {"n_estimators": 1}}, {}, {"forests": [forests]}))
settings = {"method": "mock", "cap_seconds": 5, "sizes": {"rows": [300, 400, 1000, 2000]}}
settings["base"] = {"features": 3, "order": 3}
measure.sweep_sizes(Job(settings, {"forests": [forests]}, {"measured": [measured]}), run_method)
"""


def test_scaling_study_measures_every_size(workflow):
    forest = {"n_estimators": 3, "max_depth": 4}
    workflow.run_snakemake("scaling", forest=forest, study_settings={"scaling": SETTINGS})
    directory = workflow.results / "studies" / "scaling"
    sizes = pd.read_parquet(directory / "scaling.parquet")
    assert sizes.groupby("method").size().to_dict() == {"stride": 6, "treeshap": 4}
    assert sizes["finished"].all()
    by_order = sizes[sizes["axis"] == "order"].set_index("order")["heldout_r2"]
    assert by_order[3] > by_order[1]

    largest = pd.read_parquet(directory / "largest.parquet").iloc[0]
    assert (largest["rows"], largest["threads"], largest["equal"]) == (40_000, 2, True)
    assert "synthetic" in (directory / "largest.md").read_text()


def test_each_size_has_its_own_peak_memory_and_timeout(workflow, tmp_path):
    environment = workflow.environment | {"NUMBA_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-c", MOCK_METHOD_SCRIPT], cwd=tmp_path, env=environment, check=True
    )
    measured = pd.read_parquet(tmp_path / "measured.parquet").set_index("rows")
    assert measured["finished"].to_dict() == {300: True, 400: True, 1000: False}
    assert 180 < measured.loc[300, "peak_mb"] < 220
    assert measured.loc[400, "peak_mb"] < 20
