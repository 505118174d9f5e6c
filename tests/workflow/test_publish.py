import shutil
from pathlib import Path

import pandas as pd
import pytest

from stride_bench.runner.lineage import PublishedLineage

pytestmark = pytest.mark.xdist_group("grid")

PUBLISHED = Path(__file__).parents[2] / "results/published"
STUDY_RULES = """
rule count_bytes:
    input: data="results/data/abalone.parquet"
    output: **add_sidecars(size="results/studies/count/bytes.txt")
    log: "results/logs/count.log"
    params: **get_job_params("stride_bench.studies.count")
    shell: JOB_COMMAND

rule count:
    input: rules.count_bytes.output
"""


def read_files(directory, pattern):
    paths = (path for path in directory.glob(pattern) if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_publish_refuses_marks_then_replaces_only_the_grid_and_the_listed_study(editable_run):
    run = editable_run
    module = "def run(job):\n    job.output('size').write_text('1')\n"
    (run.directory / "src/stride_bench/studies/count.py").write_text(module)
    (run.directory / "workflow/rules/studies/count.smk").write_text(STUDY_RULES)
    published = shutil.copytree(PUBLISHED, run.results / "published")

    output = run.run_snakemake("publish", should_succeed=False, studies=["count"])
    cell = "results/cells/abalone/2"
    assert f"--forcerun {cell}/treeshap.parquet {cell}/occlusion.parquet\n" in output
    assert read_files(published, "**/*") == read_files(PUBLISHED, "**/*")

    run.run_suggested_command(output)
    assert set(pd.read_parquet(published / "scores.parquet")["dataset"]) == {"abalone"}
    assert (published / "studies/count/bytes.txt").read_text() == "1"
    for pattern in ("studies/oak/*", "studies/california/*", "models/**/*"):
        assert read_files(published, pattern) == read_files(PUBLISHED, pattern) != {}
    assert max(map(len, read_files(published, "**/*").values())) < 500_000
    records = "".join(pd.read_parquet(published / "provenance")["record"])
    assert str(run.directory.parent.parent) not in records
    assert "woodelf" in (published / "README.md").read_text().split("`studies/scaling/`")[1]
    assert "Worse: 0" in run.run_cli("compare")

    # A fresh clone has only the published directory.
    for directory in (run.directory / ".snakemake", *set(run.results.iterdir()) - {published}):
        shutil.rmtree(directory)
    names = [*read_files(published, "*.parquet"), *read_files(published, "studies/*/*")]
    nodes = PublishedLineage(published).trace_inputs(f"results/published/{n}" for n in names)
    assert {node.status for node in nodes} == {"ok", "recorded"}
    assert "The code has not changed" in run.run_cli("audit", "results/published/table1.md")
    assert "published at http://" in run.run_cli("audit", "abalone", "1")

    with (run.directory / "src/stride_bench/grid/score.py").open("a") as file:
        file.write("EDITED = 1\n")
    (published / "table3.md").write_text("edited")
    assert "The code has changed" in run.run_cli("audit", "results/published/table1.md")
    output = run.run_cli("audit", "results/published/table3.md", should_succeed=False)
    assert output.startswith("CHANGED: results/published/table3.md")
    assert run.count_planned_jobs("publish")["train"] == 2
