import pandas as pd
import pytest
from matplotlib.image import imread


def test_oak_study_reproduces_the_notebook(workflow, mirror):
    settings = {
        "shuffles": 1,
        "folds": 2,
        "datasets": ["heart_disease"],
        "classifiers": ["oak", "logistic"],
    }
    workflow.run_snakemake("oak", mirror=str(mirror), study_settings={"oak": settings})
    directory = workflow.results / "studies" / "oak"
    table = pd.read_parquet(directory / "notebook.parquet").set_index("figure")
    expected, actual = table[["notebook", "notebook_settings"]].dropna().to_numpy().T
    assert actual == pytest.approx(expected, abs=0.01)
    assert 2 < table.defaults["cv_rmse"] < 3
    losses = pd.read_parquet(directory / "classification.parquet").set_index("classifier").log_loss
    assert list(losses.index) == ["oak", "logistic"] and losses.between(0.3, 0.5).all()
    for figure in ("sobol_by_order.png", "main_effects.png"):
        assert imread(directory / figure).std() > 0.05
        workflow.run_cli("audit", f"results/studies/oak/{figure}")
