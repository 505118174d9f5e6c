"""Snakemake's own commands behave on this workflow as on any other."""

import pickle
import re

import pytest

pytestmark = pytest.mark.xdist_group("grid")

SUMMARY_JOBS = {"score": 1, "aggregate": 1, "tables": 1, "plots": 1}


def list_results(run):
    paths = (path.relative_to(run.directory) for path in run.results.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if "logs" not in path.parts}


def test_concurrent_dry_run_does_not_change_training(finished_run):
    for seed in (1, 2):
        path = finished_run.results / f"cells/abalone/{seed}/forest.pickle"
        forest = pickle.loads(path.read_bytes())
        assert (len(forest.estimators_), forest.max_depth, forest.random_state) == (5, 6, seed)


def test_dry_run_writes_nothing(copied_run):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in copied_run.results.rglob("*")}

    expected = get_modification_times()
    assert copied_run.count_planned_jobs(forest={"max_depth": 2})["train"] == 2
    assert get_modification_times() == expected


def test_summary_lists_every_result_as_up_to_date(finished_run):
    rows = re.findall(r"^(results/\S+)\t.*\t(.*)$", finished_run.run_snakemake("--summary"), re.M)
    assert dict(rows) == dict.fromkeys(list_results(finished_run), "no update")


def test_delete_all_output_deletes_every_result(copied_run):
    assert len(list_results(copied_run)) > 50
    copied_run.run_snakemake("--delete-all-output")
    assert not list_results(copied_run)


def test_dag_connects_each_timed_job_to_its_training_jobs(finished_run):
    dot = finished_run.run_snakemake("--dag", "dot")
    rules = dict(re.findall(r'^\t(\d+)\[label = "(\w+)', dot, re.MULTILINE))
    edges = [(rules[a], rules[b]) for a, b in re.findall(r"^\t(\d+) -> (\d+)", dot, re.MULTILINE)]
    assert [edges.count(("train", rule)) for rule in ("treeshap", "peer", "stride")] == [2, 2, 4]


def test_forcerun_plans_the_rule_and_its_consumers(finished_run):
    planned = finished_run.count_planned_jobs("all", "--forcerun", "stride")
    assert planned == {"stride": 2, **SUMMARY_JOBS}


def test_until_stops_at_the_rule(workflow):
    planned = workflow.count_planned_jobs("quick", "--until", "treeshap")
    assert planned == {"prepare": 2, "train": 6, "treeshap": 6}


def test_cell_results_are_targets(workflow):
    targets = [f"results/cells/diabetes/11/{name}.parquet" for name in ("treeshap", "stride")]
    planned = workflow.count_planned_jobs(*targets)
    assert planned == {"prepare": 1, "train": 3, "treeshap": 1, "stride_quick": 1}


def test_scheduler_does_not_poll_while_a_job_runs(workflow):
    targets = [f"results/data/{name}.parquet" for name in ("diabetes", "breast_cancer")]
    output = workflow.run_snakemake(*targets, "--resources", "mem_mb=1000", "--verbose")
    assert output.count("Resources before job selection") == 2


def test_report_is_self_contained_and_has_captions(copied_run):
    copied_run.run_snakemake("--report", "report.html")
    page = (copied_run.directory / "report.html").read_text()
    for expected in ("table3.html", "speedup.png", "black bar is the paper"):
        assert expected in page
    assert not re.search(r'<(script|link|img)[^>]+(src|href)="https?:', page)


def test_lint_reports_nothing(workflow):
    assert "good condition" in workflow.run_snakemake("--lint")


def test_default_target_is_the_paper_grid(workflow):
    planned = workflow.count_planned_jobs(studies=[])
    assert [planned[rule] for rule in ("prepare", "train", "treeshap")] == [10, 100, 100]
    assert [planned[rule] for rule in ("stride", "stride_quick", "stride_remaining")] == [24, 6, 6]
    assert "peer" not in planned


def test_every_study_declares_the_sidecars_that_it_reads_and_writes(workflow):
    studies = [path.stem for path in workflow.checkout.glob("workflow/rules/studies/*.smk")]
    output = workflow.run_snakemake(*studies, "--dry-run", datasets=["diabetes"], seeds=[1])
    jobs = re.findall(r"^    (?:input|output): (.*)$", output, re.MULTILINE)
    assert len(jobs) > 100
    for paths in (job.split(", ") for job in jobs):
        results = [path for path in paths if "/." not in path and not path.endswith(".parquet")]
        assert {re.sub(r"([^/]+)$", r".\1.json", path) for path in results} <= set(paths)
