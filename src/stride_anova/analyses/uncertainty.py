"""Bootstrap a decomposition over its background rows and its seed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from stride_anova._typing import Floats, Subset
from stride_anova._utils.progress import create_progress_bar
from stride_anova.analyses.recoding import recode_rows
from stride_anova.analyses.sobol import normalize_variances
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.explained import check_component_memory
from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import MAX_FIT_ROWS, validate_weights
from stride_anova.table import Table
from stride_anova.table.component_names import ComponentName
from stride_anova.table.encoded_rows import EncodedRows

# An interaction with a smaller Sobol index may only fit noise, and does not count for stability.
MIN_SOBOL_INDEX = 1e-3
MIN_ROW_COUNT = 20


class Uncertainty:
    """Bootstrap uncertainty of a decomposition's components.

    `Stride.uncertainty` returns it; it is not constructed directly. For a model with several
    classes or outputs, select one with ``uncertainty[label]``. It covers the choice of background
    rows and of the seed, but not an approximation error that all refits share.

    Attributes
    ----------
    level : float
        Confidence level of the bands.

    Examples
    --------
    >>> import pandas as pd
    >>> import stride_anova as sa
    >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
    >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
    >>> explainer.uncertainty(X, resamples=5).stability.to_dict()
    {'a:b': 1.0}
    """

    def __init__(
        self, fitted: Fitted, refits: Iterable[Fitted], level: float, progress: bool | str = "auto"
    ) -> None:
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")
        self.fitted, self.refits, self.level, self.progress = fitted, list(refits), level, progress

    def __getitem__(self, label: Hashable) -> "Uncertainty":
        """Select one class or output."""
        refits = [refit.select_output(label) for refit in self.refits]
        return Uncertainty(self.fitted.select_output(label), refits, self.level, self.progress)

    @property
    def stability(self) -> pd.Series:
        """The fraction of refits in which each interaction has at least 0.1% of the variance.

        A Series of shape (n_interactions,), in descending order.
        """
        counts = Counter(dict.fromkeys(_find_interactions(self.fitted.decomposition), 0))
        with create_progress_bar(len(self.refits), "Ranking", "fits", self.progress) as bar:
            for refit in self.refits:
                counts.update(_find_interactions(refit.decomposition))
                bar.update()
        index = self.fitted.component_names.get_component_labels(counts).rename("component")
        stability = pd.Series(list(counts.values()), index, float, "stability") / len(self.refits)
        return stability.sort_values(ascending=False, kind="stable")

    def bands(
        self, X: Any, components: str | Iterable[ComponentName] | None = None
    ) -> pd.DataFrame:
        """Compute pointwise confidence bands for components on the rows of X.

        A band is ``f_S(x) ± t * s(x)``, where s is the RMS difference between the refits and the
        fit, and t is Student's quantile with one degree of freedom per refit.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows to evaluate.
        components : str or iterable of str or tuple, default=None
            Labels such as "a:b", or tuples of feature names. If None, all listed components.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, 3 * n_components)
            Two-level columns: ``lower``, ``estimate`` or ``upper``, and then the component.

        Examples
        --------
        >>> import pandas as pd
        >>> import stride_anova as sa
        >>> X = pd.DataFrame({"a": [-1, -1, 1, 1] * 10, "b": [-1, 1] * 20})
        >>> explainer = sa.Stride(lambda rows: 3 * rows.a + 2 * rows.b + rows.a * rows.b).fit(X)
        >>> bands = explainer.uncertainty(X, resamples=5).bands(X[:2], ["a", "a:b"])
        >>> bands["estimate"].round(1)
             a  a:b
        0 -3.0  1.0
        1 -3.0 -1.0
        >>> bool((bands["lower"] <= bands["upper"]).all(axis=None))
        True
        """
        fitted, names = self.fitted, self.fitted.component_names
        subsets = fitted.decomposition.subsets
        if components is not None:
            components = [components] if isinstance(components, str) else components
            subsets = [names.parse_name(name) for name in components]
        table = fitted.schema.align(X)
        check_component_memory(3 * len(subsets), table.n_rows)
        result = np.empty((3, len(subsets), table.n_rows))
        for row_slice, values in EncodedRows(fitted.schema, table).iter_blocks(len(subsets)):
            estimate = fitted.decomposition.compute_components(values, subsets)
            half_widths = self.compute_half_widths(values, subsets)
            result[:, :, row_slice] = estimate - half_widths, estimate, estimate + half_widths
        statistics = ["lower", "estimate", "upper"]
        columns = pd.MultiIndex.from_product([statistics, names.get_component_labels(subsets)])
        return pd.DataFrame(result.reshape(-1, table.n_rows).T, table.index, columns, copy=False)

    def compute_half_widths(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        """Internal: compute band half-widths (n_subsets, n_rows) at encoded `values`."""
        estimate = self.fitted.decomposition.compute_components(values, subsets)
        squares, refit_count = np.zeros_like(estimate), len(self.refits)
        for refit in self.refits:
            recoded = recode_rows(values, self.fitted.schema, refit.schema)
            squares += (refit.decomposition.compute_components(recoded, subsets) - estimate) ** 2
        return stdtrit(refit_count, (1 + self.level) / 2) * np.sqrt(squares / refit_count)

    def __repr__(self) -> str:
        return f"Uncertainty({len(self.refits)} refits, {100 * self.level:g}% bands)"


def _find_interactions(decomposition: Decomposition) -> list[Subset]:
    """Find the listed interactions that reach MIN_SOBOL_INDEX, in descending order."""
    indices = normalize_variances(decomposition, decomposition.compute_variances())
    subsets, order = decomposition.subsets, np.argsort(-indices, kind="stable")
    return [subsets[k] for k in order if len(subsets[k]) > 1 and indices[k] >= MIN_SOBOL_INDEX]


def iter_bootstrap_fits(
    refit: Callable[[Table, Floats, int], Fitted],
    table: Table,
    sample_weight: Any,
    resamples: int,
    rng: np.random.Generator,
    progress: bool | str,
) -> Iterator[Fitted]:
    """Yield `refit(table, weights, seed)` for each of `resamples` bootstrap samples."""
    if not isinstance(resamples, int | np.integer) or resamples < 2:
        raise ValueError(f"resamples must be an integer >= 2, not {resamples!r}.")
    weights = validate_weights(sample_weight, table.n_rows)
    if (row_count := np.count_nonzero(weights)) < MIN_ROW_COUNT:
        raise ValueError(f"uncertainty() requires at least {MIN_ROW_COUNT} rows, not {row_count}.")
    if table.n_rows <= MAX_FIT_ROWS:
        table.to_float_array()  # caches the conversion for all the refits
    with create_progress_bar(resamples, "Refitting", "fits", progress) as bar:
        for _ in range(resamples):
            # Repeated draws become weights. Duplicate rows would leak into the validation split.
            row_indices = rng.integers(table.n_rows, size=table.n_rows)
            counts = np.bincount(row_indices, minlength=table.n_rows)
            yield refit(table, counts * weights, int(rng.integers(2**31)))
            bar.update()
