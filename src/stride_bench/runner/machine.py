"""Describe the machine, the process and the git checkout for provenance records."""

import platform
import resource
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from stride_bench.runner.paths import SOURCE_ROOT


def describe_checkout() -> dict[str, Any]:
    """Return the commit and whether a file outside results/ differs. None outside git."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch"]
    try:
        lines = subprocess.check_output(
            [*command, "--", ".", ":!results"],
            cwd=SOURCE_ROOT.parent,
            stderr=subprocess.DEVNULL,
            text=True,
        ).splitlines()
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "dirty": None}
    return {"commit": lines[0].split()[-1], "dirty": any(line[0] != "#" for line in lines)}


@cache
def describe_machine() -> dict[str, Any]:
    blas_libraries = {
        f"{pool['internal_api']} {pool['version']} {pool.get('architecture', '')}".strip()
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return {
        "cpu": _get_cpu_model(),
        "blas": sorted(blas_libraries),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def get_peak_megabytes() -> int:
    """Return the peak resident memory of this process."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6)


def _get_cpu_model() -> str:
    if platform.system() == "Darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    entries = (line.partition(":") for line in first_cpu.split("\n"))
    fields = {key.strip(): value.strip() for key, _, value in entries}
    # Virtual machines give several CPU generations the same name, and Arm CPUs have no name.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    model_numbers = "/".join(fields[key] for key in keys if key in fields)
    return f"{fields.get('model name', platform.machine())} ({model_numbers})"
