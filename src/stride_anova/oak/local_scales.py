"""The error of shrinking one feature's weak effect as much as those of all the others.

The pooled variances are right on average, so they calibrate the band of f. But if a few features
hold most of that variance, each of those is shrunk too far, and its own band misses it.
"""

from collections.abc import Sequence

import numpy as np

from stride_anova._typing import Floats

_NODE_COUNT = 200
# Equally probable quantiles of the square of a half-Cauchy variable: the horseshoe prior.
_LOCAL_VARIANCES = np.tan(np.pi / 2 * (np.arange(_NODE_COUNT) + 0.5) / _NODE_COUNT)[:, None] ** 2
_MIN_VARIANCE = 1e-12


def compute_shrinkage_variances(
    means: Floats, variances: Floats, weights: Floats, column_slices: Sequence[slice]
) -> Floats:
    """Return the squared error that a horseshoe prior adds to each feature's main effect.

    `means` and `variances` are the marginal posteriors of coefficients with the prior N(0, 1), and
    `weights` the mean squares of their functions. The result is the expected squared error of those
    means, minus `variances`, if each feature's prior variance has an unknown factor.
    """
    variances = np.clip(variances, _MIN_VARIANCE, 1)
    # Dividing the posterior by the prior leaves each coefficient's likelihood.
    precisions, gradients = 1 / variances - 1, means / variances
    local_variances = 1 / (1 / _LOCAL_VARIANCES + precisions)
    local_means = local_variances * gradients
    log_likelihoods = (local_means * gradients + np.log(local_variances / _LOCAL_VARIANCES)) / 2
    added_errors = weights * (local_variances + (local_means - means) ** 2 - variances)
    result = np.empty(len(column_slices))
    for feature, columns in enumerate(column_slices):
        log_likelihood = log_likelihoods[:, columns].sum(axis=1)
        probabilities = np.exp(log_likelihood - log_likelihood.max())
        result[feature] = np.average(added_errors[:, columns].sum(axis=1), weights=probabilities)
    return np.maximum(result, 0)
