"""A weighted sum of decompositions, each with its own schema, and with a weight for each row."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from stride_anova._typing import Array, Floats, Subset
from stride_anova.analyses.recoding import recode_feature, recode_members
from stride_anova.core.decomposition import Decomposition
from stride_anova.table import Schema, Table
from stride_anova.table.encoded_rows import EncodedRows
from stride_anova.table.group import Group

MAX_VARIANCE_ROWS = 1_000
_NOT_SAVED = (
    "The explanation of a difference or of a loss cannot be saved or pickled. Store its tables, "
    "such as attributions, or save what it was computed from."
)


class Term(NamedTuple):
    """The location of one term's encoded values among those of the sum."""

    schema: Schema
    features: list[int]  # the sum's index of each feature of `schema`
    value_rows: slice
    weight_row: int
    mean_weight: float

    def read_values(self, values: Floats) -> Floats:
        return np.ascontiguousarray(values[self.value_rows])


class TermColumns:
    """The `DerivedColumns` of a sum: for each term, its encoded values and then its weight."""

    transformed_columns: frozenset[str] = frozenset()

    def __init__(self, schema: Schema, terms: Sequence[Term]) -> None:
        self._schema, self.terms = schema, terms
        self.column_count = sum(term.schema.value_count + 1 for term in terms)

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        """Pass a feature's new values on. Synthetic rows get each term's mean weight."""
        schema = self._schema
        index = next(
            j for j in range(len(schema.names)) if schema.get_encoded_rows(j) == encoded_rows
        )
        for term in self.terms:
            values[term.weight_row] = term.mean_weight
            if index in term.features:
                own_index, members = term.features.index(index), None
                old, new = schema.features[index], term.schema.features[own_index]
                if isinstance(old, Group) and isinstance(new, Group):
                    members = recode_members(values[index], old, new)
                codes = recode_feature(values[index], old, new)
                term.schema.set_feature(values[term.value_rows], own_index, codes, members)

    def transform_table(self, table: Table, values: Floats) -> NoReturn:
        raise NotImplementedError("A weighted sum has values only for its explained rows.")

    def to_state(self) -> NoReturn:
        raise TypeError(_NOT_SAVED)


def stack_terms(
    schema: Schema, values: Floats, parts: Sequence[tuple[Schema, Floats, Floats | float]]
) -> tuple[Schema, EncodedRows, list[Term]]:
    """Append each term's (schema, encoded values, weights) to the sum's encoded `values`."""
    blocks, terms, start = [values], [], len(values)
    for term_schema, term_values, weights in parts:
        features, stop = list(map(schema.find_feature, term_schema.names)), start + len(term_values)
        terms.append(Term(term_schema, features, slice(start, stop), stop, float(np.mean(weights))))
        blocks += [term_values, np.broadcast_to(weights, (1, values.shape[1]))]
        start = stop + 1
    schema = schema.with_derived(TermColumns(schema, terms))
    return schema, EncodedRows(schema, values=np.vstack(blocks)), terms


class WeightedSum(Decomposition):
    """The sum of `decompositions`, each of which reads its values and weight as its `Term` says.

    Variances do not add, and there is no background. They are estimated as the components' mean
    squares on a sample of the explained `rows`.
    """

    def __init__(
        self, terms: Sequence[Term], decompositions: Sequence[Decomposition], rows: EncodedRows
    ) -> None:
        self._pairs, self._rows = list(zip(terms, decompositions, strict=True)), rows
        self.is_exact = all(decomposition.is_exact for decomposition in decompositions)
        self.measure = decompositions[0].measure

    @property
    def n_features(self) -> int:
        return 1 + max(max(term.features) for term, _ in self._pairs)

    @property
    def baseline(self) -> float:
        return sum(term.mean_weight * decomposition.baseline for term, decomposition in self._pairs)

    @cached_property
    def subsets(self) -> Sequence[Subset]:
        subsets = {
            tuple(sorted(term.features[j] for j in subset))
            for term, decomposition in self._pairs
            for subset in decomposition.subsets
        }
        return sorted(subsets, key=lambda subset: (len(subset), subset))

    def compute_variances(self) -> Floats:
        return self._mean_squares

    def compute_components(self, values: Floats, subsets: Sequence[Subset]) -> Floats:
        result = np.zeros((len(subsets), values.shape[1]))
        for term, decomposition in self._pairs:
            own = {feature: j for j, feature in enumerate(term.features)}
            if shared := [k for k, subset in enumerate(subsets) if own.keys() >= set(subset)]:
                own_subsets = [tuple(sorted(own[j] for j in subsets[k])) for k in shared]
                components = decomposition.compute_components(term.read_values(values), own_subsets)
                result[shared] += values[term.weight_row] * components
        return result

    def compute_attributions(self, values: Floats) -> Floats:
        result = np.zeros((self.n_features, values.shape[1]))
        for term, decomposition in self._pairs:
            attributions = decomposition.compute_attributions(term.read_values(values))
            result[term.features] += values[term.weight_row] * attributions
        return result

    def compute_reconstruction(self, values: Floats) -> Floats:
        blocks = (self.subsets[start : start + 128] for start in range(0, len(self.subsets), 128))
        sums = [self.compute_components(values, block).sum(axis=0) for block in blocks]
        return np.asarray(self.baseline + np.sum(sums, axis=0))

    def find_thresholds(self, feature: int) -> Floats | None:
        thresholds: list[Any] = [
            decomposition.find_thresholds(term.features.index(feature))
            for term, decomposition in self._pairs
            if feature in term.features
        ]
        return None if any(t is None for t in thresholds) else np.unique(np.concatenate(thresholds))

    def to_arrays(self) -> NoReturn:
        raise TypeError(_NOT_SAVED)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> NoReturn:
        raise TypeError(_NOT_SAVED)

    @cached_property
    def _mean_squares(self) -> Floats:
        values = self._rows.sample_rows(MAX_VARIANCE_ROWS)
        return np.asarray(np.square(self.compute_components(values, self.subsets)).mean(axis=1))
