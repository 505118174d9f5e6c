"""One adapter for each model library. A library is imported only when its model is used."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from stride_anova.models.adapters import catboost, lightgbm, scikit_learn, xgboost
from stride_anova.models.adapters.base import Adapter, Method, set_classes
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.adapters.linear import find_linear_model
from stride_anova.models.pipelines import apply_steps, is_implemented_by, unwrap_pipeline

_BOOSTER_FACTORIES = {
    "catboost": catboost.CatBoost,
    "lightgbm": lightgbm.LightGBM,
    "sklearn": scikit_learn.create_booster,
    "xgboost": xgboost.XGBoost,
}


def create_adapter(model: Any) -> Adapter:
    """Create the adapter of a fitted estimator, a bound prediction method or a function."""
    if isinstance(model, type):
        raise TypeError(f"The model is the class {model.__name__}. Pass a fitted instance of it.")
    if any(hasattr(model, method) for method in ("predict", "predict_proba", "decision_function")):
        return _adapt_estimator(model)
    if not callable(model):
        raise TypeError(
            "The model must be a fitted estimator or a function from rows to outputs, "
            f"not {type(model).__name__}."
        )
    owner = getattr(model, "__self__", None)
    if owner is not None and getattr(model, "__name__", None) == "predict_proba":
        adapter = _adapt_estimator(owner)
        adapter.booster = None  # the user chose probabilities, so the margin is not the default
        return adapter
    booster = find_booster(owner)
    names = booster.feature_names if booster else scikit_learn.get_feature_names(owner)
    return Adapter(model, None, names, estimator=model)


def find_booster(estimator: Any) -> Booster | None:
    """Return the `Booster` of a gradient-boosted model, or None for any other estimator."""
    for library, create_booster in _BOOSTER_FACTORIES.items():
        if is_implemented_by(estimator, library):
            return create_booster(estimator)
    return None


def _adapt_estimator(model: Any) -> Adapter:
    steps, final = unwrap_pipeline(model)
    booster = find_booster(final)
    if booster is None:
        linear = find_linear_model(final)
        margin = (
            None if linear is None else partial(_call_after_steps, steps, linear.predict_margin)
        )
        adapter = scikit_learn.create_estimator_adapter(model, margin)
        adapter.linear = linear
        adapter.trees, adapter.estimator = scikit_learn.create_forest(final), model
        return adapter
    adapter = Adapter(
        partial(_call_after_steps, steps, booster.predict),
        booster.scale,
        scikit_learn.get_feature_names(model) if steps else booster.feature_names,
        predict_margin=partial(_call_after_steps, steps, booster.predict_margin),
        log_odds_factor=booster.log_odds_factor,
        booster=booster,
        trees=booster,
        estimator=model,
    )
    return adapter if booster.classes is None else set_classes(adapter, booster.classes)


def _call_after_steps(steps: Sequence[Any], method: Method, X: Any) -> Any:
    return method(apply_steps(steps, X))
