"""The paper's Figure 1 and its surgery, as means over the seeds."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

import stride_anova as sa
from stride_bench.runner.job import Job

MAX_PLOTTED_PAIRS = 8


def _compute_means(group: pd.DataFrame, quantity: str, keys: list[str]) -> pd.Series:
    return group[group["quantity"] == quantity].groupby(keys, sort=False)["value"].mean()


def run(job: Job) -> None:
    measured = pd.read_parquet(job.input("measured"))
    groups = list(measured.groupby("settings", sort=False))
    seeds = f"mean of {measured['seed'].nunique()} seeds"
    options: dict[str, Any] = {"squeeze": False, "layout": "constrained"}
    figure, panels = plt.subplots(len(groups), 2, figsize=(12, 5 * len(groups)), **options)
    surgery_figure, surgery_panels = plt.subplots(
        1, len(groups), figsize=(12, 4), sharex=True, **options
    )
    for (name, group), (synergy_ax, what_if_ax), ax in zip(
        groups, panels, surgery_panels[0], strict=True
    ):
        reliance = pd.DataFrame(
            {
                stage: _compute_means(group, f"reliance {stage}", ["first"])
                for stage in ("before", "after")
            }
        )
        synergy = _compute_means(group, "synergy", ["first", "second"]).unstack()
        sa.plots.synergy(synergy.loc[reliance.index, reliance.index], ax=synergy_ax)
        synergy_ax.set_title(f"Synergy: {name}, {seeds}", loc="left")
        sa.plots.what_if(
            reliance.assign(change=reliance["after"] - reliance["before"]), ax=what_if_ax
        )
        what_if_ax.set_title(
            f"MedInc raised by {job.settings['shift_sd']:g} sd: {name}", loc="left"
        )

        drops = _compute_means(group, "drop", ["first", "second"]).nlargest(MAX_PLOTTED_PAIRS)
        table = pd.DataFrame({"drop": drops.set_axis(drops.index.map(":".join))})
        table.attrs["metric"] = "Test R²"
        sa.plots.surgery(table, ax=ax)
        ax.set_title(f"Surgery: {name}, {seeds}", loc="left")
    figure.savefig(job.output("figure1"), dpi=110)
    surgery_figure.savefig(job.output("surgery"), dpi=110)
