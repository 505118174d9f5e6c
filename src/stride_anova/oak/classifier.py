"""The OAK classifier, with scikit-learn's interface."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from stride_anova._typing import Floats
from stride_anova._utils.formatting import format_names
from stride_anova.core.fitted import Fitted
from stride_anova.oak.estimator import OAKEstimator, predict_latent
from stride_anova.oak.likelihood import Bernoulli
from stride_anova.storage.archive import Header, check_condition


class OAKClassifier(ClassifierMixin, OAKEstimator):
    """Binary Gaussian process classification, with orthogonal components of the log-odds.

    The log-odds are those of ``classes_[1]``, and their posterior is the Laplace approximation. X
    may contain numbers, dates, strings, categories, booleans and missing values.

    Parameters
    ----------
    max_order : int, default=3
        Maximum number of features in an interaction, at most 20.
    n_inducing : int, default=2000
        Maximum number of inducing points, at most 5,000. With up to this many training rows, the
        posterior uses all of them.
    normalize : {"auto", True, False}, default="auto"
        True maps each numeric feature to a normal marginal. "auto" also tries only standardizing
        the features without long tails, and selects the better fit. False assumes standard normal
        features.
    prior : bool, default=True
        Whether to put a weak prior on the lengthscales and, with at least 15 features, on the
        variances. If False, the fit maximizes the marginal likelihood alone.
    random_state : int, RandomState or None, default=0
        Seed for the row samples that a fit on more than 500 rows uses.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The class labels, sorted.
    lengthscales_ : Series of shape (n_features,)
        Lengthscales in transformed units. 10,000 for an inactive feature or one with only a pooled
        effect, and NaN for a binary, categorical or constant one.
    order_variances_ : ndarray of shape (min(max_order, n_features) + 1,)
        The kernel's variance for each order from 0, for the log-odds.
    log_marginal_likelihood_ : float
        Of the classes, on up to 2,000 rows and without the prior.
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
    >>> X = pd.DataFrame({"age": range(40), "member": [0, 1] * 20})
    >>> model = sa.OAKClassifier().fit(X, X.age >= 20)
    >>> model.scale_, model.rank_main_effects().index[0]
    ('log-odds', 'age')
    """

    _family, _scale = Bernoulli, "log-odds"

    def decision_function(self, X: Any, return_std: bool = False) -> Any:
        """Compute the posterior mean of the log-odds of ``classes_[1]``.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to predict.
        return_std : bool, default=False
            Whether to also return the posterior standard deviation of the log-odds.

        Returns
        -------
        log_odds : ndarray of shape (n_rows,)
            The posterior mean.
        std : ndarray of shape (n_rows,)
            Only returned if `return_std` is True.

        Examples
        --------
        >>> import stride_anova as sa
        >>> model = sa.OAKClassifier().fit([[0]] * 50 + [[1]] * 50, [0] * 40 + [1] * 50 + [0] * 10)
        >>> model.decision_function([[0], [1]]).round()
        array([-1.,  1.])
        """
        return predict_latent(self, X, return_std, include_noise=False)

    def predict_proba(self, X: Any) -> Floats:
        """Compute the class probabilities at the posterior mean of the log-odds.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> import stride_anova as sa
        >>> model = sa.OAKClassifier().fit([[0]] * 50 + [[1]] * 50, [0] * 40 + [1] * 50 + [0] * 10)
        >>> model.predict_proba([[0]]).round(1)
        array([[0.8, 0.2]])
        """
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Any:
        """Predict the more probable class of each row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels from `classes_`.

        Examples
        --------
        >>> import stride_anova as sa
        >>> model = sa.OAKClassifier().fit([[x] for x in range(20)], ["no"] * 10 + ["yes"] * 10)
        >>> model.predict([[2], [17]]).tolist()
        ['no', 'yes']
        """
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def restore_fit(self, fitted: Fitted, header: Header) -> Self:
        self.classes_ = np.array(header["classes"], header["class_type"])
        check_condition(self.classes_.shape == (2,), "classes does not have 2 elements")
        return super().restore_fit(fitted, header)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _validate_targets(self, y: Any) -> tuple[Floats, np.ndarray]:
        labels = column_or_1d(y, warn=True)
        if pd.isna(labels).any():
            raise ValueError("Input y contains NaN or None. Drop those rows from X and y.")
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, but needs two.")
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes):,} classes: "
                f"{format_names(classes.tolist(), 5)}. Fit one class against the rest, as "
                "`y == label`."
            )
        return codes.astype(np.float64), classes

    def _build_header(self) -> Header:
        classes = {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}
        return super()._build_header() | classes
