"""Exceptions that a solver raises for a model that it does not support."""


class UnsupportedModelError(Exception):
    """A solver cannot decompose the model.

    The message completes the sentence "The model was sampled because ...".
    """


class UnrecognizedModelError(UnsupportedModelError):
    """The model is not of a kind that the solver handles, whatever its settings."""
