"""A trained network as a `ControlVariate`."""

from dataclasses import replace

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.core.fitted import Fitted
from stride_anova.sampling.control_variate import ControlVariate, get_approximate_decompositions
from stride_anova.sampling.residual_statistics import ResidualStatistics
from stride_anova.sampling.surrogate.network import Network
from stride_anova.sampling.surrogate.permutations import PermutationSampler

# Permutation sampling may take ERROR_FRACTION of a row's allowed squared error. PILOT_BLOCKS blocks
# estimate how many that needs, up to MAX_BLOCKS_FACTOR / tolerance².
ERROR_FRACTION, PILOT_BLOCKS, MAX_BLOCKS_FACTOR = 0.45, 6, 3.0


class SurrogateControlVariate(ControlVariate):
    """A `network`, whose `mean` (n_outputs,) is over the sampler's background.

    The fitted components are centered on the whole table, of which `fitted` may store a sample. So
    the network is compared with the components recentered on that sample, and only the difference
    between the two depends on it.
    """

    row_cost = 2_000

    def __init__(self, network: Network, mean: Floats, fitted: Fitted) -> None:
        self._network, self._mean, background = network, mean, fitted.background_distribution
        self._sampler = PermutationSampler(network, background)
        self._recentered = [
            decomposition.recenter_components(background.values, background.weights)
            for decomposition in get_approximate_decompositions(fitted)
        ]
        self.baseline_correction = mean - [recentered.baseline for recentered in self._recentered]
        if background.is_joint:  # the baseline is exact, so the network is shifted to match it
            self._network = replace(network, mean=network.mean - self.baseline_correction[:, None])
            self._mean = mean - self.baseline_correction
            self.baseline_correction = np.zeros(len(mean))

    def compute_outputs(self, values: Floats) -> Floats:
        return self._network.predict(values)

    def compute_changes(
        self, values: Floats, replacements: Floats, rows: Array, features: Array
    ) -> Floats:
        return self._network.compute_changes(values, replacements, rows, features)

    def estimate_corrections(
        self, values: Floats, seeds: Array, statistics: ResidualStatistics, final: Floats | None
    ) -> tuple[Floats, Floats]:
        scale = statistics.output_scale[:, None, None]
        factor = self._network.scale[..., None] / scale

        def sample_rows(values: Floats, seeds: Array, counts: Array) -> tuple[Floats, Floats]:
            means, variances = self._sampler.estimate_attributions(values, seeds, counts)
            return means * factor, variances * np.square(factor)

        means, variances = sample_rows(values, ~seeds, np.full(len(seeds), PILOT_BLOCKS))
        attributions = means if final is None else final / scale
        max_errors = ERROR_FRACTION * statistics.compute_max_squared_errors(attributions)
        counts = np.ceil(PILOT_BLOCKS * (variances.sum(axis=-1) / max_errors).max(axis=0))
        counts = np.minimum(counts, MAX_BLOCKS_FACTOR / statistics.tolerance**2).astype(np.int64)
        if len(rows := np.flatnonzero(counts > PILOT_BLOCKS)):
            estimates = sample_rows(values[:, rows], seeds[rows], counts[rows])
            means[:, rows], variances[:, rows] = estimates
        # Distribute the efficiency error in proportion to the variances.
        expected_sums = (self._network.predict(values) - self._mean[:, None]) / scale[..., 0]
        error, total = expected_sums - means.sum(axis=-1), variances.sum(axis=-1, keepdims=True)
        means += error[..., None] * variances / np.where(total > 0, total, 1)
        components = [recentered.compute_attributions(values).T for recentered in self._recentered]
        return means * scale - components, variances
