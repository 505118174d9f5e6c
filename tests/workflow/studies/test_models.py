from types import SimpleNamespace

import numpy as np
import pandas as pd
from pytest import approx
from sklearn.metrics import r2_score

import stride_anova as sa
from stride_bench.runner.sources import find_dependencies
from stride_bench.studies.models.cases import load_cases
from stride_bench.studies.models.cost.case import BenchmarkCase
from stride_bench.studies.models.cost.reference import sample_shapley_values

CONFIG = {
    "datasets": ["diabetes"],
    "study_settings": {
        "models": {
            "seeds": [3],
            "cost_datasets": ["diabetes"],
            "families": ["svm"],
            "rows": 20,
            "scored_rows": 4,
            "timed_rows": 1,
            "reference_budget": 10_000,
            "peer_budgets": [[8, 2000]],
        }
    },
}


def test_models_study_scores_fidelity_and_cost(workflow):
    workflow.run_snakemake("models", **CONFIG)
    directory = workflow.results / "studies" / "models"
    scores = pd.read_parquet(directory / "scores.parquet").set_index("family")
    assert list(scores.index) == ["mlp", "stopped_mlp", "svm", "boosting"]
    assert (scores["heldout_r2"] > 0.7).all()

    svm = load_cases(directory / "diabetes" / "models.pickle")[2]
    assert svm.train.index.intersection(svm.test.index).empty
    explainer = sa.Stride(svm.model, random_state=3).fit(svm.train)
    expected_r2 = r2_score(svm.model.predict(svm.test), explainer.predict(svm.test))
    assert abs(scores.loc["svm", "heldout_r2"] - expected_r2) < 0.005

    points = pd.read_parquet(directory / "points.parquet")
    assert points["method"].nunique() == 4
    assert points["error"].between(0, 0.3).all()
    cost = pd.read_parquet(directory / "cost.parquet").iloc[0]
    assert cost["error"] < min(0.06, cost["plain_error"])
    assert "seeds 3" in (directory / "fidelity.md").read_text()
    assert workflow.count_planned_jobs("models", **CONFIG) == {}


def test_reference_converges_to_the_closed_form():
    X = np.random.default_rng(0).normal(1, 1, (500, 3))
    case = BenchmarkCase(SimpleNamespace(predict=lambda Z: Z[:, 0] * Z[:, 1] + Z[:, 2]), X, X[:1])
    (a, b, c), (mean_a, mean_b, mean_c) = X[0], X.mean(axis=0)
    exact = [(a - mean_a) * (b + mean_b) / 2, (b - mean_b) * (a + mean_a) / 2, c - mean_c]
    assert sample_shapley_values(case, X[0], 200_000, np.random.default_rng(0)) == approx(
        exact, abs=0.01
    )


def test_models_and_peers_do_not_depend_on_the_library():
    for job in ("train", "cost.train", "cost.reference", "cost.peers"):
        files, _ = find_dependencies(f"stride_bench.studies.models.{job}")
        assert not [name for name in files if name.startswith("stride_anova")]
