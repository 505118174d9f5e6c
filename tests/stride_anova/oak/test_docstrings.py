"""The docstrings of the OAK estimators list every parameter, and their examples run."""

import doctest
import inspect

import pytest

import stride_anova as sa


def collect_public_objects():
    """Map names to the estimators, and to the public methods that the `oak` package defines."""
    objects = {}
    for estimator_class in (sa.OAKRegressor, sa.OAKClassifier):
        objects[estimator_class.__name__] = estimator_class
        for name, method in inspect.getmembers(estimator_class, inspect.isfunction):
            is_public = not name.startswith("_") and method.__module__.startswith(
                "stride_anova.oak"
            )
            if is_public and not inspect.getdoc(method).startswith("Internal:"):
                objects[method.__qualname__] = method
    return objects


PUBLIC_OBJECTS = collect_public_objects()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_lists_parameters_and_results(name):
    public = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(public)
    for parameter in inspect.signature(public).parameters.keys() - {"self"}:
        assert f"\n{parameter} : " in docstring
    assert ("\nAttributes\n" if inspect.isclass(public) else "\nReturns\n") in docstring


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_examples_pass(name):
    docstring = inspect.getdoc(PUBLIC_OBJECTS[name])
    examples = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(examples)
    assert result.attempted and not result.failed
