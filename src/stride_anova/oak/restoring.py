"""Restore an estimator from the contents of its saved file."""

from stride_anova.core.fitted import Fitted
from stride_anova.oak.classifier import OAKClassifier
from stride_anova.oak.estimator import OAKEstimator
from stride_anova.oak.regressor import OAKRegressor
from stride_anova.storage.archive import Header


def restore_estimator(fitted: Fitted, header: Header) -> OAKEstimator:
    """Build the fitted estimator. An invalid header raises KeyError, TypeError or ValueError."""
    estimator_class = OAKClassifier if fitted.is_classifier else OAKRegressor
    return estimator_class(**header["options"]).restore_fit(fitted, header)
