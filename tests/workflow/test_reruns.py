import os

import pytest

pytestmark = pytest.mark.xdist_group("grid")

SUMMARY_JOBS = {"score": 1, "aggregate": 1, "tables": 1, "plots": 1}


def append_line(run, *patterns, line="EDITED = 1"):
    """Edit files and keep their modification times, as copying or unpacking can."""
    for pattern in patterns:
        paths = list(run.directory.glob(pattern))
        assert paths, pattern
        for path in paths:
            status = path.stat()
            path.write_text(f"{path.read_text()}\n{line}\n")
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_engine_edit_reruns_only_the_variants_that_run_the_code(editable_run):
    append_line(editable_run, "src/stride_anova/solvers/trees/cpu/*.py")
    assert editable_run.count_planned_jobs() == {"stride": 1, **SUMMARY_JOBS}
    append_line(editable_run, "src/stride_anova/solvers/kernel/*.py")
    assert editable_run.count_planned_jobs() == {"stride": 2, **SUMMARY_JOBS}


def test_comment_touch_and_new_mirror_rerun_nothing(editable_run):
    append_line(editable_run, "src/**/*.py", "custom/*.py", line="# A comment")
    for path in sorted(editable_run.directory.rglob("*"), reverse=True):
        if ".snakemake" not in path.parts:
            path.touch()
    assert editable_run.count_planned_jobs(mirror="elsewhere") == {}


def test_analysis_or_plot_edit_reruns_no_timed_job(editable_run):
    packages = ("analyses", "oak", "plots", "cli", "report", "storage", "io")
    modules = ("studies/*/*", "cli", "grid/plots")
    append_line(editable_run, *(f"src/stride_anova/{package}/*.py" for package in packages))
    append_line(editable_run, *(f"src/stride_bench/{module}.py" for module in modules))
    assert editable_run.count_planned_jobs() == {"plots": 1}


def test_custom_method_import_edit_and_new_shap_version_rerun_their_users(editable_run):
    append_line(editable_run, "custom/occlusion.py")
    assert editable_run.count_planned_jobs() == {"peer": 2, **SUMMARY_JOBS}
    metadata = editable_run.directory / "src/shap-99.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: shap\nVersion: 99\n")
    assert editable_run.count_planned_jobs() == {"peer": 2, "treeshap": 2, **SUMMARY_JOBS}


def test_new_seed_trains_only_its_own_cell(finished_run):
    per_cell_jobs = {"train": 1, "treeshap": 1, "peer": 1}
    planned = finished_run.count_planned_jobs(seeds=[1, 2, 3])
    assert planned == {**per_cell_jobs, "stride": 2, "reference": 1, **SUMMARY_JOBS}


def test_deleted_result_is_remade(copied_run):
    (copied_run.results / "cells/abalone/2/treeshap.parquet").unlink()
    assert copied_run.count_planned_jobs() == {"treeshap": 1, **SUMMARY_JOBS}
