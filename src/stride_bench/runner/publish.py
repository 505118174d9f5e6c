"""Copy results to results/published/, with the provenance records of all their ancestors.

The grid is replaced, and so is each study among the results. Other studies, and the other models'
grids, stay as they were published.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stride_bench.runner.lineage import LineageNode, LocalLineage, PublishedLineage
from stride_bench.runner.paths import (
    CELLS_PREFIX,
    MANIFEST_DIRECTORY,
    PUBLISHED_DIRECTORY,
    get_published_path,
)
from stride_bench.runner.provenance import Record, inspect_file
from stride_bench.runner.timing import is_marked
from stride_bench.runner.validation import find_invalid_inputs, refuse_results

MAX_FILE_BYTES = 500_000
RECORDS_PER_PART = 1500
GRID_SCORES = "results/grid/scores.parquet"
README_HEADER = """# Published results

Written by `snakemake publish`. `scores.parquet` has a row for each data set, seed and method,
and `provenance/` the record of every file behind these results, for `stride-bench audit FILE`.
"""


def publish_results(files: list[str]) -> None:
    # Records go into the manifest, and an HTML table duplicates the Markdown one.
    files = [
        file
        for file in files
        if not Path(file).name.startswith(".")
        and not (file.endswith(".html") and f"{file.removesuffix('.html')}.md" in files)
    ]
    nodes = LocalLineage().trace_inputs(files)
    states = {
        node.path: inspect_file(Path(node.path)) for node in nodes if node.status != "external"
    }
    if errors := find_invalid_inputs(states, {}) or _find_marked_timings(nodes):
        refuse_results(errors)

    staging_directory = PUBLISHED_DIRECTORY.with_name(".published.tmp")
    shutil.rmtree(staging_directory, ignore_errors=True)
    for node in nodes:
        if node.path in files:
            source, node.path = node.path, get_published_path(node.path).as_posix()
            destination = staging_directory / Path(node.path).relative_to(PUBLISHED_DIRECTORY)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)
    nodes += _copy_retained_results(staging_directory)
    _write_manifest(staging_directory / MANIFEST_DIRECTORY, nodes)
    (staging_directory / "README.md").write_text(_format_readme(staging_directory), "utf-8")

    for path in staging_directory.rglob("*"):
        if path.stat().st_size > MAX_FILE_BYTES:
            name = path.relative_to(staging_directory)
            sys.exit(f"Nothing was published, because {name} exceeds {MAX_FILE_BYTES:,} bytes.")
    shutil.rmtree(PUBLISHED_DIRECTORY, ignore_errors=True)
    staging_directory.rename(PUBLISHED_DIRECTORY)
    print(f"Copied {len(files)} files to {PUBLISHED_DIRECTORY}/")


def _find_marked_timings(nodes: list[LineageNode]) -> dict[str, str]:
    """Map each result that has to be timed again to the reason."""
    errors = {}
    scores = pd.read_parquet(GRID_SCORES)
    for row in scores[is_marked(scores)].itertuples():
        cell = f"{CELLS_PREFIX}{row.dataset}/{row.seed}"
        errors[f"{cell}/treeshap.parquet"] = "it is the reference of a marked speed-up"
        errors[f"{cell}/{row.method}.parquet"] = "its speed-up is marked"
    for node in nodes:
        if node.record and node.record["notes"].get("disturbed"):
            errors[node.record["path"]] = "a timing met CPU contention in every run"
    return errors


def _copy_retained_results(staging_directory: Path) -> list[LineageNode]:
    """Copy the published directories that are not replaced. Returns their lineage."""
    lineage, retained_files = PublishedLineage(), []
    for directory in (*PUBLISHED_DIRECTORY.glob("studies/*"), *PUBLISHED_DIRECTORY.glob("models")):
        destination = staging_directory / directory.relative_to(PUBLISHED_DIRECTORY)
        if not destination.exists():
            shutil.copytree(directory, destination)
            retained_files += _list_published_files(lineage, directory)
    return lineage.trace_inputs(retained_files)


def _list_published_files(lineage: PublishedLineage, directory: Path) -> list[str]:
    """For PUBLISHED_DIRECTORY itself, list only the grid's files."""
    paths = [path for path in lineage.manifest if Path(path).is_relative_to(directory)]
    return [p for p in paths if directory != PUBLISHED_DIRECTORY or Path(p).parent == directory]


def _write_manifest(directory: Path, nodes: list[LineageNode]) -> None:
    # `upstream` repeats what the ancestors' own entries hold.
    records = {
        (node.path, node.sha256): {k: v for k, v in node.record.items() if k != "upstream"}
        for node in nodes
        if node.record
    }
    rows = [
        {"path": path, "sha256": sha256, "record": json.dumps(record)}
        for (path, sha256), record in records.items()
    ]
    directory.mkdir()
    for index, start in enumerate(range(0, len(rows), RECORDS_PER_PART)):
        table = pa.Table.from_pylist(rows[start : start + RECORDS_PER_PART])
        path = directory / f"{index}.parquet"
        pq.write_table(table, path, compression="zstd", use_dictionary=False)


def _format_readme(directory: Path) -> str:
    """List the commits, machine and libraries of the grid and of each study."""
    lineage = PublishedLineage(directory)
    studies = sorted(path.relative_to(directory) for path in directory.glob("studies/*"))
    sections = [README_HEADER]
    for title, path in {"The grid": Path(), **{f"`{path}/`": path for path in studies}}.items():
        nodes = lineage.trace_inputs(_list_published_files(lineage, PUBLISHED_DIRECTORY / path))
        sections.append(f"## {title}\n\n{_format_origin([n.record for n in nodes if n.record])}")
    return "\n".join(sections)


def _format_origin(records: list[Record]) -> str:
    versions = [pair for record in records for pair in record["versions"].items()]
    values_by_name = {
        "Commits": {_format_commit(record["code"]) for record in records},
        "Dates": {record["started"][:10] for record in records},
        "CPU": {record["machine"]["cpu"] for record in records},
        "BLAS": {blas for record in records for blas in record["machine"]["blas"]},
        "Python": {record["machine"]["python"] for record in records},
        "Libraries": {f"{library} {version}" for library, version in versions if version},
    }
    return "".join(f"- {name}: {', '.join(sorted(v))}\n" for name, v in values_by_name.items())


def _format_commit(code: Record) -> str:
    return (code["commit"] or "none")[:10] + " with uncommitted changes" * bool(code["dirty"])


if __name__ == "__main__":
    publish_results(sys.argv[1:])
