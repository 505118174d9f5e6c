"""The Explainable Boosting Machine with its defaults, on one core."""

from interpret.glassbox import ExplainableBoostingClassifier


def make_classifier() -> ExplainableBoostingClassifier:
    return ExplainableBoostingClassifier(n_jobs=1)
