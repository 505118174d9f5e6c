import hashlib
import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from stride_bench.runner.provenance import attach_record, read_record

pytestmark = pytest.mark.xdist_group("grid")

CELL = "results/cells/abalone/1"


def find_invalid_files(run, *target, should_succeed=True):
    report = json.loads(run.run_cli("audit", *target, "--json", should_succeed=should_succeed))
    return {node["path"]: node["status"] for node in report["links"] if node["status"] != "ok"}


def test_table_row_is_traced_to_its_download(finished_run, abalone):
    output = finished_run.run_cli("audit", "abalone", "1")
    assert output.startswith("results/grid/table1.parquet")
    assert "published at http://127.0.0.1:1/abalone.data" in output
    assert f"sha256 {hashlib.sha256(abalone).hexdigest()}" in output
    assert f"{CELL}/forest.pickle" in output
    assert "cells/abalone/2" not in output


def test_changed_missing_and_stale_files_are_reported(editable_run):
    assert find_invalid_files(editable_run, "results/grid/speedup.png") == {}
    with (editable_run.results / "downloads/abalone.data").open("a") as file:
        file.write("\n")
    (editable_run.directory / CELL / "forest.pickle").unlink()
    with (editable_run.directory / "src/stride_bench/methods/treeshap.py").open("a") as file:
        file.write("EDITED = 1\n")
    assert find_invalid_files(editable_run, "abalone", "1", should_succeed=False) == {
        "results/downloads/abalone.data": "changed",
        f"{CELL}/forest.pickle": "missing",
        f"{CELL}/treeshap.parquet": "stale",
    }


def test_edited_table_is_reported(copied_run):
    path = copied_run.results / "grid/table1.parquet"
    pq.write_table(pq.read_table(path).slice(1), path)
    assert read_record(path)
    assert find_invalid_files(copied_run, str(path), should_succeed=False) == {
        "results/grid/table1.parquet": "changed"
    }


def test_copied_results_directory_is_verified_by_its_own_files(copied_run):
    copied_results = shutil.copytree(copied_run.results, copied_run.directory / "copy_of_results")
    assert find_invalid_files(copied_run, "copy_of_results/grid/table1.md") == {}
    for name in ("grid/table1.md", "cells/abalone/1/forest.pickle"):
        (copied_results / name).write_text("junk")
    assert find_invalid_files(
        copied_run, "copy_of_results/grid/table1.md", should_succeed=False
    ) == {
        "results/grid/table1.md": "changed",
        f"{CELL}/forest.pickle": "changed",
    }
    for name in ("table1.md", ".table1.md.json"):
        shutil.copy2(copied_results / "grid" / name, copied_run.directory)
    assert find_invalid_files(copied_run, "table1.md", should_succeed=False) == {
        "results/grid/table1.md": "changed"
    }


def test_recompute_reproduces_a_cell(finished_run):
    output = finished_run.run_cli("audit", "abalone", "1", "--recompute")
    assert output.count("equal, except for timings") == 8


def test_recompute_detects_wrong_values_with_a_valid_record(copied_run, monkeypatch):
    monkeypatch.chdir(copied_run.directory)
    path, temporary_path = (
        copied_run.directory / CELL / "reference.parquet",
        copied_run.directory / "temporary.parquet",
    )
    table = pd.read_parquet(path)
    table["path:length"] *= 1.01
    table.to_parquet(temporary_path)
    for source, target in attach_record(temporary_path, path, read_record(path)):
        source.replace(target)
    copied_run.run_cli("audit", str(path))
    assert "DIFFERS in path:length" in copied_run.run_cli(
        "audit", str(path), "--recompute", should_succeed=False
    )
