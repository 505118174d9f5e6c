"""The functional ANOVA decomposition of an additive output, which has only main effects."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from stride_anova._typing import Array, Floats, Subset
from stride_anova.core.decomposition import Decomposition
from stride_anova.solvers.linear.lookup import TermLookup, check_array
from stride_anova.table import Schema

MEASURES = ("product", "interventional")


@dataclass(frozen=True, eq=False)
class LinearDecomposition(Decomposition):
    """`mean_output` plus the sum of `coefficients * (values[term_rows] - means)`.

    Components and attributions are the same under both measures. Only `total_variance` differs:
    under the interventional measure it includes the covariances of the main effects.
    """

    term_rows: Array  # for each term, its row in the encoded values
    term_features: Array  # for each term, the index of its feature
    coefficients: Floats
    means: Floats
    mean_output: float
    variances: Floats  # of each feature's main effect
    total_variance: float
    measure: str = "product"

    is_exact = True

    @property
    def n_features(self) -> int:
        return len(self.variances)

    @property
    def baseline(self) -> float:
        return self.mean_output

    @cached_property
    def subsets(self) -> Sequence[Subset]:
        return [(feature,) for feature in range(self.n_features)]

    def compute_attributions(self, values: Floats) -> Floats:
        terms = values[self.term_rows]
        terms -= self.means[:, None]
        if self._feature_weights is not None:
            return self._feature_weights @ terms
        terms *= self.coefficients[:, None]
        return terms

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        components = self.compute_attributions(values)[[subset[0] for subset in subsets]]
        components[[len(subset) > 1 for subset in subsets]] = 0
        return components

    def compute_variances(self) -> Floats:
        return self.variances.copy()

    def compute_total_variance(self) -> float:
        return self.total_variance

    def compute_interaction_variance(self) -> float:
        return 0.0

    def to_arrays(self) -> dict[str, Array]:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        measure, term_shape = str(arrays["measure"]), (arrays["term_rows"].size,)
        check_array("measure", measure in MEASURES, f"be one of {MEASURES}")
        shapes = dict.fromkeys(["term_rows", "term_features", "coefficients", "means"], term_shape)
        scalars = dict.fromkeys(["mean_output", "total_variance"], ())
        saved: dict[str, Any] = {"measure": measure}
        for key, shape in {**shapes, **scalars, "variances": (arrays["variances"].size,)}.items():
            array, dtype = arrays[key], "int64" if key.startswith("term_") else "float64"
            is_valid = (array.dtype, array.shape) == (dtype, shape) and np.isfinite(array).all()
            check_array(key, is_valid, f"be finite {dtype} of shape {shape}")
            saved[key] = array if shape else float(array)
        is_valid = np.isin(saved["term_features"], range(len(saved["variances"]))).all()
        check_array("term_features", is_valid, "be in range")
        return cls(**saved)

    @classmethod
    def load_inputs(cls, header: dict[str, Any], arrays: dict[str, Array]) -> TermLookup:
        return TermLookup.from_state(header, arrays)

    def bind_schema(self, schema: Schema) -> Self:
        lookup = schema.derived
        columns = lookup.requirements.columns if isinstance(lookup, TermLookup) else ()
        check_array("inputs/", len(columns) == len(schema.encoded_features), "match the schema")
        is_valid = np.isin(self.term_rows, range(schema.value_count)).all()
        check_array("term_rows", is_valid, "be in range")
        return self

    @cached_property
    def _feature_weights(self) -> csr_array | None:
        """The coefficients as (n_features, n_terms), or None if term j is that of feature j."""
        if self.term_features.tolist() == list(range(self.n_features)):
            return None
        indices = self.term_features, np.arange(len(self.means))
        return csr_array((self.coefficients, indices), shape=(self.n_features, len(self.means)))
