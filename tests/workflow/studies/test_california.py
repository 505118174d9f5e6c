import pandas as pd
import pytest
from sklearn.metrics import r2_score

import stride_anova as sa
from stride_bench.grid.cell import Cell
from stride_bench.studies.california.claims import evaluate_claims
from stride_bench.studies.california.measure import COLUMNS


def compute_verdicts(synergy, after, drop, flipped=()):
    """Use ten synthetic seeds, of which those in `flipped` have the opposite synergy."""
    records = []
    for seed in range(10):
        sign = -1 if seed in flipped else 1
        rows = [
            ("synergy", "Latitude", "Longitude", -sign * synergy),
            ("synergy", "Longitude", "Population", sign * synergy),
            *(("reliance before", name, "", 1.0) for name in ("Latitude", "Longitude")),
            *(("reliance after", name, "", after) for name in ("Latitude", "Longitude")),
            ("drop", "MedInc", "AveOccup", drop),
            ("drop", "MedInc", "Latitude", drop - 0.01),
        ]
        records += [("any", seed, *row) for row in rows]
    return [claim["verdict"] for claim in evaluate_claims(pd.DataFrame(records, columns=COLUMNS))]


def test_verdicts_follow_the_measurements():
    assert compute_verdicts(0.05, 0.5, 0.022) == ["holds"] * 5
    assert compute_verdicts(0.001, 0.99, 0.01) == ["sign only"] * 5
    assert compute_verdicts(-0.05, 1.5, -0.01) == ["does not hold"] * 5
    assert compute_verdicts(0.05, 0.5, 0.022, flipped=(0, 1))[:3] == [
        *["does not hold"] * 2,
        "holds",
    ]


def test_study_measures_each_claim_with_both_settings(workflow, mirror):
    workflow.run_snakemake("california", mirror=str(mirror), forest={"n_estimators": 3}, seeds=[1])
    directory = workflow.results / "studies/california"
    table = pd.read_parquet(directory / "claims.parquet")
    assert table.groupby("settings").size().to_dict() == {"defaults": 5, "paper's settings": 5}
    assert (directory / "figure1.png").read_bytes().startswith(b"\x89PNG")

    cell_directory = workflow.results / "cells/california_housing/1"
    cell = Cell.from_files(cell_directory / "forest.pickle", cell_directory / "rows.parquet")
    explanation, y = sa.explain(cell.model, cell.test, random_state=1), cell.test_target
    output, components = explanation.output, explanation.components
    pairs = [label for label in components if label.count(":") == 1]
    drop = r2_score(y, output) - min(r2_score(y, output - components[label]) for label in pairs)
    assert table.query("settings == 'defaults'")["mean"].iloc[-1] == pytest.approx(drop, rel=0.01)
