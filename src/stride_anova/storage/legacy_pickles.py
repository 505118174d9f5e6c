"""Convert the objects in pickles of versions 0.1.0 and 0.2.0 to the state of file version 2.

Attributes are read under the names that those versions used, whatever the classes are called now.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from stride_anova.storage.archive import Arrays, Header
from stride_anova.storage.pickles import build_state
from stride_anova.table import Schema, as_table
from stride_anova.table.feature import label_to_json
from stride_anova.table.schema import dtype_to_json

_FEATURE_FIELDS = ("name", "columns", "kind", "levels", "timezone")
_TREE_FIELDS = {
    "cells": ("start", "edges", "is_absent_missing"),
    "ensemble": ("splits", "sets", "constant"),
    "marginals": ("feature", "start", "weights", "cell_start", "cells", "n_rows"),
}
_OAK_FIELDS = {
    *("fit", "transforms", "centre", "spread", "kernel", "anchors", "weights", "reducer", "noise"),
    *("shrinkage", "misfits", "centring", "features", "variance", "order_variances", "values"),
    *("scores", "slope", "strength", "nodes", "shares", "share", "observed", "missing"),
}
_REMOVED_ATTRIBUTES = {
    *("schema_", "decompositions_", "background_", "scale_", "fidelity_", "_naming"),
    *("noise_variance_", "posterior_", "transforms_"),
}
_RESULT_KEYS = {
    "attributions": "attributions",
    "known_output": "output",
    "known_reconstruction": "reconstruction",
    "standard_errors": "standard_errors",
    "stopped_short": "stopped_short",
}


def convert_explainer_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the current pickled state of an explainer or OAK estimator, given any version's."""
    if "decompositions_" in state:  # version 0.1.0, which pickled only `OAKRegressor`
        record = SimpleNamespace(
            schema=state["schema_"],
            decompositions={None: state["posterior_"]},
            reference=state["background_"],
            scale="prediction",
            fidelities={},
            reference_frame=None,
        )
        state = {**state, "fitted_": record, "n_copies_": 0}
    if isinstance(record := state.get("fitted_", {}), dict):
        return dict(state)
    header, arrays = _convert_decompositions(record.schema, record.decompositions)
    header["scale"] = record.scale
    header["fidelity"] = [record.fidelities.get(label) for label in record.decompositions]
    arrays["background"] = record.reference
    objects = _get_pandas_objects(record.schema) | {"background": record.reference_frame}
    attributes = {name: value for name, value in state.items() if name not in _REMOVED_ATTRIBUTES}
    return attributes | {"fitted_": build_state(header, arrays, objects, version=2)}


def convert_explanation_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the current pickled state of an explanation, given any version's."""
    if "parts" not in state:
        return state
    results, rows = state["parts"], vars(state["rows"])
    decompositions = {label: result.decomposition for label, result in results.items()}
    header, arrays = _convert_decompositions(state["schema"], decompositions)
    header |= {
        "scale": state["scale"],
        "baselines": [result.baseline for result in results.values()],
        "fidelities": [result.fidelity for result in results.values()],
        "unseen": [[row, list(values.items())] for row, values in rows["unseen"].items()],
    }
    arrays["rows"] = rows["_values"]
    if rows["_values"] is None:  # too large to have been copied
        table = vars(rows["_table"])
        X = next(table[name] for name in ("frame", "_frame", "_array") if name in table)
        arrays["rows"] = Schema.from_dict(header["schema"]).encode(as_table(X))
    for index, result in enumerate(results.values()):
        for attribute, key in _RESULT_KEYS.items():
            if (array := vars(result)[attribute]) is not None:
                arrays[f"part{index}/{key}"] = array
    objects = _get_pandas_objects(state["schema"]) | {"index": state["index"]}
    return build_state(header, arrays, objects, version=2)


def _get_pandas_objects(schema: Any) -> dict[str, Any]:
    return {"labels": vars(schema)["_labels"], "dtypes": vars(schema)["_dtypes"]}


def _convert_decompositions(
    schema: Any, decompositions: Mapping[Any, Any]
) -> tuple[Header, Arrays]:
    attributes = vars(schema)
    header = {
        "decomposition": type(next(iter(decompositions.values()))).__name__,
        "labels": list(decompositions),
        "schema": {
            "features": list(map(_convert_feature, attributes["features"])),
            "columns": attributes["columns"],
            "kinds": attributes["_kinds"],
            "named": attributes["_named"],
            "labels": list(map(label_to_json, attributes["_labels"])),
            "dtypes": list(map(dtype_to_json, attributes["_dtypes"])),
        },
    }
    return header, {
        f"decomposition{index}/{name}": np.asarray(array)
        for index, decomposition in enumerate(decompositions.values())
        for name, array in _convert_decomposition(decomposition).items()
    }


def _convert_feature(feature: Any) -> dict[str, Any]:
    fields = {name: getattr(feature, name) for name in _FEATURE_FIELDS}
    if not hasattr(feature, "members"):
        return fields
    fields |= {"combinations": feature.combinations, "quantiles": feature.quantiles}
    return fields | {"members": list(map(_convert_feature, feature.members))}


def _convert_decomposition(decomposition: Any) -> dict[str, Any]:
    attributes, kind = vars(decomposition), type(decomposition).__name__
    if kind == "Posterior":
        return _flatten_posterior(decomposition, "posterior")
    if kind == "Expansion":
        return {name: value for name, value in attributes.items() if isinstance(value, np.ndarray)}
    return {"max_order": attributes["max_order"], "measure": attributes["measure"]} | {
        f"{owner}.{name}": vars(attributes[owner])[name]
        for owner, names in _TREE_FIELDS.items()
        for name in names
    }


def _flatten_posterior(value: Any, path: str) -> dict[str, Any]:
    """Flatten nested objects to the saved keys of a posterior, without their caches."""
    if isinstance(value, list | tuple):
        head, children = len(value), dict(enumerate(value))
    elif hasattr(value, "__dict__"):
        head = type(value).__name__  # type: ignore[assignment]
        children = {name: child for name, child in vars(value).items() if name in _OAK_FIELDS}
    else:
        return {path: "None" if value is None else np.asarray(value, np.float64)}
    arrays = {path: head}
    for name, child in children.items():
        arrays |= _flatten_posterior(child, f"{path}.{name}")
    return arrays
