"""Time each call of a model review, for an exact explanation and for a kernel one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stride_anova as sa
from stride_bench.datasets import load_dataset
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.runner.timing import time_call

GROUPS = {"payments": [f"PAY_AMT{month}" for month in range(1, 7)]}


def run(job: Job) -> None:
    X, y = load_dataset(job.input("data"))
    row_count = job.settings["rows"]
    models = {
        "Boosted trees": HistGradientBoostingClassifier(random_state=0),
        "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    }
    records = []
    for name, model in models.items():
        explainer = sa.Stride(model.fit(X, y), groups=GROUPS).fit(X)
        for call, function in _list_calls(explainer, X[:row_count], X[-row_count:]).items():
            function()  # loads compiled code and fonts
            records.append({"model": name, "call": call, "seconds": time_call(function)[1].seconds})
        explainer.explain_loss(X[:1], y[:1])
        explain_loss = partial(explainer.explain_loss, X[:row_count], y[:row_count])
        seconds = time_call(explain_loss)[1].seconds
        records.append({"model": name, "call": "explain_loss", "seconds": seconds})
    values = pd.DataFrame(records)
    seconds_by_model = values.pivot_table("seconds", "call", "model", sort=False)
    formatted = (
        (1000 * seconds_by_model)
        .map("{:.1f}".format)
        .rename_axis(index="Call", columns=None)
        .reset_index()
    )
    title = f"Milliseconds for each call, on {row_count:,} explained rows of Credit Default"
    notes = [
        "One thread, after a first call. The six payments are one group, which leaves 18 features. "
        "A plot's time is that of building it on given axes, before matplotlib renders it. "
        "Partial dependence is over the whole background."
    ]
    write_table(job.outputs["table"], values, formatted, title=title, notes=notes)


def _list_calls(
    explainer: sa.Stride, rows: pd.DataFrame, later_rows: pd.DataFrame
) -> dict[str, Callable[[], object]]:
    # Completion would change the attributions' values, and not how long these calls take.
    explanation, later_explanation = (
        explainer.explain(X, complete=False) for X in (rows, later_rows)
    )
    explanations = {"first": explanation, "later": later_explanation}
    segments, mask = rows["MARRIAGE"], rows["AGE"] < 35

    def bind_plot(function: Callable[..., Any], *args: Any, **options: Any) -> Callable[[], object]:
        unused_axes = [
            Figure().subplots() for _ in range(40)
        ]  # more than the maximum number of timed runs
        return lambda: function(*args, ax=unused_axes.pop(), **options)

    return {
        "reasons()": explanation.reasons,
        "reasons(direction='up')": lambda: explanation.reasons(direction="up"),
        "loc[mask]": lambda: explanation.loc[mask],
        "iloc[0]": lambda: explanation.iloc[0],
        "importance(by=labels)": lambda: explanation.importance(by=segments),
        "importance(by=name)": lambda: explanation.importance(by="MARRIAGE"),
        "effect(name)": lambda: explainer.effect("LIMIT_BAL"),
        "compute_partial_dependence": lambda: explainer.compute_partial_dependence("LIMIT_BAL"),
        "compute_ice": lambda: explainer.compute_ice(rows, "LIMIT_BAL"),
        "first - second": lambda: explanation - explanation,
        "sa.compare": lambda: sa.compare(explanations),
        "to_shap()": explanation.to_shap,
        "plots.waterfall": bind_plot(sa.plots.waterfall, explanation),
        "plots.importance(by=labels)": bind_plot(sa.plots.importance, explanation, by=segments),
        "plots.beeswarm": bind_plot(sa.plots.beeswarm, explanation),
        "plots.dependence": bind_plot(sa.plots.dependence, explanation, "LIMIT_BAL"),
        "plots.partial_dependence": bind_plot(sa.plots.partial_dependence, explainer, "LIMIT_BAL"),
        "plots.compare": bind_plot(sa.plots.compare, explanations),
        "plots.main_effect, overlaid": bind_plot(sa.plots.main_effect, explanations, "LIMIT_BAL"),
    }
