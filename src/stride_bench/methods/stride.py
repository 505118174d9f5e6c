"""This project's STRIDE, with the options of one variant."""

from functools import partial
from typing import Any

import pandas as pd

from stride_anova import Explanation, Stride
from stride_bench.methods import Explained
from stride_bench.models import get_library_name, output

EXPLAIN_OPTIONS = ("complete", "tolerance", "max_evals")
# The components of all rows of a larger table may not fit in memory at once.
COMPONENT_BLOCK_ROWS = 10_000


def explain(
    model: Any, rows: pd.DataFrame, *, seed: int, blackbox: bool = False, **options: Any
) -> Explained:
    explain_options = {name: options.pop(name) for name in EXPLAIN_OPTIONS if name in options}
    if get_library_name(model) != "sklearn" and not blackbox:
        options["scale"] = "margin"  # not the default for a regressor with a link function
    explainer = Stride(partial(output, model) if blackbox else model, random_state=seed, **options)
    explanation = explainer.fit_explain(rows, **explain_options)
    return Explained(
        explanation.attributions,
        game=explainer.measure if explainer.measure in ("interventional", "path") else "marginals",
        main_effects=lambda: explanation.select_components([(name,) for name in rows.columns]),
        predict=explainer.predict,
        components=partial(_compute_components, explanation, len(rows)),
    )


def _compute_components(explanation: Explanation, row_count: int) -> pd.DataFrame:
    """Evaluate every listed component on every row. Returns the last block of rows."""
    if row_count <= COMPONENT_BLOCK_ROWS:
        return explanation.components
    for start in range(0, row_count, COMPONENT_BLOCK_ROWS):
        components = explanation.iloc[start : start + COMPONENT_BLOCK_ROWS].components
    return components
