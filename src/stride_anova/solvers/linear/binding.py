"""Attach a model to a linear fit that was loaded from a file."""

from dataclasses import replace

import numpy as np

from stride_anova.core.fitted import Fitted
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.solvers.linear.inputs import LinearInputs
from stride_anova.solvers.linear.lookup import TermLookup
from stride_anova.solvers.linear.parser import parse_linear_model
from stride_anova.solvers.linear.tabulation import TermEvaluator, are_close
from stride_anova.table import Table

_MODEL_MISMATCH = "The model is not the one that was saved. Fit the explainer again on it."


def bind_model(fitted: Fitted, lookup: TermLookup, table: Table) -> Fitted:
    """Return a loaded fit that computes terms with its model's own steps, as a new fit does.

    `table` holds aligned rows. Raises ValueError if the model is not the one that was explained.
    """
    assert fitted.model is not None
    try:
        parsed = parse_linear_model(fitted.model, fitted.schema, table)
    except UnsupportedModelError as error:
        raise ValueError(_MODEL_MISMATCH) from error
    inputs = LinearInputs(fitted.model, parsed, fitted.schema, table)
    if not (
        np.array_equal(parsed.parameters, lookup.parameters)
        and np.array_equal(parsed.sources, lookup.sources)
        and inputs.column_count == lookup.column_count
        and _has_same_steps(inputs.evaluator, lookup)
    ):
        raise ValueError(_MODEL_MISMATCH)
    inputs.lookup = lookup
    return replace(fitted, schema=fitted.schema.with_derived(inputs))


def _has_same_steps(evaluator: TermEvaluator, lookup: TermLookup) -> bool:
    """Return whether the steps give most saved terms of each numeric column.

    A minority can differ, because rows in another dtype round differently at a bin's edge.
    """
    points = {
        row: curve.points.tolist()
        for row, curve in lookup.curves.items()
        if evaluator.features[row].kind == "numeric" and len(curve.points)
    }
    return all(
        are_close(terms, lookup.curves[row].terms[:, :-2]).all(axis=0).mean() > 0.5
        for row, terms in evaluator.evaluate_valid(points).items()
    )
