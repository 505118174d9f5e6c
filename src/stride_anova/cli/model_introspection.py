"""Read from a fitted model which columns and categories it expects, since CSV has no types."""

from collections import UserList
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from stride_anova.io.reading import match_column
from stride_anova.models.adapters import find_booster
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.pipelines import is_implemented_by, unwrap_pipeline
from stride_anova.table.base import cast_if_lossless

_NO_CATEGORIES_MESSAGE = "The model does not store its categories. Save the table as Parquet."


def find_dropped_columns(model: Any, names: Sequence[str]) -> set[str]:
    """Return the columns, such as ids, that a pipeline's first step was fitted on and drops."""
    steps = unwrap_pipeline(model).steps
    branches = getattr(steps[0], "transformers_", ()) if steps and names else ()
    dropped: set[str] = set()
    used: set[str] = set()
    for _, branch, columns in branches:
        selected = [names[index] for index in get_column_indices(columns, pd.Index(names))]
        (dropped if isinstance(branch, str) and branch == "drop" else used).update(selected)
    return dropped - used


def get_column_indices(columns: Any, names: pd.Index) -> list[int]:
    """Return the indices in `names` of the `columns` of a fitted ColumnTransformer's branch."""
    # scikit-learn 1.6 uses a list subclass that warns whenever it is read.
    key = columns.data if isinstance(columns, UserList) else columns
    kind = np.asarray(key.start or key.stop if isinstance(key, slice) else key).dtype.kind
    indices = pd.Series(range(len(names)), names)
    return np.ravel(indices.loc[key] if kind in "UO" else indices.iloc[key]).tolist()


def collect_categories(model: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    """Return, by column name, the categories that `model` or an encoder in it was fitted on."""
    categories = {
        _strip_branch_prefixes(name, names): list(values)
        for estimator in _iter_estimators(model)
        for input_names, encoder in _iter_encoders(estimator)
        for name, values in zip(input_names, encoder.categories_, strict=False)
    }
    steps, final = unwrap_pipeline(model)
    if not steps and is_implemented_by(final, "stride_anova"):
        categories |= get_declared_categories(final)
    if booster := _find_direct_booster(model):
        categories |= booster.get_required_categories()
    return {name: values for name, values in categories.items() if name in names}


def get_declared_categories(estimator: Any) -> dict[str, list[Any]]:
    """Return, by column name, the categories of a booster or an OAK estimator."""
    if is_implemented_by(estimator, "stride_anova"):
        features = estimator.schema_.features
        return {f.name: list(f.categories) for f in features if f.kind == "categorical"}
    booster = find_booster(estimator)
    return booster.get_required_categories() if booster else {}


def has_encoder(model: Any) -> bool:
    """Return whether `model` or any estimator inside it was fitted on categories."""
    return any(
        hasattr(estimator, "categories_")
        or (is_implemented_by(estimator, "catboost") and estimator.get_cat_feature_indices())
        or get_declared_categories(estimator)
        for estimator in _iter_estimators(model)
    )


def _strip_branch_prefixes(name: str, names: Sequence[str]) -> str:
    """Remove the "branch__" prefixes that ColumnTransformers add, until `name` is in `names`."""
    while name not in names and "__" in name:
        name = name.partition("__")[2]
    return name


def collect_string_categories(model: Any) -> set[str]:
    """Return the string categories of every encoder in `model`, regardless of their column."""
    per_encoder = [getattr(estimator, "categories_", ()) for estimator in _iter_estimators(model)]
    categories = chain.from_iterable(chain.from_iterable(per_encoder))
    return {category for category in categories if isinstance(category, str)}


def count_columns(model: Any) -> int:
    """Return the model's input width, or 0 if unknown. A loaded CatBoost model stores 0."""
    return getattr(model, "n_features_in_", 0) or len(getattr(model, "feature_names_", None) or ())


def cast_categorical_columns(frame: pd.DataFrame, model: Any) -> pd.DataFrame:
    """Return `frame` with a `category` dtype in each column where a booster was fitted on one."""
    frame = frame.copy(deep=False)
    if (booster := _find_direct_booster(model)) is None:
        return frame
    for stored_name, categories in booster.get_required_categories().items():
        name = match_column(stored_name, frame.columns)
        if name is not None and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            if not categories:
                raise ValueError(_NO_CATEGORIES_MESSAGE)
            frame[name] = cast_if_lossless(frame[name], pd.CategoricalDtype(categories))
    if frame.select_dtypes("category").shape[1] < booster.count_categorical_columns():
        raise ValueError(_NO_CATEGORIES_MESSAGE)
    return frame


def _find_direct_booster(model: Any) -> Booster | None:
    """Return the booster that receives the table itself, with no pipeline step before it."""
    steps, final = unwrap_pipeline(model)
    if steps:
        return None
    wrapped = map(_find_direct_booster, get_wrapped_estimators(final))
    return find_booster(final) or next(filter(None, wrapped), None)


def _iter_estimators(model: Any) -> Iterator[Any]:
    """Yield `model` and, recursively, its steps, branches and wrapped estimators."""
    yield model
    entries = [*getattr(model, "steps", ()), *getattr(model, "transformers_", ())]
    for child in [*(entry[1] for entry in entries), *get_wrapped_estimators(model)]:
        yield from _iter_estimators(child)


def get_wrapped_estimators(model: Any) -> list[Any]:
    """Return the fitted estimators to which `model` passes its input unchanged."""
    names = "best_estimator_", "regressor_", "_preprocessor"
    estimators = [getattr(model, name, None) for name in names]
    calibrated = getattr(model, "calibrated_classifiers_", ())
    estimators += [getattr(classifier, "estimator", None) for classifier in calibrated]
    estimators += getattr(model, "named_estimators_", {}).values()
    estimators += [transformer for _, transformer in getattr(model, "transformer_list", ())]
    # One clone for each class or target, as in OneVsRestClassifier, or a single clone.
    if type(model).__name__.startswith(("OneVs", "MultiOutput")):
        estimators += getattr(model, "estimators_", ())
    elif "Threshold" in type(model).__name__:
        estimators.append(getattr(model, "estimator_", None))
    return [estimator for estimator in estimators if estimator is not None]


def _iter_encoders(estimator: Any) -> Iterator[tuple[Sequence[str], Any]]:
    """Yield (input names, encoder) for `estimator` and each of its steps that is an encoder."""
    if hasattr(estimator, "categories_") and hasattr(estimator, "feature_names_in_"):
        yield estimator.feature_names_in_, estimator
    for index, (_, step) in enumerate(getattr(estimator, "steps", ())):
        # After an imputer, an encoder is fitted on an array and stores no column names.
        if index and hasattr(step, "categories_"):
            with suppress(AttributeError):  # a step that cannot name its outputs
                yield estimator[:index].get_feature_names_out(), step
