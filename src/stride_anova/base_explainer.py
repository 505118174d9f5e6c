"""The methods that every fitted explainer has, whichever solver computed its decomposition."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.analyses.effect import tabulate_main_effect
from stride_anova.analyses.loss import define_loss, explain_row_losses
from stride_anova.analyses.partial_dependence import tabulate_ice, tabulate_partial_dependence
from stride_anova.analyses.row_order import check_same_order
from stride_anova.analyses.sobol import compute_sobol_indices
from stride_anova.analyses.surgery import compute_score_drops
from stride_anova.analyses.synergy import compute_synergy
from stride_anova.analyses.uncertainty import Uncertainty, iter_bootstrap_fits
from stride_anova.analyses.what_if import WhatIf, apply_changes
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.evaluation import explain_rows, reconstruct_rows
from stride_anova.core.fitted import Fitted
from stride_anova.explanation import Explanation
from stride_anova.sampling.residual_attributions import (
    DEFAULT_TOLERANCE,
    SamplingOptions,
    add_residual_attributions,
)
from stride_anova.storage.legacy_pickles import convert_explainer_state
from stride_anova.storage.pickles import fitted_from_state, fitted_to_state, reduce_instance
from stride_anova.table import Schema, Table
from stride_anova.table.encoded_rows import EncodedRows


class Explainer:
    """Base class of `Stride` and the OAK estimators. A subclass's `fit` sets `fitted_`."""

    fitted_: Fitted
    progress: bool | str = "auto"
    random_state: Any = 0

    __iter__ = None  # otherwise Python would iterate by passing 0, 1, ... to `__getitem__`

    @property
    def fitted(self) -> Fitted:
        """Internal: `fitted_`. Raises NotFittedError before `fit`."""
        if not hasattr(self, "fitted_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.fitted_

    @property
    def schema_(self) -> Schema:
        """Internal: the fitted features and their encoding."""
        return self.fitted.schema

    @property
    def decompositions_(self) -> Mapping[Hashable, Decomposition]:
        """Internal: the decomposition of each output, by label."""
        return self.fitted.decompositions

    @property
    def background_(self) -> Floats:
        """Internal: the encoded background sample, of shape (n_encoded_features, n_rows)."""
        return self.fitted.background[: len(self.schema_.encoded_features)]

    @property
    def scale_(self) -> str:
        """The explained scale: "prediction", "probability", "log-odds" or "margin"."""
        return self.fitted.scale

    @property
    def fidelity_(self) -> float | pd.Series | None:
        """Held-out R² of the reconstruction: a float, or a Series of shape (n_outputs,).

        It is the higher of two scores: on background rows that the regression had not seen, and on
        synthetic mixtures of those rows. It measures the components, and `Explanation.error` the
        attributions. None for an exact decomposition.
        """
        scores = [self.fitted.fidelities.get(label) for label in self.fitted.labels]
        if len(scores) == 1 or scores[0] is None:
            return scores[0]
        return pd.Series(scores, list(self.fitted.labels), name="fidelity")

    @property
    def samples_residual(self) -> bool:
        """Internal: whether complete="auto" has a residual to sample and may call the model."""
        return False

    @property
    def remaining_evaluations(self) -> float:
        """Internal: the number of model evaluations still allowed for training a surrogate."""
        return 0

    @property
    def max_sobol_evaluations(self) -> float:
        """Internal: the number of model evaluations allowed for the residual's Sobol indices."""
        return 0

    def align_rows(self, X: Any) -> Table:
        """Internal: validate X and return it with the fitted columns in the fitted order."""
        return self.schema_.align(X)

    def refit(self, table: Table, weights: Floats, seed: int) -> Fitted:
        """Internal: fit the same model and options on another background, with another seed."""
        raise ValueError("uncertainty() requires a Stride explainer whose model is not None.")

    def explain(
        self,
        X: Any,
        *,
        complete: bool | str = "auto",
        tolerance: float = DEFAULT_TOLERANCE,
        max_evals: int | None = None,
    ) -> Explanation:
        """Compute Shapley values and components for the rows of X.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to explain. A DataFrame's columns are matched by name and an array's by position. A
            Series, a dict or a 1-D array is one row.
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
            Attributions and components, with the index of `X`.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.explain({"a": 1, "b": -1}).attributions.round(1)
             a    b
        0  2.5 -2.5
        """
        sampling = SamplingOptions(complete, tolerance, max_evals)
        return self.explain_table(self.align_rows(X), sampling)

    def explain_table(
        self,
        table: Table,
        sampling: SamplingOptions,
        rows: EncodedRows | None = None,
        outputs: Floats | None = None,
    ) -> Explanation:
        """Internal: explain an aligned table, reusing its encoded `rows` and `outputs` if given."""
        explained = explain_rows(self.fitted, table, self.progress, rows, outputs)
        if sampling.complete and (self.samples_residual or not sampling.is_default):
            options = sampling, self.random_state, self.progress, self.remaining_evaluations
            explained = add_residual_attributions(self.fitted, explained, table, *options)
        return Explanation.from_record(explained)

    def explain_loss(
        self, X: Any, y: Any, *, tolerance: float = DEFAULT_TOLERANCE, max_evals: int | None = None
    ) -> Explanation:
        """Compute the Shapley values of each row's squared error, or a classifier's log loss.

        A positive attribution means that the feature's value raises the loss. The loss is fitted
        and sampled by the kernel method, whichever solver explains the output. This requires the
        whole background, which a loaded or unpickled explainer lacks. The options `probes` and
        `max_model_rows` do not limit it.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to explain.
        y : array-like of shape (n_rows,)
            True targets or class labels, matched to `X` by position.
        tolerance : float in (0, 1), default=0.05
            As in `explain`. A squared error has two terms, each sampled to this tolerance, so its
            `error` can be larger.
        max_evals : int, default=None
            As in `explain`.

        Returns
        -------
        Explanation
            Its `output` is the loss, with probabilities clipped at 1e-6. Its `baseline` is a
            Series: the mean loss for each row's target, with all features from the background.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b).fit(X)
        >>> loss = explainer.explain_loss(X, 3 * X.a)
        >>> loss.importance()["total"].round().to_dict()
        {'a': 18.0, 'b': 6.0}
        """
        table, sampling = self.align_rows(X), SamplingOptions("auto", tolerance, max_evals)
        check_same_order(X, y, "y")
        fitted, options = self.fitted, (sampling, self.random_state, self.progress)
        classes = fitted.model.classes if fitted.model else getattr(self, "classes_", None)
        loss = define_loss(fitted, table, y, classes)
        return Explanation.from_record(explain_row_losses(fitted, table, loss, *options))

    def predict(self, X: Any) -> Floats:
        """Compute the reconstruction, f_0 plus the listed components, without calling the model.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to evaluate.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The reconstruction, on the explained scale.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.predict(X[:2]).round(1)
        array([-4., -2.])
        """
        table = self.align_rows(X)  # may replace `fitted_`, so it comes first
        result = reconstruct_rows(self.fitted, table, self.progress)
        return result[0] if len(result) == 1 else result.T

    def effect(self, name: Hashable) -> pd.DataFrame:
        """Tabulate a feature's main effect.

        Parameters
        ----------
        name : str or int
            Name or position of the feature.

        Returns
        -------
        pandas.DataFrame
            The column ``effect``, indexed by the feature's values: each category, each step of a
            piecewise constant effect, or up to 201 background values, and then missing if the
            background has it. A step holds for ``above`` < x <= ``up_to``, two further columns. A
            Gaussian process adds the column ``sd``.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.effect("a")["effect"].round(1).to_dict()
        {-1.0: -3.0, 1.0: 3.0}
        """
        return tabulate_main_effect(self.fitted, name)

    def compute_partial_dependence(self, name: Hashable, values: Any = None) -> pd.Series:
        """Compute the mean output of all background rows, with one feature replaced by each value.

        The mean uses the background's weights. A loaded or unpickled explainer lacks those rows:
        use ``compute_ice(background, name).mean()`` there.

        Parameters
        ----------
        name : str or int
            Name or position of the feature.
        values : array-like of shape (n_values,), default=None
            Values to give the feature, or categories of a group. If None: each category, a value on
            each of a tree model's steps, or else quantiles of the background.

        Returns
        -------
        pandas.Series of shape (n_values,)
            The mean output on the explained scale, indexed by value.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.compute_partial_dependence("a", [0, 2]).to_dict()
        {0: 0.0, 2: 6.0}
        """
        self.align_rows(
            self.fitted.read_whole_background()[0]
        )  # checks that the model is unchanged
        return tabulate_partial_dependence(self.fitted, name, values)

    def compute_ice(self, X: Any, name: Hashable, values: Any = None) -> pd.DataFrame:
        """Compute individual conditional expectations: each row's output with a feature replaced.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to evaluate.
        name : str or int
            Name or position of the feature.
        values : array-like of shape (n_values,), default=None
            Values to give the feature, or categories of a group. If None: each category, a value on
            each of a tree model's steps, or else quantiles of the background.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_values)
            The output on the explained scale, with the index of `X` and the values as columns.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.compute_ice(X[:2], "a", [0, 2])
        a    0    2
        0 -2.0  2.0
        1  2.0 10.0
        """
        table = self.align_rows(X)
        return tabulate_ice(self.fitted, table, name, values)

    def sobol(self, by: str = "subset") -> pd.Series:
        """Compute Sobol indices: fractions of the output's variance.

        Parameters
        ----------
        by : {"subset", "feature", "order"}, default="subset"
            "subset" gives each listed component's index, and "feature" each feature's total index,
            both in descending order. "order" gives the sum over the components of each size.
            "feature" and "order" count every component, listed or not. With the kernel method they
            evaluate the model to do so, and the last order includes all higher ones.

        Returns
        -------
        pandas.Series
            The indices by component, feature or order. A constant model has zeros.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.sobol().round(2).to_dict()
        {'a': 0.64, 'b': 0.29, 'a:b': 0.07}
        """
        return compute_sobol_indices(self.fitted, by, self.max_sobol_evaluations, self.progress)

    def synergy(self, X: Any = None) -> pd.DataFrame:
        """Compute how much more variance each pair of features explains together than apart.

        The synergy of i and j is ``[Var(f_i + f_j + f_ij) - Var(f_i) - Var(f_j)] / Var(f)``. For
        independent features it is the pair's Sobol index. For dependent ones it also counts the
        covariance of their effects, and a negative value means redundancy.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), default=None
            Rows over which the variances are taken. If None, a sample of the background is used.

        Returns
        -------
        pandas.DataFrame of shape (n_features, n_features)
            A symmetric matrix with a zero diagonal.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.synergy(X).round(2)
              a     b
        a  0.00  0.07
        b  0.07  0.00
        """
        table = None if X is None else self.align_rows(X)
        return compute_synergy(self.fitted, EncodedRows(self.schema_, table) if table else None)

    def what_if(
        self,
        X: Any,
        changes: Mapping[Any, Any] | None = None,
        *,
        shift: Mapping[Any, Any] | None = None,
    ) -> WhatIf[Explanation]:
        """Explain the rows of X before and after changing some features, without refitting.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to change. `X` itself is not modified.
        changes : mapping, default=None
            Maps a feature to its new value, to one value per row, or to a function of its column. A
            group can be set to one of its categories, or its columns can be changed by name.
        shift : mapping, default=None
            Maps a feature to a number to add, or to a Timedelta for dates.

        Returns
        -------
        WhatIf
            Both explanations, and the changes in output and in mean absolute attribution.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.what_if(X[:2], {"a": 1}).output
           before  after  change
        0    -4.0    0.0     4.0
        1    -2.0    6.0     8.0
        """
        table = self.align_rows(X)
        changed_table, names = apply_changes(self.schema_, X, table, changes or {}, shift or {})
        return WhatIf(self.explain(table), self.explain(changed_table), names)

    def surgery(
        self,
        X: Any,
        y: Any,
        components: str | Iterable[Any] | None = None,
        *,
        metric: Callable[[Any, Any], float] | None = None,
        greater_is_better: bool = True,
    ) -> pd.DataFrame:
        """Compute the drop in score when components are subtracted from the model's output.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to score, preferably not the model's training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            True targets or class labels, matched to `X` by position.
        components : str or list, default=None
            What to subtract. Each entry is a label such as "a:b", a tuple of features, or a list of
            those to subtract together. If None, each listed interaction is subtracted in turn.
        metric : callable, default=None
            Called as ``metric(y, prediction)``. If None, the score is R² for a regression, the
            Brier skill score for probabilities, and ROC AUC for a classifier's other scores.
        greater_is_better : bool, default=True
            Pass False if `metric` is a loss.

        Returns
        -------
        pandas.DataFrame
            The columns ``before``, ``after`` and ``drop`` for each entry of `components`, the
            largest drop first. A negative drop means that the model scores better without it.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> model = lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b
        >>> sa.Stride(model).fit(X).surgery(X, model(X)).round(2)
                   before  after  drop
        component
        a:b           1.0   0.93  0.07
        """
        table = self.align_rows(X)
        return compute_score_drops(self.fitted, X, table, y, components, metric, greater_is_better)

    def uncertainty(
        self, X: Any, *, resamples: int = 30, level: float = 0.9, sample_weight: Any = None
    ) -> Uncertainty:
        """Estimate the components' uncertainty by refitting on bootstrap samples of the background.

        The model is not retrained. This requires a `Stride` explainer that has its model.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The background that this explainer was fitted on, of at least 20 rows.
        resamples : int, default=30
            Number of refits, at least 2. Each has its own seed.
        level : float in (0, 1), default=0.9
            Confidence level of the bands.
        sample_weight : array-like of shape (n_rows,), default=None
            The weights that this explainer was fitted with.

        Returns
        -------
        Uncertainty
            Pointwise bands for the components, and the stability of each interaction.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> explainer.uncertainty(X, resamples=5)
        Uncertainty(5 refits, 90% bands)
        """
        table, rng = self.align_rows(X), np.random.default_rng(self.random_state)
        fits = iter_bootstrap_fits(self.refit, table, sample_weight, resamples, rng, self.progress)
        return Uncertainty(self.fitted, fits, level, self.progress)

    def __getitem__(self, label: Hashable) -> Self:
        """Return the explainer of one class or output, which shares this one's fit."""
        explainer = self.__copy__()
        explainer.fitted_ = self.fitted.select_output(label)
        return explainer

    def __copy__(self) -> Self:
        """Share the fit. The default would go through `__reduce__` and serialize it."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_instance(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        return state | ({"fitted_": fitted_to_state(self.fitted_)} if "fitted_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = convert_explainer_state(state)
        state.pop("_sklearn_version", None)
        if "fitted_" in state:
            state["fitted_"] = fitted_from_state(state["fitted_"])
        vars(self).update(state)
