import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stride_bench.grid import paper, tables
from stride_bench.grid.score import compute_r2, compute_spearman
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job


def render_markdown(scores, name, directory):
    scores_path, table_path = directory / "scores.parquet", directory / f"{name}.md"
    scores.to_parquet(scores_path)
    tables.run(Job({}, {"scores": [scores_path]}, {name: [table_path]}))
    return table_path.read_text("utf-8")


def test_headline_takes_ratios_then_means_then_the_median(scores):
    custom_scores = scores[scores["dataset"] == "abalone"].assign(dataset="own", speedup=1000.0)
    scores = pd.concat([scores, custom_scores])
    means = sorted(
        stats.gmean(cells["speedup"])
        for _, cells in scores.query("method == 'stride'").groupby("dataset")
    )
    row = tables.build_headline(scores).values.set_index("method").loc["stride"]
    assert [row["slowest_speedup"], row["median_speedup"]] == pytest.approx(means[:2])


def test_ratio_to_a_peer_is_paired_by_seed(scores):
    seconds = scores.query("dataset == 'abalone'").pivot(index="seed", columns="method")["seconds"]
    row = (
        tables.build_peer_comparison(scores)
        .values.set_index(["dataset", "peer"])
        .loc["abalone", "woodelf"]
    )
    assert row["speedup"] == pytest.approx(stats.gmean(seconds["woodelf"] / seconds["stride"]))
    assert row["stride_seconds"] == pytest.approx(stats.gmean(seconds["stride"]))


def test_times_divide_to_the_speedup_with_student_interval(scores):
    table = tables.build_table1(scores)
    row, formatted = table.values.iloc[0], table.formatted.iloc[0]
    speedup = float(formatted["Speed-up to attributions"].split()[0])
    assert float(formatted["TreeSHAP (s)"]) / float(
        formatted["Time to attributions (s)"]
    ) == pytest.approx(speedup, rel=0.02)
    cells = scores.query("dataset == 'diabetes' and method == 'stride'")
    interval = np.exp(stats.ttest_1samp(np.log(cells["speedup"]), 0).confidence_interval())
    assert [row["speedup_low"], row["speedup_high"]] == pytest.approx(interval)
    headline_row = tables.build_headline(cells).values.iloc[0]
    assert [
        headline_row["median_speedup_low"],
        headline_row["median_speedup_high"],
    ] == pytest.approx(interval)


def test_undefined_score_is_not_averaged_away(scores):
    scores.loc[1, "r2"] = np.nan
    assert tables.build_table3(scores).formatted.loc[0, "R²"] == "–"
    assert np.isnan(tables.build_headline(scores).values.loc[0, "r2"])


@pytest.mark.parametrize("name", tables.TABLE_BUILDERS)
@pytest.mark.parametrize(
    ("column", "value"), [("same_cpu", False), ("same_speed", False), ("disturbed", True)]
)
def test_every_table_marks_a_ratio_across_conditions(scores, tmp_path, name, column, value):
    assert "†" not in render_markdown(scores, name, tmp_path)
    scores.loc[1, column] = value
    marked = [line for line in render_markdown(scores, name, tmp_path).splitlines() if "†" in line]
    assert len(marked) == (3 if name == "peers" else 2)  # stride is in the row of both peers
    assert marked[-1].startswith("†")


@pytest.mark.parametrize("name", tables.TABLE_BUILDERS)
def test_every_table_names_the_peer_versions(scores, tmp_path, name):
    assert "shap 1.2, woodelf-explainer 3.4" in render_markdown(scores, name, tmp_path)


@pytest.mark.parametrize("name", tables.TABLE_BUILDERS)
def test_every_table_is_written_without_a_stride_method(scores, tmp_path, name):
    assert "Model: " in render_markdown(scores[scores["kind"] != "stride"], name, tmp_path)


def test_paper_figures_are_compared_with_the_second_clock(scores):
    scores["forest"] = '{"max_depth": 6}'
    headline = tables.build_headline(scores).values.set_index("method")
    first, second = headline["median_speedup"], headline["with_components_median_speedup"]
    assert second["stride"] == pytest.approx(first["stride"] / 4)
    assert second["the paper's Table 1"] == pytest.approx((2.6 + 3.0) / 2)
    assert np.isnan([first["the paper's Table 1"], second["woodelf"]]).all()
    row = tables.build_paper_comparison(scores).formatted.iloc[0]
    expected = tables.build_table1(scores).formatted.iloc[0]["Speed-up with components"].split()[0]
    assert row["Speed-up with components"] == f"3.0 / {expected}"


def test_paper_figures_reproduce_its_means():
    means = paper.FIGURES.drop(paper.SUBSET).mean()
    assert [means["r2"], means["spearman_total"]] == pytest.approx([0.950, 0.822], abs=5e-4)


def test_user_text_is_escaped_in_every_format(tmp_path):
    paths = [tmp_path / f"table.{suffix}" for suffix in ("csv", "md", "html", "tex")]
    write_table(paths, pd.DataFrame({"name": ["=1|<i>"], "value": [-1.5]}), title="<t>")
    csv, markdown, html, latex = (path.read_text() for path in paths)
    assert "'=1|<i>,-1.5" in csv
    assert r"=1\|\<i>" in markdown
    assert "<i>" not in html
    assert "<t>" not in html
    assert r"=1\textbar{}\textless{}i\textgreater{} & -1.5" in latex


def test_scores_of_constant_or_undefined_values_are_undefined():
    values = np.arange(6.0).reshape(2, 3)
    assert np.isnan(compute_r2(np.ones(3), np.ones(3)))
    assert np.isnan(compute_spearman(values, values * [1, 1, np.nan]))
    assert compute_spearman(values, -values[:, ::-1]) == -1
