"""Load a built-in or custom adapter, and validate its result."""

import sys
from collections.abc import Collection
from functools import cache
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from stride_bench.methods import Explained
from stride_bench.runner.paths import SOURCE_ROOT
from stride_bench.runner.sources import is_local_source

GAMES = ("marginals", "interventional", "path")
_INITIAL_MODULES = set(sys.modules)


@cache
def load_adapter(source: str | Path) -> ModuleType:
    """Import a module by name, or a user's file, which can import modules from its directory."""
    if isinstance(source, str):
        return import_module(source)
    sys.path.insert(0, str(source.parent))
    sys.dont_write_bytecode = True  # Python's cache can miss an edit made within the same second
    spec = util.spec_from_file_location(source.stem, source)
    assert spec and spec.loader
    module = sys.modules[source.stem] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "explain", None)):
        sys.exit(f"{source} must define explain(model, rows, *, seed).")
    return module


def validate_result(result: object, rows: pd.DataFrame) -> Explained:
    """Return an adapter's result, with its attributions as an array in the order of the columns."""
    explained = result if isinstance(result, Explained) else Explained(result)
    values = explained.attributions
    if isinstance(values, pd.DataFrame) and set(values.columns) == set(rows.columns):
        values = values[rows.columns]
    if np.shape(values) != rows.shape:
        sys.exit(f"explain returned the shape {np.shape(values)}, expected {rows.shape}.")
    if not np.isfinite(values := np.asarray(values, dtype=float)).all():
        sys.exit("explain returned attributions that are NaN or infinite.")
    if explained.game not in GAMES:
        sys.exit(f"explain returned game={explained.game!r}, expected one of {GAMES}.")
    return explained._replace(attributions=values)


def reject_untracked_imports(tracked_files: Collection[Path]) -> None:
    """Exit if a local module was imported that static analysis missed, and no digest covers."""
    for name in sys.modules.keys() - _INITIAL_MODULES:
        path = Path(vars(sys.modules[name]).get("__file__") or "").resolve()
        is_custom = path.suffix == ".py" and path.is_file() and not path.is_relative_to(SOURCE_ROOT)
        if is_custom and is_local_source(path) and path not in tracked_files:
            sys.exit(f"The method imports {path}: list that file under its `depends_on`.")
