import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
STARTUP_SCRIPT = ROOT / "tests/workflow/startup/sitecustomize.py"
# Imported by every job, so that the machine's load marks no timing. While the file `slow-machine`
# exists, the calibration takes twice as long for the method `occlusion` on seed 2.
MOCK_CLOCKS = """
import itertools, os, sys, time

is_slow = os.path.exists("slow-machine") and '"seed": 2, "method": "occ' in str(sys.orig_argv)
time.process_time = time.perf_counter
time.thread_time = itertools.count(step=2 if is_slow else 1).__next__
"""


@dataclass
class Workflow:
    """The real workflow, run in `directory`. It contacts no publisher unless a test enables it."""

    directory: Path
    config: dict = field(default_factory=dict)
    checkout: Path = ROOT
    variables: dict = field(default_factory=dict)

    @property
    def results(self):
        return self.directory / "results"

    @property
    def environment(self):
        directories = self.checkout / "src", self.directory / "mocks", STARTUP_SCRIPT.parent
        python_path = os.pathsep.join(map(str, directories))
        return {**os.environ, "PYTHONPATH": python_path, **self.variables}

    def run_snakemake(self, *arguments, should_succeed=True, **overrides):
        """Keywords override the configuration. Returns stdout and stderr."""
        return self._run_command(self._build_command(*arguments, **overrides), should_succeed)

    def start_snakemake(self, *arguments, **popen_options):
        return subprocess.Popen(
            self._build_command(*arguments),
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **popen_options,
        )

    def run_cli(self, *arguments, should_succeed=True):
        command = [sys.executable, "-m", "stride_bench.cli", *arguments]
        return self._run_command(command, should_succeed)

    def run_suggested_command(self, output):
        """Run the last Snakemake command that `output` tells the user to run."""
        command = re.findall(r"^\s*(\S+/snakemake .*)$", output, re.MULTILINE)[-1]
        return self._run_command(shlex.split(command), should_succeed=True)

    def count_planned_jobs(self, *arguments, **overrides):
        """Return the number of jobs of each rule in a dry run, without the target rule."""
        output = self.run_snakemake(*arguments, "--dry-run", "--quiet", "rules", **overrides)
        counts = dict(re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE))
        ignored = ("total", "all", *arguments[:1])
        return {rule: int(count) for rule, count in counts.items() if rule not in ignored}

    def wait_until_exists(self, pattern, process):
        while not any(self.results.glob(pattern)):
            assert process.poll() is None, f"the run ended before {pattern} existed"
            time.sleep(0.002)

    def _build_command(self, *arguments, **overrides):
        content = json.dumps({"download": {"publishers": False}} | self.config | overrides)
        config_path = self.directory / f"config-{hashlib.sha256(content.encode()).hexdigest()}.json"
        if not config_path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            config_path.write_text(content)
        return [
            *(sys.executable, "-m", "snakemake", *arguments, "--cores", "2"),
            *("--snakefile", str(self.checkout / "Snakefile"), "--configfile", str(config_path)),
        ]

    def _run_command(self, command, should_succeed):
        process = subprocess.run(
            command,
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (process.returncode == 0) == should_succeed, process.stdout[-6000:]
        return process.stdout


def make_checkout(directory, content, urls=(), **catalog_entry):
    """Copy the workflow, with a catalog in which abalone.data has `content` and `urls`."""
    shutil.copytree(ROOT / "workflow", directory / "workflow")
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(ROOT / name, directory)
    for name in ("src", "envs", "profiles"):
        (directory / name).symlink_to(ROOT / name)
    path = directory / "workflow/catalog.yaml"
    catalog = yaml.safe_load(path.read_text())
    for file in catalog["files"].values():
        file.update(urls=[], archive=None)
    sha256 = hashlib.sha256(content).hexdigest()
    catalog["files"]["abalone.data"].update(sha256=sha256, urls=list(urls), **catalog_entry)
    path.write_text(yaml.safe_dump(catalog))
    return directory


@pytest.fixture(scope="session")
def abalone():
    """Synthetic rows in the layout of abalone.data."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(size=(400, 7)).round(3)
    rings = (5 + 9 * sizes[:, 0] + 6 * sizes[:, 1] * sizes[:, 2] + 2 * sizes[:, 3]).astype(int)
    rows = zip(rng.choice(list("MFI"), 400), *sizes.T, rings, strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


@pytest.fixture
def make_download_workflow(tmp_path, abalone):
    """Make a workflow whose only publishers are the given URLs."""

    def make_workflow(urls=(), **catalog_entry):
        checkout = make_checkout(tmp_path / "run", abalone, urls, **catalog_entry)
        download = {"attempts": 2, "backoff_seconds": 0.01, "timeout_seconds": 1}
        return Workflow(checkout, {"download": download}, checkout, {"STRIDE_MIRROR": ""})

    return make_workflow


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, abalone):
    """A small grid with a variant and a custom method. Tests must not change it.

    While it trains, a dry run with another `max_depth` starts in the same directory.
    """
    mirror = tmp_path_factory.mktemp("mirror")
    (mirror / "abalone.data").write_bytes(abalone)
    directory = tmp_path_factory.mktemp("finished")
    make_checkout(directory, abalone, ["http://127.0.0.1:1/abalone.data"])
    (directory / "mocks").mkdir()
    (directory / "mocks/sitecustomize.py").write_text(STARTUP_SCRIPT.read_text() + MOCK_CLOCKS)
    (directory / "custom").mkdir()
    shutil.copy(ROOT / "docs/examples/occlusion.py", directory / "custom")
    (directory / "custom/method.py").write_text("from occlusion import explain\n")
    config = {
        "datasets": ["abalone"],
        "seeds": [1, 2],
        "forest": {"n_estimators": 5},
        "methods": ["stride"],
        "variants": {"order": {"method": "kernel", "max_order": [2], "probes": 0}},
        "own_methods": {"occlusion": {"path": "custom/method.py", "options": {"draws": 2}}},
        "studies": [],
        "mirror": str(mirror),
    }
    workflow = Workflow(directory, config, directory)
    (directory / "slow-machine").touch()
    # The memory limit runs the training jobs one at a time, so the dry run precedes the second.
    process = workflow.start_snakemake("--resources", "mem_mb=1000")
    workflow.wait_until_exists("logs/train/abalone/*.log", process)
    workflow.run_snakemake("--dry-run", "--config", "forest={max_depth: 2}")
    assert process.wait() == 0, [log.read_text() for log in workflow.results.rglob("*.log")]
    (directory / "slow-machine").unlink()
    return workflow


@pytest.fixture
def copied_run(finished_run, tmp_path):
    """A copy of the finished run that a test may change."""
    directory = shutil.copytree(finished_run.directory, tmp_path / "copy", symlinks=True)
    return replace(finished_run, directory=directory, checkout=directory, variables={})


@pytest.fixture
def editable_run(copied_run):
    """The copied run, with its own copy of the source code."""
    (copied_run.directory / "src").unlink()
    shutil.copytree(ROOT / "src", copied_run.directory / "src")
    return copied_run


@pytest.fixture
def workflow(tmp_path):
    return Workflow(tmp_path / "run")
