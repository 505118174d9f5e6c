import os
import resource
import shutil
import signal

import pandas as pd
import pytest

from stride_bench.runner.provenance import inspect_file
from stride_bench.runner.recompute import TIMING_COLUMNS

pytestmark = pytest.mark.xdist_group("grid")

CELL = "cells/abalone/1"


def read_untimed_scores(run):
    scores = pd.read_parquet(run.results / CELL / "scores.parquet")
    return scores.loc[:, ~scores.columns.str.match(TIMING_COLUMNS)]


def test_run_killed_in_successive_stages_resumes_to_equal_results(copied_run, finished_run):
    run, target = copied_run, f"results/{CELL}/scores.parquet"
    shutil.rmtree(run.results / "cells")
    run.config = run.config | {"seeds": [1], "variants": {}, "own_methods": {}}
    for temporary_directory in (f"{CELL}/.forest.*.tmp-*", f"{CELL}/.stride.*.tmp-*"):
        process = run.start_snakemake(target, start_new_session=True)
        run.wait_until_exists(temporary_directory, process)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        assert all(inspect_file(path).is_intact for path in (run.results / CELL).glob("[!.]*"))
        run.run_snakemake(target, "--unlock")

    run.run_snakemake(target)
    run.run_cli("audit", target)
    assert not list(run.results.rglob("*.tmp-*"))
    pd.testing.assert_frame_equal(read_untimed_scores(run), read_untimed_scores(finished_run)[:2])


def test_failed_write_leaves_no_result(copied_run):
    def limit_file_size():  # a write past the limit fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))

    shutil.rmtree(copied_run.results / CELL)
    process = copied_run.start_snakemake(f"results/{CELL}/rows.parquet", preexec_fn=limit_file_size)
    assert process.wait() != 0
    assert "File too large" in (copied_run.results / "logs/train/abalone/1.log").read_text()
    assert not list((copied_run.results / CELL).glob("*"))


def test_failed_download_stops_only_its_dataset_and_prints_a_command_without_it(copied_run):
    shutil.rmtree(copied_run.results / "grid")
    (copied_run.results / CELL / "scores.parquet").unlink()
    arguments = "--config", "datasets=[wine_red,abalone]", "seeds=[1,2]"
    output = copied_run.run_snakemake(*arguments, should_succeed=False, seeds=[3])
    assert (copied_run.results / CELL / "scores.parquet").exists()
    assert not list(copied_run.results.glob("grid/*"))

    copied_run.run_suggested_command(output.splitlines()[-1])
    scores = pd.read_parquet(copied_run.results / "grid/scores.parquet")
    assert (set(scores["dataset"]), set(scores["seed"])) == ({"abalone"}, {1, 2})
