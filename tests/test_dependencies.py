"""Every package that the source imports is declared, and not only a transitive dependency."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Baseline libraries of the OAK studies, which are installed manually or in a separate environment.
UNMANAGED_PACKAGES = {"equinox", "gpjax", "interpret", "jax", "paramax"}


def parse_names(requirements):
    return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in requirements}


def find_third_party_imports(statements):
    modules = {a.name for node in statements if isinstance(node, ast.Import) for a in node.names}
    modules |= {node.module for node in statements if isinstance(node, ast.ImportFrom)}
    packages = {module.partition(".")[0] for module in modules}
    return (
        packages - sys.stdlib_module_names - {"stride_anova", "stride_bench"} - UNMANAGED_PACKAGES
    )


@pytest.mark.parametrize("package", ["stride_anova", "stride_bench"])
def test_imports_are_declared(package):
    """The library may import an extra only inside a function."""
    required, providers = parse_names(PROJECT["dependencies"]), packages_distributions()
    declared = required.union(*map(parse_names, PROJECT["optional-dependencies"].values()))
    undeclared = set()
    for path in (ROOT / "src" / package).rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        top_level = find_third_party_imports(tree.body) if package == "stride_anova" else set()
        for name in find_third_party_imports(list(ast.walk(tree))):
            allowed = required if name in top_level else declared
            if not parse_names(providers.get(name, [name])) & allowed:
                undeclared.add(name)
    assert not undeclared
