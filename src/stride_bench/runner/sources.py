"""Find the source files and packages that a job's code imports, without running that code."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from stride_bench.runner.hashing import parse_source
from stride_bench.runner.paths import EXTERNAL_PREFIX, SOURCE_ROOT, make_portable

LIBRARY = "stride_anova"
# These modules move and describe results but compute none, so they are in no digest.
_INFRASTRUCTURE_MODULES = {
    "stride_bench.datasets.download",
    *(
        f"stride_bench.runner.{name}"
        for name in ("hashing", "job", "machine", "paths", "provenance", "sources", "versions")
    ),
}
# An explainer imports these packages, but fitting and explaining never call them.
_NON_ENGINE_PACKAGES = tuple(f"{LIBRARY}.{name}." for name in ("analyses", "storage", "io"))
# A job that imports the library only from these files calls none of those packages.
_ENGINE_IMPORTERS = {
    SOURCE_ROOT / "stride_bench" / name for name in ("methods/stride.py", "runner/formats.py")
}
_INSTALL_DIRECTORIES = [
    Path(directory).resolve()
    for directory in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
]


class Dependencies(NamedTuple):
    """Source files by their name in provenance records, and the packages that they import."""

    sources: dict[str, Path]
    packages: list[str]


@cache
def find_dependencies(*entry_points: str | Path) -> Dependencies:
    """Follow imports from `entry_points`, which are module names or paths of the user's files."""
    custom_files = [entry.resolve() for entry in entry_points if isinstance(entry, Path)]
    search_path = (SOURCE_ROOT, *(path.parent for path in custom_files))
    modules = [entry for entry in entry_points if isinstance(entry, str)]
    if unknown := [name for name in modules if _find_module_file(name, search_path) is None]:
        raise ModuleNotFoundError(f"a rule names the module {unknown[0]}, which is not under src/")
    modules += [path.stem for path in custom_files if path.suffix == ".py"]

    files, packages = _traverse_imports(modules, search_path, excluded=_NON_ENGINE_PACKAGES)
    library_importers = {
        path
        for name, path in files.items()
        if not _is_in_library(name) and any(map(_is_in_library, _list_imports(name, path)))
    }
    if library_importers - _ENGINE_IMPORTERS:
        files, packages = _traverse_imports(modules, search_path, excluded=())
    sources = {get_source_name(path): path for path in (*files.values(), *custom_files)}
    return Dependencies(dict(sorted(sources.items())), sorted(packages - sys.stdlib_module_names))


def find_public_source(name: str) -> Path:
    """Return the source file that defines a public name of the library, such as `Stride`."""
    path = _find_module_file(_map_public_names()[f"{LIBRARY}.{name}"], (SOURCE_ROOT,))
    assert path is not None
    return path


def get_source_name(path: Path) -> str:
    """Return the name of a source file in provenance records."""
    if path.is_relative_to(SOURCE_ROOT):
        return path.relative_to(SOURCE_ROOT).as_posix()
    name = make_portable(path)
    is_external = name.startswith(EXTERNAL_PREFIX)
    return f"{EXTERNAL_PREFIX}{path.parent.name}/{path.name}" if is_external else f"./{name}"


def locate_source(name: str, working_directory: Path) -> Path | None:
    """Invert `get_source_name`. Returns None for a file outside the working directory."""
    if name.startswith(EXTERNAL_PREFIX):
        return None
    return working_directory / name if name.startswith("./") else SOURCE_ROOT / name


def is_local_source(path: Path) -> bool:
    """Whether a file is outside the installed packages, so that no version number describes it."""
    return not any(path.resolve().is_relative_to(directory) for directory in _INSTALL_DIRECTORIES)


def _is_in_library(module: str) -> bool:
    return module.partition(".")[0] == LIBRARY


def _traverse_imports(
    modules: list[str], search_path: tuple[Path, ...], excluded: tuple[str, ...]
) -> tuple[dict[str, Path], set[str]]:
    files: dict[str, Path] = {}
    packages, visited, stack = set(), set(_INFRASTRUCTURE_MODULES), list(modules)
    while stack:
        name = stack.pop()
        if name in visited or f"{name}.".startswith(excluded):
            continue
        visited.add(name)
        if path := _find_module_file(name, search_path):
            files[name] = path
            stack += _list_imports(name, path)
        elif "." not in name:
            packages.add(name)
        if "." in name:
            stack.append(name.rpartition(".")[0])
    return files, packages


@cache
def _find_module_file(module: str, search_path: tuple[Path, ...]) -> Path | None:
    parts = module.split(".")
    for directory in (*search_path, *_find_local_directories(parts[0])):
        stem = directory.joinpath(*parts)
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                return path.resolve()
    return None


@cache
def _find_local_directories(package: str) -> list[Path]:
    """Return the parent directories of a package from PYTHONPATH or an editable install."""
    if package in sys.stdlib_module_names or package == "__main__":
        return []
    if (spec := find_spec(package)) is None:
        return []
    locations = map(Path, spec.submodule_search_locations or [spec.origin or ""])
    return [location.parent for location in locations if is_local_source(location)]


@cache
def _list_imports(module: str, path: Path) -> list[str]:
    tree = parse_source(path)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    names = list(_iterate_imported_names(tree.body, package))
    if LIBRARY in names and not _is_in_library(module):
        # After `import stride_anova as sa`, an attribute such as `sa.explain` imports its module.
        aliases = {
            alias.asname or alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.Import)
            for alias in node.names
            if alias.name == LIBRARY
        }
        names += [
            f"{LIBRARY}.{node.attr}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases
        ]
    return [_map_public_names().get(name, name) for name in names]


def _iterate_imported_names(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """Yield every dotted name that is imported at run time, including inside functions."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            if base := ".".join(filter(None, [*parents, node.module])):
                yield base
                yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _iterate_imported_names(node.orelse, package)
        elif not isinstance(node, ast.expr):
            yield from _iterate_imported_names(ast.iter_child_nodes(node), package)


@cache
def _map_public_names() -> dict[str, str]:
    """Map each name that the library imports lazily to the module that defines it."""
    return {
        f"{LIBRARY}.{alias.name}": node.module
        for node in ast.walk(parse_source(SOURCE_ROOT / LIBRARY / "__init__.py"))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
        if node.module.startswith(f"{LIBRARY}.")
    }
