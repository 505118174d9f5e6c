"""Render an explanation as one self-contained HTML page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np
import pandas as pd

import stride_anova.plots as plots
from stride_anova._typing import Floats
from stride_anova._utils.version import VERSION
from stride_anova.analyses import summary
from stride_anova.analyses.importance import compute_mean_abs_components
from stride_anova.analyses.segments import factorize_segments
from stride_anova.analyses.sobol import compute_interaction_fraction
from stride_anova.analyses.synergy import compute_synergy
from stride_anova.analyses.values import format_value
from stride_anova.explainer import MIN_BACKGROUND_ROWS, Stride
from stride_anova.explanation import Explanation
from stride_anova.plots.plot_data import PlotData
from stride_anova.plots.style import SERIES_COLORS, compute_bar_plot_height
from stride_anova.plots.waterfall_chart import format_row_title
from stride_anova.report.findings import write_findings
from stride_anova.report.images import render_image
from stride_anova.table.encoded_rows import EncodedRows

NO_MODEL_WARNING = (
    "No model was called: this was fitted to the rows alone. Features that move together cannot be "
    "told apart, so one that the model never uses can get credit for another's effect."
)
MAX_OUTPUTS, MAX_FEATURES, MAX_EFFECTS, MAX_INTERACTIONS, MAX_SURFACES = 10, 15, 6, 10, 2
MAX_STEPS, MAX_REASONS, MAX_SEGMENTS, MAX_SEGMENT_FEATURES = 8, 4, 30, 8
MAX_SYNERGY_FEATURES, MAX_SYNERGY_ROWS, MAX_DEPENDENCES = 10, 2_000, 2
MIN_PLOTTED_ROWS = 200  # with fewer explained rows, curves are drawn over the background
_RATINGS = [  # the minimum fidelity, a CSS class and the advice
    (0.95, "good", "The components reproduce the model closely."),
    (0.8, "fair", "The components miss part of the model. Read small effects with care."),
    (-np.inf, "poor", "The components miss much of the model. Treat the curves as a sketch."),
]
Context = dict[str, Any]  # variables of the template


def render_report(
    explainer: Stride,
    explanation: Explanation,
    model_name: str,
    data_name: str,
    background_name: str | None = None,
    by: pd.Series | None = None,
    rows: Sequence[int] = (),
) -> str:
    """Render the page. The names are those of the model and of the input files.

    `background_name` is None if the explained rows are the background. `by` holds each row's
    segment, and `rows` the positions of rows to show besides a typical and an extreme one.
    """
    loader = jinja2.PackageLoader(__name__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["format_count"] = summary.format_count
    templates.filters |= {"format_value": format_value, "format_number": _format_number}
    labels, is_exact = explanation.labels, explainer.fitted.is_exact
    outputs = [_build_output(explainer[k], explanation[k], by, rows) for k in labels[:MAX_OUTPUTS]]
    return templates.get_template("report.html").render(
        model_name=model_name,
        data_name=data_name,
        background_name=background_name,
        is_path=explainer.measure == "path",
        n_rows=len(explanation.index),
        n_features=len(explanation.schema.names),
        error_note=summary.describe_error(explanation, "--max-evals"),
        caution=NO_MODEL_WARNING if explainer.model is None else None,
        fidelity_meaning=summary.FIDELITY_DESCRIPTION,
        fidelities=[] if is_exact else [_rate_fidelity(explanation[label]) for label in labels],
        n_outputs=len(labels),
        outputs=outputs,
        version=VERSION,
    )


def _format_number(number: float, sign: str = "") -> str:
    format_spec = ",.0f" if 1e3 <= abs(number) < 1e15 else ".3g"
    return f"{number:{sign}{format_spec}}".replace("-", "−")


def _rate_fidelity(explanation: Explanation) -> Context:
    fidelity = explanation.single_output.fidelity
    if fidelity is None or np.isnan(fidelity):
        fidelity, rating, advice = None, "fair", "There were too few rows to hold any out."
    else:
        _, rating, advice = next(entry for entry in _RATINGS if fidelity >= entry[0])
    name = summary.describe_output(explanation.scale, explanation.labels[0])
    r2 = None if np.isnan(explanation.r2) else explanation.r2
    return {"name": name, "fidelity": fidelity, "r2": r2, "rating": rating, "advice": advice}


def _build_output(
    explainer: Stride, explanation: Explanation, by: pd.Series | None, rows: Sequence[int]
) -> Context:
    importance, result = explanation.importance(), explanation.single_output
    nonzero = importance[importance["total"] > 0]
    is_small = len(explanation.index) < min(MIN_PLOTTED_ROWS, explainer.fitted.background.shape[1])
    source = explainer if is_small else explanation
    data = PlotData(source)
    context = {
        "name": summary.describe_output(explanation.scale, explanation.labels[0]),
        "findings": write_findings(explanation, nonzero, data),
        "baseline": result.baseline,
        "mean": summary.compute_mean_output(result),
        "baseline_note": summary.describe_baseline_difference(result),
        "importance": nonzero.head(MAX_FEATURES),
    }
    if nonzero.empty:
        return context
    inches = 6, compute_bar_plot_height(min(MAX_FEATURES, len(importance)))
    names = [name for name in nonzero.index[:MAX_EFFECTS] if _is_plottable(data, name)]
    synergy_values = data.values if is_small else explanation.rows.sample_rows(MAX_SYNERGY_ROWS)
    return context | {
        "importance_image": render_image(inches, plots.importance, explanation, top=MAX_FEATURES),
        "beeswarm_image": render_image(
            (8, inches[1]), plots.beeswarm, explanation, top=MAX_FEATURES
        ),
        "dependences": [] if is_small else _render_dependences(explanation, names),
        "plotted_rows": "background rows" if is_small else "rows",
        "effects": [(n, render_image((4, 3.1), plots.main_effect, source, n)) for n in names],
        "interactions": _build_interactions(explanation, source, data),
        "synergy": _build_synergy(explainer, synergy_values),
        "rows": [_build_row(explanation, *row) for row in _select_rows(result.output, rows)],
        "segments": None if by is None else _build_segments(explanation, by),
    }


def _render_dependences(explanation: Explanation, names: Sequence[str]) -> list[tuple[str, str]]:
    names = names[:MAX_DEPENDENCES]
    return [(name, render_image((6, 4), plots.dependence, explanation, name)) for name in names]


def _is_plottable(data: PlotData, name: str) -> bool:
    """Return False for a feature that has only unseen categories in `data`."""
    index = data.schema.find_feature(name)
    return data.schema.features[index].kind != "categorical" or not (data.values[index] < 0).all()


def _build_interactions(
    explanation: Explanation, source: Stride | Explanation, data: PlotData
) -> Context | None:
    if not (indices := summary.find_top_interactions(data.decomposition, MAX_INTERACTIONS)):
        return None
    means = compute_mean_abs_components(explanation, list(indices))
    pairs = [[data.schema.names[j] for j in subset] for subset in indices if len(subset) == 2]
    pairs = [pair for pair in pairs if all(_is_plottable(data, n) for n in pair)][:MAX_SURFACES]
    return {
        "fraction": compute_interaction_fraction(data.decomposition),
        "entries": list(zip(means.index, indices.values(), means, strict=True)),
        "pairs": [(pair, render_image((5.5, 4), plots.pair, source, *pair)) for pair in pairs],
    }


def _build_synergy(explainer: Stride, values: Floats) -> Context | None:
    if len(explainer.schema_.names) < 2 or values.shape[1] < MIN_BACKGROUND_ROWS:
        return None
    matrix = compute_synergy(explainer.fitted, EncodedRows(explainer.schema_, values=values))
    image = render_image((7, 5.9), plots.synergy, matrix, top=MAX_SYNERGY_FEATURES)
    return {"image": image, "n_rows": values.shape[1]}


def _select_rows(outputs: Floats, requested: Sequence[int]) -> list[tuple[int, str, str]]:
    """List the position, heading and note of each row to show."""
    distances = np.abs(outputs - np.median(outputs))
    texts = dict.fromkeys(requested, ("A row that you asked for", ""))
    typical, extreme = int(distances.argmin()), int(distances.argmax())
    texts.setdefault(typical, ("A typical row", "Its output is the nearest to the median."))
    texts.setdefault(extreme, ("An extreme row", "Its output is the farthest from the median."))
    return [(position, heading, note) for position, (heading, note) in texts.items()]


def _build_row(explanation: Explanation, position: int, heading: str, note: str) -> Context:
    row = explanation.iloc[position]
    if row.index.name is None and row.index.dtype.kind == "i":
        row = replace(row, index=row.index.rename("number"))
    inches = 7.2, compute_bar_plot_height(min(MAX_STEPS, len(row.schema.names)) + 2)
    return {
        "heading": heading,
        "note": note,
        "title": format_row_title(row.index, 0),
        "output": row.single_output.output[0],
        "reasons": [entry for entry in row.reasons(MAX_REASONS).itertuples() if entry.attribution],
        "image": render_image(inches, plots.waterfall, row, top=MAX_STEPS),
    }


def _build_segments(explanation: Explanation, by: pd.Series) -> Context:
    table, codes = explanation.importance(by), factorize_segments(explanation, by)[0]
    sizes = pd.Series(np.bincount(codes))
    means = np.bincount(codes, explanation.single_output.output) / sizes
    entries = [
        (table.columns[k], sizes[k], means[k], table.iloc[:, k].nlargest(3).index)
        for k in sorted(sizes.nlargest(MAX_SEGMENTS).index)
    ]
    bar_counts = min(MAX_SEGMENT_FEATURES, len(table)), min(len(sizes), len(SERIES_COLORS))
    inches = 6, compute_bar_plot_height(*bar_counts)
    image = render_image(inches, plots.importance, explanation, by=by, top=MAX_SEGMENT_FEATURES)
    return {"name": by.name, "total": len(sizes), "entries": entries, "image": image}
