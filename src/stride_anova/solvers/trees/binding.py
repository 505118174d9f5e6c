"""Attach a model to trees that were loaded from a file."""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

import numpy as np

from stride_anova.core.fitted import Fitted
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.solvers.trees.bins import Bins
from stride_anova.solvers.trees.decomposition import TreeDecomposition
from stride_anova.solvers.trees.parsing.inputs import TreeInputs
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.solvers.trees.parsing.parser import ParsedEnsemble, parse_trees
from stride_anova.solvers.trees.parsing.validation import VALIDATION_ROW_COUNT
from stride_anova.solvers.trees.splits import CONDITION_FIELDS
from stride_anova.table import Table

_MODEL_MISMATCH = "The model is not the one whose trees were saved. Fit the explainer again on it."


def bind_model(fitted: Fitted, table: Table) -> Fitted:
    """Return a loaded fit that converts rows with its model's own code, as a new fit does.

    `table` holds aligned rows. Raises ValueError if the model is not the one that was explained.
    """
    parsed, inputs = parse_same_model(fitted, table)
    saved = cast(dict[Hashable, TreeDecomposition], fitted.decompositions)
    for label, decomposition in saved.items():
        conditions, bins = decomposition.ensemble.splits[CONDITION_FIELDS], decomposition.bins
        if not (
            np.array_equal(conditions, parsed.ensembles[label].splits[CONDITION_FIELDS])
            and np.array_equal(bins.offsets, parsed.bins.offsets)
            and np.allclose(bins.edges, parsed.bins.edges, 0, 1e-37)
        ):
            raise ValueError(_MODEL_MISMATCH)
    inputs.lookup = cast(InputLookup, fitted.schema.derived)
    _check_same_steps(fitted, inputs, parsed.bins, table.take_rows(slice(0, VALIDATION_ROW_COUNT)))
    decompositions = {label: replace(saved[label], inputs=inputs) for label in saved}
    return replace(fitted, schema=fitted.schema.with_derived(inputs), decompositions=decompositions)


def parse_same_model(fitted: Fitted, table: Table) -> tuple[ParsedEnsemble, TreeInputs]:
    """Parse a loaded fit's model. Raises ValueError unless it has the saved shapes and leaves."""
    assert fitted.model is not None
    try:
        parsed = parse_trees(fitted.model, fitted.schema, table)
    except UnsupportedModelError as error:
        raise ValueError(_MODEL_MISMATCH) from error
    fields = ["left", "right", "left_value", "right_value"]
    for label, decomposition in fitted.decompositions.items():
        saved = cast(TreeDecomposition, decomposition).ensemble
        if not (
            (current := parsed.ensembles.get(label)) is not None
            and np.array_equal(saved.splits[fields], current.splits[fields])
            and np.isclose(saved.constant, current.constant)
        ):
            raise ValueError(_MODEL_MISMATCH)
    return parsed, TreeInputs(fitted.model, parsed, fitted.schema, table)


def _check_same_steps(fitted: Fitted, inputs: TreeInputs, bins: Bins, table: Table) -> None:
    """Raise ValueError if the model's steps and the saved lookup put `table` in different bins."""
    if not inputs.transformed_columns:
        return
    try:
        expected = fitted.schema.encode(table)[-inputs.column_count :]
    except ValueError:  # the lookup does not cover these rows
        return
    actual = fitted.schema.with_derived(inputs).encode(table)[-inputs.column_count :]
    if not np.array_equal(bins.digitize(actual), bins.digitize(expected)):
        raise ValueError(_MODEL_MISMATCH)
