"""A small table whose columns have the background's marginals, for drawing features separately."""

from dataclasses import replace
from typing import Any

import numpy as np

from stride_anova.core.background import Background
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE
from stride_anova.table import Schema, Table, as_table


def create_marginal_sample(schema: Schema, table: Table, background: Background) -> Any:
    """Return up to BACKGROUND_SAMPLE_SIZE unweighted rows in the container of `table`.

    `background` encodes `table`. Each feature takes its values at evenly spaced quantiles, which
    match its marginal better than a random sample does. The dependence between features is lost.
    """
    if table.n_rows <= BACKGROUND_SAMPLE_SIZE and np.ptp(background.weights) == 0:
        return table.native
    return schema.mix_rows(table, background.stratify_columns(BACKGROUND_SAMPLE_SIZE)).native


def substitute_marginal_sample(fitted: Fitted) -> tuple[Fitted, Table] | None:
    """Return `fitted` with its marginal sample as background, and a row in the model's container.

    A loaded record has no marginal sample, so it keeps its background. Its row is decoded if the
    container was a pandas frame or an array, and otherwise the result is None.
    """
    schema, fitted = fitted.schema, replace(fitted, sampling_rows=None)
    if fitted.marginal_sample is not None:
        table = as_table(fitted.marginal_sample).name_columns(schema.columns)
        frame = None if fitted.background_frame is None else table.to_pandas()
        substituted = replace(fitted, background=schema.encode(table), background_frame=frame)
        return substituted, table.take_rows(slice(0, 1))
    description, values = schema.to_dict(), fitted.background[:, :1]
    # In a file of format 1, an infinity stands for the values of a group's columns.
    if (description["named"] and not description["labels"]) or np.isinf(values).any():
        return None
    rows = {name: schema.encoded_row_by_column[name] for name in schema.columns}
    columns = {name: schema.encoded_features[row].decode(values[row]) for name, row in rows.items()}
    return fitted, schema.align(columns)
