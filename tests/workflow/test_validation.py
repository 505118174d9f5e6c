"""No result that was edited, copied or made by other code or settings reaches a table."""

import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from stride_bench.runner.provenance import inspect_file, read_record
from stride_bench.runner.validation import find_invalid_inputs

pytestmark = pytest.mark.xdist_group("grid")

CELL = "results/cells/abalone/1"
TABLE = "results/grid/table1.parquet"


def test_copied_result_is_refused_and_the_printed_command_remakes_it(copied_run):
    cells = copied_run.results / "cells/abalone"
    expected = pd.read_parquet(copied_run.directory / TABLE)
    shutil.copyfile(cells / "1/treeshap.parquet", cells / "2/treeshap.parquet")
    output = copied_run.run_snakemake(TABLE, should_succeed=False)
    assert f"results/cells/abalone/2/treeshap.parquet: it was made as {CELL}/treeshap" in output

    copied_run.run_suggested_command(output)
    assert read_record(cells / "2/treeshap.parquet")["settings"]["seed"] == 2
    actual = pd.read_parquet(copied_run.directory / TABLE)
    pd.testing.assert_series_equal(actual["phi_r2"], expected["phi_r2"])


def test_edited_scores_are_refused_by_the_tables_job(copied_run):
    path = copied_run.results / "grid/scores.parquet"
    table = pq.read_table(path)
    pq.write_table(table.drop_columns("r2").append_column("r2", table["error"]), path)
    output = copied_run.run_snakemake(TABLE, should_succeed=False)
    assert "--forcerun results/grid/scores.parquet\n" in output
    assert not (copied_run.directory / TABLE).exists()


def test_results_of_other_code_and_settings_are_refused_without_snakemake_metadata(copied_run):
    shutil.rmtree(copied_run.directory / ".snakemake")
    with (copied_run.directory / "custom/occlusion.py").open("a") as file:
        file.write("EDITED = 1\n")
    arguments = TABLE, "--forcerun", "aggregate"
    output = copied_run.run_snakemake(*arguments, should_succeed=False, reference_rows=7)
    assert f"{CELL}/occlusion.parquet: its code has changed" in output
    assert f"{CELL}/reference.parquet: its setting `rows` differs" in output
    assert f"{CELL}/stride.parquet:" not in output


def find_errors(run, *paths):
    return find_invalid_inputs({path: inspect_file(run.directory / path) for path in paths}, {})


def test_result_with_outdated_upstream_code_is_invalid(copied_run, monkeypatch):
    monkeypatch.chdir(copied_run.directory)
    (copied_run.directory / "custom/method.py").write_text("EDITED = 1\n")
    assert find_errors(copied_run, "results/grid/scores.parquet", f"{CELL}/stride.parquet") == {
        "results/grid/scores.parquet": "for one of its inputs, its code has changed"
    }


def test_result_of_another_input_file_is_invalid(finished_run):
    paths = f"{CELL}/stride.parquet", f"{CELL}/rows.parquet"
    states = {path: inspect_file(finished_run.directory / path) for path in paths}
    assert not find_invalid_inputs(states, {})
    states[paths[1]] = states[paths[1]]._replace(sha256="another run's")
    assert find_invalid_inputs(states, {}) == {paths[0]: f"it was made from another {paths[1]}"}
