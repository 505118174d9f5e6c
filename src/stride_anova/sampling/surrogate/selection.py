"""Train a surrogate in stages, and use it only where it saves model evaluations."""

import numpy as np

from stride_anova._typing import Floats
from stride_anova._utils.progress import create_progress_bar
from stride_anova.core.background import Background
from stride_anova.sampling.control_variate import ControlVariate
from stride_anova.sampling.marginal_contributions import Residual
from stride_anova.sampling.residual_statistics import (
    PILOT_SIZE,
    ResidualStatistics,
    estimate_residual_statistics,
)
from stride_anova.sampling.surrogate.control_variate import SurrogateControlVariate
from stride_anova.sampling.surrogate.inputs import InputEncoder
from stride_anova.sampling.surrogate.network import Network
from stride_anova.sampling.surrogate.training import EPOCHS, Trainer

# The new training samples of each stage, and the validation samples of all stages.
STAGE_SIZES, VALIDATION_SIZE = (2**15, 2**15, 2**16, 2**17), 2**12
# A stage may take as many evaluations as explaining this many rows would without it.
AMORTIZATION_ROWS = 100
# A row's evaluations, as a multiple of n_features x residual variance / allowed squared error.
ROW_COST_FACTOR = 3.0
# The network is used if it divides the residual's variance by at least this.
MIN_VARIANCE_REDUCTION = 2.5
# Once there are SAMPLES_PER_WEIGHT samples, a stage must divide it by this for training to go on.
MIN_STAGE_REDUCTION, SAMPLES_PER_WEIGHT = 1.3, 5
# The network's mean is estimated from MEAN_SAMPLES_FACTOR / tolerance² samples.
MEAN_SAMPLES_FACTOR, MAX_MEAN_SAMPLES = 200, 2**22


def select_control_variate(
    residual: Residual, tolerance: float, budget: float, progress: bool | str
) -> ControlVariate:
    """Return a surrogate if one is worth its training, or else the control variate of `residual`.

    The choice is cached, and does not depend on the explained rows. Training takes at most `budget`
    model evaluations.
    """
    cache, key = residual.fitted.surrogates, (residual.fitted.labels, tolerance)
    if key not in cache:
        cache[key] = _train_surrogate(residual, tolerance, budget, progress)
    return cache[key] or residual.control_variate


def _train_surrogate(
    residual: Residual, tolerance: float, budget: float, progress: bool | str
) -> ControlVariate | None:
    fitted, background, rng = residual.fitted, residual.background, np.random.default_rng(0)
    budget -= PILOT_SIZE + VALIDATION_SIZE
    # A smooth network approximates a piecewise constant model no better than the components do.
    has_steps = background.is_joint and fitted.get_sampling_rows().has_steps
    if fitted.is_piecewise_constant or has_steps or budget < STAGE_SIZES[0]:
        return None
    statistics = estimate_residual_statistics(
        fitted, residual.evaluate_samples, tolerance, PILOT_SIZE, rng
    )
    row_costs, n_used = _predict_row_costs(statistics), statistics.is_used.sum()
    if n_used < 2 or AMORTIZATION_ROWS * row_costs.max() < STAGE_SIZES[0]:
        return None

    sizes = _split_batches(background, VALIDATION_SIZE)
    source_rows = np.hstack([background.draw_coalition_samples(size, rng) for size in sizes])
    values, (outputs,) = background.gather_values(source_rows), residual.model.evaluate(source_rows)

    def compute_error_variances(predictions: Floats) -> Floats:
        return np.var((outputs - predictions) / statistics.output_scale[:, None], axis=1)

    # The evaluations that a row needs are proportional to the control variate's error variance.
    initial_variances = compute_error_variances(residual.control_variate.compute_outputs(values))
    cost_per_variance = row_costs / np.maximum(initial_variances, 1e-300)
    features = np.argsort(-statistics.feature_fractions.max(axis=0), kind="stable")[:n_used]
    category_counts = np.array([len(feature.categories) for feature in fitted.schema.features])
    encoder = InputEncoder.from_values(background.values, category_counts, features)
    trainer = Trainer(encoder, background.values, outputs, rng)
    best_network, best_cost, previous_cost = None, row_costs.max(), row_costs.max()
    for stage, stage_size in enumerate(STAGE_SIZES, 1):
        total_size = sum(STAGE_SIZES[:stage])
        if stage_size > AMORTIZATION_ROWS * best_cost or total_size > budget:
            break
        title = f"Training a surrogate, stage {stage} of at most {len(STAGE_SIZES)}"
        with create_progress_bar(stage_size + EPOCHS * total_size, title, "rows", progress) as bar:
            for size in _split_batches(background, stage_size):
                source_rows = background.draw_coalition_samples(size, rng)
                trainer.add_samples(source_rows, *residual.model.evaluate(source_rows))
                bar.update(size)
            network = trainer.train_network(bar.update)
        cost = (cost_per_variance * compute_error_variances(network.predict(values))).max()
        if cost < min(best_cost, row_costs.max() / MIN_VARIANCE_REDUCTION):
            best_network, best_cost = network, cost
        has_enough_samples = total_size > SAMPLES_PER_WEIGHT * network.weights.hidden.size
        if has_enough_samples and cost > previous_cost / MIN_STAGE_REDUCTION:
            break
        previous_cost = cost
    if best_network is None:
        return None
    mean = _estimate_mean(best_network, background, tolerance, rng)
    return SurrogateControlVariate(best_network, mean, fitted)


def _predict_row_costs(statistics: ResidualStatistics) -> Floats:
    """Predict the model evaluations that the median row needs, as (n_outputs,)."""
    fractions = statistics.feature_fractions
    effective_features = 1 / np.maximum(np.square(fractions).sum(axis=1), 1 / fractions.size)
    max_errors = np.maximum(statistics.tolerance**2 * statistics.median_squared_norm, 1e-24)
    return ROW_COST_FACTOR * effective_features * statistics.variance / max_errors


def _split_batches(background: Background, count: int) -> list[int]:
    """Return batch sizes that sum to `count`."""
    size = min(STAGE_SIZES[0], background.batch_size)
    return [min(size, count - start) for start in range(0, count, size)]


def _estimate_mean(
    network: Network, background: Background, tolerance: float, rng: np.random.Generator
) -> Floats:
    if background.is_joint:
        return network.predict(background.values) @ background.probabilities
    count = int(min(MEAN_SAMPLES_FACTOR / tolerance**2, MAX_MEAN_SAMPLES))
    sizes = _split_batches(background, count)
    batches = (background.gather_values(background.draw_latin_hypercube(n, rng)) for n in sizes)
    return np.average([network.predict(values).mean(axis=1) for values in batches], 0, sizes)
