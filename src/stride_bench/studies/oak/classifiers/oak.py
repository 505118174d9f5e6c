"""OAKClassifier with its defaults."""

from stride_anova import OAKClassifier


def make_classifier() -> OAKClassifier:
    return OAKClassifier()
