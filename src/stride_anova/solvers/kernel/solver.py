"""The kernel method as a `Solver`: from a model and a table to arrays, and back to a record."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova._utils.progress import create_progress_bar
from stride_anova.core.background import Background
from stride_anova.core.batch_evaluation import BatchEvaluator
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import select_fit_rows, select_sample_rows
from stride_anova.core.solver import FitOptions, FitProblem, FitResult, Solver
from stride_anova.models.predictor import Predictor
from stride_anova.solvers.kernel.background_pass import BackgroundPass, read_chunks
from stride_anova.solvers.kernel.expansion import Expansion
from stride_anova.solvers.kernel.fit import fit_expansions
from stride_anova.solvers.kernel.marginal_sample import create_marginal_sample
from stride_anova.solvers.kernel.stages import MAX_ARRAY_ELEMENTS, select_stages
from stride_anova.solvers.kernel.training_data import TrainingData
from stride_anova.solvers.trees.compiled_predictor import attach_compiled_predictor
from stride_anova.table import Schema, Table
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.encoded_rows import EncodedRows
from stride_anova.table.frame_table import FrameTable

# The minimum budget: real rows, and evaluations per feature for screening, curves and regression.
MIN_REAL_ROWS, MIN_EVALUATIONS_PER_FEATURE = 30, 50
# At most one in this many evaluations is of a real row.
EVALUATIONS_PER_REAL_ROW = 3
INDEX_CHECK_ROWS, INDEX_CHECK_RTOL = 8, 1e-5
MAX_EXACT_INTEGER = 2.0**53  # in float64


class KernelSolver(Solver):
    """The paper's Algorithm 1, which needs only the model's outputs."""

    name, decomposition_class = "kernel", Expansion
    measures = ("product", "interventional", "data")
    option_names = ("kernel", "probes")

    def fit(self, problem: FitProblem) -> FitResult:
        """Decompose the model. With `supplied_outputs`, the predictor only provides the labels."""
        model, table, weights, options, supplied_outputs = problem
        attach_compiled_predictor(model, table)
        schema, has_model = Schema.infer(table, options.groups), supplied_outputs is None
        n_features, rng = len(schema.names), np.random.default_rng(options.random_state)
        budget = _validate_budget(options, n_features) if has_model else sys.maxsize
        if has_model and isinstance(table, FrameTable):
            budget -= _check_index_is_unused(model, table, np.flatnonzero(weights))
        batch_size = MAX_ARRAY_ELEMENTS // n_features
        max_rows = min(budget // EVALUATIONS_PER_REAL_ROW, batch_size)
        rows, sample_weights = select_fit_rows(schema, table, weights, max_rows, rng)
        sample = table if rows is None else table.take_rows(rows)
        outputs = supplied_outputs
        if outputs is not None and rows is not None:
            outputs = outputs[:, rows]
        values = schema.encode(sample)
        background = Background(values[:n_features], sample_weights)

        def predict(source_rows: Array) -> Floats:
            predictions = model(schema.mix_rows(sample, source_rows))
            bar.update(source_rows.shape[1])
            return predictions

        read_all = partial(read_chunks, problem, schema)
        evaluator = BatchEvaluator(predict, batch_size, budget)
        stages, category_counts = select_stages(options.probes), schema.common_category_counts
        is_subsample = len(sample_weights) < np.count_nonzero(weights)
        with create_progress_bar(None, "Evaluating the model", "rows", options.progress) as bar:
            data = TrainingData(background, category_counts, evaluator, outputs, stages[0], rng)
            result = fit_expansions(data, stages, options, read_all if is_subsample else None)
            if options.probes != 0:
                data.evaluate_with_repeats()

        stored_rows, labels = select_sample_rows(sample_weights, rng), model.output_labels
        is_lossy = "o" in table.kinds or options.groups or np.any(abs(values) > MAX_EXACT_INTEGER)
        fitted = Fitted(
            schema,
            ComponentNames.from_table(schema.names, table),
            dict(zip(labels, result.expansions, strict=True)),
            np.ascontiguousarray(values[:, stored_rows]),
            model.scale,
            model if has_model else None,
            fidelities=dict(zip(labels, result.fidelities.tolist(), strict=True)),
            background_frame=sample.take_rows(stored_rows).to_pandas() if is_lossy else None,
            background_outputs=dict(zip(labels, data.outputs[:, stored_rows].copy(), strict=True)),
            marginal_sample=create_marginal_sample(schema, sample, background),
        )
        all_rows = BackgroundPass(problem, data, rows, evaluator.remaining_evaluations)
        if options.measure == "interventional":
            fitted = all_rows.convert_to_interventional(fitted)
        fitted = replace(fitted, sampling_rows=all_rows.select_sampling_rows(fitted, values, rng))
        if rows is None:
            return FitResult(fitted, EncodedRows(schema, table, values), data.outputs)
        return FitResult(fitted, None, supplied_outputs)

    def prepare(self, fitted: Fitted, table: Table) -> Fitted:
        assert fitted.model is not None
        fitted.model.refresh()
        if not fitted.model.has_tried_compiling:  # after loading
            attach_compiled_predictor(fitted.model, table)
        return fitted


def _validate_budget(options: FitOptions, n_features: int) -> int:
    """Return the maximum number of model evaluations, or raise ValueError if it is too small."""
    budget = sys.maxsize if options.max_model_rows is None else options.max_model_rows
    min_budget = MIN_REAL_ROWS + (options.probes != 0) * MIN_EVALUATIONS_PER_FEATURE * n_features
    if budget < min_budget:
        raise ValueError(
            f"max_model_rows is {budget:,}, but {n_features:,} features need at least "
            f"{min_budget:,}. Increase it, or set probes=0 to evaluate only the rows of X."
        )
    return budget


def _check_index_is_unused(model: Predictor, table: FrameTable, rows: Array) -> int:
    """Raise ValueError if outputs on `rows` depend on the index. Return the evaluations used."""
    rows = rows[np.unique(np.linspace(len(rows) - 1, 0, INDEX_CHECK_ROWS).astype(np.intp))]
    sample, initial_count = FrameTable(table.frame.iloc[rows[::-1]]), model.evaluation_count
    reindexed = sample.frame.reset_index(drop=True)
    if table.index.dtype.kind == "i":  # then one call can hold both versions
        with suppress(Exception):  # a model that rejects duplicate labels gets two calls below
            if _are_close(*np.hsplit(model(FrameTable(pd.concat([sample.frame, reindexed]))), 2)):
                return model.evaluation_count - initial_count
    expected, cause = model(sample), None
    try:
        is_same = _are_close(expected, model(FrameTable(reindexed)))
    except Exception as error:  # a model may raise anything on an unexpected index
        is_same, cause = False, error
    # A difference proves nothing if the model is not deterministic.
    if not is_same and (cause or _are_close(expected, model(sample))):
        raise ValueError(
            "The model's output depends on the index of X, which synthetic samples do not have. "
            "Make the index a column, as X.reset_index() does, and have the model read that column."
        ) from cause
    return model.evaluation_count - initial_count


def _are_close(expected: Floats, actual: Floats) -> bool:
    tolerance = INDEX_CHECK_RTOL * np.ptp(expected) + 1e-12 * np.abs(expected).max()
    return bool(np.abs(expected - actual).max() <= tolerance)
