"""Find the inverse link, which maps the explained scale to predictions or probabilities."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit, softmax

from stride_anova._typing import Floats
from stride_anova.core.fitted import Fitted
from stride_anova.models.output_specification import to_output_matrix
from stride_anova.table import Table

VALIDATION_ROW_COUNT = 256
Link = Callable[[Floats], Floats]  # of arrays of shape (..., n_outputs, n_rows)


def find_inverse_link(fitted: Fitted, table: Table, outputs: Floats) -> Link | None:
    """Find the inverse link for `outputs` (n_outputs, n_rows), the explained outputs on `table`.

    For a margin, it is the first standard link that reproduces the model's predictions. The result
    is None if none does, as for one class of several, whose probability needs the other margins.
    """
    if fitted.scale != "margin":
        return expit if fitted.scale == "log-odds" else np.asarray
    model = fitted.model
    if model is None or model.adapter.scale == "margin":
        return None
    rows = model.select_fitted_columns(table.take_rows(slice(0, VALIDATION_ROW_COUNT)))
    columns = [model.output_indices[model.output_labels.index(label)] for label in fitted.labels]
    predictions = model.adapter.predict(model.to_model_input(rows))
    expected = to_output_matrix(predictions, rows.n_rows).T[columns]
    factor = model.adapter.log_odds_factor or 1.0
    links: list[Link] = [np.asarray, np.exp, lambda z: expit(factor * z), partial(softmax, axis=-2)]
    for link in links:
        with np.errstate(over="ignore"):
            actual = link(outputs[:, : rows.n_rows])
        if np.allclose(actual, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()):
            return link
    return None
