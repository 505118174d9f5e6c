"""The public view of an `Explained` record: its arrays as labeled pandas objects."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from stride_anova._typing import Floats, Subset
from stride_anova.analyses.difference import subtract_explanations
from stride_anova.analyses.importance import compute_importance, compute_interaction_importance
from stride_anova.analyses.indexing import RowIndexer
from stride_anova.analyses.reasons import find_reasons
from stride_anova.analyses.segments import compute_segment_importance
from stride_anova.analyses.shap_export import convert_to_shap
from stride_anova.analyses.summary import find_max_error, format_html_summary, format_text_summary
from stride_anova.core.explained import Explained, check_component_memory
from stride_anova.storage.archive import write_archive
from stride_anova.storage.legacy_pickles import convert_explanation_state
from stride_anova.storage.pickles import explained_from_state, explained_to_state, reduce_instance
from stride_anova.storage.records import pack_explained, pack_index
from stride_anova.table.component_names import ComponentName


class Explanation(Explained):
    """Shapley values and functional ANOVA components of a model's output on some rows.

    `explain` and `Stride.explain` return it; it is not constructed directly. Every table keeps the
    index of the explained rows and describes one output. For a model with several classes or
    outputs, select one with ``explanation[label]``; `labels` lists them.

    ``first - second`` explains the difference between two models' outputs. It requires the same
    rows, scale and measure. A feature that only one model has counts as zero in the other.

    Attributes
    ----------
    index : pandas.Index of shape (n_rows,)
        Labels of the explained rows.
    scale : {"prediction", "probability", "log-odds", "margin"}
        Which output of the model is explained. A difference appends " difference", and a loss has
        "squared error" or "log loss".

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
    >>> totals = explanation.baseline + explanation.attributions.sum(axis=1)
    >>> bool((totals - explanation.output).abs().max() < 1e-6)
    True
    """

    @classmethod
    def from_record(cls, explained: Explained) -> Self:
        """Internal: wrap an `Explained` record, sharing its arrays."""
        return cls(*[getattr(explained, name) for name in Explained.__match_args__])

    @property
    def baseline(self) -> Any:
        """The mean output with each feature drawn independently from the background.

        It is f_0, plus the residual's mean if the residual was sampled. With ``measure="path"`` it
        is the mean over the model's training rows.

        It is a float, except for a loss: that depends on each row's target, so it is a Series.
        """
        if (baselines := self.single_output.row_baselines) is not None:
            return pd.Series(baselines, self.index, name="baseline", copy=True)
        return self.single_output.baseline

    @cached_property
    def attributions(self) -> pd.DataFrame:
        """Shapley values, as a DataFrame of shape (n_rows, n_features).

        Feature i gets ``f_S / len(S)`` from every subset S that contains it, plus its Shapley value
        of the residual if that was sampled.
        """
        return self._to_feature_frame(self.single_output.attributions)

    @property
    def error(self) -> float | None:
        """Estimated relative RMS error of the attributions, such as 0.04 for 4%.

        It is 0 for exact attributions, and None if the residual was not sampled. With several
        outputs it is the largest.
        """
        return find_max_error(self)

    @property
    def standard_errors(self) -> pd.DataFrame | None:
        """Standard errors of the attributions, as a DataFrame of shape (n_rows, n_features).

        They are 0 for exact attributions. The result is None if the residual was not sampled.
        """
        errors = self.single_output.standard_errors
        if self.single_output.decomposition.is_exact:
            errors = np.zeros_like(self.single_output.attributions)
        return None if errors is None else self._to_feature_frame(errors)

    @property
    def subsets(self) -> list[tuple[str, ...]]:
        """The feature names of each column of `components`, as a list of n_components tuples."""
        names, subsets = self.schema.names, self.single_output.decomposition.subsets
        return [tuple(names[j] for j in subset) for subset in subsets]

    @cached_property
    def components(self) -> pd.DataFrame:
        """Each listed f_S, as a DataFrame of shape (n_rows, n_components).

        A main effect has its feature's name, and an interaction a label such as ``a:b``. They are
        computed on first use. Above 2 GiB this raises MemoryError: use `select_components`.
        """
        return self._compute_component_frame(self.single_output.decomposition.subsets)

    def select_components(self, names: str | Iterable[ComponentName]) -> pd.DataFrame:
        """Compute the named components, which need not be listed ones.

        Parameters
        ----------
        names : str or iterable of str or tuple
            Labels such as "a:b", or tuples of feature names, with the features in any order.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_names)
            The components. One that an approximate decomposition left out is zero.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.select_components(["a", ("b", "a")]).head(2).round(1)
             a  a:b
        0 -3.0  1.0
        1 -3.0 -1.0
        """
        names = [names] if isinstance(names, str) else names
        return self._compute_component_frame(list(map(self.component_names.parse_name, names)))

    @property
    def output(self) -> pd.Series:
        """The model's output, as a Series of shape (n_rows,).

        It is NaN if the decomposition is approximate and the explainer has no model.
        """
        return pd.Series(self.single_output.output, self.index, name="output", copy=True)

    @property
    def reconstruction(self) -> pd.Series:
        """f_0 plus the listed components, as a Series of shape (n_rows,)."""
        values = self.single_output.reconstruction
        return pd.Series(values, self.index, name="reconstruction", copy=True)

    @property
    def residual(self) -> pd.Series:
        """`output` minus `reconstruction`, as a Series of shape (n_rows,)."""
        values = self.single_output.output - self.single_output.reconstruction
        return pd.Series(values, self.index, name="residual")

    @property
    def r2(self) -> float:
        """R² of `reconstruction` against `output` on these rows."""
        return self.single_output.r2

    @property
    def loc(self) -> RowIndexer[Self]:
        """Select rows by label or boolean mask, as an explanation with the same baseline.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.loc[X.a > 0].attributions.shape
        (20, 2)
        """
        return RowIndexer(self, by_label=True)

    @property
    def iloc(self) -> RowIndexer[Self]:
        """Select rows by position, as an explanation with the same baseline.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.iloc[:3].attributions.shape
        (3, 2)
        """
        return RowIndexer(self, by_label=False)

    def reasons(self, top: int = 4, *, direction: str = "both") -> pd.DataFrame:
        """List the features with the largest attributions in each row.

        Parameters
        ----------
        top : int, default=4
            Maximum number of features per row.
        direction : {"both", "up", "down"}, default="both"
            "both" ranks by absolute value. "up" counts only positive attributions and "down" only
            negative ones, so a row can have fewer than `top` features.

        Returns
        -------
        pandas.DataFrame
            The columns ``feature``, ``value`` and ``attribution``, each row's largest first. The
            index repeats the row's label. A group's value is a string. With several classes, each
            row is explained for its class with the largest output, which is the column ``label``.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.iloc[1].reasons().round(1)
          feature value  attribution
        1       a    -1         -3.5
        1       b     1          1.5
        """
        return find_reasons(self, top, direction)

    def importance(self, by: Any = None) -> pd.DataFrame:
        """Compute each feature's mean absolute attribution, overall or by segment.

        Parameters
        ----------
        by : str or array-like of shape (n_rows,), default=None
            A feature's name, or a segment label for each row. A Series is matched by index if it
            has every row's label, and anything else by position. Missing labels form one segment.

        Returns
        -------
        pandas.DataFrame
            One row per feature, the most important first. Without `by`, the column ``total`` is
            split into ``main`` and ``interactions``, in proportion to the mean absolute main effect
            and the mean absolute remainder of the attribution. With `by`, one column per segment.
            With several classes or outputs and no `by`, one column for each of them.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.importance()["total"].round(1).to_dict()
        {'a': 3.0, 'b': 2.0}
        >>> explanation.importance(by="b").loc["a"].round(1).to_dict()
        {-1: 2.5, 1: 3.5}
        """
        return compute_importance(self) if by is None else compute_segment_importance(self, by)

    def interactions(self) -> pd.Series:
        """Compute each listed interaction's mean absolute value on these rows.

        Returns
        -------
        pandas.Series of shape (n_interactions,)
            The values by label, in descending order of Sobol index.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.interactions().round(1).to_dict()
        {'a:b': 1.0}
        """
        return compute_interaction_importance(self)

    def to_shap(self) -> Any:
        """Convert to the type that shap's plots take. Requires ``stride-anova[shap]``.

        Returns
        -------
        shap.Explanation of shape (n_rows, n_features) or (n_rows, n_features, n_outputs)
            If the residual was not sampled, each row's base value includes it.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> explanation.to_shap().shape
        (40, 2)
        """
        return convert_to_shap(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the explanation, with its explained rows, to a file that `load` reads.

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
        >>> explanation = sa.explain(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b, X)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     explanation.save(f"{directory}/result.stride")
        ...     loaded = sa.load(f"{directory}/result.stride")
        >>> loaded.attributions.equals(explanation.attributions)
        True
        """
        header, arrays = pack_explained(self)
        index_header, index_arrays = pack_index(self.index)
        write_archive(path, header | index_header, arrays | index_arrays)

    def __sub__(self, other: "Explanation") -> Self:
        if not isinstance(other, Explanation):
            return NotImplemented
        return self.from_record(subtract_explanations(self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_instance(self)

    def __getstate__(self) -> dict[str, Any]:
        return explained_to_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(explained_from_state(convert_explanation_state(state))))

    def __repr__(self) -> str:
        return format_text_summary(self)

    def _repr_html_(self) -> str:
        return format_html_summary(self)

    def _to_feature_frame(self, values: Floats) -> pd.DataFrame:
        """Label `values` of shape (n_features, n_rows), without copying them."""
        columns = self.component_names.get_feature_labels()
        return pd.DataFrame(values.T, self.index, columns, copy=False)

    def _compute_component_frame(self, subsets: Sequence[Subset]) -> pd.DataFrame:
        check_component_memory(len(subsets), self.rows.n_rows)
        values = np.empty((len(subsets), self.rows.n_rows))
        compute_components = self.single_output.decomposition.compute_components
        for row_slice, components in self.rows.iter_components(compute_components, subsets):
            values[:, row_slice] = components
        columns = self.component_names.get_component_labels(subsets)
        return pd.DataFrame(values.T, self.index, columns, copy=False)
