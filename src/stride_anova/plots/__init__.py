"""Plots of explanations and analyses. Each draws on the `ax` given, and returns it."""

from stride_anova.plots.bars import compare, importance, sobol_by_order, surgery, what_if
from stride_anova.plots.curves import main_effect, main_effects
from stride_anova.plots.heatmap import synergy
from stride_anova.plots.ice import partial_dependence
from stride_anova.plots.scatter import dependence
from stride_anova.plots.surface import pair
from stride_anova.plots.swarm import beeswarm
from stride_anova.plots.waterfall_chart import waterfall

__all__ = [
    "beeswarm",
    "compare",
    "dependence",
    "importance",
    "main_effect",
    "main_effects",
    "pair",
    "partial_dependence",
    "sobol_by_order",
    "surgery",
    "synergy",
    "waterfall",
    "what_if",
]
