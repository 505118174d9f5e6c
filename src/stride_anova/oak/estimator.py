"""The base class of the OAK estimators: options, fitting, results and saving."""

from abc import ABC, abstractmethod
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state, check_scalar

from stride_anova._typing import Floats
from stride_anova._utils.blas import limit_blas_threads
from stride_anova.base_explainer import Explainer
from stride_anova.core.fitted import Fitted
from stride_anova.core.whole_background import retain_background
from stride_anova.oak.decomposition import Posterior
from stride_anova.oak.duplicates import find_duplicates
from stride_anova.oak.feature_specification import build_specifications
from stride_anova.oak.inducing import InducingBasis, fit_classification, fit_regression
from stride_anova.oak.input_transform import Transform
from stride_anova.oak.likelihood import Gaussian
from stride_anova.oak.posterior_state import fit_exact
from stride_anova.oak.search import Search
from stride_anova.storage.archive import Header, write_archive
from stride_anova.storage.records import pack_fitted
from stride_anova.table import Schema, Table, as_table
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.feature import to_python_scalars
from stride_anova.table.limits import check_limit

MAX_FEATURES = 500
MAX_ORDER = 20
MAX_INDUCING = 5_000
_MAX_SAMPLE_ROWS = 2_000  # for the marginal likelihood, and for the background sample


class OAKEstimator(Explainer, BaseEstimator, ABC):
    """The base of `OAKRegressor` and `OAKClassifier`, which document the options."""

    _family: ClassVar[type[Gaussian]]
    _scale: ClassVar[str]

    def __init__(
        self,
        max_order: int = 3,
        *,
        n_inducing: int = 2_000,
        normalize: bool | str = "auto",
        prior: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.max_order = max_order
        self.n_inducing = n_inducing
        self.normalize = normalize
        self.prior = prior
        self.random_state = random_state

    @limit_blas_threads()
    def fit(self, X: Any, y: Any) -> Self:
        """Fit the transforms, maximize the marginal likelihood, and condition on every row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Training rows: a DataFrame, an array or a sparse matrix, with at least 2 rows and at
            most 500 columns. Duplicate rows count once.
        y : array-like of shape (n_rows,)
            Numeric targets for the regressor, or labels of exactly two classes for the classifier.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import stride_anova as sa
        >>> X = [[a, b] for a in range(6) for b in range(6)]
        >>> sa.OAKRegressor().fit(X, [3 * a + b for a, b in X]).n_features_in_
        2
        """
        self._check_options()
        table = as_table(_validate_array(X, min_rows=2))
        check_limit(len(table.columns), MAX_FEATURES, "features", "Select some of them first.")
        max_order = min(self.max_order, len(table.columns))
        check_scalar(max_order, "max_order", Integral, max_val=MAX_ORDER)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        targets, classes = self._validate_targets(y)
        if len(targets) != table.n_rows:
            raise ValueError(f"X has {table.n_rows:,} rows, and y has {len(targets):,}.")
        schema = Schema.infer(table)
        values = schema.encode(table)
        unique_rows = np.flatnonzero(~find_duplicates(values, targets))
        shuffled = check_random_state(self.random_state).permutation(unique_rows)
        values, targets = values[:, shuffled], targets[shuffled]

        posterior, log_likelihood = self._fit_posterior(schema, values, targets, max_order)
        label = None
        if classes is not None:  # set only now, so that a failed fit leaves the previous one intact
            self.classes_, label = classes, to_python_scalars(classes)[1]
        names, background = ComponentNames(schema.names), values[:, :_MAX_SAMPLE_ROWS].copy()
        whole = retain_background(schema, table, np.ones(table.n_rows))
        fitted = Fitted(
            schema, names, {label: posterior}, background, self._scale, whole_background=whole
        )
        self._store_fit(fitted, log_likelihood, table.n_rows - len(targets), table.has_names)
        return self

    @property
    def posterior_(self) -> Posterior:
        """Internal: the fitted Gaussian process."""
        return cast(Posterior, self.fitted.decomposition)

    @property
    def transforms_(self) -> dict[str, Transform | None]:
        """The transform of each feature by name, or None for a feature without one.

        A transform is callable on the feature's values, and has the method ``inverse(scores)``.
        """
        return dict(zip(self.schema_.names, self.posterior_.transforms, strict=True))

    def rank_main_effects(self) -> pd.Series:
        """Rank the features by the variance of their main effects.

        Returns
        -------
        Series of shape (n_features,)
            Variances in squared units of the output, indexed by feature, in descending order.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> sa.OAKRegressor().fit(X, X.a + 3 * X.b).rank_main_effects().round(1).to_dict()
        {'b': 9.0, 'a': 1.0}
        """
        features = self.fitted.component_names.get_feature_labels().rename("feature")
        ranking = pd.Series(
            self.posterior_.compute_main_effect_variances(), features, name="variance"
        )
        return ranking.sort_values(ascending=False, kind="stable")

    def component(self, name: str | tuple[str, ...], X: Any) -> pd.DataFrame:
        """Compute the posterior mean and standard deviation of one component.

        Parameters
        ----------
        name : str or tuple of str
            A main effect such as "a", or an interaction such as "a:b" or ("a", "b").
        X : table of shape (n_rows, n_features)
            Rows at which to evaluate the component.

        Returns
        -------
        DataFrame of shape (n_rows, 2)
            The columns "mean" and "sd" in units of the output, with the index of `X`.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> sa.OAKRegressor().fit(X, X.a + 2 * X.a * X.b).component("a:b", X[:2]).round(1)
           mean   sd
        0   2.0  0.0
        1  -2.0  0.0
        """
        table = self.align_rows(X)
        values, subset = self.schema_.encode(table), self.fitted.component_names.parse_name(name)
        mean, std = self.posterior_.compute_component_moments(values, subset)
        return pd.DataFrame({"mean": mean, "sd": std}, table.index)

    def align_rows(self, X: Any) -> Table:
        feature_count = len(self.schema_.names)
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != feature_count:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{feature_count} features as input."
            )
        return super().align_rows(X)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted estimator to a file that `stride_anova.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write. It contains training rows.

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> import stride_anova as sa
        >>> model = sa.OAKRegressor().fit([[0], [1]] * 10, [2.0, 4.0] * 10)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(f"{directory}/model.stride")
        ...     loaded = sa.load(f"{directory}/model.stride")
        >>> loaded.predict([[1]]).round(1)
        array([4.])
        """
        header, arrays = pack_fitted(self.fitted)
        write_archive(path, header | self._build_header(), arrays)

    def restore_fit(self, fitted: Fitted, header: Header) -> Self:
        """Internal: set the fitted attributes from a saved record, instead of calling `fit`."""
        self._store_fit(fitted, header["log_likelihood"], header["copies"], header["has_names"])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    @abstractmethod
    def _validate_targets(self, y: Any) -> tuple[Floats, np.ndarray | None]:
        """Return y as floats of shape (n_rows,), and the classes of a classifier."""

    def _compute_mean_and_std(self, targets: Floats) -> tuple[float, float]:
        return 0.0, 1.0

    def _check_options(self) -> None:
        check_scalar(self.max_order, "max_order", Integral, min_val=1)
        check_scalar(self.n_inducing, "n_inducing", Integral, min_val=1, max_val=MAX_INDUCING)
        if self.normalize not in ("auto", True, False):
            raise ValueError(f"normalize must be 'auto', True or False, not {self.normalize!r}.")
        check_scalar(self.prior, "prior", (bool, np.bool_))

    def _fit_posterior(
        self, schema: Schema, values: Floats, targets: Floats, max_order: int
    ) -> tuple[Posterior, float]:
        """Return the posterior and the log marginal likelihood. The rows must be shuffled."""
        mean, std = self._compute_mean_and_std(targets)
        y = (targets - mean) / (std or 1)
        candidates = build_specifications(schema.features, values, self.normalize)
        search = Search(candidates[0], self._family, y[:_MAX_SAMPLE_ROWS], max_order, self.prior)
        selected, optimum = search.run(alternatives=candidates[1:])
        inputs, parameters = selected.inputs, optimum.parameters
        if len(y) <= self.n_inducing:
            likelihood = self._family(inputs, y, selected.get_pooled_grams(len(y)))
            fit = fit_exact(parameters, likelihood, selected.pooled)
        else:
            basis = InducingBasis(parameters, inputs, selected.pooled, self.n_inducing)
            fit = (fit_regression if self._family.has_noise else fit_classification)(basis, y)
        return Posterior(fit, selected.transforms, mean, std), optimum.log_likelihood

    def _store_fit(
        self, fitted: Fitted, log_likelihood: float, n_copies: int, has_names: bool
    ) -> None:
        posterior, names = fitted.decomposition, fitted.schema.names
        if not isinstance(posterior, Posterior):
            raise TypeError(f"An OAK estimator needs a Posterior, not {type(posterior).__name__}.")
        kernel = posterior.fit.kernel
        self.fitted_ = fitted
        self.log_marginal_likelihood_, self.n_copies_ = log_likelihood, n_copies
        self.order_variances_ = kernel.order_variances
        self.lengthscales_ = pd.Series([feature.lengthscale for feature in kernel.features], names)
        self.n_features_in_ = len(names)
        if has_names:
            self.feature_names_in_ = np.array(fitted.schema.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _build_header(self) -> Header:
        return {
            "kind": "oak",
            "options": self.get_params(),
            "log_likelihood": self.log_marginal_likelihood_,
            "copies": self.n_copies_,
            "has_names": hasattr(self, "feature_names_in_"),
        }


def predict_latent(estimator: OAKEstimator, X: Any, return_std: bool, include_noise: bool) -> Any:
    """Compute the posterior mean and, with `return_std`, its standard deviation."""
    values = estimator.schema_.encode(estimator.align_rows(_validate_array(X, min_rows=1)))
    if return_std:
        return estimator.posterior_.compute_mean_and_std(values, include_noise)
    return estimator.posterior_.compute_output(values)


def _validate_array(X: Any, min_rows: int) -> Any:
    """Apply scikit-learn's input checks to arrays. Data frames keep their column types."""
    is_array = hasattr(X, "__array__") or hasattr(X, "toarray")
    if not is_array or hasattr(X, "columns") or isinstance(X, pd.Series | np.ma.MaskedArray):
        return X
    return check_array(X, "csr", dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)
