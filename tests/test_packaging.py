"""Install and run the library outside the checkout, with no package index and no writable home."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("packaging")

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = {
    *("pooch", "shap", "skops", "snakemake", "striders", "tabulate", "tenacity", "woodelf"),
    *("hypothesis", "lightgbm", "polars", "pytest", "stride_bench", "xgboost"),
}
SMOKE_TEST = """
import importlib, json, pkgutil, runpy, sys
import numpy as np, pandas as pd
import stride_anova as sa

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
explainer = sa.Stride(lambda X: 3 * X["a"] - X["b"], max_order=2, probes=50).fit(X)
explainer.save("explainer")
error = sa.load("explainer").explain(X).attributions - (X - X.mean()) * [3, -1]
for module in pkgutil.walk_packages(sa.__path__, "stride_anova."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

X.assign(y=3 * X["a"]).to_csv("rows.csv", index=False)
sys.argv = [sys.argv[1], "explain", "rows.csv", "--predictions", "y", "--out", "out"]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as exit_request:
    assert not exit_request.code
report = {"file": sa.__file__, "error": error.abs().max(axis=None), "modules": list(sys.modules)}
print(json.dumps(report))
"""


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def install_package(source, target):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    run_command(*pip, "install", *offline, "--target", target, source)
    return target


def run_smoke_test(site, directory, **variables):
    """Run SMOKE_TEST with -S, which skips the editable install, so that it imports from `site`."""
    (directory / "file").touch()
    environment = {
        "PYTHONPATH": os.pathsep.join(
            [str(site), *map(sysconfig.get_path, ("purelib", "platlib"))]
        ),
        "HOME": str(directory / "file" / "home"),  # no user can create this
        "OMP_NUM_THREADS": "1",
        **variables,
    }
    command = [sys.executable, "-S", "-c", SMOKE_TEST, site / "bin" / "stride-anova"]
    report = json.loads(run_command(*command, cwd=directory, env=environment).splitlines()[-1])
    assert Path(report["file"]).is_relative_to(site)
    assert report["error"] < 0.05
    assert any((directory / "out").glob("*.html"))
    assert not EXTRAS & set(report["modules"])


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {p.relative_to(directory): p.read_bytes() for p in paths if "__pycache__" not in p.parts}


@pytest.fixture
def source(tmp_path):
    """Return a copy of the build inputs, including uncommitted changes."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def test_wheel_runs_read_only_without_home_directory(source, tmp_path):
    run_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source
    )
    site = install_package(next((tmp_path / "dist").glob("*.whl")), tmp_path / "site")
    assert read_files(site / "stride_anova") == read_files(source / "src" / "stride_anova")
    # root ignores permissions, so a regular file blocks each cache directory instead.
    for package in list(site.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    before = sorted(site.rglob("*"))
    run_smoke_test(site, tmp_path)
    assert sorted(site.rglob("*")) == before


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_url_installs_and_runs(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}  # no user config
    for command in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        run_command(*git, *command, env=environment)
    site = install_package(f"git+{source.as_uri()}", tmp_path / "site")
    assert read_files(site / "stride_anova") == read_files(source / "src" / "stride_anova")
    run_smoke_test(
        site, tmp_path, NUMBA_DISABLE_JIT="1"
    )  # the wheel's test compiles these same files
