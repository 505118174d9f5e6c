"""The OAK regressor, with scikit-learn's interface."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, column_or_1d

from stride_anova._typing import Floats
from stride_anova.oak.estimator import OAKEstimator, predict_latent
from stride_anova.oak.likelihood import Gaussian


class OAKRegressor(RegressorMixin, OAKEstimator):
    """Gaussian process regression with orthogonal main effects and interactions.

    It uses the Orthogonal Additive Kernel of Lu, Boukouvalas and Hensman (2022). X may contain
    numbers, dates, strings, categories, booleans and missing values.

    Parameters
    ----------
    max_order : int, default=3
        Maximum number of features in an interaction, at most 20.
    n_inducing : int, default=2000
        Maximum number of inducing points, at most 5,000. The posterior is exact for up to this many
        training rows.
    normalize : {"auto", True, False}, default="auto"
        True maps each numeric feature to a normal marginal, and standardizes y. "auto" also tries
        only standardizing the features without long tails, and selects the better fit. False
        assumes standard normal features and a standardized y.
    prior : bool, default=True
        Whether to put a weak prior on the lengthscales and, with at least 15 features, on the
        variances. If False, the fit maximizes the marginal likelihood alone.
    random_state : int, RandomState or None, default=0
        Seed for the row samples that a fit on more than 500 rows uses.

    Attributes
    ----------
    lengthscales_ : Series of shape (n_features,)
        Lengthscales in transformed units. 10,000 for an inactive feature or one with only a pooled
        effect, and NaN for a binary, categorical or constant one.
    order_variances_ : ndarray of shape (min(max_order, n_features) + 1,)
        The kernel's variance for each order from 0, for the standardized y.
    noise_variance_ : float
        Noise variance, in squared units of y.
    log_marginal_likelihood_ : float
        Of the standardized y, on up to 2,000 rows and without the prior.
    transforms_ : dict
        The transform of each feature by name, or None for a feature without one.
    n_copies_ : int
        Number of duplicate rows that the fit ignored.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Column names. Defined only if X had names.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> model = sa.OAKRegressor().fit(X, 3 * X.a + 2 * X.b + X.a * X.b)
    >>> model.explain({"a": 1, "b": -1}).attributions.round(1)
         a    b
    0  2.5 -2.5
    """

    _family, _scale = Gaussian, "prediction"

    @property
    def noise_variance_(self) -> float:
        """The noise variance, in squared units of y."""
        return self.posterior_.fit.noise * self.posterior_.target_std**2

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """Compute the posterior mean, and optionally the posterior standard deviation.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to predict.
        return_std : bool, default=False
            Whether to also return the standard deviation.
        include_noise : bool, default=True
            If True, the standard deviation is that of a new target. If False, it is that of the
            noiseless function.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
            The posterior mean.
        std : ndarray of shape (n_rows,)
            Only returned if `return_std` is True.

        Examples
        --------
        >>> import stride_anova as sa
        >>> model = sa.OAKRegressor().fit([[0], [0], [1], [1]] * 10, [1.0, 3.0, 5.0, 7.0] * 10)
        >>> mean, std = model.predict([[0], [1]], return_std=True)
        >>> mean.round(), std.round()
        (array([2., 6.]), array([1., 1.]))
        """
        return predict_latent(self, X, return_std, include_noise)

    def _validate_targets(self, y: Any) -> tuple[Floats, None]:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return column_or_1d(y, warn=True), None

    def _compute_mean_and_std(self, targets: Floats) -> tuple[float, float]:
        if not self.normalize:
            return 0.0, 1.0
        if np.ptp(targets) == 0:  # avoids a nonzero standard deviation from rounding error
            return float(targets[0]), 0.0
        return float(targets.mean()), float(targets.std())
