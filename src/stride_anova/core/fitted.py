"""The record of a fit, which is the same for every solver."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.core.background import Background
from stride_anova.core.background_mean import (
    BackgroundFingerprint,
    LazyBackgroundMean,
    estimate_background_mean,
)
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.sampling_rows import SamplingRows
from stride_anova.core.whole_background import WholeBackground
from stride_anova.models.predictor import Predictor
from stride_anova.table import Schema, Table
from stride_anova.table.component_names import ComponentNames, get_only_output, select_output


@dataclass(frozen=True, eq=False)
class Fitted:
    """The state of a fitted explainer, as the sampler, analyses, plots and storage read it."""

    schema: Schema
    component_names: ComponentNames
    decompositions: Mapping[Hashable, Decomposition]  # by the label of each output
    background: Floats  # an encoded sample of the background, with equal weights
    scale: str
    model: Predictor | None = None
    # The validation score of each output whose decomposition was fitted by regression.
    fidelities: Mapping[Hashable, float] = field(default_factory=dict)
    # The original rows of `background`, if their encoding is lossy. None after loading a file.
    background_frame: pd.DataFrame | None = None
    method: str = ""  # the solver's name in the registry; empty for a Gaussian process
    # Set on a record from an older file whose migration requires the model and a table.
    migrate: Callable[["Fitted", Table], "Fitted"] | None = None
    fallback_reason: str | None = None  # why method="auto" did not find an exact solver
    # A cache of the sampler's surrogates by (labels, tolerance): None where none is worthwhile.
    surrogates: dict[Hashable, Any] = field(default_factory=dict)
    # Rows in the user's container, with the background's marginals. Only a kernel fit has them.
    marginal_sample: Any = None
    # The model's outputs on `background` by label, unless the fit is exact.
    background_outputs: Mapping[Hashable, Floats] = field(default_factory=dict)
    fingerprint: BackgroundFingerprint | None = None
    whole_background: WholeBackground | None = None  # None after loading or unpickling
    # The rows that the sampler draws from. Without them it draws from `background`.
    sampling_rows: SamplingRows | None = None

    def get_sampling_rows(self) -> SamplingRows:
        """Return `sampling_rows`, or else the stored sample with equal weights."""
        weights = np.ones(self.background.shape[1])
        stored = SamplingRows(self.background, weights, {}, frame=self.background_frame)
        return self.sampling_rows or stored

    @cached_property
    def background_distribution(self) -> Background:
        """The distribution from which absent features are drawn."""
        rows, measure = self.get_sampling_rows(), next(iter(self.decompositions.values())).measure
        values = rows.values[: len(self.schema.features)]
        return Background(values, rows.weights, rows.tail_scores, measure == "interventional")

    @cached_property
    def background_means(self) -> dict[Hashable, LazyBackgroundMean]:
        """The mean outputs by label. Empty for an inexact fit without `background_outputs`."""
        outputs, is_centered = self.background_outputs, self.fingerprint is not None
        estimate_mean = partial(estimate_background_mean, self.background, is_centered)
        return {
            label: LazyBackgroundMean(partial(estimate_mean, decomposition, outputs.get(label)))
            for label, decomposition in self.decompositions.items()
            if decomposition.is_exact or label in outputs
        }

    @cached_property
    def sobol_cache(self) -> dict[str, Floats]:
        """The Sobol indices that were sampled from the model so far, by "feature" or "order"."""
        return {}

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return tuple(self.decompositions)

    @property
    def decomposition(self) -> Decomposition:
        """The decomposition of the only output. Raises an error if there are several."""
        return get_only_output(self.decompositions, "explainer")

    @cached_property
    def is_exact(self) -> bool:
        """Whether the decompositions give the model's output, so that it need not be called."""
        return all(decomposition.is_exact for decomposition in self.decompositions.values())

    @property
    def is_earlier_kernel_fit(self) -> bool:
        """Whether this is a kernel fit that a release up to 0.2.0 saved, without sampling rows."""
        return self.method == "kernel" and self.sampling_rows is None

    @property
    def is_piecewise_constant(self) -> bool:
        """Whether the model is known to be piecewise constant, as a tree ensemble is."""
        return self.model is not None and self.model.adapter.trees is not None

    @property
    def is_classifier(self) -> bool:
        if self.scale in ("probability", "log-odds"):
            return True
        return self.model is not None and self.model.is_classifier

    def read_whole_background(self) -> tuple[Table, Floats]:
        """Return every background row, aligned, and the rows' weights."""
        if self.whole_background is None:
            raise ValueError(
                "This call requires every background row, and a loaded or unpickled explainer has "
                "only a sample. Fit it again. For partial dependence, compute_ice(background, name)"
                ".mean() also works."
            )
        return self.whole_background.read_table(self.schema), self.whole_background.weights

    def select_output(self, label: Hashable) -> "Fitted":
        """Return the record of one class or output."""
        return replace(self, decompositions=select_output(self.decompositions, label))

    def sum_components(self, values: Floats) -> Floats:
        """Compute f_0 plus all components on encoded `values`, as (n_outputs, n_rows)."""
        decompositions = self.decompositions.values()
        return np.array([decomposition.compute_output(values) for decomposition in decompositions])

    def compute_outputs(self, table: Table) -> Floats | None:
        """Compute the model's outputs (n_outputs, n_rows) on aligned rows. None without a model."""
        if self.is_exact:
            return self.sum_components(self.schema.encode(table))
        if self.model is None:
            return None
        outputs = self.model(table)
        if len(outputs) == len(self.decompositions):
            return outputs
        return outputs[[self.model.output_labels.index(label) for label in self.decompositions]]
