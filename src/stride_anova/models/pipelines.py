"""Unwrap scikit-learn pipelines and hyperparameter searches."""

from collections.abc import Sequence
from functools import cache
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

_PREDICTION_METHODS = {"predict", "predict_proba", "decision_function", "transform"}


class UnwrappedPipeline(NamedTuple):
    """A pipeline's transformers, in order, and its final estimator."""

    steps: tuple[Any, ...]
    final: Any


def unwrap_pipeline(model: Any) -> UnwrappedPipeline:
    """Flatten nested pipelines and searches. Any other model is returned with no steps.

    A wrapper that overrides a prediction method is not unwrapped, since its logic is unknown.
    """
    if not is_implemented_by(model, "sklearn", "imblearn"):
        return UnwrappedPipeline((), model)
    if hasattr(model, "best_estimator_"):
        return unwrap_pipeline(model.best_estimator_)
    if not hasattr(model, "steps"):
        return UnwrappedPipeline((), model)
    *leading_steps, last_step = (step for _, step in model.steps)
    steps, final = unwrap_pipeline(last_step)
    return UnwrappedPipeline((*filter(_is_transformer, leading_steps), *steps), final)


def apply_steps(steps: Sequence[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def is_implemented_by(model: Any, *packages: str) -> bool:
    """Return whether the model's prediction methods come from one of `packages`.

    This also holds for a user's subclass that overrides none of them.
    """
    if not _PREDICTION_METHODS.isdisjoint(getattr(model, "__dict__", ())):
        return False
    for base in type(model).__mro__:
        if not _PREDICTION_METHODS.isdisjoint(vars(base)):
            return base.__module__.partition(".")[0] in packages
    return False


def get_sklearn_class(model: Any) -> type | None:
    """Return the model's nearest scikit-learn class, or None unless that implements its methods."""
    bases = (base for base in type(model).__mro__ if base.__module__.startswith("sklearn."))
    return next(bases) if is_implemented_by(model, "sklearn") else None


def find_unknown_setting(estimator: Any, sklearn_class: type, known: str) -> str | None:
    """Return "name=value" for a non-default parameter outside the space-separated `known`."""
    for name, default in _get_unknown_defaults(sklearn_class, known).items():
        if not np.array_equal(value := getattr(estimator, name, default), default):
            return f"{name}={value!r}"
    return None


@cache
def _get_unknown_defaults(sklearn_class: type, known: str) -> dict[str, Any]:
    """Return the parameters that a later scikit-learn has added, with their default values."""
    parameters = signature(sklearn_class).parameters
    return {name: parameters[name].default for name in parameters if name not in known.split()}


def _is_transformer(step: Any) -> bool:
    """Return False for "passthrough", None and resamplers, which act only during training."""
    return not (step is None or isinstance(step, str) or hasattr(step, "fit_resample"))
