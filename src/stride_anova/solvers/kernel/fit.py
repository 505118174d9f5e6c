"""Run Algorithm 1 in stages of increasing size, while the validation error improves."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stride_anova._typing import Array
from stride_anova._utils.blas import limit_blas_threads
from stride_anova.core.solver import FitOptions
from stride_anova.solvers.kernel.basis import UnivariateBasis, build_ice_basis, build_kernel_basis
from stride_anova.solvers.kernel.expansion import Expansion
from stride_anova.solvers.kernel.knot_grid import compute_marginals
from stride_anova.solvers.kernel.knot_placement import place_knots
from stride_anova.solvers.kernel.orthogonalization import orthogonalize_on_rows
from stride_anova.solvers.kernel.outliers import RescaledBasis
from stride_anova.solvers.kernel.regression import RegressionData, select_terms
from stride_anova.solvers.kernel.stages import MAX_TOTAL_COST, StageConfig
from stride_anova.solvers.kernel.training_data import EvaluatedSamples, TrainingData

# Knots are chosen among this many rows for each knot.
ROWS_PER_KNOT = 16
# The fit stops after two stages in a row that reduce the validation error by less than this.
MIN_RELATIVE_IMPROVEMENT = 0.02
# Without ICE curves, the regression has to estimate the whole of every main effect.
MAIN_TERMS_WITHOUT_CURVES = 2000

# Yields the encoded values (n_features, n_rows) and weights of each chunk of a table.
ChunkReader = Callable[[], Iterable[tuple[Array, Array]]]


class StageResult(NamedTuple):
    """An expansion and a validation R² for each output.

    Progress is measured by `synthetic_error`, the error on the synthetic validation samples, which
    outnumber the real ones. `row_errors` is each background row's contribution to 1 - R².
    """

    expansions: tuple[Expansion, ...]
    fidelities: Array
    synthetic_error: float
    row_errors: Array

    @property
    def score(self) -> float:
        """The mean fidelity, or R² on all rows if lower: validation can miss rare large errors."""
        return float(np.minimum(self.fidelities.mean(), 1 - self.row_errors.sum()))

    def improves_on(self, previous: "StageResult") -> bool:
        # More terms always reduce the training error a little, so it has to halve.
        is_halved = self.row_errors.sum() < previous.row_errors.sum() / 2
        max_error = (1 - MIN_RELATIVE_IMPROVEMENT) * previous.synthetic_error
        return bool(is_halved or self.synthetic_error < max_error)


def fit_expansions(
    data: TrainingData, stages: list[StageConfig], options: FitOptions, read_all: ChunkReader | None
) -> StageResult:
    """Run `stages`, for the first of which `data` is prepared, until the target R² is reached.

    If the rows of `data` are a subsample, `read_all` reads the whole table, so that the components
    are centered on all of it.
    """
    results = [_fit_stage(data, stages[0], options, read_all)]
    for previous, stage in pairwise(stages):
        is_piecewise = data.curves and data.curves.is_piecewise_constant()
        target_r2 = previous.piecewise_target_r2 if is_piecewise else previous.target_r2
        is_needed = results[-1].score < target_r2
        is_affordable = stage.cost * len(data.outputs) <= MAX_TOTAL_COST
        if not (is_needed and is_affordable and data.prepare_stage(stage, results[-1].row_errors)):
            break
        results.append(_fit_stage(data, stage, options, read_all))
        # Each stage adds validation samples, so with heavy tails one worse stage can be noise.
        if len(results) > 2 and not any(later.improves_on(results[-3]) for later in results[-2:]):
            return max(results, key=lambda result: result.score)
    return results[-1]


def _fit_stage(
    data: TrainingData, stage: StageConfig, options: FitOptions, read_all: ChunkReader | None
) -> StageResult:
    values, importances = data.background.values, data.screening.importances
    # The inlier nearest to an outlier must be a knot too, and a subsample would miss it.
    row_count = None if data.robust_weights.min() < 1 else ROWS_PER_KNOT * stage.max_knots
    rows = data.shuffled_rows[:row_count]
    grid = place_knots(values, rows, data.category_counts, data.screening, stage.max_knots)
    positions = grid.find_positions(values)
    marginals = compute_marginals(grid, positions, data.weights)
    if read_all is not None:
        masses, total_weight = np.zeros_like(marginals.masses), 0.0
        for chunk_values, weights in read_all():
            masses += compute_marginals(grid, grid.find_positions(chunk_values), weights).masses
            total_weight += weights.sum()
        marginals = marginals._replace(masses=masses / total_weight)
    if options.kernel == "auto" and (curves := data.evaluate_curves(marginals.slot_rows, stage)):
        bases = [build_ice_basis(ice, marginals, importances, stage) for ice in curves.outputs]
    else:
        sample = values[:, data.shuffled_rows[: stage.real_rows]]
        basis = build_kernel_basis(options.kernel, sample, marginals, importances, stage)
        bases = [basis] * len(data.outputs)
        stage = replace(stage, main_terms=MAIN_TERMS_WITHOUT_CURVES)
    # Rounding breaks ties between terms, so the result would depend on the thread count.
    with limit_blas_threads():
        fits = [_fit_output(data, stage, options, *item, positions) for item in enumerate(bases)]
    expansions, fidelities, synthetic_errors = zip(*fits, strict=True)
    predictions = np.array([expansion.compute_reconstruction(values) for expansion in expansions])
    row_errors = data.compute_row_errors(predictions)
    return StageResult(expansions, np.array(fidelities), sum(synthetic_errors), row_errors)


def _fit_output(
    data: TrainingData,
    stage: StageConfig,
    options: FitOptions,
    output: int,
    basis: UnivariateBasis,
    positions: Array,
) -> tuple[Expansion, float, float]:
    """Return one output's expansion, validation R², and error on synthetic validation samples."""
    n_features, n_rows = positions.shape
    mean, std = data.mean[output, 0], data.std[output, 0]
    basis = basis.select_functions(stage.main_terms + stage.factors)
    functions, rescaled = basis.functions, None
    if data.robust_weights[output].min() < 1:
        weights = data.weights * np.square(data.robust_weights[output])
        inlier_masses = compute_marginals(functions.grid, positions, weights / weights.sum()).masses
        rescaled = RescaledBasis(basis, inlier_masses, has_ice_priors=data.curves is not None)
        basis = rescaled.basis

    def prepare_regression(rows: Array, synthetic: EvaluatedSamples) -> RegressionData:
        """Join real and synthetic samples. The target is the output minus the mean ICE curves."""
        source_rows, outputs = synthetic.prepend_samples(
            data.to_source_rows(rows), data.outputs[:, rows]
        )
        basis_values = basis.functions.evaluate(positions, source_rows, np.float32)
        targets = ((outputs[output] - mean) / std).astype(np.float32)
        targets -= basis.means.astype(np.float32) @ basis_values
        weights = np.ones(len(targets), np.float32)
        weights[: len(rows)] = data.weights[rows] * n_rows
        robust_weights = data.inliers.compute_robust_weights(outputs)[output].astype(np.float32)
        if rescaled is not None:
            basis_weights = rescaled.compute_robust_weights(basis_values)
            robust_weights = np.minimum(robust_weights, basis_weights)
        return RegressionData(basis_values, targets, np.sqrt(weights) * robust_weights)

    training = prepare_regression(data.train_rows[: stage.real_rows], data.synthetic_train)
    regression = select_terms(basis, training, min(int(options.max_order), n_features), stage)
    fidelity, synthetic_error = np.nan, np.inf
    if len(rows := data.validation_rows[: stage.real_rows // 2]):
        errors = regression.add_samples(prepare_regression(rows, data.synthetic_validation))
        fidelity, synthetic_error = data.compute_validation_scores(output, rows, errors)

    terms, coefficients, constant = regression.merge_main_effects(basis.means)
    if rescaled is not None:
        terms, coefficients, shift = rescaled.restore_terms(terms, coefficients)
        constant += shift
    expansion = Expansion.from_terms(functions, terms, coefficients * std, mean + constant * std)
    if options.measure == "data":
        basis_values = functions.evaluate(positions, data.to_source_rows(np.arange(n_rows)))
        expansion = orthogonalize_on_rows(expansion, basis_values, data.weights)
    return expansion, fidelity, synthetic_error
