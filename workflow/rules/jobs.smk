"""The command, params, file declarations and resources that all rules share."""

import psutil

from stride_bench.grid.command import format_command
from stride_bench.runner.code import identify_code
from stride_bench.runner.paths import RESULTS_PREFIX, SOURCE_ROOT, get_sidecar_path

# The conda environment has the pins that `make install` selects for the running Python.
CONDA_ENV = f"{ROOT}/envs/{'conda' if sys.version_info < (3, 12) else 'conda-newest'}.yaml"
USES_CONDA = "CONDA" in {method.name for method in workflow.deployment_settings.deployment_method}

# Jobs run this checkout's source. Their interpreter is given by its full path, because the first
# one on the PATH depends on which environments the user has activated.
os.environ.update(STRIDE_PYTHON=sys.executable, STRIDE_SOURCE=str(ROOT / "src"))
shell.prefix('set -euo pipefail; export PYTHONPATH="$STRIDE_SOURCE${{PYTHONPATH:+:$PYTHONPATH}}"; ')
PYTHON = '"$CONDA_PREFIX/bin/python" -P' if USES_CONDA else '"$STRIDE_PYTHON" -P'
RUNNER_ARGUMENTS = "{params.spec:q} --threads {threads} <<< {params.files:q}"
RUNNER = f"{PYTHON} -m stride_bench.runner {RUNNER_ARGUMENTS}"
JOB_COMMAND = f"{RUNNER} > {{log:q}} 2>&1"

# A timed job takes every slot and any other job takes one, so a timed job runs alone.
SLOT_COUNT = 1000
MEMORY_MB = int(0.75 * psutil.virtual_memory().total / 1e6)
for resource, total in (("slots", SLOT_COUNT), ("mem_mb", MEMORY_MB)):
    if resource not in workflow.global_resources.keys():
        workflow.register_resource(resource, total)


onstart:
    # A job that refuses an input prints this command, with --forcerun for that input.
    targets = sorted(workflow.dag_settings.targets)
    os.environ.update(STRIDE_RERUN_COMMAND=format_command(workflow, targets, {}))
    # With its rate limiter, which no option disables, the scheduler runs once a second for each job
    # that has finished. After a hundred jobs it would keep a core busy during every timed job.
    workflow.scheduler.job_rate_limiter = None


def get_resources(mem_mb=800, minutes=10):
    """Return the resources of a job that may run concurrently with others."""
    return {"slots": 1, "mem_mb": mem_mb, "runtime": minutes}


def get_exclusive_resources(mem_mb=800, minutes=10):
    """Return the resources of a timed job, which has exclusive use of its machine or node."""
    return {**get_resources(mem_mb, minutes), "slots": SLOT_COUNT, "slurm_extra": "--exclusive"}


def get_job_params(
    module_name,
    settings={},
    *,
    plugins=(),
    excluded_sources=(),
    expected_settings={},
    per_cell=False,
):
    """Return the params with which JOB_COMMAND calls `run(job)` of a module.

    `job.settings` holds the wildcards and `settings`. `plugins` lists modules that the job imports
    by name or runs in a subprocess. `excluded_sources` and `expected_settings` are described in
    runner/code.py and runner/validation.py. With `per_cell`, `run` is called once for each seed.
    An argument, or a value of `settings`, may be a function of the wildcards.
    """

    def get_code(wildcards):
        entry_points = [evaluate_param(module_name, wildcards), *evaluate_param(plugins, wildcards)]
        return identify_code(*entry_points, excluded=evaluate_param(excluded_sources, wildcards))

    # Snakemake reruns the job when this param changes.
    def format_spec(wildcards):
        values = {key: int(value) if key == "seed" else value for key, value in wildcards.items()}
        for key, value in evaluate_param(settings, wildcards).items():
            values[key] = evaluate_param(value, wildcards)
        code = get_code(wildcards)
        spec = {
            "module": evaluate_param(module_name, wildcards),
            "digest": code.digest,
            "versions": code.versions,
            "settings": values,
            "expected_settings": evaluate_param(expected_settings, wildcards),
            "per_cell": per_cell,
        }
        return json.dumps(spec)

    # Snakemake does not track this param, because it takes `input` and `output`.
    def format_files(wildcards, input, output):
        code = get_code(wildcards)
        sources = [str(path).removeprefix(f"{SOURCE_ROOT}/") for path in code.sources.values()]
        files = {"inputs": list_files_by_name(input), "outputs": list_files_by_name(output)}
        return json.dumps(files | {"sources": sources, "sources_sha256": code.sha256})

    return {"spec": format_spec, "files": format_files}


def evaluate_param(value, wildcards):
    return value(wildcards) if callable(value) else value


def list_files_by_name(files):
    """The runner finds sidecars and source files by itself, so those two names are left out."""
    return {
        name: [str(value)] if isinstance(value, str) else list(map(str, value))
        for name, value in files.items()
        if name not in ("sidecars", "sources")
    }


def add_sidecars(**files):
    """Also declare the file that holds the provenance record of each result that is not Parquet."""
    paths = [path for paths in list_files_by_name(files).values() for path in paths]
    sidecars = (get_sidecar_path(Path(path)) for path in paths if path.startswith(RESULTS_PREFIX))
    return files | {"sidecars": [str(sidecar) for sidecar in sidecars if sidecar]}


def add_to_report(path, caption, category):
    """Mark an output for Snakemake's report. `caption` is relative to workflow/report/."""
    caption_path = str(ROOT / "workflow/report" / caption)
    return report(path, caption=caption_path, category=category, labels={"result": Path(path).stem})


def get_table_files(stem, caption, category):
    """Return a table's path in each format of `write_table`."""
    files = [f"{stem}.{suffix}" for suffix in ("parquet", "csv", "md", "tex")]
    return [*files, add_to_report(f"{stem}.html", caption, category)]
