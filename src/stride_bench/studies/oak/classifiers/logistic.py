"""Logistic regression on standardised features, with its penalty chosen by cross-validation."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def make_classifier() -> Pipeline:
    penalties = {"C": np.logspace(-3, 2, 6)}
    tuned = GridSearchCV(LogisticRegression(max_iter=1000), penalties, scoring="neg_log_loss")
    return make_pipeline(StandardScaler(), tuned)
