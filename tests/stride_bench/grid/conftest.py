import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def scores():
    """Synthetic scores of two data sets, five seeds and three methods."""
    rng = np.random.default_rng(0)
    keys = [["diabetes", "abalone"], range(5), ["treeshap", "stride", "woodelf"]]
    table = pd.MultiIndex.from_product(keys, names=["dataset", "seed", "method"]).to_frame(False)
    table = table.assign(label=table["dataset"], task="regression", features=10, forest="{}")
    table = table.assign(cpu="one", same_cpu=True, seconds=rng.uniform(0.1, 1, len(table)))
    table = table.assign(model="forest", options="{}", game="path", rows=9, explained_rows=9)
    table = table.assign(same_speed=True, disturbed=False, yardstick_seconds=0.001)
    table["kind"] = np.where(table["method"] == "stride", "stride", "peer")
    packages = {"treeshap": "shap 1.2", "woodelf": "woodelf-explainer 3.4"}
    table["package"] = table["method"].map(packages)
    table["with_components_seconds"] = (4 * table["seconds"]).where(table["kind"] == "stride")
    table["treeshap_seconds"] = table.groupby(["dataset", "seed"])["seconds"].transform("first")
    table["speedup"] = table["treeshap_seconds"] / table["seconds"]
    table["with_components_speedup"] = table["treeshap_seconds"] / table["with_components_seconds"]
    for name in ("error", "r2", "heldout_r2", "spearman_main", "spearman_total", "phi_r2"):
        table[name] = rng.uniform(0.7, 0.9, len(table))
    return table
