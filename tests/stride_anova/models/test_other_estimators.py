"""Clusterers, outlier detectors and statsmodels' results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import Birch, KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stride_anova as sa

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=list("abc"))


@pytest.mark.parametrize("clusterer", [KMeans(3, random_state=0), Birch(n_clusters=3)])
def test_clusterer_has_one_output_for_each_cluster(clusterer):
    model = make_pipeline(StandardScaler(), clusterer).fit(X)
    explanation = sa.explain(model, X, complete=False, max_model_rows=1000)
    assert explanation.labels == (0, 1, 2)
    for label in explanation.labels:
        assert_allclose(explanation[label].output, model.predict(X) == label)


class OutlierDetector:
    """A stub with the methods and the `contamination` attribute of PyOD's detectors."""

    contamination = 0.1

    def decision_function(self, rows):
        return np.square(rows).sum(axis=1)

    def predict_proba(self, rows):
        return np.full((len(rows), 2), 0.5)


def test_outlier_detector_with_probabilities_is_explained_by_its_score():
    explanation = sa.explain(OutlierDetector(), X, complete=False)
    assert explanation.labels == (None,)
    assert_allclose(explanation.output, np.square(X).sum(axis=1))


@pytest.mark.parametrize("as_function", [False, True])
def test_statsmodels_columns_are_matched_by_name(as_function):
    api = pytest.importorskip("statsmodels.api")
    design = api.add_constant(X)
    results = api.GLM(np.exp(X.a + X.b / 3), design, api.families.Poisson()).fit()
    model = results.predict if as_function else results
    explanation = sa.explain(model, design.iloc[:, ::-1], complete=False, method="kernel")
    assert_allclose(explanation.output, results.predict(design))
