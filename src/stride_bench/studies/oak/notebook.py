"""The split, flow and starting point of GPJax's OAK notebook, without JAX, and its results."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from stride_anova._utils.blas import limit_blas_threads
from stride_anova.oak.additive_kernel import AdditiveKernel
from stride_anova.oak.decomposition import Posterior
from stride_anova.oak.feature_kernels import RBFKernel
from stride_anova.oak.likelihood import Gaussian, Hyperparameters
from stride_anova.oak.posterior_state import fit_exact
from stride_anova.oak.trust_region import minimize_trust_region

Floats = NDArray[np.float64]
Words = NDArray[np.uint32]

# The notebook prints the objective. The rest is from running it with GPJax 0.14.0.
RESULTS = {
    "objective": 107.174483,
    "sobol_index_1": 0.961871,
    "sobol_index_2": 0.0,
    "sobol_index_3": 0.038129,
    "noise": 2.2705,
    "test_rmse": 2.9636,
}
TOP_FEATURES = ("weight", "model_year", "horsepower")


def split_rows(row_count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return training and test indices, from JAX's permutation. Valid for up to 1,625 rows."""
    key = np.array([0, 123], np.uint32)
    for _ in range(2):  # the notebook splits its key once, and the permutation once more
        key = _generate_threefry(key, 2)[:, 1]
    order = np.argsort(np.bitwise_xor(*_generate_threefry(key, row_count)), kind="stable")
    return order[: int(0.8 * row_count)], order[int(0.8 * row_count) :]


def apply_flow(train: Floats, values: Floats) -> Floats:
    """Shift, log, standardise and sinh-arcsinh each column of `values`, as fitted on `train`.

    Values below the training minimum, where the notebook's flow gives NaN, are clipped to it.
    """
    minimum = train.min(axis=0)
    train_logs, logs = (
        np.log(np.maximum(rows, minimum) - minimum + 1e-3) for rows in (train, values)
    )
    mean, std = train_logs.mean(axis=0), train_logs.std(axis=0)
    columns = np.arcsinh((train_logs - mean) / std).T
    skew, log_tail = np.transpose([minimize(_compute_flow_loss, [0, 0], (c,)).x for c in columns])
    return np.sinh(np.exp(log_tail) * np.arcsinh((logs - mean) / std) - skew)


@limit_blas_threads()
def fit_posterior(rows: Floats, y: Floats) -> tuple[Posterior, float]:
    """Optimize from parameters of 1, with no prior. Returns the posterior and the objective.

    `rows` is the flow's output, of shape (n_rows, n_features), and y is standardised.
    """
    feature_count = rows.shape[1]
    start = AdditiveKernel([RBFKernel()] * feature_count, np.ones(4))
    likelihood = Gaussian(rows.T, y)
    optimum = minimize_trust_region(likelihood, Hyperparameters(start, 1), 1e-7, prior=False)
    state = fit_exact(optimum.parameters, likelihood)
    return Posterior(state, [None] * feature_count, target_mean=0, target_std=1), optimum.objective


def _compute_flow_loss(parameters: Floats, column: Floats) -> float:
    skew, log_tail = parameters
    angle = np.exp(log_tail) * column - skew
    return np.mean(np.sinh(angle) ** 2 / 2 - np.log(np.cosh(angle))) - log_tail


def _generate_threefry(key: Words, count: int) -> Words:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011) on counters from 0: shape (2, count)."""
    keys = np.array([key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA)])
    left, right = np.full(count, keys[0]), np.arange(count, dtype=np.uint32) + keys[1]
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left = left + right
            right = (right << bits | right >> (32 - bits)) ^ left
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + group
    return np.array([left, right])
