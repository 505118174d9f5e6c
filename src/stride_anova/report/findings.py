"""Write the plain-English sentences that open the report."""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from stride_anova._typing import Floats
from stride_anova.analyses.summary import (
    describe_no_interactions,
    describe_output,
    find_top_interactions,
)
from stride_anova.analyses.values import decode_values, format_value
from stride_anova.explanation import Explanation
from stride_anova.plots.plot_data import PlotData
from stride_anova.table.group import Group

TOP_FEATURE_COUNT = 3
MIN_MAIN_FRACTION = 0.25  # of a feature's importance; below it, the main effect is not described
MONOTONE_R2, MOSTLY_MONOTONE_R2 = 0.999, 0.85  # of an isotonic regression on the main effect
MIN_GROUP_CORRELATION = 0.5  # of a group's effect with the mean rank of its columns
MIN_ROW_FRACTION = 0.01  # a rarer value is not named as having the highest or lowest effect


def write_findings(explanation: Explanation, importance: pd.DataFrame, data: PlotData) -> list[str]:
    """Write paragraphs on the top features and on interactions.

    `importance` has the features with nonzero importance. Effects are evaluated on `data`.
    """
    output = describe_output(explanation.scale, explanation.labels[0])
    if importance.empty:
        return [f"No feature changes the {output} on these rows."]
    top = importance.head(TOP_FEATURE_COUNT)
    plural, verb = ("s", "are") if len(top) > 1 else ("", "is")
    sentences = [f"The main driver{plural} of the {output} {verb} {_join_names(list(top.index))}."]
    for name, main, total in zip(top.index, top["main"], top["total"], strict=True):
        if main < MIN_MAIN_FRACTION * total:
            sentences.append(f"{name} acts mainly together with other features.")
        else:
            sentences.append(_describe_main_effect(data, data.schema.find_feature(name)))
    return [" ".join(filter(None, sentences)), _describe_top_interaction(explanation)]


def _describe_main_effect(data: PlotData, index: int) -> str:
    """Describe the effect's trend or extremes. Return "" if no short sentence would be true."""
    feature, values = data.schema.features[index], data.values[index]
    effects = data.decomposition.compute_components(data.values, [(index,)])[0]
    if isinstance(feature, Group) and feature.quantiles:
        return _describe_group(feature, data.values[data.schema.get_encoded_rows(index)], effects)
    curve = pd.Series(effects).groupby(values, dropna=False).agg(["mean", "size"])
    observed = curve[curve.index.notna()]
    # If the effect comes mostly from missing values, the trend among the others would mislead.
    has_trend = len(observed) > 1 and effects[~np.isnan(values)].var() > 0.25 * effects.var()
    if feature.kind != "categorical" and has_trend:
        for increasing, verb in ((True, "raises"), (False, "lowers")):
            r2 = _compute_isotonic_r2(observed["mean"], observed["size"], increasing)
            if r2 >= MOSTLY_MONOTONE_R2:
                subject = "A later" if feature.kind == "datetime" else "A higher"
                return f"{subject} {feature.name} {'mostly ' * (r2 < MONOTONE_R2)}{verb} it."
    means, is_common = curve["mean"], curve["size"] >= MIN_ROW_FRACTION * len(values)
    means = means[is_common] if is_common.mean() > 0.25 and is_common.sum() > 1 else means
    if np.ptp(means) == 0:
        return ""
    extremes = means.index.to_numpy()[[means.argmax(), means.argmin()]]
    high, low = map(format_value, decode_values(feature, extremes))
    at = "at" if feature.kind == "categorical" else "near"
    return f"{feature.name} has its highest effect {at} {high}, and its lowest {at} {low}."


def _compute_isotonic_r2(effects: pd.Series, weights: pd.Series, increasing: bool) -> float:
    residuals = effects - isotonic_regression(effects, weights=weights, increasing=increasing).x
    deviations = effects - np.average(effects, weights=weights)
    return float(1 - (weights @ residuals**2) / (weights @ deviations**2))


def _describe_group(group: Group, members: Floats, effects: Floats) -> str:
    """Describe the trend of `effects` (n_rows,) in the columns `members` (n_members, n_rows)."""
    ranks = pd.DataFrame(members.T).rank(pct=True).mean(axis=1)
    if any(member.kind != "numeric" for member in group.members) or not ranks.std() * effects.std():
        return ""
    correlation = ranks.corr(pd.Series(effects))
    text = f"Higher values in {group.name} mostly {'raise' if correlation > 0 else 'lower'} it."
    return text if abs(correlation) > MIN_GROUP_CORRELATION else ""


def _describe_top_interaction(explanation: Explanation) -> str:
    for subset, index in find_top_interactions(explanation.single_output.decomposition, 1).items():
        names = _join_names([explanation.schema.names[j] for j in subset])
        return f"The strongest interaction is between {names}, with {index:.2%} of the variance."
    return describe_no_interactions(explanation.single_output)


def _join_names(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
