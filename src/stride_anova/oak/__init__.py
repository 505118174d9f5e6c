"""Gaussian process regression and classification with the Orthogonal Additive Kernel."""

from stride_anova.oak.classifier import OAKClassifier
from stride_anova.oak.regressor import OAKRegressor

__all__ = ["OAKClassifier", "OAKRegressor"]
