"""Run a cell's jobs again in a temporary directory, and compare all columns but the timings."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from stride_bench.runner.lineage import Lineage, LineageNode, LocalLineage
from stride_bench.runner.paths import CELLS_PREFIX, EXTERNAL_PREFIX, SOURCE_ROOT
from stride_bench.runner.provenance import Record
from stride_bench.runner.sources import locate_source

# Matches the names of the columns that depend on the machine's speed.
TIMING_COLUMNS = r"(\w*_)?(seconds|speedup)$|(runs|is_contended|disturbed|cpu|same_cpu|same_speed)$"
# Another CPU rounds differently. The tolerance is relative to the largest value in a column.
RELATIVE_TOLERANCE = 1e-4
ERROR_TOLERANCE = 1e-5  # the attribution error of an exact method is only rounding error


def recompute_cell(lineage: Lineage, nodes: list[LineageNode]) -> dict[str, list[str]]:
    """Map each Parquet file of the cell to the columns that differ when it is recomputed."""
    if not isinstance(lineage, LocalLineage):
        raise ValueError(
            "--recompute needs the cell's files, which are not published: run it first"
        )
    if len({Path(node.path).parent for node in nodes if node.path.startswith(CELLS_PREFIX)}) != 1:
        raise ValueError("--recompute works on one cell: give a data set and a seed")
    records = {
        node.path: node.record
        for node in nodes
        if node.record and node.path.startswith((CELLS_PREFIX, "results/data/"))
        if _is_reproducible(node.record)
    }
    if any("upstream" not in record for record in records.values()):
        raise ValueError(
            "the cell's jobs are those of version 0.2.0 or earlier: run it again first"
        )
    with TemporaryDirectory() as name:
        directory = Path(name).resolve()

        def remake_file(path: str) -> Path:
            if path not in records:
                return lineage.locate_file(path).absolute()
            if not (directory / path).exists():
                inputs: dict[str, list[str]] = {}
                for source in records[path]["inputs"]:
                    inputs.setdefault(source["name"], []).append(str(remake_file(source["path"])))
                _rerun_job(records[path], inputs, lineage.working_directory, directory)
            return directory / path

        return {
            path: _find_differing_columns(lineage.locate_file(path), remake_file(path))
            for path in records
            if path.endswith(".parquet") and lineage.locate_file(path).exists()
        }


def _is_reproducible(record: Record) -> bool:
    names = [*(source["path"] for source in record["inputs"]), *record["code"]["files"]]
    has_external_file = any(name.startswith(EXTERNAL_PREFIX) for name in names)
    return not has_external_file and not record["notes"].get("unseeded")


def _rerun_job(
    record: Record, inputs: dict[str, list[str]], original_directory: Path, directory: Path
) -> None:
    source_names = record["code"]["files"]
    for name in source_names:
        if name.startswith("./"):  # the user's own code, which records name by its relative path
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original_directory / name, directory / name)
    spec = {key: record[key] for key in ("module", "settings", "versions")}
    spec |= {"digest": record["code"]["digest"], "expected_settings": {}, "per_cell": False}
    files = {
        "inputs": inputs,
        "outputs": record["outputs"],
        "sources": [str(locate_source(name, directory)) for name in source_names],
        "sources_sha256": record["code"]["sha256"],
    }
    process = subprocess.run(
        [sys.executable, "-m", "stride_bench.runner", json.dumps(spec)],
        input=json.dumps(files),
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(SOURCE_ROOT)},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise ValueError(f"{record['path']} could not be recomputed:\n{process.stderr}")


def _find_differing_columns(stored_path: Path, recomputed_path: Path) -> list[str]:
    stored, recomputed = pd.read_parquet(stored_path), pd.read_parquet(recomputed_path)
    if stored.shape != recomputed.shape or list(stored) != list(recomputed):
        return ["its shape"]
    columns = stored.columns[~stored.columns.str.match(TIMING_COLUMNS)]
    return [name for name in columns if not _are_close(stored[name], recomputed[name])]


def _are_close(stored: pd.Series, recomputed: pd.Series) -> bool:
    if stored.equals(recomputed) or not pd.api.types.is_float_dtype(stored):
        return stored.equals(recomputed)
    min_tolerance = ERROR_TOLERANCE if stored.name == "error" else 0
    tolerance = max(RELATIVE_TOLERANCE * stored.abs().max(), min_tolerance)
    return np.allclose(stored, recomputed, rtol=0, atol=tolerance, equal_nan=True)
