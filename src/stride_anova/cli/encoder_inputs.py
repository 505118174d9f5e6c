"""Pass rows forward through a model, to find what each of its categorical encoders receives."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from scipy.sparse import issparse

from stride_anova.cli.catboost_categories import find_catboost_categories
from stride_anova.cli.model_introspection import (
    get_column_indices,
    get_declared_categories,
    get_wrapped_estimators,
    has_encoder,
)
from stride_anova.io.reading import match_column
from stride_anova.models.pipelines import apply_steps, is_implemented_by, unwrap_pipeline


def collect_encoder_inputs(estimator: Any, X: Any) -> Iterator[tuple[pd.Series, Any]]:
    """Yield (values, fitted categories) for each column that reaches an encoder or a booster.

    The estimator's own steps transform `X`, so a value that an earlier step replaces, as
    SimpleImputer(missing_values="?") does, is not reported.
    """
    if not has_encoder(estimator) or issparse(X):
        return
    steps, final = unwrap_pipeline(estimator)
    if final is not estimator:
        steps = (*steps, final)
        for index, step in enumerate(steps):
            yield from collect_encoder_inputs(step, X)
            if not any(map(has_encoder, steps[index + 1 :])):
                break
            X = apply_steps([step], X)
        return
    frame = pd.DataFrame(X)
    for name, categories in _get_categories(estimator, frame).items():
        yield frame[name], categories
    names = pd.Index(getattr(estimator, "feature_names_in_", frame.columns))
    for _, branch, columns in getattr(estimator, "transformers_", ()):
        if has_encoder(branch) and (indices := get_column_indices(columns, names)):
            is_named = isinstance(X, pd.DataFrame) and hasattr(estimator, "feature_names_in_")
            branch_input = X[names[indices]] if is_named else frame.iloc[:, indices].to_numpy()
            yield from collect_encoder_inputs(branch, branch_input)
    for wrapped in get_wrapped_estimators(estimator):
        yield from collect_encoder_inputs(wrapped, X)


def _get_categories(estimator: Any, frame: pd.DataFrame) -> dict[Any, Any]:
    """Return the categories that `estimator` itself was fitted on, by column of `frame`."""
    if hasattr(estimator, "categories_"):
        return dict(zip(frame.columns, estimator.categories_, strict=True))
    if is_implemented_by(estimator, "catboost"):
        return find_catboost_categories(estimator, frame)
    return {
        column: categories
        for name, categories in get_declared_categories(estimator).items()
        if categories and (column := match_column(name, frame.columns)) is not None
    }
