"""The solver for outputs that are linear in a model's input columns."""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

import numpy as np

from stride_anova._typing import Floats
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import sample_background
from stride_anova.core.solver import FitProblem, FitResult, Solver
from stride_anova.models.errors import UnrecognizedModelError, UnsupportedModelError
from stride_anova.models.lineage import add_known_categories
from stride_anova.models.predictor import Predictor
from stride_anova.solvers.linear.binding import bind_model
from stride_anova.solvers.linear.decomposition import MEASURES, LinearDecomposition
from stride_anova.solvers.linear.inputs import LinearInputs
from stride_anova.solvers.linear.log_link import LogLinkDecomposition
from stride_anova.solvers.linear.lookup import TermLookup
from stride_anova.solvers.linear.parser import parse_linear_model
from stride_anova.solvers.linear.tabulation import TERM_RTOL
from stride_anova.table import Schema, Table
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.encoded_rows import EncodedRows

VALIDATION_ROW_COUNT = 32


class LinearSolver(Solver):
    """Exact decompositions of linear models and GLMs: of the margin, or of its exponential."""

    name, measures, decomposition_class = "linear", MEASURES, LinearDecomposition
    other_decomposition_classes = (LogLinkDecomposition,)

    def fit(self, problem: FitProblem) -> FitResult:
        model, table, weights, options, _ = problem
        _select_link(model, options.measure)
        schema = Schema.infer(table, options.groups)
        parsed = parse_linear_model(model, schema, table)
        add_known_categories(schema, parsed.lineages)
        inputs = LinearInputs(model, parsed, schema, table)
        schema = schema.with_derived(inputs)
        rows = EncodedRows(schema, table)
        inputs.background = sample_background(rows, weights)
        sample_size = min(VALIDATION_ROW_COUNT, options.max_model_rows or VALIDATION_ROW_COUNT)
        sample = np.arange(0, table.n_rows, -(-table.n_rows // sample_size))
        expected, sample_values = model(table.take_rows(sample)), rows.take_rows(sample)
        # The first evaluation can show that the margin is not the log-odds.
        has_log_link = _select_link(model, options.measure) == "log"
        if has_log_link:
            expected = np.log(np.maximum(expected, np.finfo(float).tiny))

        term_rows, features = parsed.sources, schema.feature_by_encoded_row[parsed.sources]
        if inputs.column_count:
            term_rows = len(schema.encoded_features) + np.arange(inputs.column_count)
        weights = weights / weights.sum()
        # Averaging differences from one row gives a constant term its exact mean.
        origin = inputs.background[term_rows, :1]
        means = origin[:, 0] + sum(
            (rows.read_chunk(chunk)[term_rows] - origin) @ weights[chunk] for chunk in rows.chunks
        )
        decompositions: dict[Hashable, Decomposition] = {}
        zeros, max_order = np.zeros(len(schema.names)), int(options.max_order)
        output_terms = model.get_output_terms(len(parsed.parameters))
        for (label, (margin, factor)), outputs in zip(output_terms.items(), expected, strict=True):
            coefficients = factor * parsed.coefficients[margin]
            baseline = float(factor * parsed.parameters[margin, -1] + coefficients @ means)
            decomposition = LinearDecomposition(
                term_rows, features, coefficients, means, baseline, zeros, 0.0, options.measure
            )
            _validate_outputs(decomposition, sample_values, outputs)
            decompositions[label] = (
                LogLinkDecomposition.from_margin(decomposition, rows, weights, max_order)
                if has_log_link
                else _add_variances(decomposition, rows, weights)
            )
        names = ComponentNames.from_table(schema.names, table)
        fitted = Fitted(schema, names, decompositions, inputs.background, model.scale, model)
        return FitResult(fitted, rows=rows)

    def prepare(self, fitted: Fitted, table: Table) -> Fitted:
        if isinstance(inputs := fitted.schema.derived, TermLookup):
            return bind_model(fitted, inputs, table)
        if not cast(LinearInputs, inputs).is_current():
            raise ValueError("The model has changed since fit(). Fit the explainer again.")
        return fitted


def _select_link(model: Predictor, measure: str) -> str:
    """Return the function of the explained outputs that is linear: "identity" or "log"."""
    if (linear := model.adapter.linear) is None:
        raise UnrecognizedModelError("it is not a linear model of a supported library")
    link = linear.link if model.scale == "prediction" else None
    if model.margin_factor or link == "identity":
        return "identity"
    if link == "log" and measure == "product":
        return "log"
    is_logistic = model.adapter.log_odds_factor and model.scale != "log-odds"
    exact_scale = "log-odds" if is_logistic else "margin"
    raise UnsupportedModelError(f"its {model.scale} is not linear, as scale={exact_scale!r} is")


def _validate_outputs(decomposition: LinearDecomposition, values: Floats, expected: Floats) -> None:
    """Raise UnsupportedModelError unless `decomposition` gives the model's `expected` outputs."""
    term_sizes = np.abs(decomposition.coefficients) @ np.abs(values[decomposition.term_rows])
    tolerance = TERM_RTOL * (term_sizes.max() + np.abs(expected).max())
    if not np.abs(decomposition.compute_output(values) - expected).max() <= tolerance:
        raise UnsupportedModelError("its coefficients do not give its output")


def _add_variances(
    decomposition: LinearDecomposition, rows: EncodedRows, weights: Floats
) -> LinearDecomposition:
    """Return `decomposition` with its variances over `rows`, whose `weights` sum to 1."""
    variances, output_variance = np.zeros(decomposition.n_features), 0.0
    for chunk in rows.chunks:
        effects = decomposition.compute_attributions(rows.read_chunk(chunk))
        output_variance += np.square(effects.sum(axis=0)) @ weights[chunk]
        variances += np.square(effects, out=effects) @ weights[chunk]
    total = output_variance if decomposition.measure == "interventional" else variances.sum()
    return replace(decomposition, variances=variances, total_variance=float(total))
