"""Convert a `Posterior` to the named arrays of a saved file and back, without pickle."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

_STRENGTH = {"ard_weight": "strength"}
_STRENGTH_AND_SHARES = _STRENGTH | {"probabilities": "shares"}
_STATE_KEYS = {
    "inducing_points": "anchors",
    "variance_factor": "reducer",
    "lack_of_fit": "misfits",
    "centering_variances": "centring",
}
# The file format, which must not change with the code. It maps each stored class name to the class,
# and to the stored key of each field whose name differs from it. No other class is instantiated.
_STORED_CLASSES: dict[str, tuple[str, dict[str, str]]] = {
    "Posterior": ("decomposition.Posterior", {"target_mean": "centre", "target_std": "spread"}),
    "Conditioned": ("posterior_state.PosteriorState", _STATE_KEYS),
    "Misfit": ("posterior_state.LackOfFit", {}),
    "PooledEffects": ("pooled_effects.PooledEffects", {}),
    "PolynomialBasis": ("basis.PolynomialBasis", {}),
    "CategoryBasis": ("basis.CategoryBasis", {}),
    "Transform": ("input_transform.Transform", {"transformed_values": "scores"}),
    "AdditiveKernel": ("additive_kernel.AdditiveKernel", {}),
    "SquaredExponential": ("feature_kernels.RBFKernel", _STRENGTH),
    "EmpiricalSquaredExponential": ("feature_kernels.EmpiricalRBFKernel", _STRENGTH_AND_SHARES),
    "Binary": ("feature_kernels.BinaryKernel", _STRENGTH | {"probability": "share"}),
    "Categorical": ("feature_kernels.CategoricalKernel", _STRENGTH_AND_SHARES),
    "SometimesMissing": ("feature_kernels.MissingAwareKernel", {}),
}
_STORED_NAMES = {path.partition(".")[2]: name for name, (path, _) in _STORED_CLASSES.items()}
# Older files lack these keys. Only their fields may take a default value.
_OPTIONAL_KEYS = ("slope", "shrinkage", "misfits", "centring", "pooled")


def pack_value(value: Any, path: str) -> dict[str, NDArray[Any]]:
    """Flatten nested dataclasses and sequences to arrays whose keys start with `path`.

    The array at `path` holds a dataclass's stored name, a sequence's length, or else the value.
    """
    children: dict[Any, Any] = {}
    if is_dataclass(value):
        stored_name = _STORED_NAMES[type(value).__name__]
        head, keys = np.array(stored_name), _get_class_and_keys(stored_name)[1]
        children = {key: getattr(value, name) for name, key in keys.items()}
    elif isinstance(value, list | tuple):
        head, children = np.array(len(value)), dict(enumerate(value))
    else:
        head = np.array("None") if value is None else np.asarray(value, np.float64)
    arrays = {path: head}
    for key, child in children.items():
        arrays |= pack_value(child, f"{path}.{key}")
    return arrays


def unpack_value(arrays: Arrays, path: str) -> Any:
    """Invert `pack_value`. Raises ValueError for a missing key, or a key that maps to no field."""
    unread = dict(arrays)
    value = _pop_value(unread, path)
    if unread:
        raise ValueError(f"Invalid Posterior: {min(unread)} must not be present.")
    return value


def _pop_value(arrays: dict[str, NDArray[Any]], path: str) -> Any:
    """Build the value at `path`, and remove its keys from `arrays`."""
    if (head := arrays.pop(path, None)) is None:
        raise ValueError(f"Invalid Posterior: {path} must be present.")
    if head.dtype.kind == "f":
        return head if head.ndim else float(head)
    if head.dtype.kind == "i" and not head.ndim and head >= 0:
        return [_pop_value(arrays, f"{path}.{index}") for index in range(int(head))]
    if str(head) == "None":
        return None
    if str(head) not in _STORED_CLASSES:
        raise ValueError(f"Invalid Posterior: {path} must be floats, a length or a class name.")
    stored_class, keys = _get_class_and_keys(str(head))
    omitted = [key for key in _OPTIONAL_KEYS if f"{path}.{key}" not in arrays]
    paths = {name: f"{path}.{key}" for name, key in keys.items() if key not in omitted}
    return stored_class(**{name: _pop_value(arrays, paths[name]) for name in paths})


def _get_class_and_keys(stored_name: str) -> tuple[type, dict[str, str]]:
    """Return the class with this stored name, and the stored key of each of its fields."""
    class_path, keys = _STORED_CLASSES[stored_name]
    stored_class = resolve_name(f"{__package__}.{class_path.replace('.', ':')}")
    names = (field.name for field in fields(stored_class))
    return stored_class, {name: keys.get(name, name) for name in names}
