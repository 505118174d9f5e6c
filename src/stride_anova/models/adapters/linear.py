"""Linear models and GLMs of scikit-learn and statsmodels."""

from typing import Any

import numpy as np

from stride_anova._typing import Floats
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.linear_model import LinearModel
from stride_anova.models.pipelines import find_unknown_setting, get_sklearn_class, is_implemented_by

# A scikit-learn estimator is linear if it inherits from one of these classes.
_SKLEARN_BASES = frozenset(
    ["BaseSGDRegressor", "LinearClassifierMixin", "LinearModel", "_GeneralizedLinearRegressor"]
)
# The parameters of those estimators that are known to affect only their training or their link.
_SKLEARN_PARAMETERS = (
    "C Cs alpha alpha_1 alpha_2 alpha_init alpha_per_target alphas average class_weight "
    "compute_score copy copy_X covariance_estimator criterion cv dual early_stopping eps epsilon "
    "eta0 fit_intercept fit_path gcv_mode intercept_scaling jitter l1_ratio l1_ratios lambda_1 "
    "lambda_2 lambda_init learning_rate link loss max_iter max_n_alphas max_subpopulation "
    "multi_class n_alphas n_components n_iter_no_change n_jobs n_nonzero_coefs n_subsamples "
    "noise_variance penalty positive power power_t precompute priors quantile random_state refit "
    "scoring selection shrinkage shuffle solver solver_options store_covariance store_cv_results "
    "store_cv_values threshold_lambda tol use_legacy_attributes validation_fraction verbose "
    "warm_start"
)
_PRIVATE_METHODS = frozenset({"_decision_function", "_linear_predictor"})
_STATSMODELS_REGRESSIONS = frozenset({"GLS", "OLS", "QuantReg", "RLM", "WLS"})
_STATSMODELS_LINKS = {
    **dict.fromkeys(_STATSMODELS_REGRESSIONS, "identity"),
    **dict.fromkeys(["NegativeBinomial", "Poisson"], "log"),
    **dict.fromkeys(["GLM", "Logit", "Probit"]),
}


def find_linear_model(estimator: Any) -> LinearModel | None:
    """Return the `LinearModel` of a fitted linear estimator, or None for any other."""
    if type(estimator).__module__.startswith("statsmodels."):
        model = getattr(estimator, "model", None)
        is_known = type(model).__name__ in _STATSMODELS_LINKS
        is_known = is_known and is_implemented_by(model, "statsmodels")
        return StatsmodelsResults(estimator) if is_known else None
    sklearn_class = get_sklearn_class(estimator)
    if sklearn_class is None or not hasattr(estimator, "coef_"):
        return None
    bases = type(estimator).__mro__
    subclasses = bases[: bases.index(sklearn_class)]
    if any(not _PRIVATE_METHODS.isdisjoint(vars(item)) for item in (estimator, *subclasses)):
        return None
    is_linear = any(base.__name__ in _SKLEARN_BASES for base in sklearn_class.__mro__)
    return ScikitLearnLinearModel(estimator, sklearn_class) if is_linear else None


def _get_link_name(link: Any) -> str | None:
    """Return `LinearModel.link` for a link object of either library."""
    name = type(link).__name__.lower().removesuffix("link")
    return name if name in ("identity", "log") else None


class ScikitLearnLinearModel(LinearModel):
    def __init__(self, model: Any, sklearn_class: type) -> None:
        self._model, self._class = model, sklearn_class
        self._is_glm = hasattr(model, "_linear_predictor")
        if self._is_glm:
            self.link = _get_link_name(model._base_loss.link)
        else:
            self.link = None if hasattr(model, "predict_proba") else "identity"

    def predict_margin(self, X: Any) -> Any:
        if self._is_glm:
            return self._model._linear_predictor(X)
        return getattr(self._model, "decision_function", self._model.predict)(X)

    def read_parameters(self) -> Floats:
        if setting := find_unknown_setting(self._model, self._class, _SKLEARN_PARAMETERS):
            raise UnsupportedModelError(f"it has the unknown setting {setting}")
        weights = self._model.coef_
        weights = np.atleast_2d(weights.toarray() if hasattr(weights, "toarray") else weights)
        parameters = np.empty((len(weights), weights.shape[1] + 1))
        parameters[:, :-1], parameters[:, -1] = weights, self._model.intercept_
        return parameters


class StatsmodelsResults(LinearModel):
    """The results of a regression or a GLM. `predict` on new rows omits any offset or exposure."""

    def __init__(self, results: Any) -> None:
        self._results, model = results, results.model
        self._is_glm = type(model).__name__ not in _STATSMODELS_REGRESSIONS
        name = type(model).__name__
        self.link = _get_link_name(model.family.link) if name == "GLM" else _STATSMODELS_LINKS[name]

    def predict_margin(self, X: Any) -> Any:
        return self._results.predict(X, **({"which": "linear"} if self._is_glm else {}))

    def read_parameters(self) -> Floats:
        model = self._results.model
        if getattr(model, "formula", None) is not None:
            raise UnsupportedModelError("its formula is not known to be column-wise")
        weights = np.asarray(self._results.params, np.float64)
        # A negative binomial model's last parameter is its dispersion.
        return np.append(weights[: len(weights) - getattr(model, "k_extra", 0)], 0.0)[None]
