"""Let `pickle` import the modules that pickles of versions 0.1.0 and 0.2.0 name.

Those pickles hold internal objects. Each is loaded as a `LegacyObject` that only stores its
attributes, which `storage.legacy_pickles` then converts to the saved file format.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

# Each name stands for that module, and for every module below it.
_REMOVED_MODULES = tuple(
    f"stride_anova.{name}."
    for name in (
        *("api", "kernel", "labels", "results", "support", "surrogate", "trees"),
        *("models.adapter", "models.libraries", "models.model", "models.outputs", "models.trees"),
        *("oak.additive", "oak.conditioning", "oak.kernels", "oak.posterior", "oak.sobol"),
        *("oak.transform", "table.arrays", "table.features", "table.foreign", "table.frames"),
        *("table.groups", "table.labels", "table.rows"),
    )
)
_PUBLIC_CLASSES = ("Explanation", "OAKClassifier", "OAKRegressor", "Stride")


class LegacyObject:
    """Stands in for an instance, a named tuple or a function of a removed module."""

    def __new__(cls, *arguments: Any) -> Self:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        for attributes in state if isinstance(state, tuple) else [state]:  # a tuple if with slots
            vars(self).update(attributes or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ("predict", "margin"):  # the only bound methods that were pickled
            raise AttributeError(name)
        return LegacyObject


@cache
def _get_legacy_attribute(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    if name in _PUBLIC_CLASSES:
        return getattr(sys.modules["stride_anova"], name)
    return type(name, (LegacyObject,), {})


class LegacyModuleFinder:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_removed = f"{name}.".startswith(_REMOVED_MODULES)
        return ModuleSpec(name, self, is_package=True) if is_removed else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _get_legacy_attribute
