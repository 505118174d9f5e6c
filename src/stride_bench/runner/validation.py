"""Refuse an input that was edited, copied, or made by other code or settings."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, NoReturn

from stride_bench.runner.code import find_code_changes
from stride_bench.runner.paths import RESULTS_PREFIX
from stride_bench.runner.provenance import FileState, Record

MAX_LISTED_ERRORS = 10
# Maps a glob pattern to settings that the record of each matching input must contain.
ExpectedSettings = Mapping[str, Mapping[str, Any]]


def find_invalid_inputs(
    inputs: Mapping[str, FileState], expected_settings: ExpectedSettings
) -> dict[str, str]:
    """Map the portable path of each invalid result among `inputs` to the reason."""
    results = {path: state for path, state in inputs.items() if path.startswith(RESULTS_PREFIX)}
    errors = {path: error for path in results if (error := results[path].get_integrity_error(path))}
    intact_hashes = {path: state.sha256 for path, state in inputs.items() if path not in errors}
    for path, state in results.items():
        if path not in errors and state.record:
            mismatches = _find_mismatches(state.record, intact_hashes, expected_settings)
            if mismatch := next(mismatches, None):
                errors[path] = mismatch
    return errors


def collect_upstream_code(inputs: Iterable[FileState]) -> list[Record]:
    """Return the distinct code behind `inputs`, so that a consumer need not read older files."""
    records = [state.record for state in inputs if state.record]
    ancestors = [entry for record in records for entry in (record, *record.get("upstream", []))]
    by_digest = {entry["code"]["digest"]: entry for entry in ancestors}
    return [{"code": entry["code"], "versions": entry["versions"]} for entry in by_digest.values()]


def refuse_results(errors: Mapping[str, str]) -> NoReturn:
    """Exit with the reasons, and with the command that remakes these results and resumes."""
    lines = [f"  {path}: {reason}" for path, reason in errors.items()]
    if len(lines) > MAX_LISTED_ERRORS:
        lines[MAX_LISTED_ERRORS:] = [f"  ... and {len(lines) - MAX_LISTED_ERRORS:,} more"]
    command = f"{os.environ['STRIDE_RERUN_COMMAND']} --forcerun {shlex.join(errors)}"
    sys.exit("\n".join(["These results cannot be used:", *lines, "To remake them, run:", command]))


def _find_mismatches(
    record: Record, hashes: Mapping[str, str | None], expected_settings: ExpectedSettings
) -> Iterator[str]:
    yield from find_code_changes(record)
    for ancestor in record.get("upstream", []):
        yield from (f"for one of its inputs, {change}" for change in find_code_changes(ancestor))
    for pattern, settings in expected_settings.items():
        if PurePath(record["path"]).match(pattern):
            for name, expected in settings.items():
                if record["settings"].get(name) != expected:
                    yield f"its setting `{name}` differs from the configuration"
    for source in record["inputs"]:
        if hashes.get(source["path"], source["sha256"]) != source["sha256"]:
            yield f"it was made from another {source['path']}"
