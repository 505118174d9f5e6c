"""Write an explanation as CSV files. Several outputs are stacked, with a `label` column."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from stride_anova._typing import Subset
from stride_anova._utils.spreadsheets import escape_formula
from stride_anova.explanation import Explanation

# An output's label, the explained row of each CSV line, and one array of values per CSV column.
Block = tuple[Hashable, slice | np.ndarray, Any]
SubsetsByOutput = Mapping[Hashable, Sequence[Subset]]


def write_csv_files(
    explanation: Explanation, directory: Path, reason_count: int, max_interactions: int
) -> None:
    def write(file_name: str, names: Sequence[str], blocks: Iterable[Block]) -> None:
        _write_blocks(explanation, names, blocks, directory / file_name)

    write("attributions.csv", explanation.schema.names, _iter_attributions(explanation))
    selected = _select_components(explanation, max_interactions)
    subsets = sorted(set().union(*selected.values()), key=lambda subset: (len(subset), subset))
    names = explanation.component_names.get_component_labels(subsets).tolist()
    write("components.csv", names, _iter_components(explanation, selected, subsets))
    names = ["output", "baseline", "reconstruction", "residual"]
    write("outputs.csv", names, _iter_outputs(explanation, selected))
    names = ["rank", "feature", "value", "attribution"]
    write("reasons.csv", names, _iter_reasons(explanation, reason_count))


def _iter_attributions(explanation: Explanation) -> Iterator[Block]:
    for label, result in explanation.output_explanations.items():
        for rows in explanation.rows.chunks:
            yield label, rows, result.attributions[:, rows]


def _select_components(explanation: Explanation, max_interactions: int) -> SubsetsByOutput:
    """Limit an exact decomposition's interactions: its 1,000 would make a file of gigabytes."""
    selected = {}
    for label, result in explanation.output_explanations.items():
        decomposition, subsets = result.decomposition, result.decomposition.subsets
        if decomposition.is_exact and len(subsets) > decomposition.n_features + max_interactions:
            main_effects = [(j,) for j in range(decomposition.n_features)]
            subsets = [*main_effects, *decomposition.find_largest_interactions(max_interactions)[0]]
        selected[label] = subsets
    return selected


def _iter_components(
    explanation: Explanation, selected: SubsetsByOutput, subsets: Sequence[Subset]
) -> Iterator[Block]:
    """Yield a column for each of `subsets`, which is zero for an output that lacks the subset."""
    column_by_subset = {subset: column for column, subset in enumerate(subsets)}
    for label, result in explanation.output_explanations.items():
        columns = [column_by_subset[subset] for subset in selected[label]]
        compute = result.decomposition.compute_components
        for rows, components in explanation.rows.iter_components(compute, selected[label]):
            block = np.zeros((len(subsets), components.shape[1]))
            block[columns] = components
            yield label, rows, block


def _iter_outputs(explanation: Explanation, selected: SubsetsByOutput) -> Iterator[Block]:
    """Yield one block per output. Its reconstruction is f_0 plus the `selected` components."""
    for label, result in explanation.output_explanations.items():
        output, compute = result.output, result.decomposition.compute_components
        reconstruction = np.full(len(output), result.decomposition.baseline)
        for rows, components in explanation.rows.iter_components(compute, selected[label]):
            reconstruction[rows] += components.sum(axis=0)
        baseline = np.full(len(output), result.baseline)
        yield (
            label,
            slice(None),
            np.array([output, baseline, reconstruction, output - reconstruction]),
        )


def _iter_reasons(explanation: Explanation, reason_count: int) -> Iterator[Block]:
    """Yield `reason_count` lines for each row, in the order of their rank."""
    reason_count = min(reason_count, len(explanation.schema.names))
    for label in explanation.labels:
        for rows in explanation.rows.chunks:
            reasons = explanation[label].iloc[rows].reasons(reason_count)
            row_offsets, ranks = np.divmod(np.arange(len(reasons)), reason_count)
            codes, features = pd.factorize(reasons["feature"])
            strings = _to_strings(features).take(codes), _to_strings(reasons["value"])
            columns = [ranks + 1, *strings, reasons["attribution"].to_numpy()]
            yield label, rows.start + row_offsets, columns


def _write_blocks(
    explanation: Explanation, names: Sequence[str], blocks: Iterable[Block], path: Path
) -> None:
    """Write the row index, the output label if there is one, and the columns `names`."""
    keys: dict[str, pa.Array] = {}
    for level, name in enumerate(explanation.index.names):
        key_name = _make_unique("row" if name is None else str(name), [*names, *keys])
        key = explanation.index.get_level_values(level)
        keys[key_name] = pa.array(key) if key.dtype.kind in "iuf" else _to_strings(key)
    has_labels = explanation.labels != (None,)
    label_names = [_make_unique("label", [*names, *keys])] if has_labels else []
    header = [escape_formula(name) for name in [*keys, *label_names, *names]]
    with path.open("wb") as file:
        for block_index, (label, rows, values) in enumerate(blocks):
            is_slice = isinstance(rows, slice)
            columns = [key[rows] if is_slice else key.take(rows) for key in keys.values()]
            if has_labels:
                columns.append(pa.repeat(escape_formula(label), len(values[0])))
            options = csv.WriteOptions(include_header=block_index == 0)
            csv.write_csv(pa.table([*columns, *values], names=header), file, options)


def _to_strings(values: pd.Index | pd.Series) -> pa.Array:
    """Format `values`. Formulas are escaped except in numbers, which may start with "-"."""

    def format_value(value: Any) -> str:
        return str(value) if isinstance(value, int | float) else escape_formula(str(value))

    strings = [None if pd.isna(value) else format_value(value) for value in values.tolist()]
    return pa.array(strings, pa.string())


def _make_unique(name: str, used_names: Sequence[str]) -> str:
    while name in used_names:
        name += "_"
    return name
