"""What import-linter cannot check: private names, and the effects of an import."""

import ast
import subprocess
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def collect_private_names(path):
    """Return the private names that a file defines, and those that it uses."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else node.attr
            (defined if isinstance(node.ctx, ast.Store) else used).add(name)
    return set(filter(is_private, defined)), set(filter(is_private, used))


def test_private_names_are_used_only_in_defining_module():
    names = {path: collect_private_names(path) for path in SOURCE_DIRECTORY.rglob("*.py")}
    all_defined = set().union(*(defined for defined, _ in names.values()))
    imported = {path: (used - defined) & all_defined for path, (defined, used) in names.items()}
    assert not {path: violations for path, violations in imported.items() if violations}


def test_importing_the_library_allocates_no_large_block():
    script = (
        "import tracemalloc, numba, pandas, scipy.linalg, scipy.sparse, scipy.special\n"
        "tracemalloc.start()\n"
        "from stride_anova import Stride\n"
        "current, peak = tracemalloc.get_traced_memory()\n"
        "print(peak - current)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 3 * 2**20
