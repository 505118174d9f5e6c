"""Evaluate a tree model with the compiled evaluator, which is faster than its own methods."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

from stride_anova._typing import Floats
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.output_specification import to_log_odds
from stride_anova.models.predictor import Predictor
from stride_anova.solvers.trees.parsing.inputs import TreeInputs
from stride_anova.solvers.trees.parsing.parser import ParsedEnsemble, parse_trees
from stride_anova.solvers.trees.parsing.validation import PredictionMismatchError
from stride_anova.table import Schema, Table

MAX_VALIDATED_ROWS = 2_000


@dataclass(frozen=True)
class CompiledTrees:
    """Predicts for numeric tables with the same `columns` and sparsity as the parsed one."""

    parsed: ParsedEnsemble
    columns: tuple[str, ...]
    is_sparse: bool
    accepts_missing: Callable[[], bool]  # lazy, because it calls the model
    link: Callable[[Floats], Floats] | None

    def supports_table(self, table: Table) -> bool:
        has_same_format = table.columns == self.columns and table.is_sparse == self.is_sparse
        if not has_same_format or (values := table.to_float_array()) is None:
            return False
        return not np.isnan(values).any() or self.accepts_missing()

    def __call__(self, table: Table) -> Floats:
        if self.parsed.lineages:
            values = self.parsed.converter.convert(table).split_values
        else:
            values = np.asarray(table.to_float_array()).T
        tiles, ensembles = self.parsed.bins.digitize(values), self.parsed.ensembles.values()
        sums = np.array([ensemble.evaluate(tiles, table.n_rows) for ensemble in ensembles])
        return sums if self.link is None else self.link(sums)


def attach_compiled_predictor(model: Predictor, table: Table) -> None:
    """Set `model.compiled_predictor`, if the model has trees and `table` is purely numeric."""
    trees, booster = model.adapter.trees, model.adapter.booster
    model.has_tried_compiling = True
    if trees is None or "o" in table.kinds or model.steps:
        return
    link: Callable[[Floats], Floats] | None = None
    if model.is_sum_of_trees:
        source = Predictor(model.estimator, model.target, model.scale)
    elif booster is None and model.scale == "log-odds":
        source, link = Predictor(model.estimator, model.target, "probability"), to_log_odds
    elif booster is not None and booster.log_odds_factor and model.scale == "probability":
        source, link = Predictor(model.estimator, model.target, "log-odds"), expit
    else:
        return
    source.adapter.trees = trees  # so that `model` can tell when the parsed trees are outdated
    with suppress(UnsupportedModelError, PredictionMismatchError):
        schema = Schema.infer(table)
        parsed = parse_trees(source, schema, table)
        if all(lineage.categories is None for lineage in parsed.lineages):
            schema = schema.with_derived(TreeInputs(source, parsed, schema, table))
            schema.encode(table.take_rows(slice(0, MAX_VALIDATED_ROWS)))
            model.set_output_count(source.output_column_count)
            accepts_missing = cache(
                partial(_accepts_missing, schema, table.take_rows(np.array([0])))
            )
            input_format = table.columns, table.is_sparse, accepts_missing
            model.compiled_predictor = CompiledTrees(parsed, *input_format, link)


def _accepts_missing(schema: Schema, row: Table) -> bool:
    """Return whether the model that `schema` validates against accepts an all-missing row."""
    try:
        schema.encode(
            row.replace_columns(dict.fromkeys(range(len(row.columns)), pd.Series([np.nan])))
        )
    except ValueError:
        return False
    return True
