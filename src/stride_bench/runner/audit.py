"""Find the lineage of a result, and format it for `stride-bench audit`."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from stride_bench.runner.code import CODE_CHANGED, find_code_changes
from stride_bench.runner.lineage import Lineage, LineageNode, LocalLineage, PublishedLineage
from stride_bench.runner.paths import (
    CELLS_PREFIX,
    MANIFEST_DIRECTORY,
    PUBLISHED_DIRECTORY,
    RESULTS_PREFIX,
)
from stride_bench.runner.provenance import read_record
from stride_bench.runner.validation import MAX_LISTED_ERRORS

# Maps the path of each recomputed file to the columns that differ.
Differences = dict[str, list[str]]


def trace_file(file: Path) -> tuple[Lineage, list[LineageNode]]:
    """Trace a file within the published directory or results directory that contains it."""
    file = file.resolve()
    lineage: Lineage
    for directory in file.parents:
        if any((directory / MANIFEST_DIRECTORY).glob("*.parquet")):
            lineage = PublishedLineage(directory)
            path = (PUBLISHED_DIRECTORY / file.relative_to(directory)).as_posix()
            return lineage, lineage.trace_inputs([path])
    for directory in file.parents:
        has_results = (directory / "cells").is_dir() or (directory / "studies").is_dir()
        if has_results and (directory / "logs").is_dir():
            lineage = LocalLineage(directory)
            path = RESULTS_PREFIX + file.relative_to(directory).as_posix()
            return lineage, lineage.trace_inputs([path])

    # The file is outside any complete results directory, so only its record has its path.
    path = record["path"] if (record := read_record(file)) else file.name
    parts = Path(path.removeprefix(RESULTS_PREFIX)).parts
    if len(parts) > 1 and file.parts[-len(parts) :] == parts:
        lineage = LocalLineage(file.parents[len(parts) - 1])
    else:
        lineage = LocalLineage(moved_files={path: file})
    return lineage, lineage.trace_inputs([path])


def trace_cell(dataset: str, seed: int) -> tuple[Lineage, list[LineageNode]]:
    """Trace a cell from its row in Table 1, or from its scores if no table includes it.

    A cell that has not been run locally is looked up in the published results.
    """
    cell_prefix = f"{CELLS_PREFIX}{dataset}/{seed}/"
    start = cell_scores = f"{cell_prefix}scores.parquet"
    lineage: Lineage
    if Path(cell_prefix).is_dir():
        lineage = LocalLineage()
        for grid in ("quick", "grid"):
            record = read_record(Path(f"{RESULTS_PREFIX}{grid}/scores.parquet"))
            if record and cell_scores in [source["path"] for source in record["inputs"]]:
                start = f"{RESULTS_PREFIX}{grid}/table1.parquet"
    elif cell_scores in (published := PublishedLineage()).manifest:
        lineage, start = published, (PUBLISHED_DIRECTORY / "table1.parquet").as_posix()
    else:
        raise ValueError(
            f"neither {CELLS_PREFIX} nor {PUBLISHED_DIRECTORY}/ has {dataset} with seed {seed}"
        )
    return lineage, lineage.trace_inputs(
        [start], lambda path: path.startswith(cell_prefix) or not path.startswith(CELLS_PREFIX)
    )


def format_json(nodes: list[LineageNode], differences: Differences, is_valid: bool) -> str:
    report = {"ok": is_valid, "links": list(map(asdict, nodes)), "recomputed": differences}
    return json.dumps(report, indent=1)


def format_text(
    lineage: Lineage, nodes: list[LineageNode], differences: Differences, list_all: bool
) -> str:
    """List the invalid files, then every file if `list_all`, then a summary."""
    invalid = sorted((n for n in nodes if n.is_invalid), key=lambda node: node.status == "stale")
    lines = [f"{node.status.upper()}: {node.path} ({'; '.join(node.reasons)})" for node in invalid]
    if len(lines) > MAX_LISTED_ERRORS and not list_all:
        lines[MAX_LISTED_ERRORS:] = [
            f"... and {len(lines) - MAX_LISTED_ERRORS:,} more: see --chain"
        ]
    for node in nodes if list_all else ():
        indent = "  " * node.depth
        lines.append(f"{indent}{node.path}  [{node.status}]")
        lines += [f"{indent}  | {detail}" for detail in (*node.reasons, *_describe_node(node))]
    for path, columns in differences.items():
        outcome = f"DIFFERS in {', '.join(columns)}" if columns else "equal, except for timings"
        lines.append(f"recomputed {path}: {outcome}")
    return "\n".join([*lines, *_summarize_nodes(lineage, nodes)])


def _summarize_nodes(lineage: Lineage, nodes: list[LineageNode]) -> list[str]:
    lines = []
    if records := [node.record for node in nodes if node.record]:
        dates = sorted({record["started"][:10] for record in records})
        commits = {(record["code"]["commit"] or "none")[:10] for record in records}
        lines.append(
            f"Made {' to '.join(dict.fromkeys([dates[0], dates[-1]]))}, "
            f"at the commits {', '.join(sorted(commits))}."
        )
        if files := [Path(record["path"]).name for record in records if "urls" in record["notes"]]:
            lines.append(f"Downloads: {', '.join(files)}.")
        directory = lineage.working_directory
        changes = {change for record in records for change in find_code_changes(record, directory)}
        lines.append(f"The code has {'' if CODE_CHANGED in changes else 'not '}changed since.")
        if library_changes := sorted(changes - {CODE_CHANGED}):
            lines.append(f"Libraries: {'; '.join(library_changes)}.")
    if recorded_count := Counter(node.status for node in nodes)["recorded"]:
        lines.append(f"{recorded_count:,} intermediate files were checked by their records only.")
    invalid_count = sum(node.is_invalid for node in nodes)
    return [*lines, f"{len(nodes):,} files, {invalid_count:,} changed, missing or stale."]


def _describe_node(node: LineageNode) -> list[str]:
    details = [f"sha256 {node.sha256}"] if node.sha256 else []
    if not (record := node.record):
        return details
    code, machine, notes = record["code"], record["machine"], record["notes"]
    if "urls" in notes:
        details.append(f"fetched from {notes['source']} on {record['started'][:10]}")
        return [*details, *(f"published at {url}" for url in notes["urls"])]
    if notes.get("unseeded"):
        details.append("this method takes no seed, so --recompute skips it")
    if notes.get("disturbed"):
        details.append("a timing met CPU contention in every run")
    return [
        *details,
        f"{record['module']} {json.dumps(record['settings'])}",
        f"code {code['digest'][:12]}, commit {(code['commit'] or 'none')[:10]}"
        + " (dirty)" * bool(code["dirty"])
        + "".join(f", {name} {version}" for name, version in record["versions"].items()),
        f"{record['started']}, {record['seconds']} s, {machine['cpu']}, "
        f"threads {machine['threads']}",
    ]
