"""Add the residual's Shapley values to an explanation, to the requested tolerance."""

from dataclasses import dataclass, replace
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from stride_anova._typing import Array
from stride_anova._utils.progress import create_progress_bar
from stride_anova.core.explained import Explained
from stride_anova.core.fitted import Fitted
from stride_anova.sampling.adaptive_sampler import AdaptiveSampler
from stride_anova.sampling.marginal_contributions import ContributionSampler, Residual
from stride_anova.sampling.residual_statistics import estimate_residual_statistics
from stride_anova.sampling.surrogate.selection import select_control_variate
from stride_anova.table import Table

DEFAULT_TOLERANCE = 0.05
# Model evaluations for each explained row and feature: the minimum, and that of complete=True.
MIN_EVALS_PER_FEATURE, FIXED_EVALS_PER_FEATURE = 4, 128
# The default max_evals of complete="auto" at the default tolerance, and its bounds.
AUTO_EVALS_PER_FEATURE, MIN_AUTO_EVALS, MAX_AUTO_EVALS = 2_000, 50_000, 250_000
BASELINE_BUDGET_FRACTION = 1 / 8  # of an explicit max_evals
# A batch of rows takes about BATCH_EVALS evaluations, so that the progress bar advances, and has at
# most MAX_BATCH_ATTRIBUTIONS attributions, so that memory is bounded.
BATCH_EVALS, MAX_BATCH_ATTRIBUTIONS, FIRST_BATCH_ROWS = 2**18, 2**15, 64
# A row's corrections are estimated again if they take more of its allowed squared error than this.
MAX_CORRECTION_ERROR_FRACTION = 0.7


@dataclass(frozen=True)
class SamplingOptions:
    """The validated options of `explain`."""

    complete: bool | str = "auto"
    tolerance: float = DEFAULT_TOLERANCE
    max_evals: int | None = None

    def __post_init__(self) -> None:
        if self.complete not in ("auto", True, False):
            raise ValueError(f"complete must be 'auto', True or False, not {self.complete!r}.")
        if not isinstance(self.tolerance, (float, Real)) or not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance must be a number between 0 and 1, not {self.tolerance!r}.")
        if self.max_evals is not None and not self.complete:
            raise ValueError("max_evals limits residual sampling, but complete is False.")
        if self.tolerance != DEFAULT_TOLERANCE and self.complete != "auto":
            raise ValueError(f"tolerance needs complete='auto', but complete is {self.complete}.")

    @property
    def is_default(self) -> bool:
        return (self.complete, self.tolerance, self.max_evals) == ("auto", DEFAULT_TOLERANCE, None)

    def allows_surrogate(self, n_features: int) -> bool:
        """Return False for a fixed or reduced budget, which training a surrogate would exceed."""
        is_reduced = (self.max_evals or inf) < self._compute_auto_budget(n_features)
        return self.complete == "auto" and not is_reduced

    def compute_budgets(self, n_features: int) -> tuple[int, int]:
        """Return the maximum evaluations for the baseline, and for each row besides its output."""
        budget, min_budget = self.max_evals, MIN_EVALS_PER_FEATURE * n_features + 1
        if budget is None and self.complete == "auto":
            return self._compute_auto_budget(n_features), self._compute_auto_budget(n_features)
        if budget is None:
            budget = FIXED_EVALS_PER_FEATURE * n_features + 1
        if isinstance(budget, bool) or not isinstance(budget, Integral) or budget < min_budget:
            raise ValueError(
                f"max_evals must be an integer of at least {min_budget:,} for {n_features:,} "
                f"features, not {budget!r}."
            )
        baseline_budget = max(2, int(BASELINE_BUDGET_FRACTION * budget))
        return baseline_budget, int(budget) - baseline_budget - 1

    def _compute_auto_budget(self, n_features: int) -> int:
        budget = min(max(AUTO_EVALS_PER_FEATURE * n_features, MIN_AUTO_EVALS), MAX_AUTO_EVALS)
        return int(budget * max(1, DEFAULT_TOLERANCE / self.tolerance) ** 2)


def add_residual_attributions(
    fitted: Fitted,
    explained: Explained,
    table: Table,
    options: SamplingOptions,
    random_state: Any,
    progress: bool | str,
    training_budget: float,
) -> Explained:
    """Return `explained`, the explanation of `table`, with the residual's Shapley values added.

    Its attributions are modified in place. Training a surrogate may take up to `training_budget`
    model evaluations.
    """
    n_features, results = len(fitted.schema.names), list(explained.output_explanations.values())
    baseline_budget, row_budget = options.compute_budgets(n_features)
    if fitted.is_exact:
        return explained
    if fitted.model is None:
        raise ValueError(
            f"complete={options.complete!r} with tolerance={options.tolerance} requires a model, "
            "and this explainer has none. Pass model= to sa.load(), or set complete=False."
        )
    tolerance = options.tolerance if options.complete == "auto" else 0.0
    rng = np.random.default_rng(random_state)
    seed = int(rng.integers(2**63))
    standard_errors = np.empty((len(results), n_features, table.n_rows))
    budget_exhausted = np.empty((len(results), table.n_rows), bool)

    def create_residual(chunk: slice) -> Residual:
        values = explained.rows.read_chunk(chunk)[:n_features]
        return Residual(fitted, fitted.background_distribution, table.take_rows(chunk), values)

    residual = create_residual(explained.rows.chunks[0])
    if options.allows_surrogate(n_features):
        residual.control_variate = select_control_variate(
            residual, tolerance, training_budget, progress
        )
    control = residual.control_variate
    statistics = estimate_residual_statistics(
        fitted, residual.evaluate_samples, tolerance, baseline_budget, rng
    )
    scale = statistics.output_scale[:, None, None]

    def sample_batch(sampler: ContributionSampler, rows: Array, batch: slice) -> None:
        """Update the results of `batch` of the table, which is `rows` of the sampler."""
        values, seeds = sampler.residual.values[:, rows], sampler.seeds[rows]
        corrections, variances = control.estimate_corrections(values, seeds, statistics, None)
        attributions = np.array([result.attributions[:, batch].T for result in results])
        attributions += corrections
        residuals = np.array([r.output[batch] - r.reconstruction[batch] for r in results])
        residuals = residuals - corrections.sum(axis=-1) - control.baseline_correction[:, None]
        additions, residual_variances, budget_exhausted[:, batch] = AdaptiveSampler(
            sampler, rows, attributions, variances, residuals, statistics, row_budget
        ).estimate_attributions()
        attributions += additions
        # Far from the background, the control variate's attributions can far exceed the final ones.
        max_errors = statistics.compute_max_squared_errors(attributions / scale)
        is_imprecise = variances.sum(axis=-1) > MAX_CORRECTION_ERROR_FRACTION * max_errors
        if len(retry := np.flatnonzero(is_imprecise.any(axis=0))):
            refined, variances[:, retry] = control.estimate_corrections(
                values[:, retry], seeds[retry], statistics, attributions[:, retry]
            )
            attributions[:, retry] += refined - corrections[:, retry]
        errors = np.sqrt(variances + residual_variances) * scale
        for k, result in enumerate(results):
            result.attributions[:, batch] = attributions[k].T
            standard_errors[k, :, batch] = errors[k].T

    max_batch_size = MAX_BATCH_ATTRIBUTIONS // (n_features * len(results))
    with create_progress_bar(table.n_rows, "Sampling the residual", "rows", progress) as bar:
        for chunk in explained.rows.chunks:
            if chunk.start:
                residual = create_residual(chunk)
                residual.control_variate = control
            sampler = ContributionSampler(residual, statistics.is_used, seed)
            start, size = chunk.start, FIRST_BATCH_ROWS if tolerance else BATCH_EVALS // row_budget
            while start < chunk.stop:
                stop = min(start + max(1, min(size, max_batch_size)), chunk.stop)
                rows = np.arange(start, stop) - chunk.start
                sample_batch(sampler, rows, slice(start, stop))
                row_cost = 1 + sampler.evaluation_counts[rows].mean() + control.row_cost
                start, size = stop, int(BATCH_EVALS / row_cost)
                bar.update(len(rows))
    output_explanations = {
        label: replace(
            result,
            baseline=result.baseline + float(control.baseline_correction[k] + statistics.mean[k]),
            baseline_error=float(np.sqrt(statistics.mean_variance[k]) * statistics.output_scale[k]),
            standard_errors=standard_errors[k],
            budget_exhausted=budget_exhausted[k],
        )
        for k, (label, result) in enumerate(explained.output_explanations.items())
    }
    return replace(explained, output_explanations=output_explanations)
