"""The configuration, scores and provenance records of each released version still open."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from stride_bench import cli
from stride_bench.grid.compare import compare_runs, read_scores
from stride_bench.grid.methods import resolve_methods, resolve_model
from stride_bench.grid.settings import resolve_datasets, validate_config
from stride_bench.runner.audit import format_text, trace_file

ROOT = Path(__file__).parents[2]
RELEASES = Path(__file__).parent / "releases"
VERSIONS = ["0.1.0", "0.2.0"]


def run_cli(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["stride-bench", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    return exit_info.value.code


@pytest.mark.parametrize("version", VERSIONS)
def test_released_configuration_resolves_to_the_same_grid(version):
    config = yaml.safe_load((RELEASES / version / "config.yaml").read_text())
    validate_config(config, ROOT / "workflow/schemas/config.schema.yaml")
    catalog = yaml.safe_load((ROOT / "workflow/catalog.yaml").read_text())
    assert set(config["datasets"]) < set(resolve_datasets(config, catalog))
    assert list(resolve_methods(config)) == config["methods"]
    assert resolve_model(config) == ("forest", {"n_estimators": 200, "max_depth": 6})
    assert (config["reference_rows"], config["most_rows"]) == (50, {})


@pytest.mark.parametrize("version", VERSIONS)
def test_released_records_trace_to_the_downloads(version, monkeypatch, capsys):
    assert run_cli(monkeypatch, "audit", RELEASES / version / "published/scores.parquet") == 0
    output = capsys.readouterr().out
    assert "abalone.data" in output
    assert "The code has changed since." in output


@pytest.mark.parametrize("version", VERSIONS)
def test_released_result_outside_its_run_is_intact_and_stale(version, tmp_path):
    path = shutil.copy(RELEASES / version / "published/scores.parquet", tmp_path)
    lineage, nodes = trace_file(Path(path))
    assert (nodes[0].path, nodes[0].status) == ("results/grid/scores.parquet", "stale")
    assert "commit " in format_text(lineage, nodes[:1], {}, list_all=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_released_scores_compare_with_current_scores(version):
    baseline = read_scores(RELEASES / version / "published")
    current = baseline.assign(with_components_seconds=1.0, r2=baseline["r2"] - 0.05)
    assert compare_runs(baseline, current, 0.15).regression_count == 3 * 11


def test_scaled_times_of_version_0_2_0_are_read_as_measured():
    stored = pd.read_parquet(RELEASES / "0.2.0/published/scores.parquet")
    assert (stored["correction"] != 1).sum() == 15
    seconds = read_scores(RELEASES / "0.2.0/published")["seconds"]
    np.testing.assert_allclose(seconds, stored["seconds"] / stored["correction"])


def test_repository_scores_compare_with_the_first_release(monkeypatch, capsys):
    arguments = RELEASES / "0.1.0/published", "--current", ROOT / "results/published"
    assert run_cli(monkeypatch, "compare", *arguments) in (0, 1)
    assert capsys.readouterr().out.count("all data sets") == 3
