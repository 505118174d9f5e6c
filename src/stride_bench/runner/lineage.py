"""Traverse the inputs of a result, and verify each file against its provenance record."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from stride_bench.runner.code import find_code_changes
from stride_bench.runner.paths import (
    EXTERNAL_PREFIX,
    MANIFEST_DIRECTORY,
    PUBLISHED_DIRECTORY,
    RESULTS_PREFIX,
    get_published_path,
)
from stride_bench.runner.provenance import Record, inspect_file


@dataclass
class LineageNode:
    """A file, with the hash that its consumer recorded.

    `status` is ok, missing, changed or stale. A file that cannot be hashed is external or recorded.
    """

    path: str
    sha256: str | None
    depth: int
    record: Record | None = None
    status: str = "ok"
    reasons: list[str] = field(default_factory=list)

    @property
    def is_invalid(self) -> bool:
        return self.status in ("missing", "changed", "stale")


class Lineage(ABC):
    """A store of results and their records."""

    working_directory: Path

    def trace_inputs(
        self, paths: Iterable[str], should_follow: Callable[[str], bool] = lambda path: True
    ) -> list[LineageNode]:
        """Return the files at the portable `paths` and all their ancestors, depth first."""
        nodes: dict[tuple[str, str | None], LineageNode] = {}

        def visit_file(path: str, expected_hash: str | None, depth: int) -> None:
            if (path, expected_hash) in nodes:
                return
            node = nodes[path, expected_hash] = LineageNode(path, expected_hash, depth)
            self.verify_node(node)
            for source in node.record["inputs"] if node.record else ():
                if should_follow(source["path"]):
                    visit_file(source["path"], source["sha256"], depth + 1)

        for path in paths:
            visit_file(path, None, 0)
        return list(nodes.values())

    @abstractmethod
    def verify_node(self, node: LineageNode) -> None:
        """Set the node's record and status."""


class LocalLineage(Lineage):
    """A run's results/ directory, or a copy of it under any name.

    `moved_files` maps the portable path of a file that was copied out of it to its location.
    """

    def __init__(
        self, directory: Path = Path(RESULTS_PREFIX), moved_files: dict[str, Path] | None = None
    ) -> None:
        self.directory, self.working_directory = directory, directory.parent
        self._moved_files = moved_files or {}

    def locate_file(self, path: str) -> Path:
        if path in self._moved_files:
            return self._moved_files[path]
        if path.startswith(RESULTS_PREFIX):
            return self.directory / path.removeprefix(RESULTS_PREFIX)
        return self.working_directory / path

    def verify_node(self, node: LineageNode) -> None:
        if node.path.startswith(EXTERNAL_PREFIX):
            node.status, node.reasons = "external", ["outside the working directory, so not hashed"]
            return
        state = inspect_file(self.locate_file(node.path))
        node.record, node.sha256 = state.record, node.sha256 or state.sha256
        is_custom_data = node.depth > 0 and not node.path.startswith(RESULTS_PREFIX)
        if state.sha256 is None:
            node.status, node.reasons = "missing", ["there is no such file"]
        elif not is_custom_data and (error := state.get_integrity_error(node.path)):
            node.status, node.reasons = "changed", [error]
        elif state.sha256 != node.sha256:
            node.status, node.reasons = "changed", [f"its sha256 is now {state.sha256}"]
        elif node.record and (changes := find_code_changes(node.record, self.working_directory)):
            node.status, node.reasons = "stale", changes


class PublishedLineage(Lineage):
    """A published directory, whose manifest has the hash and record of each ancestor of a result.

    Intermediate files are not published, so only their manifest entries are verified. A path can
    have several entries, because the grid and the studies may come from different runs.
    """

    def __init__(self, directory: Path = PUBLISHED_DIRECTORY) -> None:
        self.directory, self.working_directory = directory, directory.parent.parent
        self.manifest: dict[str, dict[str, str]] = {}  # path -> sha256 -> record as JSON
        for part in sorted((directory / MANIFEST_DIRECTORY).glob("*.parquet")):
            for row in pq.ParquetFile(part).read().to_pylist():
                self.manifest.setdefault(row["path"], {})[row["sha256"]] = row["record"]

    def verify_node(self, node: LineageNode) -> None:
        published_path = get_published_path(node.path).as_posix()
        if node.sha256 in self.manifest.get(published_path, {}):
            node.path = published_path
        records = self.manifest.get(node.path, {})
        node.sha256 = node.sha256 or next(iter(records), None)
        if node.sha256 is None or node.sha256 not in records:
            node.status = "changed" if node.path.startswith(RESULTS_PREFIX) else "external"
            node.reasons = ["it is not in the published records"]
            return
        node.record = json.loads(records[node.sha256])
        if not Path(node.path).is_relative_to(PUBLISHED_DIRECTORY):
            node.status = "recorded"
            return
        state = inspect_file(self.directory / Path(node.path).relative_to(PUBLISHED_DIRECTORY))
        if state.sha256 is None:
            node.status, node.reasons = "missing", ["there is no such file"]
        elif state.sha256 != node.sha256:
            node.status, node.reasons = "changed", ["it is not the file that was published"]
