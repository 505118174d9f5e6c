"""The installed versions of the libraries that jobs import."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata

# `packages_distributions` takes most of a second, so the benchmark's own cases are listed.
_DISTRIBUTIONS = {
    "interpret": "interpret-core",
    "sklearn": "scikit-learn",
    "woodelf": "woodelf-explainer",
    "yaml": "pyyaml",
}


def find_distribution(package: str, search_metadata: bool = False) -> str:
    """Return the name of the distribution that provides an imported package."""
    if search_metadata and package not in _DISTRIBUTIONS and get_version(package) is None:
        return metadata.packages_distributions().get(package, [package])[0]
    return _DISTRIBUTIONS.get(package, package)


def get_versions(libraries: Iterable[str]) -> dict[str, str | None]:
    return {library: get_version(library) for library in libraries}


@cache
def get_version(library: str) -> str | None:
    for name in (library, f"{library}-cpu"):  # XGBoost has a second distribution without CUDA
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def describe_versions(*libraries: str) -> str:
    """Return a table note with the installed version of each library."""
    versions = [f"{name} {version}" for name, version in get_versions(libraries).items() if version]
    return f"Peer versions: {', '.join(versions)}."
