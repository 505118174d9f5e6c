"""The argument of a module's `run(job)`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    """`inputs` and `outputs` map each of the rule's file names to its paths.

    Entries of `notes` are stored in the provenance record. `sources` maps the name of each of the
    job's source files to its path.
    """

    settings: dict[str, Any]
    inputs: dict[str, list[Path]]
    outputs: dict[str, list[Path]]
    notes: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, Path] = field(default_factory=dict)

    def input(self, name: str) -> Path:
        """Return the single input path under `name`."""
        (path,) = self.inputs[name]
        return path

    def output(self, name: str) -> Path:
        """Return the single output path under `name`."""
        (path,) = self.outputs[name]
        return path
