"""The steps of a fit that concern the whole background, of which the regression sees a sample."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova._utils.parallel import split_rows
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE
from stride_anova.core.sampling_rows import SamplingRows
from stride_anova.core.solver import FitProblem
from stride_anova.solvers.kernel.expansion import Expansion
from stride_anova.solvers.kernel.residual_tails import (
    compute_tail_scores,
    estimate_subsample_errors,
    subsample_by_score,
)
from stride_anova.solvers.kernel.training_data import TrainingData
from stride_anova.table import Schema, Table


def iterate_chunks(problem: FitProblem, schema: Schema) -> Iterator[tuple[Table, Floats]]:
    """Yield the rows with a positive weight, and their weights, in chunks."""
    table, weights = problem.table, problem.weights
    for chunk in split_rows(table.n_rows, len(schema.encoded_features)):
        if len(indices := chunk.start + np.flatnonzero(weights[chunk])):
            yield table.take_rows(chunk if weights[chunk].all() else indices), weights[indices]


def read_chunks(problem: FitProblem, schema: Schema) -> Iterator[tuple[Floats, Floats]]:
    """Yield the chunks of `iterate_chunks`, encoded as (n_features, n_rows)."""
    for table, weights in iterate_chunks(problem, schema):
        yield schema.encode(table)[: len(schema.names)], weights


class BackgroundPass:
    """The rows of `problem`, of which `fitted` was fitted on `rows` (None for all), with `data`.

    The model is evaluated on the other rows only where that is needed and `budget` allows it.
    """

    def __init__(
        self, problem: FitProblem, data: TrainingData, rows: Array | None, budget: int
    ) -> None:
        self._problem, self._data, self._budget = problem, data, budget
        self._all_rows = np.flatnonzero(problem.weights)
        self._fit_rows = self._all_rows if rows is None else rows
        self._probabilities = problem.weights / problem.weights.sum()
        self._is_subsample = len(self._fit_rows) < len(self._all_rows)
        self._outputs: Floats | None = None

    def convert_to_interventional(self, fitted: Fitted) -> Fitted:
        """Return `fitted` with interventional components, and the mean output as baseline."""
        data, decompositions = self._data, {}
        sample = data.background.values, data.weights
        if data.background.size > BACKGROUND_SAMPLE_SIZE:
            sample = fitted.background, np.ones(fitted.background.shape[1])
        outputs = self._evaluate_all_rows(fitted.schema)
        for k, (label, expansion) in enumerate(fitted.decompositions.items()):
            mean = None if outputs is None else outputs[k] @ self._probabilities[self._all_rows]
            chunks = read_chunks(self._problem, fitted.schema)
            decompositions[label] = cast(Expansion, expansion).to_interventional(
                chunks, sample, mean
            )
        return replace(fitted, decompositions=decompositions)

    def select_sampling_rows(
        self, fitted: Fitted, values: Floats, rng: np.random.Generator
    ) -> SamplingRows:
        """Select the sampler's rows.

        `values` encodes the fit's rows. They serve unless they are a subsample of heavy tails.
        """
        data, rows, table = self._data, self._fit_rows, self._problem.table
        weights, residuals = data.weights, data.outputs - fitted.sum_components(values)
        scores = compute_tail_scores(data.outputs, residuals, weights)
        if self._is_subsample and scores is not None and (tails := self._score_all_rows(fitted)):
            residuals, scores = tails
            probabilities = self._probabilities[self._all_rows]
            indices, weights = subsample_by_score(probabilities, scores, len(rows), rng)
            rows, weights = self._all_rows[indices], weights / weights.sum()
            residuals, scores = residuals[:, indices], scores[indices]
            values = fitted.schema.encode(table.take_rows(rows))
        errors = estimate_subsample_errors(residuals, weights, self._probabilities[rows])
        errors_by_label = dict(zip(fitted.labels, errors * self._is_subsample, strict=True))
        frame = None if fitted.background_frame is None else table.take_rows(rows).to_pandas()
        has_steps = bool(data.curves and data.curves.has_steps())
        values = np.array(values, order="C")
        return SamplingRows(values, weights, errors_by_label, scores, has_steps, frame)

    def _score_all_rows(self, fitted: Fitted) -> tuple[Floats, Floats] | None:
        """Return the residuals and tail scores of all rows, if the residual is heavy-tailed."""
        if (outputs := self._evaluate_all_rows(fitted.schema)) is None:
            return None
        chunks = read_chunks(self._problem, fitted.schema)
        residuals = outputs - np.hstack([fitted.sum_components(values) for values, _ in chunks])
        scores = compute_tail_scores(outputs, residuals, self._probabilities[self._all_rows])
        return None if scores is None else (residuals, scores)

    def _evaluate_all_rows(self, schema: Schema) -> Floats | None:
        """Return the outputs on the rows with a positive weight. None if over the budget."""
        problem = self._problem
        if not self._is_subsample:
            return self._data.outputs
        if problem.supplied_outputs is not None:
            return problem.supplied_outputs[:, self._all_rows]
        if self._outputs is None and len(self._all_rows) <= self._budget:
            chunks = iterate_chunks(problem, schema)
            self._outputs = np.hstack([problem.predictor(table) for table, _ in chunks])
        return self._outputs
