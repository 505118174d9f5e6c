import getpass
import json
import re
import socket
from datetime import datetime, timedelta
from importlib.metadata import version
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import shap
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

import stride_anova as sa
from stride_bench.grid.cell import Cell
from stride_bench.runner.provenance import read_record

pytestmark = pytest.mark.xdist_group("grid")


def read_scores(run):
    table = pd.read_parquet(run.results / "grid/scores.parquet")
    return table.set_index(["dataset", "seed", "method"])


def test_scores_match_a_direct_computation(finished_run):
    directory = finished_run.results / "cells/abalone/2"
    cell = Cell.from_files(directory / "forest.pickle", directory / "rows.parquet")
    explainer = sa.Stride(cell.model, method="kernel", max_order=2, probes=0, random_state=2).fit(
        cell.test
    )
    explanation = explainer.explain(cell.test)
    phi, treeshap_values = (
        explanation.attributions,
        shap.TreeExplainer(cell.model).shap_values(cell.test),
    )
    main = explanation.components.reindex(columns=cell.test.columns, fill_value=0)
    exact = pd.read_parquet(directory / "reference.parquet").filter(like="marginals:").to_numpy()
    expected = {
        "error": np.sqrt(np.square(phi[:50] - exact).mean(axis=None) / np.square(exact).mean()),
        "r2": r2_score(cell.model.predict(cell.test), explanation.reconstruction),
        "heldout_r2": r2_score(cell.model.predict(cell.held_out), explainer.predict(cell.held_out)),
        "spearman_main": spearmanr(abs(treeshap_values).mean(axis=0), main.abs().mean())[0],
        "spearman_total": spearmanr(abs(treeshap_values).mean(axis=0), phi.abs().mean())[0],
        "phi_r2": r2_score(treeshap_values, phi, multioutput="variance_weighted"),
    }
    row = read_scores(finished_run).loc["abalone", 2, "order-max_order=2"]
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=2e-3)
    assert (row["rows"], row["features"], len(cell.held_out)) == (80, 10, 320)


def test_each_method_is_scored_in_its_own_game(finished_run):
    table = read_scores(finished_run).loc["abalone", 1]
    assert table.loc["treeshap", "game"] == "path"
    assert table.loc["treeshap", "error"] < 1e-6
    assert table.loc["stride", "game"] == table.loc["occlusion", "game"] == "marginals"
    assert table.loc["stride", "error"] < 0.1 < table.loc["occlusion", "error"]


def test_interventional_methods_are_scored_in_their_game(workflow):
    methods, scores_path = (
        ["stride_interventional", "treeshap_interventional"],
        "results/cells/diabetes/1/scores.parquet",
    )
    forest = {"n_estimators": 3, "max_depth": 3}
    workflow.run_snakemake(
        scores_path, methods=methods, datasets=["diabetes"], seeds=[1], forest=forest
    )
    scores = pd.read_parquet(workflow.directory / scores_path).set_index("method").loc[methods]
    assert (scores["game"] == "interventional").all()
    assert scores.loc["stride_interventional", "error"] < 1e-5
    assert scores.loc["treeshap_interventional", "error"] < 0.05  # shap 0.51 is up to 1% off here


def test_scores_hold_both_measured_clocks_and_mark_a_speed_change(finished_run):
    scores = read_scores(finished_run).loc["abalone", 2]
    cell = finished_run.results / "cells/abalone/2"
    timings = pd.DataFrame(
        {m: pd.read_parquet(cell / f"{m}.parquet").iloc[0] for m in scores.index}
    ).T
    assert scores["seconds"].tolist() == timings["seconds"].tolist()
    assert scores.loc["stride", "with_components_seconds"] == timings.loc["stride", "total_seconds"]
    has_components = scores.index[scores["with_components_speedup"].notna()]
    assert has_components.tolist() == ["stride", "order-max_order=2"]
    assert scores.index[~scores["same_speed"]].tolist() == ["occlusion"]
    assert scores.loc["treeshap", "package"] == f"shap {shap.__version__}"


def test_tables_have_every_format_and_the_means(finished_run):
    for name in ("headline", "table1", "table3", "paper", "peers"):
        stem = finished_run.results / "grid" / name
        values = pd.read_parquet(stem.with_suffix(".parquet"))
        text = pd.read_csv(stem.with_suffix(".csv"))
        pd.testing.assert_frame_equal(text, values, check_dtype=False)
        assert stem.with_suffix(".md").read_text().count("\n|") == len(values) + 2
        assert stem.with_suffix(".tex").read_text().count("\\\\\n") == len(values) + 1
    table3 = pd.read_parquet(finished_run.results / "grid/table3.parquet")
    row = table3.set_index(["dataset", "method"]).loc["abalone", "stride"]
    seconds = read_scores(finished_run).loc["abalone", "seconds"].unstack()
    ratios = seconds["treeshap"] / seconds["stride"]
    assert [row["seeds"], row["speedup"]] == pytest.approx([2, np.sqrt(ratios.prod())])
    assert (finished_run.results / "grid/error.pdf").read_bytes().startswith(b"%PDF")


def test_timed_jobs_overlap_no_other_job(finished_run):
    intervals = []
    for path in finished_run.results.glob("cells/*/*/*.parquet"):
        record = read_record(path)
        start = datetime.fromisoformat(record["started"])
        intervals.append((start, start + timedelta(seconds=record["seconds"]), record["module"]))
    assert sum("explain" in module for *_, module in intervals) == 2 * 4
    for (_, end, first), (start, _, second) in combinations(sorted(intervals), 2):
        assert end <= start or "explain" not in first + second


def test_every_result_has_a_record_without_user_host_or_absolute_path(finished_run):
    files = [
        path
        for directory in ("downloads", "data", "cells", "grid")
        for path in (finished_run.results / directory).rglob("[!.]*.*")
    ]
    assert len(files) > 50
    for path in files:
        text = json.dumps(read_record(path))
        assert path.name in text
        assert not re.search(r'"/|"\.\./', text)
        assert not re.search(rf'["/@]({getpass.getuser()}|{socket.gethostname()})["/]', text)
    record = read_record(finished_run.results / "cells/abalone/1/stride.parquet")
    assert record["settings"]["seed"] == 1
    assert record["versions"]["numpy"] == np.__version__
    assert record["machine"]["threads"] == 1
    assert {"digest", "commit", "dirty"} <= set(record["code"])
    assert {"cpu", "blas"} <= set(record["machine"])


def test_custom_datasets_booster_and_most_rows_need_only_configuration(workflow, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(300), "x": rng.normal(size=300), "$z$": rng.normal(size=300)})
    data["town"] = rng.choice(["Köln", "a:b"], 300)
    data["left"] = np.where((data["x"] > 0) ^ (data["town"] == "Köln"), "yes", "no")
    data.loc[::17, "$z$"] = np.nan
    workflow.directory.mkdir()
    data.to_csv(workflow.directory / "my churn.csv", sep=";", index=False)
    data.to_parquet(tmp_path / "outside.parquet")
    custom_datasets = {
        "churn": {"path": "my churn.csv", "target": "Left", "task": "classification"},
        "sizes": {"path": str(tmp_path / "outside.parquet"), "target": "x", "task": "regression"},
    }
    custom_datasets["churn"] |= {"drop": ["id"], "label": "=<b>$x|y$"}
    workflow.config = {"datasets": [], "own_datasets": custom_datasets, "seeds": [1], "studies": []}
    workflow.config |= {"methods": ["stride"], "model": "lightgbm", "booster": {"n_estimators": 5}}
    workflow.config["quick"] = {"datasets": list(custom_datasets), "seeds": [1]}
    workflow.config["most_rows"] = {"treeshap": 5}
    output = workflow.run_snakemake("quick")
    assert "treeshap explained only 5 rows" in output
    assert f"lightgbm {version('lightgbm')}" in output
    assert "Model: LightGBM (n_estimators=5)" in output
    assert "results/quick/speedup.png" in output[-2000:]

    table = pd.read_parquet(workflow.results / "quick/table1.parquet").set_index("method")
    assert table.loc["stride", "features"].tolist() == [4, 6]
    assert table.loc["native", "error"].max() < 1e-6
    assert table.loc["stride", "error"].max() < 1e-4
    scores = pd.read_parquet(workflow.results / "quick/scores.parquet").set_index("method")
    assert set(scores.loc["treeshap", "explained_rows"]) == {5}
    assert set(scores.loc["stride", "explained_rows"]) == {60}
    assert scores["spearman_total"].notna().all()
    assert "<b>" not in (workflow.results / "quick/table1.html").read_text()
    assert str(tmp_path) not in workflow.run_cli("audit", "results/quick/table1.csv", "--json")

    data[1:].to_csv(workflow.directory / "my churn.csv", sep=";", index=False)
    assert "CHANGED: my churn.csv" in workflow.run_cli("audit", "churn", "1", should_succeed=False)
    assert workflow.count_planned_jobs("quick")["prepare"] == 1
