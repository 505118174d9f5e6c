"""Evaluate fitted decompositions on a table, in chunks and on several threads."""

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.parallel import run_chunks, split_rows
from stride_anova.core.explained import Explained, OutputExplanation
from stride_anova.core.fitted import Fitted
from stride_anova.table import Table
from stride_anova.table.encoded_rows import EncodedRows


def explain_rows(
    fitted: Fitted,
    table: Table,
    progress: bool | str = "auto",
    rows: EncodedRows | None = None,
    outputs: Floats | None = None,
) -> Explained:
    """Compute the decompositions' attributions for an aligned `table`, without the residual's.

    Pass its encoded `rows` or the model's `outputs` (n_outputs, n_rows) if they are available.
    """
    schema, decompositions = fitted.schema, fitted.decompositions
    rows = rows or EncodedRows(schema, table)
    attributions = np.empty((len(decompositions), len(schema.names), rows.n_rows))
    # Exact outputs are computed lazily, unless the caller could modify the rows in the meantime.
    needs_outputs = outputs is None and not (fitted.is_exact and rows.is_copy)
    new_outputs = np.full((len(decompositions), rows.n_rows if needs_outputs else 0), np.nan)
    is_thread_safe = fitted.is_exact or fitted.model is None or fitted.model.is_compiled(table)

    def evaluate_model(chunk: slice) -> None:
        if needs_outputs and not fitted.is_exact and fitted.model is not None:
            new_outputs[:, chunk] = fitted.compute_outputs(_take_chunk(table, chunk))

    def explain_chunk(chunk: slice) -> None:
        values = rows.read_chunk(chunk)
        for k, decomposition in enumerate(decompositions.values()):
            attributions[k, :, chunk] = decomposition.compute_attributions(values)
            if needs_outputs and fitted.is_exact:
                new_outputs[k, chunk] = decomposition.compute_output(values)
        if is_thread_safe:
            evaluate_model(chunk)

    run_chunks(rows.chunks, explain_chunk, None if is_thread_safe else evaluate_model, progress)
    outputs = new_outputs if needs_outputs else outputs
    relation = fitted.fingerprint.compare_rows(schema, table) if fitted.fingerprint else "other"
    explanations = {}
    for k, (label, decomposition) in enumerate(decompositions.items()):
        baseline = decomposition.baseline
        reconstruction = None if decomposition.is_exact else attributions[k].sum(axis=0) + baseline
        explanations[label] = OutputExplanation(
            decomposition,
            rows,
            baseline,
            attributions[k],
            fitted.fidelities.get(label),
            precomputed_output=None if outputs is None else outputs[k],
            precomputed_reconstruction=reconstruction,
            background_mean=fitted.background_means.get(label),
            row_relation=relation,
        )
    names, reason = fitted.component_names, fitted.fallback_reason
    return Explained(schema, names, rows, table.index, fitted.scale, explanations, reason)


def reconstruct_rows(fitted: Fitted, table: Table, progress: bool | str = "auto") -> Floats:
    """Compute f_0 plus the listed components on an aligned `table`, as (n_outputs, n_rows)."""
    result = np.empty((len(fitted.decompositions), table.n_rows))

    def reconstruct_chunk(chunk: slice) -> None:
        values = fitted.schema.encode(_take_chunk(table, chunk))
        for k, decomposition in enumerate(fitted.decompositions.values()):
            result[k, chunk] = decomposition.compute_reconstruction(values)

    chunks = split_rows(table.n_rows, fitted.schema.value_count)
    run_chunks(chunks, reconstruct_chunk, progress=progress)
    return result


def _take_chunk(table: Table, chunk: slice) -> Table:
    return table if chunk.stop - chunk.start == table.n_rows else table.take_rows(chunk)
