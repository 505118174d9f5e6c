import pandas as pd


def test_trees_study_times_each_comparison(workflow):
    settings = {
        "datasets": ["diabetes"],
        "races": [["lightgbm", "own", [50, 600], 100]],
        "further_races": [["paper_forest", "pairs", [40], None]],
    }
    forest = {"n_estimators": 3, "max_depth": 4}
    table = "results/studies/trees/races.parquet"
    workflow.run_snakemake(table, forest=forest, study_settings={"trees": settings})
    times = pd.read_parquet(workflow.directory / table)
    assert times[["rows", "peer_rows"]].to_numpy().tolist() == [[50, 50], [600, 100], [40, 40]]
    assert times["error"].max() < 1e-5
    assert (times["speedup"] == times["peer_seconds"] / times["seconds"]).all()
