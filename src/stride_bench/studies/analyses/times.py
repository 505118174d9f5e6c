"""Time each analysis of California Housing's test rows against shap's interaction values."""

from collections.abc import Callable

import pandas as pd
import shap

import stride_anova as sa
from stride_bench.grid.cell import Cell
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call
from stride_bench.runner.versions import describe_versions


def run(job: Job) -> None:
    cell, max_rows = Cell.from_files(job.input("model"), job.input("rows")), job.settings["rows"]
    X, y = cell.test.iloc[:max_rows], cell.test_target.iloc[:max_rows]
    explainer = sa.Stride(cell.model).fit(X)

    def run_what_if() -> tuple[pd.DataFrame, pd.DataFrame]:
        result = explainer.what_if(X, shift={"MedInc": X["MedInc"].std()})
        return result.output, result.reliance

    analyses: dict[str, Callable[[], object]] = {
        "components": lambda: explainer.explain(X).components,
        "importance": lambda: explainer.explain(X).importance(),
        "sobol": explainer.sobol,
        "synergy": lambda: explainer.synergy(X),
        "what_if": run_what_if,
        "surgery": lambda: explainer.surgery(X, y),
        "uncertainty": lambda: explainer.uncertainty(X).stability,
    }
    tree_explainer = shap.TreeExplainer(cell.model)
    timings = {
        "shap_interaction_values": time_call(lambda: tree_explainer.shap_interaction_values(X))[1]
    }
    for name, analysis in analyses.items():
        analysis()
        timings[name] = time_call(analysis)[1]
    values = pd.DataFrame(timings.values()).assign(analysis=list(timings))
    values["speedup"] = values["seconds"][0] / values["seconds"]
    formatted = pd.DataFrame(
        {
            "Analysis": values["analysis"],
            "Milliseconds": (1000 * values["seconds"]).map("{:,.2f}".format),
            "Speed-up": values["speedup"].map("{:,.0f}×".format),
        }
    )
    title = f"Analyses of {len(X):,} test rows of California Housing"
    notes = [
        "On a fitted explainer and one thread, after a first call, which also computes the "
        "components' variances once. uncertainty includes its refits.",
        describe_versions("shap"),
    ]
    write_table(job.outputs["table"], values, formatted, title=title, notes=notes)
