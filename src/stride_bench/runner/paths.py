"""Well-known directories, and the portable form of a path in a provenance record."""

from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[2]
RESULTS_PREFIX = "results/"
CELLS_PREFIX = "results/cells/"
EXTERNAL_PREFIX = "external:"
PUBLISHED_DIRECTORY = Path("results/published")
MANIFEST_DIRECTORY = "provenance"  # inside a published directory


def make_portable(path: Path) -> str:
    """Return `path` relative to the working directory, or only its name if it is outside."""
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    is_external = path.is_absolute() or ".." in path.parts
    return EXTERNAL_PREFIX + path.name if is_external else path.as_posix()


def get_sidecar_path(path: Path) -> Path | None:
    """Return the file that holds the record of `path`. A Parquet file holds its own record."""
    return None if path.suffix == ".parquet" else path.with_name(f".{path.name}.json")


def get_published_path(path: str) -> Path:
    """Return the path to which `publish` copies a result."""
    return PUBLISHED_DIRECTORY / path.removeprefix(RESULTS_PREFIX).removeprefix("grid/")
