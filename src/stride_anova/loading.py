"""Load a saved explainer, estimator or explanation."""

from os import PathLike
from typing import Any

from stride_anova.explainer import Stride
from stride_anova.explanation import Explanation
from stride_anova.storage.archive import format_corruption_message, read_archive
from stride_anova.storage.records import unpack_explained, unpack_fitted, unpack_index

_DESCRIPTION_BY_KIND = {"explanation": "an explanation", "oak": "an OAK estimator"}


def load(path: str | PathLike[str], model: Any = None) -> Any:
    """Load an explainer, an OAK estimator or an explanation that its `save` method wrote.

    The file holds no pickle, so loading it runs no code from it. Earlier formats load too.

    Parameters
    ----------
    path : str or path-like
        The saved file.
    model : estimator or callable, default=None
        The model that a saved `Stride` explainer was fitted on, which the file does not hold.
        Without it, a tree or linear explainer still gives exact results, but raises ValueError for
        rows that only the model's own preprocessing can convert. Any other explainer then gives the
        attributions of its components alone, and an `output` of NaN. Must be None for an
        explanation or an OAK estimator.

    Returns
    -------
    Stride, OAKRegressor, OAKClassifier or Explanation
        An object of the class that was saved, which gives the same results.

    Raises
    ------
    ValueError
        If the file is damaged or has a newer format version, or if `model` has other classes or
        another scale than the saved explainer.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> model = DecisionTreeRegressor().fit(X, 3 * X.a + 2 * X.b)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sa.Stride(model).fit(X).save(f"{directory}/model.stride")
    ...     explainer = sa.load(f"{directory}/model.stride", model)
    >>> explainer.explain(X[:2]).attributions.round(3)
         a    b
    0 -3.0 -2.0
    1 -3.0  2.0
    """
    header, arrays = read_archive(path)
    if model is not None and (description := _DESCRIPTION_BY_KIND.get(str(header.get("kind")))):
        raise ValueError(f"{path} holds {description}, which takes no model.")
    try:
        if header["kind"] == "explanation":
            index = unpack_index(header, arrays)
            return Explanation.from_record(unpack_explained(header, arrays, index))
        fitted = unpack_fitted(header, arrays)
        if header["kind"] == "oak":
            from stride_anova.oak.restoring import restore_estimator  # slow to import

            return restore_estimator(fitted, header)
        explainer = Stride(model, **header["options"])
        call_count, evaluation_count = header["model_calls"], header["model_rows"]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"{format_corruption_message(path)} ({cause}).") from error
    return explainer.restore_fit(fitted, call_count, evaluation_count)
