"""Split a tabular model into orthogonal components, and get Shapley values from them."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stride_anova._utils.version import VERSION
from stride_anova.storage.legacy_modules import LegacyModuleFinder

if TYPE_CHECKING:
    from stride_anova import plots
    from stride_anova.comparison import compare
    from stride_anova.explainer import Stride, explain
    from stride_anova.explanation import Explanation
    from stride_anova.loading import load
    from stride_anova.oak import OAKClassifier, OAKRegressor

__version__ = VERSION
__all__ = [
    "Explanation",
    "OAKClassifier",
    "OAKRegressor",
    "Stride",
    "compare",
    "explain",
    "load",
    "plots",
]

# Loaded on first use: numba, scikit-learn and matplotlib each take longer to import than most fits.
_MODULE_BY_NAME = {
    "Explanation": "explanation",
    "OAKClassifier": "oak",
    "OAKRegressor": "oak",
    "Stride": "explainer",
    "compare": "comparison",
    "explain": "explainer",
    "load": "loading",
    "plots": "plots",
}
sys.meta_path.append(LegacyModuleFinder())


def create_instance(cls: str | type) -> Any:
    """Create an empty instance of a class, or of a public class by name. Pickles call this."""
    return object.__new__(__getattr__(cls) if isinstance(cls, str) else cls)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_BY_NAME[name]}")
    return module if name == _MODULE_BY_NAME[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
