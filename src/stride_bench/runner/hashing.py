"""Hashes of files, and digests of code that ignore comments, docstrings and formatting."""

import ast
import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any


def hash_file(path: Path, byte_count: int | None = None) -> str:
    """Return the SHA-256 of a file, or of its first `byte_count` bytes."""
    hasher = hashlib.sha256()
    remaining_bytes = path.stat().st_size if byte_count is None else byte_count
    with path.open("rb") as file:
        while block := file.read(min(remaining_bytes, 1 << 20)):
            hasher.update(block)
            remaining_bytes -= len(block)
    return hasher.hexdigest()


def hash_sources(
    sources: Mapping[str, Path], hash_source: Callable[[Path], str] = hash_file
) -> str:
    """Return one hash of the names and the bytes of source files."""
    lines = (
        f"{name} {hash_source(path) if path.is_file() else 'missing'}\n"
        for name, path in sorted(sources.items())
    )
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def compute_digest(sources: Mapping[str, Path]) -> str:
    """Return one hash of the names and the syntax trees of source files."""
    return hash_sources(sources, hash_syntax_tree)


@cache
def hash_syntax_tree(path: Path) -> str:
    """A file that is not Python source is hashed by its bytes."""
    if path.suffix != ".py":
        return hash_file(path)
    return hashlib.sha256(repr(_normalize_node(parse_source(path))).encode()).hexdigest()


@cache
def parse_source(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes(), path)


def _normalize_node(node: Any) -> Any:
    """Convert a syntax tree to nested lists. `ast.dump` differs between Python versions."""
    if isinstance(node, list):
        return [_normalize_node(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _normalize_node(value)) for name, value in ast.iter_fields(node))
    return [type(node).__name__, *(field for field in fields if field[1])]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
