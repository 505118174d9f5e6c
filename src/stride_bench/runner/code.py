"""Identify the code that a job runs, and compare it with the code in a provenance record."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from stride_bench.runner.hashing import compute_digest, hash_sources
from stride_bench.runner.sources import find_dependencies, locate_source
from stride_bench.runner.versions import find_distribution, get_versions

CODE_CHANGED = "its code has changed"


class Code(NamedTuple):
    """`digest` covers the syntax trees of `sources`, and `sha256` their bytes.

    Equal bytes imply equal digests, which saves parsing the sources again in each job.
    """

    sources: dict[str, Path]
    digest: str
    sha256: str
    versions: dict[str, str | None]


@cache
def identify_code(*entry_points: str | Path, excluded: tuple[str, ...] = ()) -> Code:
    """`excluded` lists prefixes of source names that the job imports but never runs."""
    sources, packages = find_dependencies(*entry_points)
    sources = {name: path for name, path in sources.items() if not name.startswith(excluded)}
    has_custom_code = any(isinstance(entry, Path) for entry in entry_points)
    versions = get_versions(find_distribution(package, has_custom_code) for package in packages)
    return Code(sources, compute_digest(sources), hash_sources(sources), versions)


def find_code_changes(record: Mapping[str, Any], working_directory: Path = Path()) -> list[str]:
    """List how the current sources and libraries differ from those in a provenance record."""
    code = record["code"]
    is_current = _is_current(
        tuple(code["files"]), code["digest"], code.get("sha256"), working_directory.absolute()
    )
    changes = [] if is_current else [CODE_CHANGED]
    for library, version in get_versions(record["versions"]).items():
        if version != record["versions"][library]:
            changes.append(f"{library} was {record['versions'][library]} and is now {version}")
    return changes


@cache
def _is_current(
    names: tuple[str, ...], digest: str, sha256: str | None, working_directory: Path
) -> bool:
    """Code with a source outside the working directory cannot be checked, and counts as current."""
    sources = {name: path for name in names if (path := locate_source(name, working_directory))}
    is_external = len(sources) < len(names)
    return is_external or hash_sources(sources) == sha256 or compute_digest(sources) == digest
