"""The models study's table and plot."""

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.studies.models.cases import MAX_ROWS, SVM_ROWS

FAMILIES = {
    "mlp": "MLP",
    "stopped_mlp": "MLP, stopped early",
    "svm": "SVM",
    "boosting": "Boosted trees",
}
MEAN_LABEL = "Mean over data sets"
COLUMNS = {
    "heldout_r2": ("Held-out R²", "{:.3f}"),
    "fidelity": ("fidelity_", "{:.3f}"),
    "gap": ("Gap", "{:.3f}"),
    "model_rows": ("Model rows", "{:,.0f}"),
    "model_calls": ("Model calls", "{:.0f}"),
    "seconds": ("Seconds", "{:.2f}"),
    "model_score": ("Model's test score", "{:.2f}"),
}


def run(job: Job) -> None:
    scores = pd.concat(map(pd.read_parquet, job.inputs["scores"]), ignore_index=True)
    scores["gap"] = (scores["fidelity"] - scores["heldout_r2"]).abs()
    scores.to_parquet(job.output("scores"), index=False)

    means = scores.groupby(["family", "label"], sort=False)[list(COLUMNS)].mean().reset_index()
    overall = means.groupby("family", sort=False).mean(numeric_only=True).reset_index()
    overall = overall.assign(
        label=MEAN_LABEL, model_score=float("nan")
    )  # R² and accuracy do not mix
    by_family = [means[means["family"] == family] for family in FAMILIES]
    values = pd.concat([overall, *by_family], ignore_index=True)[means.columns]
    formatted = pd.DataFrame({"Model": values["family"].map(FAMILIES), "Data set": values["label"]})
    for column, (heading, template) in COLUMNS.items():
        formatted[heading] = values[column].map(template.format, na_action="ignore")
    seeds = ", ".join(map(str, scores["seed"].unique()))
    notes = [
        f"Means over the seeds {seeds}. STRIDE's kernel method is fitted on the training rows. "
        "Held-out R² is that of its reconstruction on the test rows, and the gap is the mean "
        "absolute difference between that and fidelity_. Model rows and calls are the fit's. "
        "Seconds cover the fit and explaining the test rows, on one thread.",
        "The models have scikit-learn's default settings, except for one MLP's "
        "early_stopping=True. The MLPs and the SVM get standardised "
        f"features and regression targets. The SVM is trained on at most {SVM_ROWS:,} rows, and as "
        f"a classifier is explained on its decision function. Each split is limited to "
        f"{MAX_ROWS:,} rows. A model's test score is R² or accuracy against the true targets.",
    ]
    write_table(
        job.outputs["table"], values, formatted, title="Fidelity on other models", notes=notes
    )
    with rc_context({"text.parse_math": False}):
        _plot_fidelity(scores, values, seeds).savefig(job.output("plot"), dpi=120)


def _plot_fidelity(scores: pd.DataFrame, means: pd.DataFrame, seeds: str) -> Figure:
    labels = pd.Index([*scores["label"].unique(), MEAN_LABEL])
    figure = Figure(figsize=(13, 2 + 0.35 * len(labels)), layout="constrained")
    axes = figure.subplots(1, len(FAMILIES), sharex=True, sharey=True)
    for ax, (family, title) in zip(axes, FAMILIES.items(), strict=True):
        for table, column, label, style in (
            (means, "heldout_r2", "R² on the test rows", {"s": 55, "color": "#0072B2"}),
            (scores, "heldout_r2", f"each seed ({seeds})", {"s": 10, "color": "#56B4E9"}),
            (means, "fidelity", "fidelity_", {"s": 170, "color": "#D55E00", "marker": "|"}),
        ):
            rows = table[table["family"] == family]
            ax.scatter(rows[column], labels.get_indexer(rows["label"]), label=label, **style)
        ax.axhline(len(labels) - 1.5, color="grey", linewidth=0.8)
        ax.set(title=title, xlabel="R² of the reconstruction", axisbelow=True)
        ax.grid(color="#e5e5e5")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.suptitle("Held-out fidelity, and the fit's estimate of it", fontweight="bold")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    return figure
