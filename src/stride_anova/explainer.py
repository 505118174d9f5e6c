"""The `Stride` explainer, which validates its options and runs a solver, and `explain`."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova._utils.formatting import check_unique, format_names
from stride_anova._utils.memory import reuse_freed_memory
from stride_anova.base_explainer import Explainer
from stride_anova.core.background_mean import compute_fingerprint
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import validate_weights
from stride_anova.core.solver import FitOptions, FitProblem, FitResult
from stride_anova.core.whole_background import retain_background
from stride_anova.explanation import Explanation
from stride_anova.models.predictor import Predictor
from stride_anova.sampling.residual_attributions import DEFAULT_TOLERANCE, SamplingOptions
from stride_anova.solvers.kernel.base_kernels import BASE_KERNELS
from stride_anova.solvers.registry import get_choices, get_solver
from stride_anova.solvers.selection import fit_first_supported, select_solvers
from stride_anova.storage.archive import write_archive
from stride_anova.storage.records import pack_fitted
from stride_anova.table import Table, as_table
from stride_anova.table.feature import to_python_scalar

# X is its own background only from this many rows. Fewer are unlikely to represent a population.
MIN_BACKGROUND_ROWS = 20


class Stride(Explainer):
    """Decompose a model into a baseline, main effects and interactions.

    `fit` computes the functional ANOVA decomposition over background rows. `explain` then gives
    the components and Shapley values of any rows. For a model with several classes or outputs,
    ``explainer[label]`` is the explainer of one.

    A *table* is a pandas or Polars DataFrame, an Arrow table, a 2-D array or a sparse matrix.
    Columns may hold numbers, categories, strings, booleans, dates and missing values.

    Parameters
    ----------
    model : estimator, callable or None
        Fitted estimator or pipeline, or a callable that maps a table to an array of shape
        (n_rows,) or (n_rows, n_outputs). None decomposes the `outputs` passed to `fit`.
    method : str, default="auto"
        The solver. "trees" and "linear" are exact for tree ensembles and linear models, and
        "kernel" approximates any model. "auto" takes the first that supports the model and options.
    max_order : int, default=3
        Maximum number of features in a listed interaction.
    kernel : {"auto", "rbf", "laplace", "poly"}, default="auto"
        Base kernel of the kernel method. "auto" learns each feature's kernel from the model. Any
        other value selects the kernel method.
    measure : {"product", "interventional", "data", "path"}, default="product"
        Where absent features take their values from. "product" draws each independently from the
        background, which makes the components orthogonal. "interventional" takes them all from one
        background row, as shap does. "data" makes each interaction orthogonal to its own lower
        orders on the background rows. "path" gives TreeSHAP's path-dependent values, for trees.
    probes : int or "auto", default="auto"
        Number of synthetic samples that the kernel method fits on, besides the background rows.
        "auto" adds more while held-out fidelity rises. With 0, the model sees only real rows. An
        integer selects the kernel method.
    target : label or list of labels, default=None
        Classes or outputs to explain. None means the second class of a binary classifier, and all
        classes or outputs of any other model.
    scale : {"auto", "prediction", "probability", "log-odds", "margin"}, default="auto"
        Which output to explain. "auto" is a boosted classifier's margin, another classifier's
        probability, and any other model's prediction. "margin" needs a boosted or linear model.
    groups : mapping of name to list of columns, default=None
        Columns that form one feature, such as those of a one-hot encoding.
    feature_names : list of str, default=None
        Names for the columns of an array, in place of x0, x1, ... The model still gets an array.
    max_model_rows : int, default=None
        Maximum number of model evaluations for the fit and for training a surrogate, together.
        `max_evals` separately limits those for each explained row.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one for long work in a terminal or notebook.
    random_state : int or None, default=0
        Seed. The same seed gives the same result on any number of threads.

    Attributes
    ----------
    model_calls_ : int
        Number of calls that `fit` made to the model.
    model_rows_ : int
        Total number of rows in those calls.

    See Also
    --------
    explain : Fit and explain in one call.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> model = lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b
    >>> explainer = sa.Stride(model, max_order=2).fit(X)
    >>> explainer.explain(X[:2]).components.round(1)
         a    b  a:b
    0 -3.0 -2.0  1.0
    1 -3.0  2.0 -1.0
    """

    feature_names: Sequence[str] | None = None  # the default for a pickle that predates it

    def __init__(
        self,
        model: Any,
        *,
        method: str = "auto",
        max_order: int = 3,
        kernel: str = "auto",
        measure: str = "product",
        probes: int | str = "auto",
        target: Any = None,
        scale: str = "auto",
        groups: Mapping[Any, Sequence[Hashable]] | None = None,
        feature_names: Sequence[str] | None = None,
        max_model_rows: int | None = None,
        progress: bool | str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.method = method
        self.max_order = max_order
        self.kernel = kernel
        self.measure = measure
        self.probes = probes
        self.target = target
        self.scale = scale
        self.groups = groups
        self.feature_names = feature_names
        self.max_model_rows = max_model_rows
        self.progress = progress
        self.random_state = random_state

    def get_params(self) -> dict[str, Any]:
        """Return the constructor's options, without the model.

        Returns
        -------
        dict
            The value of each keyword argument of `Stride`, by name.

        Examples
        --------
        >>> import stride_anova as sa
        >>> sa.Stride(None, probes=0).get_params()["max_order"]
        3
        """
        return {name: getattr(self, name) for name in inspect.getfullargspec(Stride).kwonlyargs}

    def fit(self, X: Any, sample_weight: Any = None, *, outputs: Any = None) -> Self:
        """Decompose the model over the background rows X.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Background rows, which define each feature's marginal distribution. One row is enough.
        sample_weight : array-like of shape (n_rows,), default=None
            Non-negative weights of the background rows.
        outputs : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
            Outputs on `X` to decompose in place of a model's. Requires ``model=None`` and
            ``probes=0``.

        Returns
        -------
        Stride
            This explainer, fitted.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.fidelity_ > 0.99
        True
        """
        self._fit_table(self._to_named_table(X), sample_weight, outputs)
        return self

    def fit_explain(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        outputs: Any = None,
        complete: bool | str = "auto",
        tolerance: float = DEFAULT_TOLERANCE,
        max_evals: int | None = None,
    ) -> Explanation:
        """Fit on X and explain its rows, evaluating the model on them only once.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to explain, which are also the background. At least two, unless ``measure="path"``.
        sample_weight : array-like of shape (n_rows,), default=None
            Non-negative weights of the background rows.
        outputs : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
            Outputs on `X` to decompose in place of a model's. Requires ``model=None`` and
            ``probes=0``.
        complete : {"auto", True, False}, default="auto"
            How to estimate the Shapley values of the residual, the part of the model that the
            components miss. "auto" samples each row until it meets `tolerance`, or samples nothing
            with ``probes=0`` or without a model. True spends `max_evals` on every row. False
            samples nothing: the attributions then add up to the reconstruction, not to the output.
            An exact decomposition has no residual.
        tolerance : float in (0, 1), default=0.05
            Target RMS error of the attributions, relative to their own RMS. Halving it takes at
            least four times the model evaluations. Requires ``complete="auto"``.
        max_evals : int, default=None
            Maximum number of model evaluations per explained row, at least 4 * n_features + 1. The
            default grows with n_features, and as `tolerance` falls.

        Returns
        -------
        Explanation
            The same result as ``fit(X).explain(X)``.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> model = lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b
        >>> sa.Stride(model).fit_explain(X).attributions.head(2).round(1)
             a    b
        0 -2.5 -1.5
        1 -3.5  1.5
        """
        table, sampling = self._to_named_table(X), SamplingOptions(complete, tolerance, max_evals)
        if table.n_rows == 1 and self.measure != "path":
            raise ValueError(
                "X has one row, and fit_explain also uses X as the background. Call fit on a "
                "background of shape (n_rows, n_features), and then explain this row."
            )
        result = self._fit_table(table, sample_weight, outputs)
        return self.explain_table(table, sampling, result.rows, result.outputs)

    @property
    def method_(self) -> str:
        """Name of the solver that `fit` used, such as "trees" or "kernel"."""
        return self.fitted.method

    @property
    def fallback_reason_(self) -> str | None:
        """Why ``method="auto"`` found no exact solver for the model, or else None."""
        return self.fitted.fallback_reason

    @property
    def samples_residual(self) -> bool:
        return self.fitted.model is not None and self.probes != 0 and not self.fitted.is_exact

    @property
    def remaining_evaluations(self) -> float:
        return 0 if self.probes == 0 else (self.max_model_rows or np.inf) - self.model_rows_

    @property
    def max_sobol_evaluations(self) -> float:
        # The estimator needs the components' variances under the product measure.
        return self.remaining_evaluations if self.samples_residual and self.measure != "data" else 0

    def __getitem__(self, label: Hashable) -> Self:
        explainer = super().__getitem__(label)
        if len(self.fitted.labels) > 1:
            explainer.target = explainer.fitted.labels[0]
        return explainer

    def align_rows(self, X: Any) -> Table:
        """Internal: align X, and let the solver check the model or attach it to a loaded fit."""
        table, fitted = super().align_rows(X), self.fitted
        if fitted.model is not None:
            fitted = fitted.migrate(fitted, table) if fitted.migrate else fitted
            self.fitted_ = get_solver(fitted.method).prepare(fitted, table)
        return table

    def refit(self, table: Table, weights: Floats, seed: int) -> Fitted:
        model, labels = self.fitted.model, self.fitted.labels
        if model is None:
            return super().refit(table, weights, seed)
        options = replace(self._get_fit_options(), random_state=seed, progress=False)
        fitted = get_solver(self.method_).fit(FitProblem(model, table, weights, options)).fitted
        # The predictor of `explainer[label]` still returns every output.
        return fitted.select_output(labels[0]) if len(fitted.labels) > len(labels) else fitted

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted explainer, without its model, to a file that `load` reads.

        The file holds up to 2,000 background rows, or 20,000 for the kernel method. For a tree
        model it also holds the trees, and under the interventional measure the bin indices of
        every background row. For a linear model it holds the coefficients.

        Parameters
        ----------
        path : str or path-like
            Destination. An existing file is replaced once the new one is complete.

        Examples
        --------
        >>> import tempfile
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     explainer.save(f"{directory}/model.stride")
        ...     loaded = sa.load(f"{directory}/model.stride")
        >>> loaded.predict(X[:2]).round(1)
        array([-4., -2.])
        """
        header, arrays = pack_fitted(self.fitted)
        options = self.get_params()
        if self.groups is not None:
            options["groups"] = {to_python_scalar(name): self.groups[name] for name in self.groups}
        if options.pop("feature_names") is not None:
            options["feature_names"] = self.schema_.columns
        counts = {"model_calls": self.model_calls_, "model_rows": self.model_rows_}
        write_archive(path, header | counts | {"kind": "explainer", "options": options}, arrays)

    def restore_fit(self, fitted: Fitted, model_calls: int, model_rows: int) -> Self:
        """Internal: adopt a saved fit in place of `fit`, and attach this explainer's model."""
        model = None if self.model is None else Predictor(self.model, self.target, self.scale)
        if model and model.adapter.booster and self.scale == "auto" and model.scale != fitted.scale:
            self.scale = "prediction"  # version 0.1.0 explained a boosted classifier's probability
            model = Predictor(self.model, self.target, self.scale)
        if model is not None:
            model.restore_specification(fitted.scale, fitted.labels)
        self.fitted_ = replace(fitted, model=model)
        self.model_calls_, self.model_rows_ = model_calls, model_rows
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "fitted_"):
            self.restore_fit(self.fitted_, self.model_calls_, self.model_rows_)

    def _fit_table(self, table: Table, sample_weight: Any, outputs: Any) -> FitResult:
        self._check_options(has_outputs=outputs is not None)
        options = self._get_fit_options()
        solvers = select_solvers(self.method, options)
        reuse_freed_memory()
        weights = validate_weights(sample_weight, table.n_rows)
        # An identity model validates and labels supplied outputs as it would a real model's.
        estimator = self.model if outputs is None else lambda rows: rows
        model = Predictor(estimator, self.target, self.scale)
        supplied = None if outputs is None else model(_to_output_table(outputs, table.n_rows))
        result = fit_first_supported(solvers, FitProblem(model, table, weights, options, supplied))
        model.is_resolved = True  # also if the solver never evaluated the model
        counts = (model.call_count, model.evaluation_count) if outputs is None else (0, 0)
        self.model_calls_, self.model_rows_ = counts
        fingerprint = compute_fingerprint(result.fitted.schema, table, weights)
        background = retain_background(result.fitted.schema, table, weights)
        self.fitted_ = replace(result.fitted, whole_background=background, fingerprint=fingerprint)
        return result

    def _to_named_table(self, X: Any) -> Table:
        table = as_table(X)
        if self.feature_names is None:
            return table
        names = tuple(map(str, self.feature_names))
        if isinstance(self.feature_names, str) or len(names) != len(table.columns):
            raise ValueError(
                f"feature_names must list one name for each of X's {len(table.columns)} columns."
            )
        if table.has_names and names != table.columns:
            raise ValueError("feature_names differs from X's own column names. Rename X's columns.")
        check_unique(names, "column")
        return table.name_columns(names)

    def _get_fit_options(self) -> FitOptions:
        return FitOptions(**{field.name: getattr(self, field.name) for field in fields(FitOptions)})

    def _check_options(self, has_outputs: bool) -> None:
        def check_option(name: str, is_valid: bool, expected: str) -> None:
            if not is_valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}.")

        for name in ("kernel", "measure", "method"):
            choices = ["auto", *BASE_KERNELS] if name == "kernel" else get_choices(name)
            check_option(name, getattr(self, name) in choices, f"one of {format_names(choices)}")
        probes, limit = self.probes, self.max_model_rows
        check_option("max_order", _is_int(self.max_order, 1), "a positive integer")
        check_option("probes", probes == "auto" or _is_int(probes, 0), "'auto' or an integer >= 0")
        check_option("max_model_rows", limit is None or _is_int(limit, 1), "None or an integer > 0")
        if (self.model is None) != has_outputs:
            raise ValueError("Pass either a model, or model=None and outputs= for the rows of X.")
        check_option("probes", not has_outputs or probes == 0, "0 when model is None")


def _is_int(value: Any, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def _to_output_table(outputs: Any, n_rows: int) -> Table:
    if np.shape(outputs)[:1] != (n_rows,):
        raise ValueError(f"outputs has the shape {np.shape(outputs)}, and X has {n_rows} rows.")
    return as_table(pd.DataFrame(outputs))


def explain(
    model: Any,
    X: Any,
    *,
    background: Any = None,
    sample_weight: Any = None,
    complete: bool | str = "auto",
    tolerance: float = DEFAULT_TOLERANCE,
    max_evals: int | None = None,
    **options: Any,
) -> Explanation:
    """Compute Shapley values and functional ANOVA components for the rows of X.

    This fits ``Stride(model, **options)`` on the background and explains `X`. Use `Stride` itself
    to explain several tables with one fit, or for Sobol indices and the other analyses.

    Parameters
    ----------
    model : estimator or callable
        Fitted estimator or pipeline, or a callable that maps a table to an array of shape
        (n_rows,) or (n_rows, n_outputs). It receives rows in the container and dtypes of `X`.
    X : table of shape (n_rows, n_features)
        Rows to explain: a pandas or Polars DataFrame, an Arrow table, a 2-D array or a sparse
        matrix. Columns may hold numbers, categories, strings, booleans, dates and missing values.
    background : table of shape (n_background_rows, n_features), default=None
        Rows that define each feature's marginal distribution, such as the training rows. If None,
        `X` is used and must have at least 20 rows, unless ``measure="path"``.
    sample_weight : array-like of shape (n_background_rows,), default=None
        Non-negative weights of the background rows.
    complete : {"auto", True, False}, default="auto"
        How to estimate the Shapley values of the residual, the part of the model that the
        components miss. "auto" samples each row until it meets `tolerance`, or samples nothing
        with ``probes=0`` or without a model. True spends `max_evals` on every row. False
        samples nothing: the attributions then add up to the reconstruction, not to the output.
        An exact decomposition has no residual.
    tolerance : float in (0, 1), default=0.05
        Target RMS error of the attributions, relative to their own RMS. Halving it takes at
        least four times the model evaluations. Requires ``complete="auto"``.
    max_evals : int, default=None
        Maximum number of model evaluations per explained row, at least 4 * n_features + 1. The
        default grows with n_features, and as `tolerance` falls.
    **options
        Passed to `Stride`. They are listed under Other Parameters.

    Returns
    -------
    Explanation
        Its `attributions` are the Shapley values, which add up with `baseline` to `output`. Its
        `components` are the main effects and interactions. For a model with several classes or
        outputs, select one with ``explanation[label]``.

    Other Parameters
    ----------------
    method : str, default="auto"
        The solver. "trees" and "linear" are exact for tree ensembles and linear models, and
        "kernel" approximates any model. "auto" takes the first that supports the model and options.
    max_order : int, default=3
        Maximum number of features in a listed interaction.
    kernel : {"auto", "rbf", "laplace", "poly"}, default="auto"
        Base kernel of the kernel method. "auto" learns each feature's kernel from the model. Any
        other value selects the kernel method.
    measure : {"product", "interventional", "data", "path"}, default="product"
        Where absent features take their values from. "product" draws each independently from the
        background, which makes the components orthogonal. "interventional" takes them all from one
        background row, as shap does. "data" makes each interaction orthogonal to its own lower
        orders on the background rows. "path" gives TreeSHAP's path-dependent values, for trees.
    probes : int or "auto", default="auto"
        Number of synthetic samples that the kernel method fits on, besides the background rows.
        "auto" adds more while held-out fidelity rises. With 0, the model sees only real rows. An
        integer selects the kernel method.
    target : label or list of labels, default=None
        Classes or outputs to explain. None means the second class of a binary classifier, and all
        classes or outputs of any other model.
    scale : {"auto", "prediction", "probability", "log-odds", "margin"}, default="auto"
        Which output to explain. "auto" is a boosted classifier's margin, another classifier's
        probability, and any other model's prediction. "margin" needs a boosted or linear model.
    groups : mapping of name to list of columns, default=None
        Columns that form one feature, such as those of a one-hot encoding.
    feature_names : list of str, default=None
        Names for the columns of an array, in place of x0, x1, ... The model still gets an array.
    max_model_rows : int, default=None
        Maximum number of model evaluations for the fit and for training a surrogate, together.
        `max_evals` separately limits those for each explained row.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one for long work in a terminal or notebook.
    random_state : int or None, default=0
        Seed. The same seed gives the same result on any number of threads.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> model = lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b
    >>> explanation = sa.explain(model, X[:2], background=X)
    >>> explanation.attributions.round(1)
         a    b
    0 -2.5 -1.5
    1 -3.5  1.5
    >>> explanation.components.round(1)
         a    b  a:b
    0 -3.0 -2.0  1.0
    1 -3.0  2.0 -1.0
    """
    explainer = Stride(model, **options)
    if background is not None:
        sampling = SamplingOptions(complete, tolerance, max_evals)
        explainer.fit(background, sample_weight)
        # `align_rows` would also check that the model is unchanged, which serializes a booster.
        return explainer.explain_table(explainer.schema_.align(X), sampling)
    table = as_table(X)
    if table.n_rows < MIN_BACKGROUND_ROWS and explainer.measure != "path":
        raise ValueError(
            f"X has {table.n_rows} row{'s' * (table.n_rows > 1)}, too few to be the background. "
            "Pass background=, such as the training rows, or background=X to use these rows."
        )
    return explainer.fit_explain(
        table, sample_weight, complete=complete, tolerance=tolerance, max_evals=max_evals
    )
