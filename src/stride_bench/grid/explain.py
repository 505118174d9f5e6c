"""Time one method on one cell, and store its attributions and timings."""

import gc
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.base import clone, is_classifier

from stride_bench.grid.adapters import load_adapter, reject_untracked_imports, validate_result
from stride_bench.grid.cell import Cell
from stride_bench.methods import Explained
from stride_bench.runner.job import Job
from stride_bench.runner.timing import Timing, time_call

# A method may run other compiled code for more rows, or for the deeper trees that they produce.
WARM_UP_ROW_COUNTS = (100, 300)
_warmed_up_variants: set[str] = set()


def run(job: Job) -> None:
    cell = Cell.from_files(job.input("model"), job.input("rows"))
    adapter_name, options = job.settings["adapter"], job.settings["options"]
    source = job.sources.get(adapter_name, adapter_name)
    adapter = load_adapter(source)
    explain = partial(adapter.explain, seed=job.settings["seed"], **options)
    variant = json.dumps([adapter_name, options, type(cell.model).__name__])
    if variant not in _warmed_up_variants:
        warm_up_method(explain, cell.model)
        _warmed_up_variants.add(variant)
        gc.freeze()  # otherwise every later collection would traverse the loaded modules

    rows = cell.test.iloc[: job.settings.get("most_rows") or getattr(adapter, "MAX_ROWS", None)]
    result, timing = _time_method(partial(explain, cell.model), rows, len(cell.test))
    explained = validate_result(result, rows)
    _write_result(job.output("result"), cell, explained, timing)
    job.notes.update(game=explained.game, rows=len(rows), has_components=bool(explained.components))
    if not getattr(adapter, "SEEDED", True):
        job.notes["unseeded"] = True
    if isinstance(source, Path):
        reject_untracked_imports(job.sources.values())


def warm_up_method(explain: Callable[[Any, pd.DataFrame], Any], template_model: Any) -> None:
    """Load a method's modules and compiled code, on small models of the template's type."""
    for row_count in WARM_UP_ROW_COUNTS:
        values = np.random.default_rng(0).normal(size=(row_count, 5))
        values[:, 4] = values[:, 4] > 0
        rows = pd.DataFrame(values, columns=list("abcde"))
        target = values[:, 0] + values[:, 1] * values[:, 2] + values[:, 4]
        model = clone(template_model).set_params(n_estimators=3, random_state=0)
        model.fit(rows, target > 0 if is_classifier(model) else target)
        compute_components(explain(model, rows))


def compute_components(result: object) -> None:
    """Run the work that only the second clock includes."""
    if isinstance(result, Explained) and result.components:
        result.components()


def _time_method(
    explain: Callable[[pd.DataFrame], Any], rows: pd.DataFrame, total_row_count: int
) -> tuple[Any, Timing]:
    """If `rows` are fewer than `total_row_count`, extrapolate linearly from two timings."""
    result, timing = time_call(partial(explain, rows), compute_components)
    if len(rows) == total_row_count:
        return result, timing
    _, one_row_timing = time_call(partial(explain, rows.iloc[:1]), compute_components)
    extrapolated = {}
    for clock in ("seconds", "total_seconds", "cpu_seconds"):
        seconds, one_row_seconds = getattr(timing, clock), getattr(one_row_timing, clock)
        seconds_per_row = seconds / len(rows)
        if len(rows) > 1 and one_row_seconds < seconds:  # the fixed cost can be separated
            seconds_per_row = (seconds - one_row_seconds) / (len(rows) - 1)
        extrapolated[clock] = seconds + seconds_per_row * (total_row_count - len(rows))
    is_contended = timing.is_contended or one_row_timing.is_contended
    return result, timing._replace(**extrapolated, is_contended=is_contended)


def _write_result(path: Path, cell: Cell, explained: Explained, timing: Timing) -> None:
    """Write one row for each of the cell's rows. Held-out rows have only a reconstruction."""
    row_count = len(cell.test) + len(cell.held_out)
    columns = {name: np.full(row_count, value) for name, value in timing._asdict().items()}
    effects = {"phi": explained.attributions}
    if explained.main_effects:
        effects["main"] = np.asarray(explained.main_effects())
    for prefix, values in effects.items():
        padded = np.full((values.shape[1], row_count), np.nan, dtype=np.float32)
        padded[:, : len(values)] = values.T
        columns |= dict(zip(f"{prefix}:" + cell.test.columns, padded, strict=True))
    if explained.predict:
        rows = pd.concat([cell.test, cell.held_out])
        columns["reconstruction"] = np.asarray(explained.predict(rows), dtype=np.float64)
    pq.write_table(
        pa.table(columns), path, compression="none", use_dictionary=False, write_statistics=False
    )
