"""Score each method of one cell against the model's output, the exact values and TreeSHAP."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from stride_bench.datasets import IS_TEST, OUTPUT
from stride_bench.runner.job import Job
from stride_bench.runner.provenance import read_record
from stride_bench.runner.timing import has_speed_changed

Columns = dict[str, np.ndarray]


def compute_attribution_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the RMS difference divided by the RMS of `expected`."""
    norm = np.linalg.norm(expected)
    return float(np.linalg.norm(expected - actual) / norm) if norm else np.nan


def compute_r2(expected: np.ndarray, actual: np.ndarray) -> float:
    """Pool over columns, each centered on its mean. NaN if `expected` is constant."""
    total_squares = np.square(expected - expected.mean(axis=0)).sum()
    residual_squares = np.square(expected - actual).sum()
    return float(1 - residual_squares / total_squares) if total_squares else np.nan


def compute_spearman(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the rank correlation between the features' mean absolute attributions."""
    importance = pd.DataFrame(np.abs([expected, actual]).mean(axis=1).T)
    if importance.isna().any(axis=None):
        return np.nan
    return float(importance.corr(method="spearman").iloc[0, 1])


def run(job: Job) -> None:
    paths = {path.stem: path for path in job.inputs["results"]}
    rows = _read_columns(job.input("rows"), [OUTPUT, IS_TEST])
    exact_values = _read_columns(job.input("reference"))
    treeshap, treeshap_record = _read_columns(paths["treeshap"]), _get_record(paths["treeshap"])
    training_settings = _get_record(job.input("rows"))["settings"]
    cell_columns = {
        "dataset": job.settings["dataset"],
        "seed": job.settings["seed"],
        "task": training_settings["task"],
        "model": training_settings["model"],
        "forest": json.dumps(training_settings["options"], sort_keys=True),
        "rows": int(rows[IS_TEST].sum()),
        "features": _get_effects(treeshap, "phi", 1).shape[1],
    }
    scores = []
    for method, path in paths.items():
        result, record = _read_columns(path), _get_record(path)
        game, row_count = record["notes"]["game"], record["notes"]["rows"]
        kind, package = job.settings["methods"][method]
        expected = _get_effects(exact_values, game, row_count)
        if not expected.size:
            raise ValueError(f"{method} has game={game!r}, so its options need `measure: {game}`")
        attributions = _get_effects(result, "phi", len(expected))
        scores.append(
            {
                **cell_columns,
                "method": method,
                "kind": kind,
                "package": f"{package} {record['versions'][package]}" if package else None,
                "options": json.dumps(record["settings"]["options"]),
                "game": game,
                "explained_rows": row_count,
                "cpu": record["machine"]["cpu"],
                "same_cpu": record["machine"]["cpu"] == treeshap_record["machine"]["cpu"],
                **_score_times(result, treeshap, record["notes"]["has_components"]),
                "error": compute_attribution_error(expected, attributions),
                **_score_agreement(
                    result, treeshap, min(row_count, treeshap_record["notes"]["rows"])
                ),
                **_score_fidelity(result, rows),
            }
        )
    pd.DataFrame(scores).to_parquet(job.output("scores"), index=False)


def _score_times(result: Columns, treeshap: Columns, has_components: bool) -> dict[str, Any]:
    seconds, treeshap_seconds = result["seconds"][0], treeshap["seconds"][0]
    with_components_seconds = result["total_seconds"][0] if has_components else np.nan
    calibration = result["calibration_seconds"][0]
    return {
        "seconds": seconds,
        "with_components_seconds": with_components_seconds,
        "cpu_seconds": result["cpu_seconds"][0],
        "runs": result["runs"][0],
        "yardstick_seconds": calibration,
        "same_speed": not has_speed_changed(calibration, treeshap["calibration_seconds"][0]),
        "disturbed": result["is_contended"][0] or treeshap["is_contended"][0],
        "treeshap_seconds": treeshap_seconds,
        "speedup": treeshap_seconds / seconds,
        "with_components_speedup": treeshap_seconds / with_components_seconds,
    }


def _score_agreement(result: Columns, treeshap: Columns, row_count: int) -> dict[str, float]:
    expected = _get_effects(treeshap, "phi", row_count)
    attributions, main_effects = (_get_effects(result, p, row_count) for p in ("phi", "main"))
    return {
        "spearman_main": compute_spearman(expected, main_effects) if main_effects.size else np.nan,
        "spearman_total": compute_spearman(expected, attributions),
        "phi_r2": compute_r2(expected, attributions),
    }


def _score_fidelity(result: Columns, rows: Columns) -> dict[str, float]:
    """Both scores are NaN for a method that has no reconstruction."""
    output, is_test = rows[OUTPUT].astype(float), rows[IS_TEST]
    reconstruction = result.get("reconstruction", np.full(len(output), np.nan))
    return {
        "r2": compute_r2(output[is_test], reconstruction[is_test]),
        "heldout_r2": compute_r2(output[~is_test], reconstruction[~is_test]),
    }


def _read_columns(path: Path, names: list[str] | None = None) -> Columns:
    table = pq.ParquetFile(path).read(names, use_threads=False)
    return {name: table[name].to_numpy() for name in table.column_names}


def _get_effects(columns: Columns, prefix: str, row_count: int) -> np.ndarray:
    """Return an array of shape (row_count, n_features). The test rows come first in each file."""
    names = [name for name in columns if name.startswith(f"{prefix}:")]
    return np.array([columns[name][:row_count] for name in names], dtype=float).T


def _get_record(path: Path) -> dict[str, Any]:
    record = read_record(path)
    assert record is not None  # the runner refuses an input that has no record
    return record
