"""The library-independent description of a model that `Predictor` uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stride_anova.models.adapters.booster import Booster
from stride_anova.models.linear_model import LinearModel
from stride_anova.models.tree_nodes import TreeModel
from stride_anova.table.feature import Label

Method = Callable[[Any], Any]


@dataclass
class Adapter:
    """A model's prediction methods, and what it declares about its inputs and outputs."""

    predict: Method
    # What `predict` returns: "probability", "prediction", "margin", or None if it is unknown.
    scale: str | None
    feature_names: Sequence[str] | None = None
    classes: tuple[Label, ...] | None = None
    # The outputs that are explained by default, as label -> column index. None means all.
    default_outputs: dict[Any, int] | None = None
    # Scores before the link, with the columns of `predict`. log-odds = log_odds_factor * margin.
    predict_margin: Method | None = None
    log_odds_factor: float | None = None
    booster: Booster | None = None
    trees: TreeModel | None = None
    linear: LinearModel | None = None
    estimator: Any = None  # the estimator that the methods belong to
    # A multilabel scikit-learn classifier can report the same `classes_` as a binary one.
    may_be_multilabel: bool = False


def set_classes(adapter: Adapter, classes: tuple[Label, ...]) -> Adapter:
    """Make `adapter` return one column for each class. A binary model defaults to the second."""
    adapter.classes = classes
    if len(classes) == 2:
        adapter.default_outputs = {classes[1]: 1}
        total = 1.0 if adapter.scale == "probability" else 0.0
        adapter.predict = partial(_predict_both_classes, adapter.predict, total)
        if adapter.predict_margin is not None:
            adapter.predict_margin = partial(_predict_both_classes, adapter.predict_margin, 0.0)
    return adapter


def _predict_both_classes(predict: Method, total: float, X: Any) -> Any:
    """Prepend the first class's column, `total` minus the second's, if `predict` omits it."""
    outputs = np.asarray(predict(X), dtype=np.float64)
    return np.column_stack([total - outputs, outputs]) if outputs.size == len(outputs) else outputs
