"""Tabulate a main effect."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.analyses.values import decode_values
from stride_anova.core.fitted import Fitted
from stride_anova.table import Schema

MAX_CURVE_POINTS = 201


def tabulate_main_effect(fitted: Fitted, name: Hashable) -> pd.DataFrame:
    decomposition, index = fitted.decomposition, fitted.schema.find_feature(name)
    feature = fitted.schema.features[index]
    thresholds = None if feature.kind == "categorical" else decomposition.find_thresholds(index)
    points = select_points(fitted, index, thresholds, MAX_CURVE_POINTS)
    values = build_grid_rows(fitted.schema, fitted.background, {index: points})
    table = pd.DataFrame({"effect": decomposition.compute_components(values, [(index,)])[0]})
    if (std := decomposition.compute_component_std(values, [(index,)])) is not None:
        table["sd"] = std[0]
    if thresholds is not None:
        unbounded = np.inf if feature.kind == "numeric" else np.nan
        table["above"] = pd.Series(decode_values(feature, np.append(-unbounded, thresholds)))
        table["up_to"] = pd.Series(decode_values(feature, np.append(thresholds, unbounded)))
    return table.set_axis(decode_values(feature, points).rename(feature.name))


def select_points(fitted: Fitted, index: int, thresholds: Floats | None, max_count: int) -> Floats:
    """Select encoded values of a feature, followed by NaN if the background sample has it.

    They are each category, one value on each step, or up to `max_count` values of the sample.
    """
    feature, background = fitted.schema.features[index], fitted.background[index]
    observed = np.sort(background[~np.isnan(background)])
    if feature.kind == "categorical":
        points = np.arange(len(feature.categories), dtype=np.float64)
    elif thresholds is not None:
        points = _select_step_points(thresholds, observed)
    elif len(points := np.unique(observed)) > max_count:
        points = np.unique(np.quantile(observed, np.linspace(0, 1, max_count), method="nearest"))
    return np.append(points, np.nan) if len(observed) < len(background) else points


def _select_step_points(thresholds: Floats, observed: Floats) -> Floats:
    """Select one value on each step, of shape (n_thresholds + 1,).

    It is the median of the sorted `observed` values on that step, if there are any.
    """
    points = np.append(thresholds, np.nextafter(thresholds[-1], np.inf) if len(thresholds) else 0.0)
    ends = np.concatenate([[0], observed.searchsorted(thresholds, "right"), [len(observed)]])
    is_observed = ends[1:] > ends[:-1]
    points[is_observed] = observed[((ends[:-1] + ends[1:]) // 2)[is_observed]]
    return points


def build_grid_rows(schema: Schema, template: Floats, points: dict[int, Floats]) -> Floats:
    """Build encoded rows of shape (n_values, n_points) that vary only in some features.

    `points` maps the indices of those features to their values, each of shape (n_points,). Every
    other feature has its value in the first row of `template`, of shape (n_values, n_rows).
    """
    values = np.repeat(template[:, :1], len(next(iter(points.values()))), axis=1)
    for index, feature_points in points.items():
        schema.set_feature(values, index, feature_points)
    return values
