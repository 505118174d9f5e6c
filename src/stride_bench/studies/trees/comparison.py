"""Time the trees method and one peer on one model, in the same process."""

import pickle
import time
import tracemalloc
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import stride_anova as sa
from stride_bench.datasets import load_dataset
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.studies.trees.peers import PEERS, Peer, compute_native_values

WARM_UP_ROWS, CHECKED_ROWS = 300, 8


def compute_attributions(model: Any, rows: pd.DataFrame) -> Any:
    return sa.explain(model, rows).attributions


def compute_pair_components(model: Any, rows: pd.DataFrame) -> Any:
    return sa.explain(model, rows).select_components(list(combinations(rows.columns, 2)))


def draw_rows(features: pd.DataFrame, row_count: int, seed: int) -> pd.DataFrame:
    """Sample rows, with replacement only if the data set has fewer than `row_count`."""
    return features.sample(
        row_count, replace=row_count > len(features), random_state=seed, ignore_index=True
    )


def time_peer(peer: Peer, model: Any, rows: pd.DataFrame, sample_size: int) -> float:
    """Time `sample_size` rows, and extrapolate the per-row time but not the fixed time."""
    seconds = time_call(partial(peer, model, rows[:sample_size]))[1].seconds
    if sample_size >= len(rows):
        return seconds
    one_row_seconds = time_call(partial(peer, model, rows[:1]))[1].seconds
    return one_row_seconds + max(seconds - one_row_seconds, 0) * (len(rows) - 1) / (sample_size - 1)


def measure_working_megabytes(model: Any, rows: pd.DataFrame) -> float:
    tracemalloc.start()
    result = compute_attributions(model, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return float(peak - result.size * 8) / 1e6


def compute_path_error(model: Any, rows: pd.DataFrame) -> float:
    """Return the attribution error of measure="path" against the library's built-in values."""
    expected, actual = (
        compute_native_values(model, rows),
        sa.explain(model, rows, measure="path").attributions,
    )
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def time_repr(model: Any, rows: pd.DataFrame) -> float:
    """An explanation caches its summary, so a first one warms up and a second one is timed."""
    repr(sa.explain(model, rows[:WARM_UP_ROWS]))
    explanation, start = sa.explain(model, rows), time.perf_counter()
    repr(explanation)
    return time.perf_counter() - start


def run(job: Job) -> None:
    settings = job.settings
    model, features = (
        pickle.loads(job.input("model").read_bytes()),
        load_dataset(job.input("data"))[0],
    )
    explain = compute_pair_components if settings["peer"] == "pairs" else compute_attributions
    peer = PEERS[settings["peer"]]
    results: list[dict[str, Any]] = []
    for row_count in settings["rows"]:
        rows = draw_rows(features, row_count, settings["seed"])
        explain(model, rows[:WARM_UP_ROWS])
        sample_size = min(row_count, settings["peer_rows"] or row_count)
        result = {name: settings[name] for name in ("dataset", "model", "peer")} | {
            "rows": row_count,
            "seconds": time_call(partial(explain, model, rows))[1].seconds,
            "peer_seconds": time_peer(peer, model, rows, sample_size),
            "peer_rows": sample_size,
        }
        if settings["peer"] == "woodelf":
            result["megabytes"] = measure_working_megabytes(model, rows)
        elif settings["peer"] == "own" and not results:
            result["error"] = compute_path_error(model, rows[:CHECKED_ROWS])
            if not settings["model"].endswith("forest"):
                result["printing_seconds"] = time_repr(model, rows)
        results.append(result)
    pd.DataFrame(results).to_parquet(job.output("times"), index=False)
