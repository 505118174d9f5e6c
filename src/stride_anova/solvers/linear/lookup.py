"""Map raw values to terms without the model: for plots, and for a loaded explainer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova.models.row_requirements import RowRequirements, create_unknown_value_error
from stride_anova.table import Table


def check_array(key: str, is_valid: Any, requirement: str) -> None:
    """Raise ValueError, naming the saved array `key`, unless `is_valid`."""
    if not is_valid:
        raise ValueError(f"Invalid LinearDecomposition: {key} must {requirement}.")


class TermCurve(NamedTuple):
    """The terms of one encoded row, as a function of its value. NaN marks an unknown term."""

    points: Floats  # sorted encoded values; an affine curve has two
    # (n_terms, n_points + 2): at each point, at a missing value, and at any other value.
    terms: Floats
    is_affine: bool

    def evaluate(self, values: Floats, interpolate: bool = False) -> Floats:
        """Compute the terms, as (n_terms, n_values). `interpolate` approximates unknown ones."""
        points, terms, is_missing = self.points, self.terms, np.isnan(values)
        if self.is_affine:
            slopes = (terms[:, 1:2] - terms[:, :1]) / (points[1] - points[0])
            return np.where(is_missing, terms[:, 2:3], terms[:, :1] + slopes * (values - points[0]))
        indices = np.searchsorted(points, values)
        is_other = (np.append(points, np.nan)[indices] != values) & ~is_missing
        result = terms[:, np.where(is_other, -1, indices)]
        if interpolate and len(points) and np.isnan(terms[:, -1]).any():
            result[:, is_other] = [np.interp(values[is_other], points, y[:-2]) for y in terms]
        return result


@dataclass(frozen=True, eq=False)
class TermLookup:
    """The terms as curves of the encoded rows. It implements `DerivedColumns`.

    `curves` is empty if the terms are the encoded rows `sources` themselves. `parameters`
    identifies the model that the terms belong to.
    """

    parameters: Floats
    sources: Array
    curves: Mapping[int, TermCurve]
    requirements: RowRequirements

    @property
    def column_count(self) -> int:
        return len(self.sources) if self.curves else 0

    @property
    def transformed_columns(self) -> frozenset[str]:
        return frozenset(self.requirements.transformed_columns)

    def transform_table(self, table: Table, values: Floats) -> Floats:
        self.requirements.check_table(table, values)
        terms = self.compute_terms(values)
        if (is_unknown := np.isnan(terms)).any():
            term, row = np.argwhere(is_unknown)[0]
            name = self.requirements.columns[self.sources[term]]
            raise create_unknown_value_error(table, name, row)
        return terms[: self.column_count]

    def compute_terms(self, values: Floats) -> Floats:
        """Compute the terms of encoded `values`, as (n_terms, n_rows), with NaN where unknown."""
        terms = values[self.sources]
        for row, curve in self.curves.items():
            terms[self.sources == row] = curve.evaluate(values[row])
        return terms

    def update_values(self, values: Floats, encoded_rows: range) -> None:
        terms = values[len(values) - self.column_count :]
        for row in self.curves.keys() & encoded_rows:
            terms[self.sources == row] = self.curves[row].evaluate(values[row], interpolate=True)

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"parameters": self.parameters, "sources": self.sources}
        for row, curve in self.curves.items():
            arrays |= {f"{key}{row}": np.asarray(item) for key, item in curve._asdict().items()}
        return asdict(self.requirements), arrays

    @classmethod
    def from_state(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Invert `to_state`. Raises ValueError if an array is invalid."""
        requirements, sources, curves = RowRequirements(**header), arrays["sources"], {}
        is_valid = (sources.dtype, sources.ndim) == (np.int64, 1)
        is_valid = is_valid and set(sources.tolist()) <= set(range(len(requirements.columns)))
        check_array("inputs/sources", is_valid, "be in range")
        has_curves = any(key.startswith("terms") for key in arrays)
        for row in np.unique(sources).tolist() if has_curves else ():
            points, terms, is_affine = (arrays[f"{key}{row}"] for key in TermCurve._fields)
            is_valid = points.ndim == 1 and bool((np.diff(points) > 0).all())
            is_valid = is_valid and (len(points) == 2 or not is_affine)
            check_array(f"inputs/points{row}", is_valid, "increase, and be a pair if affine")
            shape = (int((sources == row).sum()), len(points) + 2)
            is_valid = terms.shape == shape and not np.isinf(terms).any()
            check_array(f"inputs/terms{row}", is_valid, f"have the shape {shape} and no infinity")
            curves[row] = TermCurve(points, terms, bool(is_affine))
        return cls(arrays["parameters"], sources, curves, requirements)
