"""The summary that an explanation prints, as text for a terminal or HTML for a notebook."""

import textwrap
from collections.abc import Hashable, Iterator, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Subset
from stride_anova._utils.formatting import to_printable, truncate_labels
from stride_anova.analyses.baseline_difference import describe_difference
from stride_anova.analyses.importance import compute_mean_abs_attributions
from stride_anova.analyses.sobol import compute_interaction_fraction, normalize_variances
from stride_anova.analyses.values import format_value
from stride_anova.core.decomposition import Decomposition, is_rounding
from stride_anova.core.explained import Explained, OutputExplanation

TOP_COUNT, MAX_OUTPUTS, LINE_WIDTH = 5, 3, 88
MIN_SOBOL_INDEX = 5e-5  # a smaller one would print as 0.00%
MIN_UNLISTED_FRACTION = 5e-3  # a smaller one is within the error of the Sobol indices
FIDELITY_DESCRIPTION = "the better R² of held-out rows and of mixtures of them"


class Section(NamedTuple):
    heading: str
    entries: Sequence[tuple[str, str]]  # names and formatted values
    note: str = ""


def describe_output(scale: str, label: Hashable) -> str:
    """Describe the explained output, as in "probability of class yes"."""
    if label is None:
        return scale
    return f"{scale} of {'' if scale == 'prediction' else 'class '}{to_printable(label)}"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def find_max_error(explanation: Explained) -> float | None:
    """Return the largest attribution error of any output, or None if one is unknown."""
    errors = [result.error for result in explanation.output_explanations.values()]
    return None if None in errors else max(error or 0.0 for error in errors)


def describe_error(explanation: Explained, max_evals_name: str = "max_evals") -> str:
    """Describe the attribution error. `max_evals_name` is the user's spelling of that option."""
    results = explanation.output_explanations.values()
    if (error := find_max_error(explanation)) is None:
        return (
            "The error of the attributions is unknown. They hold only the components' share, so "
            "they need not add up to the model's output."
        )
    if all(result.decomposition.is_exact for result in results):
        return "The attributions are exact, and add up to the model's output."
    error_text = f"{error:.1%}" if error >= 0.001 else "under 0.1%"
    error_text += " for the least accurate output" * (len(results) > 1)
    text = f"The attributions have an estimated error of {error_text}"
    is_loss = any(result.row_baselines is not None for result in results)
    text += f", and add up to the model's {'loss' if is_loss else 'output'}."
    masks = [result.budget_exhausted for result in results if result.budget_exhausted is not None]
    if exhausted_count := int(np.any(masks, axis=0).sum()):
        rows = format_count(exhausted_count, "row")
        text += f" {max_evals_name} stopped {rows} short of the tolerance."
        text += " Raise it for a smaller error."
    if explanation.fallback_reason:
        text += f" The model was sampled because {to_printable(explanation.fallback_reason)}."
    return text


def compute_mean_output(result: OutputExplanation) -> float:
    if result.decomposition.is_exact:  # this avoids computing the lazy `output`
        return float(result.baseline + result.attributions.mean(axis=1).sum())
    return float(result.output.mean())


def describe_baseline_difference(result: OutputExplanation) -> str:
    """Say why the baseline is not the mean output. Return "" if they print the same."""
    mean = compute_mean_output(result)
    if np.isnan(mean) or format_value(mean) == format_value(result.baseline):
        return ""
    if result.row_baselines is not None:
        return "Each row has its own baseline: its mean loss with features from the background."
    return describe_difference(result, mean)


def find_top_interactions(decomposition: Decomposition, max_count: int) -> dict[Subset, float]:
    """Map the interactions with the largest variances to their Sobol indices."""
    subsets, variances = decomposition.find_largest_interactions(max_count)
    pairs = zip(subsets, normalize_variances(decomposition, variances).tolist(), strict=True)
    return {subset: sobol_index for subset, sobol_index in pairs if sobol_index >= MIN_SOBOL_INDEX}


def describe_no_interactions(result: OutputExplanation) -> str:
    """Say why no interaction is listed, which need not mean that the model has none."""
    if is_rounding(result.decomposition.compute_total_variance(), result.baseline):
        if result.attributions.any():  # as with a background of one row
            return "Interactions cannot be ranked: the output is the same for all background rows."
    elif (fraction := compute_interaction_fraction(result.decomposition)) > MIN_UNLISTED_FRACTION:
        return f"No interaction is listed, but together they hold {fraction:.1%} of the variance."
    return "No interaction was found."


def _iter_overview_entries(result: OutputExplanation) -> Iterator[tuple[str, str]]:
    if result.fidelity is not None:
        yield "fidelity", f"{result.fidelity:.3f} ({FIDELITY_DESCRIPTION})"
    mean, is_single_row = compute_mean_output(result), result.rows.n_rows == 1
    if not (result.decomposition.is_exact or np.isnan(mean) or is_single_row):
        yield "R² on these rows", f"{result.r2:.3f}"
    yield "baseline", format_value(result.baseline)
    name = "output" if is_single_row else "mean output"
    yield name, "needs the model" if np.isnan(mean) else format_value(mean)


def _iter_sections(explanation: Explained) -> Iterator[Section]:
    n_rows, format_name = explanation.rows.n_rows, explanation.component_names.format_name
    shape = (
        f"{format_count(n_rows, 'row')} x {format_count(len(explanation.schema.names), 'feature')}"
    )
    for label, result in list(explanation.output_explanations.items())[:MAX_OUTPUTS]:
        heading = f"Explanation of the {describe_output(explanation.scale, label)}: {shape}"
        note = describe_baseline_difference(result) if n_rows > 1 else ""
        yield Section(heading, list(_iter_overview_entries(result)), note)
        means = compute_mean_abs_attributions(result)
        top_features = np.argsort(-means, kind="stable")[:TOP_COUNT]
        entries = [(format_name((j,)), f"{means[j]:.4g}") for j in top_features if means[j] > 0]
        yield Section("Top features (mean |attribution|)", entries, "" if entries else "none")
        interactions = find_top_interactions(result.decomposition, TOP_COUNT)
        entries = [(format_name(subset), f"{index:.2%}") for subset, index in interactions.items()]
        note = "" if entries else describe_no_interactions(result)
        yield Section("Top interactions (share of variance)", entries, note)
    if (output_count := len(explanation.labels)) > 1:
        hint = [("take one with", f"explanation[{explanation.labels[-1]!r}]")]
        suffix = f", of which {MAX_OUTPUTS} are shown" * (output_count > MAX_OUTPUTS)
        yield Section(f"{output_count} outputs{suffix}", hint)


def format_text_summary(explanation: Explained) -> str:
    lines = textwrap.wrap(describe_error(explanation), LINE_WIDTH)
    for heading, entries, note in _iter_sections(explanation):
        names = truncate_labels([name for name, _ in entries], 68)
        width = max(map(len, names), default=0)
        body = [f"{name:<{width}}  {entry[1]}" for name, entry in zip(names, entries, strict=True)]
        lines += [heading, *(f"  {line}" for line in body + textwrap.wrap(note, LINE_WIDTH - 2))]
    return "\n".join(lines)


def format_html_summary(explanation: Explained) -> str:
    def format_spanning_row(tag: str, text: str) -> str:
        return f'<tr><{tag} colspan="2" style="text-align:left">{escape(text)}</{tag}></tr>'

    rows = [format_spanning_row("td", describe_error(explanation))]
    for heading, entries, note in _iter_sections(explanation):
        rows.append(format_spanning_row("th", heading))
        rows += [
            f'<tr><td style="text-align:left">{escape(name)}</td><td>{escape(value)}</td></tr>'
            for name, value in entries
        ]
        rows += [format_spanning_row("td", note)] * bool(note)
    # These classes stop MathJax from typesetting names that contain dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'
