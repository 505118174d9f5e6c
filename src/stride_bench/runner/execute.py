"""Validate a job's inputs, call its module, and write each output with its provenance record."""

import gc
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any

from stride_bench.runner import timing
from stride_bench.runner.hashing import compute_digest, hash_sources
from stride_bench.runner.job import Job
from stride_bench.runner.machine import describe_checkout, describe_machine, get_peak_megabytes
from stride_bench.runner.paths import SOURCE_ROOT, make_portable
from stride_bench.runner.provenance import Record, attach_record, inspect_file
from stride_bench.runner.sources import get_source_name
from stride_bench.runner.validation import (
    collect_upstream_code,
    find_invalid_inputs,
    refuse_results,
)
from stride_bench.runner.versions import get_versions


def execute_job(spec: dict[str, Any], files: dict[str, Any], threads: int) -> None:
    """`spec` and `files` are the params that `get_job_params` in workflow/rules/jobs.smk builds."""
    inputs, outputs = (
        {name: list(map(Path, paths)) for name, paths in files[kind].items()}
        for kind in ("inputs", "outputs")
    )
    states = {path: inspect_file(path) for paths in inputs.values() for path in paths}
    portable_states = {make_portable(path): state for path, state in states.items()}
    if errors := find_invalid_inputs(portable_states, spec["expected_settings"]):
        refuse_results(errors)
    inputs.pop("lineage", None)  # these files are validated, but the module does not read them

    sources = {get_source_name(SOURCE_ROOT / path): SOURCE_ROOT / path for path in files["sources"]}
    sha256 = hash_sources(sources)
    # The sources may have been edited since Snakemake computed the digest.
    digest = spec["digest"] if sha256 == files["sources_sha256"] else compute_digest(sources)
    job_record = {
        "module": spec["module"],
        "code": {"digest": digest, "sha256": sha256, "files": list(sources), **describe_checkout()},
        "versions": get_versions(spec["versions"]),
    }
    module = import_module(spec["module"])
    gc.freeze()
    gc.enable()
    whole_job = Job(spec["settings"], inputs, outputs, sources=sources)
    for job in _split_by_cell(whole_job) if spec["per_cell"] else [whole_job]:
        named_inputs = [(name, path) for name, paths in job.inputs.items() for path in paths]
        input_record = {
            "inputs": [
                {"name": name, "path": make_portable(path), "sha256": states[path].sha256}
                for name, path in named_inputs
            ],
            "upstream": collect_upstream_code(states[path] for _, path in named_inputs),
        }
        _run_module(module, job, job_record | input_record, threads)


def _split_by_cell(batch: Job) -> Iterator[Job]:
    """Yield one job for each cell directory of a batch. The directory's name is the seed."""
    for directory in dict.fromkeys(path.parent for path in _list_outputs(batch)):
        inputs, outputs = (
            {name: [p for p in paths if p.parent == directory] for name, paths in files.items()}
            for files in (batch.inputs, batch.outputs)
        )
        settings = batch.settings | {"seed": int(directory.name)}
        yield Job(settings, inputs, outputs, sources=batch.sources)


def _run_module(module: ModuleType, job: Job, record: Record, threads: int) -> None:
    """The module writes to a temporary directory, so an interrupted job leaves no partial file."""
    outputs = _list_outputs(job)
    print(f"Making {', '.join(map(str, outputs))}", flush=True)
    started, start_time = datetime.now(UTC), time.perf_counter()
    directory = _make_temporary_directory(outputs[0])
    try:
        temporary_outputs = {
            name: [directory / path.name for path in paths] for name, paths in job.outputs.items()
        }
        timing.contended_timings.clear()
        module.run(replace(job, outputs=temporary_outputs))
        record = record | {
            "settings": job.settings,
            "outputs": {name: list(map(make_portable, p)) for name, p in job.outputs.items()},
            "notes": job.notes | ({"disturbed": True} if timing.contended_timings else {}),
            "machine": {**describe_machine(), "threads": threads},
            "started": started.isoformat(timespec="milliseconds"),
            "seconds": round(time.perf_counter() - start_time, 3),
            "peak_mb": get_peak_megabytes(),
        }
        renames = [pair for p in outputs for pair in attach_record(directory / p.name, p, record)]
        for source, destination in renames:
            source.replace(destination)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _list_outputs(job: Job) -> list[Path]:
    return [path for paths in job.outputs.values() for path in paths]


def _make_temporary_directory(output: Path) -> Path:
    """Also delete the temporary directories that killed jobs left for this output."""
    prefix = f".{output.name}.tmp-"
    output.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in output.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    return Path(mkdtemp(prefix=prefix, dir=output.parent))
