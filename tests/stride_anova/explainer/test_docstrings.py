"""The public docstrings list every parameter, and their examples run."""

import doctest
import inspect
import re
from functools import cached_property
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pytest

import stride_anova as sa
from stride_anova.analyses.uncertainty import Uncertainty
from stride_anova.analyses.what_if import WhatIf

# Users receive these from other calls, so their constructors are not public.
RESULT_CLASSES = [sa.Explanation, WhatIf, Uncertainty]
CLASSES = [sa.Stride, *RESULT_CLASSES]
FUNCTIONS = [sa.explain, sa.compare, sa.load]


def collect_public_objects():
    """Map names to the public classes, functions, methods and properties."""
    objects = {public.__name__: public for public in [*CLASSES, *FUNCTIONS]}
    objects |= {f"plots.{name}": getattr(sa.plots, name) for name in sa.plots.__all__}
    for cls in CLASSES:
        for name, member in inspect.getmembers(cls):
            is_member = inspect.isroutine(member) or isinstance(member, property | cached_property)
            if is_member and not name.startswith("_"):
                objects[f"{cls.__name__}.{name}"] = member
    return {
        name: public
        for name, public in objects.items()
        if not (inspect.getdoc(public) or "").startswith("Internal:")
    }


PUBLIC_OBJECTS = collect_public_objects()
CALLABLE_NAMES = [name for name, public in PUBLIC_OBJECTS.items() if callable(public)]


def parse_sections(public):
    """Map each heading of a NumPy-style docstring to the text under it."""
    _, *parts = re.split(r"^([A-Z][\w ]+)\n-+\n", inspect.getdoc(public), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_parameter_names(section):
    entries = re.findall(r"^\**(\w.*?)(?: : .*)?$", section, re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_public_callable_documents_parameters_result_and_example(name):
    public = PUBLIC_OBJECTS[name]
    sections, signature = parse_sections(public), inspect.signature(public)
    if public not in RESULT_CLASSES:
        expected = [parameter for parameter in signature.parameters if parameter != "self"]
        assert parse_parameter_names(sections.get("Parameters", "")) == expected
    if not inspect.isclass(public) and signature.return_annotation is not None:
        assert "Returns" in sections
    assert ">>>" in sections["Examples"]


def test_explain_documents_the_options_as_stride_does():
    options = parse_sections(sa.explain)["Other Parameters"]
    assert parse_parameter_names(options) == list(sa.Stride(None).get_params())
    assert options in parse_sections(sa.Stride)["Parameters"]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_examples_pass(name):
    docstring = inspect.getdoc(PUBLIC_OBJECTS[name])
    assert docstring
    if "to_shap(" in docstring and not find_spec("shap"):
        pytest.skip("needs shap")
    examples = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(
        examples
    )
    plt.close("all")
    assert not result.failed
