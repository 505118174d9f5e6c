"""A stub explainer with a given polynomial decomposition, so that results have closed forms."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from stride_anova.base_explainer import Explainer
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.fitted import Fitted
from stride_anova.table import Schema, as_table
from stride_anova.table.component_names import ComponentNames


@dataclass
class ProductDecomposition(Decomposition):
    """f_S = terms[S] * the product of x_S, which is orthogonal for standard normal features."""

    constant: float
    terms: dict

    @property
    def baseline(self):
        return self.constant

    @property
    def n_features(self):
        return sum(len(subset) == 1 for subset in self.terms)

    @property
    def subsets(self):
        return list(self.terms)

    def compute_components(self, values, subsets):
        return np.array([self.terms.get(s, 0) * values[list(s)].prod(axis=0) for s in subsets])

    def compute_attributions(self, values):
        phi = np.zeros_like(values)
        for subset, component in zip(
            self.terms, self.compute_components(values, self.subsets), strict=True
        ):
            phi[list(subset)] += component / len(subset)
        return phi

    def compute_variances(self):
        return np.square(list(self.terms.values()), dtype=float)


@dataclass
class StubPredictor:
    """Outputs the sum of each decomposition, plus `residual(values)`."""

    schema: Schema
    decompositions: dict
    residual: object
    is_classifier = False
    is_thread_safe = False

    @property
    def output_labels(self):
        return tuple(self.decompositions)

    def is_compiled(self, table):
        return self.is_thread_safe

    def __call__(self, table):
        values = self.schema.encode(table)
        outputs = [
            f.baseline + f.compute_components(values, f.subsets).sum(0)
            for f in self.decompositions.values()
        ]
        return np.array(outputs) + (self.residual(values) if self.residual else 0)


class StubExplainer(Explainer):
    """`outputs` maps a label to (baseline, terms)."""

    def __init__(self, X, outputs, residual=None, scale="prediction"):
        table = as_table(X)
        schema = Schema.infer(table)
        main_effects = {(j,): 0.0 for j in range(len(schema.names))}
        decompositions = {
            label: ProductDecomposition(baseline, main_effects | terms)
            for label, (baseline, terms) in outputs.items()
        }
        self.model = StubPredictor(schema, decompositions, residual)
        names, fidelities = ComponentNames(schema.names), dict.fromkeys(decompositions, 0.9)
        self.fitted_ = Fitted(
            schema, names, decompositions, schema.encode(table), scale, self.model, fidelities
        )


@pytest.fixture
def make_explainer():
    return StubExplainer


@pytest.fixture
def X():
    values = np.random.default_rng(0).normal(size=(400, 4))
    return pd.DataFrame(values, [f"id{i}" for i in range(400)], list("abcd"))


@pytest.fixture
def explainer(X):
    """5 + 2a + b + 3ab + bc + abc/2, and a residual of d/10."""
    terms = {(0,): 2, (1,): 1, (0, 1): 3, (1, 2): 1, (0, 1, 2): 0.5}
    return StubExplainer(X, {None: (5, terms)}, lambda values: values[3] / 10)


@pytest.fixture
def small_chunks(monkeypatch):
    """Lower the size limits, so that a few hundred rows are chunked and not copied."""
    monkeypatch.setattr("stride_anova._utils.parallel.MAX_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr("stride_anova.table.encoded_rows.MAX_COPIED_ELEMENTS", 1)
    monkeypatch.setattr("stride_anova.analyses.surgery.MAX_COPIED_ELEMENTS", 1)
