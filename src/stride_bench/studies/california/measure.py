"""The paper's three analyses of California Housing, for one seed and every group of settings."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from stride_anova import Stride
from stride_bench.grid.cell import Cell
from stride_bench.runner.job import Job

COLUMNS = ["settings", "seed", "quantity", "first", "second", "value"]


def run_analyses(
    cell: Cell, seed: int, options: dict[str, Any], shift_sd: float
) -> Iterator[tuple]:
    """Yield records of (quantity, first feature, second feature, value)."""
    rows = cell.test
    explainer = Stride(cell.model, random_state=seed, **options).fit(rows)
    for (first, second), value in explainer.synergy(rows).stack().items():
        yield "synergy", first, second, value

    what_if_result = explainer.what_if(rows, shift={"MedInc": shift_sd * rows["MedInc"].std()})
    for stage, explanation in (("before", what_if_result.before), ("after", what_if_result.after)):
        yield f"r2 {stage}", "", "", explanation.r2
        for feature, value in what_if_result.reliance[stage].items():
            yield f"reliance {stage}", feature, "", value

    pairs = [(a, b) for k, a in enumerate(rows.columns) for b in rows.columns[k + 1 :]]
    drops = explainer.surgery(rows, cell.test_target, pairs)["drop"]
    for first, second in pairs:
        yield "drop", first, second, drops[f"{first}:{second}"]


def run(job: Job) -> None:
    cell, seed = Cell.from_files(job.input("model"), job.input("rows")), job.settings["seed"]
    records = [
        (name, seed, *record)
        for name, options in job.settings["variants"]
        for record in run_analyses(cell, seed, options, job.settings["shift_sd"])
    ]
    pd.DataFrame(records, columns=COLUMNS).to_parquet(job.output("measured"), index=False)
