"""Convert `Fitted` and `Explained` records to a JSON header and arrays, and back."""

from collections.abc import Hashable, Mapping
from io import BytesIO
from pkgutil import resolve_name
from typing import get_args

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.core.background_mean import (
    BackgroundFingerprint,
    BackgroundMean,
    LazyBackgroundMean,
    RowRelation,
)
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.explained import Explained, OutputExplanation
from stride_anova.core.fitted import Fitted
from stride_anova.core.sampling_rows import SamplingRows
from stride_anova.solvers.registry import SOLVERS
from stride_anova.storage.archive import Arrays, Header, add_prefix, check_condition, select_prefix
from stride_anova.storage.migrations import migrate_state
from stride_anova.storage.tree_migrations import migrate_to_model_columns
from stride_anova.table import Schema
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.encoded_rows import EncodedRows
from stride_anova.table.feature import UNSEEN_CODE, label_from_json

# The attributes of `OutputExplanation` that are arrays, and their keys in the file.
_RESULT_KEYS = {
    "attributions": "attributions",
    "precomputed_output": "output",
    "precomputed_reconstruction": "reconstruction",
    "standard_errors": "standard_errors",
    "budget_exhausted": "stopped_short",
}


def pack_fitted(fitted: Fitted) -> tuple[Header, Arrays]:
    """Pack everything except the model."""
    header, arrays = _pack_decompositions(fitted.schema, fitted.decompositions)
    header |= {
        "fallback_reason": fitted.fallback_reason,
        "scale": fitted.scale,
        "fidelity": [fitted.fidelities.get(label) for label in fitted.labels],
        "fingerprint": fitted.fingerprint,
        "method": fitted.method,
        "splits_raw_values": fitted.migrate is not None,
    }
    if outputs := fitted.background_outputs:
        arrays["background_outputs"] = np.array([outputs[label] for label in fitted.labels], float)
    if fitted.sampling_rows is not None:
        arrays |= _pack_sampling_rows(fitted.sampling_rows, fitted)
    return header, arrays | {"background": fitted.background}


def unpack_fitted(header: Header, arrays: Arrays) -> Fitted:
    header, arrays = migrate_state(header, arrays)
    schema, decompositions = _unpack_decompositions(header, arrays)
    background, background_outputs = _read_encoded_rows(arrays, "background", schema), {}
    if (outputs := arrays.get("background_outputs")) is not None:
        _check_array("background_outputs", outputs, (len(decompositions), background.shape[1]))
        background_outputs = dict(zip(decompositions, outputs, strict=True))
    fidelities = zip(decompositions, header["fidelity"], strict=True)
    fingerprint = header.get("fingerprint")
    return Fitted(
        schema,
        ComponentNames(schema.names),
        decompositions,
        background,
        header["scale"],
        fidelities={label: fidelity for label, fidelity in fidelities if fidelity is not None},
        method=header["method"],
        migrate=migrate_to_model_columns if header.get("splits_raw_values") else None,
        fallback_reason=header.get("fallback_reason"),
        background_outputs=background_outputs,
        fingerprint=None if fingerprint is None else BackgroundFingerprint(*fingerprint),
        sampling_rows=_unpack_sampling_rows(arrays, schema, tuple(decompositions)),
    )


def pack_explained(explained: Explained) -> tuple[Header, Arrays]:
    """Pack everything except the index. Of the background, only summary statistics are packed."""
    results = explained.output_explanations
    decompositions = {label: result.decomposition for label, result in results.items()}
    header, arrays = _pack_decompositions(explained.schema, decompositions)
    unseen = explained.rows.unseen_categories
    header |= {
        "kind": "explanation",
        "fallback_reason": explained.fallback_reason,
        "scale": explained.scale,
        "baselines": [result.baseline for result in results.values()],
        "fidelities": [result.fidelity for result in results.values()],
        "baseline_contexts": list(map(_pack_baseline_context, results.values())),
        "unseen": [[row, list(categories.items())] for row, categories in unseen.items()],
    }
    arrays["rows"] = explained.rows.read_all()
    for index, result in enumerate(results.values()):
        for attribute, key in _RESULT_KEYS.items():
            if (array := getattr(result, attribute)) is not None:
                arrays[f"part{index}/{key}"] = array
    return header, arrays


def unpack_explained(header: Header, arrays: Arrays, index: pd.Index) -> Explained:
    header, arrays = migrate_state(header, arrays)
    schema, decompositions = _unpack_decompositions(header, arrays)
    rows = EncodedRows(schema, values=_read_encoded_rows(arrays, "rows", schema))
    rows.unseen_categories = {row: dict(items) for row, items in header.get("unseen", ())}
    check_condition(
        len(index) == rows.n_rows, f"index must have {rows.n_rows} elements, not {len(index)}"
    )
    _check_array("baselines", np.array(header["baselines"]), (len(decompositions),))
    results, matrix_shape = {}, (len(schema.names), rows.n_rows)
    for k, (label, decomposition) in enumerate(decompositions.items()):
        fields = _unpack_baseline_context(header, k) | {"fidelity": header["fidelities"][k]}
        for attribute, key in _RESULT_KEYS.items():
            if (array := arrays.get(f"part{k}/{key}")) is not None:
                shape = matrix_shape if key in ("attributions", "standard_errors") else index.shape
                # The output is NaN if the rows were explained without the model.
                _check_array(f"part{k}/{key}", array, shape, all_nan_ok=key == "output")
                fields[attribute] = array
        results[label] = OutputExplanation(decomposition, rows, header["baselines"][k], **fields)
    names, reason = ComponentNames(schema.names), header.get("fallback_reason")
    return Explained(schema, names, rows, index, header["scale"], results, reason)


def unpack_index(header: Header, arrays: Arrays) -> pd.Index:
    index = pd.read_parquet(BytesIO(arrays["index"].tobytes())).index
    return index.set_names(list(map(label_from_json, header["index_names"])))


def pack_index(index: pd.Index) -> tuple[Header, Arrays]:
    frame = pd.DataFrame({"filler": False}, index.set_names([None] * index.nlevels))
    try:
        parquet = np.frombuffer(frame.to_parquet(), np.uint8)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(f"The row index must hold values of one type: {error}") from error
    return {"index_names": list(index.names)}, {"index": parquet}


def _pack_sampling_rows(rows: SamplingRows, fitted: Fitted) -> Arrays:
    """The values are omitted if they are those of the stored sample."""
    errors = np.array([rows.subsample_errors[label] for label in fitted.labels], float)
    arrays = {
        "weights": rows.weights,
        "subsample_errors": errors,
        "has_steps": np.array(rows.has_steps),
    }
    if not np.array_equal(rows.values, fitted.background, equal_nan=True):
        arrays["values"] = rows.values
    if rows.tail_scores is not None:
        arrays["tail_scores"] = rows.tail_scores
    return add_prefix(arrays, "sampling/")


def _unpack_sampling_rows(
    arrays: Arrays, schema: Schema, labels: tuple[Hashable, ...]
) -> SamplingRows | None:
    if "sampling/weights" not in arrays:
        return None
    key = "sampling/values" if "sampling/values" in arrays else "background"
    values = _read_encoded_rows(arrays, key, schema)
    weights, errors = arrays["sampling/weights"], arrays["sampling/subsample_errors"]
    _check_array("sampling/subsample_errors", errors, (len(labels),))
    _check_array("sampling/weights", weights, values.shape[1:])
    check_condition(weights.min() > 0, "sampling/weights must be positive")
    if (scores := arrays.get("sampling/tail_scores")) is not None:
        _check_array("sampling/tail_scores", scores, weights.shape)
        check_condition(
            scores.min() >= 0 < scores.max(), "sampling/tail_scores must have a positive sum"
        )
    errors_by_label = dict(zip(labels, errors, strict=True))
    return SamplingRows(
        values, weights, errors_by_label, scores, bool(arrays["sampling/has_steps"])
    )


def _pack_baseline_context(result: OutputExplanation) -> Header:
    return {
        "baseline_error": result.baseline_error,
        "background_mean": result.background_mean and result.background_mean.value,
        "row_relation": result.row_relation,
    }


def _unpack_baseline_context(header: Header, output_index: int) -> Header:
    """Return keyword arguments of `OutputExplanation`. Files before version 3 have none."""
    if "baseline_contexts" not in header:
        return {}
    fields = dict(header["baseline_contexts"][output_index])
    check_condition(
        fields["row_relation"] in get_args(RowRelation), "row_relation has an unknown value"
    )
    if fields["background_mean"] is not None:
        mean = BackgroundMean._make(fields["background_mean"])
        fields["background_mean"] = LazyBackgroundMean(lambda: mean)
    return fields


def _pack_decompositions(
    schema: Schema, decompositions: Mapping[Hashable, Decomposition]
) -> tuple[Header, Arrays]:
    kind = type(next(iter(decompositions.values()))).__name__
    header = {"decomposition": kind, "labels": list(decompositions), "schema": schema.to_dict()}
    arrays: Arrays = {}
    for index, decomposition in enumerate(decompositions.values()):
        arrays |= add_prefix(decomposition.to_arrays(), f"decomposition{index}/")
    if schema.derived is not None:
        header["inputs"], input_arrays = schema.derived.to_state()
        arrays |= add_prefix(input_arrays, "inputs/")
    return header, arrays


def _unpack_decompositions(
    header: Header, arrays: Arrays
) -> tuple[Schema, dict[Hashable, Decomposition]]:
    schema = Schema.from_dict(header["schema"])
    cls, decompositions = _find_decomposition_class(header["decomposition"]), {}
    if "inputs" in header:
        inputs = cls.load_inputs(header["inputs"], select_prefix(arrays, "inputs/"))
        schema = schema.with_derived(inputs)
    for index, label in enumerate(header["labels"]):
        decomposition = cls.from_arrays(select_prefix(arrays, f"decomposition{index}/"))
        is_valid = decomposition.n_features == len(schema.names)
        check_condition(is_valid, f"decomposition{index}/ must have {len(schema.names)} features")
        decompositions[label] = decomposition.bind_schema(schema)
    return schema, decompositions


def _find_decomposition_class(name: str) -> type[Decomposition]:
    """Look `name` up in an allowlist, so that a file cannot name an arbitrary class."""
    if name == "Posterior":  # OAK is slow to import, and is in a higher layer
        return resolve_name("stride_anova.oak.decomposition:Posterior")
    classes = [solver.decomposition_class for solver in SOLVERS]
    classes += [cls for solver in SOLVERS for cls in solver.other_decomposition_classes]
    return {cls.__name__: cls for cls in classes}[name]


def _check_array(key: str, array: Floats, shape: tuple[int, ...], all_nan_ok: bool = False) -> None:
    check_condition(array.shape == shape, f"{key} must have the shape {shape}, not {array.shape}")
    check_condition(
        np.isfinite(array).all() or (all_nan_ok and np.isnan(array).all()), f"{key} must be finite"
    )


def _read_encoded_rows(arrays: Arrays, key: str, schema: Schema) -> Floats:
    values, height = arrays[key], schema.value_count
    is_valid = values.ndim == 2 and len(values) == height and values.size > 0
    check_condition(is_valid, f"{key} must have the shape ({height}, n_rows), not {values.shape}")
    check_condition(
        values.dtype == np.float64, f"{key} must have the dtype float64, not {values.dtype}"
    )
    # An infinity in a later row marks a group's member from version 1, or overflows a step.
    check_condition(
        not np.isinf(values[: len(schema.names)]).any(), f"{key} must not hold an infinity"
    )
    for feature, codes in zip(schema.features, values, strict=False):
        if feature.kind == "categorical":
            valid_codes = np.arange(UNSEEN_CODE, len(feature.categories))
            is_code = np.isin(codes[~np.isnan(codes)], valid_codes)
            check_condition(
                is_code.all(), f"{key} holds an unknown category code of {feature.name!r}"
            )
    return values
