"""Compiled code stays loaded in a process, so each check starts a new one."""

import subprocess
import sys

import pytest

CHECK_SCRIPT = """
import gc, sys
from functools import partial
import numpy as np, pandas as pd
from numba.core.dispatcher import Dispatcher
from stride_bench.grid.explain import compute_components, warm_up_method
from stride_bench.methods.stride import explain
from stride_bench.models.forest import make_model

def list_signatures():
    kernels = (item for item in gc.get_objects() if type(item) in Dispatcher.__subclasses__())
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

rows = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 25))).add_prefix("x")
target = rows.iloc[:, :8].sum(axis=1) + rows["x0"] * rows["x1"] * rows["x2"] > 0
model = make_model(sys.argv[1], 0, n_estimators=5, max_depth=6).fit(rows[:600], target[:600])
for options in eval(sys.argv[2]):
    warm_up_method(partial(explain, seed=0, **options), model)
    warmed_up = list_signatures()
    for size in (60, 6000):
        compute_components(explain(model, rows[:size].copy(), seed=0, **options))
    assert warmed_up and list_signatures() == warmed_up, (options, list_signatures() - warmed_up)
"""
PAPER = {"probes": 0, "max_order": 2, "measure": "data", "kernel": "rbf", "complete": False}


@pytest.mark.parametrize(
    ("task", "variants"),
    [("regression", [{}, PAPER]), ("classification", [{"blackbox": True, "complete": False}, {}])],
)
def test_warm_up_leaves_nothing_to_compile_on_either_clock(task, variants):
    subprocess.run([sys.executable, "-c", CHECK_SCRIPT, task, repr(variants)], check=True)
