"""Describe why an explanation's mean output differs from its baseline.

The difference has two terms. The background's mean output minus the baseline is due to drawing
features independently. The explained rows' mean output minus the background's is due to the
population.
"""

from typing import NamedTuple

import numpy as np

from stride_anova.core.background_mean import ROUNDING_RTOL, BackgroundMean
from stride_anova.core.explained import OutputExplanation
from stride_anova.core.row_selection import BACKGROUND_SAMPLE_SIZE
from stride_anova.sampling.residual_statistics import PRIOR_SAMPLE_SIZE

# A cause is named if it is this many standard errors from 0, and this fraction of both causes.
MIN_Z_SCORE, MIN_FRACTION = 3.0, 0.1

POPULATION = "these rows are a different population from the background"
WEIGHTS = "the background is weighted and the population of these rows is not"
INDEPENDENCE = "the baseline draws each feature independently of the others"
TRAINING_ROWS = "the baseline is the mean over the model's training rows, as its trees weight them"
BASELINE_ERROR_ONLY = "They differ only by the error in computing the baseline."


class Cause(NamedTuple):
    text: str
    size: float
    standard_error: float

    def is_significant(self, total: float) -> bool:
        return abs(self.size) > max(MIN_Z_SCORE * self.standard_error, MIN_FRACTION * total)


def describe_difference(result: OutputExplanation, mean_output: float) -> str:
    """Name the causes of `mean_output` - baseline in one sentence."""
    if result.decomposition.measure == "path":
        return f"They differ because {TRAINING_ROWS}."
    if result.decomposition.measure == "interventional":
        return _describe_interventional_difference(result, mean_output)
    if result.background_mean is None:
        return f"They can differ because {POPULATION}, or because {INDEPENDENCE}."
    background = result.background_mean.value
    causes = _estimate_causes(result, mean_output, background)
    total = sum(abs(cause.size) for cause in causes) + abs(background.main_effect_mean)
    named = [cause for cause in causes if cause.is_significant(total)]
    if len(named) == 2:
        first, second = (f"{cause.text} (about {cause.size:+.2g})" for cause in named)
        return f"They differ because {first}, and because {second}."
    if named:
        qualifier = "partly " if abs(named[0].size) < total / 2 else ""
        return f"They differ {qualifier}because {named[0].text}."
    if background.is_sampled and result.row_relation != "background":
        return "They differ by too little to tell the cause from the stored background sample."
    return BASELINE_ERROR_ONLY


def _describe_interventional_difference(result: OutputExplanation, mean_output: float) -> str:
    """The baseline is the background's mean output, so only the population can be a cause."""
    rounding_error = ROUNDING_RTOL * np.abs(result.attributions).sum(axis=0).mean()
    max_error = MIN_Z_SCORE * ((result.baseline_error or 0) + rounding_error)
    if result.row_relation == "background" or abs(mean_output - result.baseline) <= max_error:
        return BASELINE_ERROR_ONLY
    return f"They differ because {WEIGHTS if result.row_relation == 'unweighted' else POPULATION}."


def _estimate_causes(
    result: OutputExplanation, mean_output: float, background: BackgroundMean
) -> list[Cause]:
    baseline_error = result.baseline_error
    if baseline_error is None:  # the residual's mean was not sampled
        baseline_error = background.residual_std / np.sqrt(PRIOR_SAMPLE_SIZE)
    if result.row_relation == "background":
        # The residual's mean was drawn from the stored sample, and not from all of these rows.
        error = np.hypot(baseline_error, background.residual_std / np.sqrt(BACKGROUND_SAMPLE_SIZE))
        error += background.rounding_error
        return [Cause(INDEPENDENCE, mean_output - result.baseline, error)]
    population = WEIGHTS if result.row_relation == "unweighted" else POPULATION
    dependence = background.mean - background.main_effect_mean - result.baseline
    return [
        Cause(population, mean_output - background.mean, background.mean_error),
        Cause(INDEPENDENCE, dependence, np.hypot(baseline_error, background.interaction_error)),
    ]
