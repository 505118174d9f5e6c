"""Exact Shapley values of a cell's first test rows, against which every method is scored.

This is plain NumPy, and shares no code with any method.
"""

import numpy as np
import pandas as pd

from stride_bench.grid.cell import Cell
from stride_bench.grid.reference.interventional import compute_interventional_values
from stride_bench.grid.reference.shapley import compute_shapley_values
from stride_bench.grid.reference.trees import parse_trees
from stride_bench.models import output
from stride_bench.runner.job import Job

# Tolerance of the efficiency check, relative to the largest output. XGBoost sums in float32.
RELATIVE_TOLERANCE = 1e-5


def run(job: Job) -> None:
    """The test rows are in random order, so the first ones are a random sample."""
    cell = Cell.from_files(job.input("model"), job.input("rows"))
    trees, dtype = parse_trees(cell.model)
    rows = cell.test.to_numpy(dtype).astype(float)
    games = compute_shapley_values(trees, rows[: job.settings["rows"]], background=rows)
    if job.settings.get("interventional"):
        explained_rows = rows[: job.settings["rows"]]
        games["interventional"] = compute_interventional_values(trees, explained_rows, rows)

    outputs = output(cell.model, cell.test.iloc[: job.settings["rows"]])
    for values in games.values():
        if np.ptp(outputs - values.sum(axis=1)) > RELATIVE_TOLERANCE * np.abs(outputs).max():
            raise ValueError("the reference cannot parse this model: its values violate efficiency")
    tables = [
        pd.DataFrame(values, columns=cell.test.columns).add_prefix(f"{game}:")
        for game, values in games.items()
    ]
    pd.concat(tables, axis=1).to_parquet(job.output("exact_values"), index=False)
