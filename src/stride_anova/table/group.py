"""Several columns as one categorical feature, whose categories are combinations of values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stride_anova._typing import Floats
from stride_anova.table.base import Table
from stride_anova.table.feature import BOOLEAN_CATEGORIES, UNSEEN_CODE, Feature
from stride_anova.table.limits import MAX_COMMON_CATEGORIES

MAX_REPRESENTATIVES = 256
_KMEANS_MAX_ROWS, _KMEANS_ITERATIONS = 8_192, 10
_QUANTILES = np.linspace(0, 1, 33)
# The sentinel for a missing value in a combination. Unlike NaN, it equals itself.
_MISSING = float(np.finfo(np.float64).min)


@dataclass(slots=True)
class Group(Feature):
    """A feature whose `combinations`, of shape (n_categories, n_members), hold encoded values.

    With `quantiles` (one sequence per member), the combinations are representatives, and a row gets
    the category of the nearest. Without them, an unlisted combination is encoded as UNSEEN_CODE.
    """

    members: Sequence[Feature] = ()
    combinations: Sequence[Sequence[float]] = ()
    quantiles: Sequence[Sequence[float]] = ()

    def encode(self, table: Table) -> Floats:
        return self.encode_members(_encode_columns(self.members, table))

    def encode_members(self, member_values: Floats) -> Floats:
        """Map `member_values`, of shape (n_members, n_rows), to each row's category code."""
        rows = _to_canonical_rows(member_values)
        if self.quantiles:
            representatives = self._embed(np.array(self.combinations))
            return _find_nearest(representatives, self._embed(rows)).astype(np.float64)
        codes = {key: code for code, key in enumerate(_to_bytes(np.array(self.combinations)))}
        return np.array([codes.get(key, UNSEEN_CODE) for key in _to_bytes(rows)], dtype=np.float64)

    def get_member_values(self, codes: Floats) -> Floats:
        """Return the members' encoded values, of shape (n_members, len(codes)). NaN if unseen."""
        lookup = np.array([*self.combinations, [_MISSING] * len(self.members)])
        return np.where(lookup == _MISSING, np.nan, lookup)[codes.astype(np.intp)].T

    def get_columns_by_category(self) -> dict[str, np.ndarray]:
        """Return each member column's decoded values, of shape (n_categories,)."""
        encoded = self.get_member_values(np.arange(len(self.combinations), dtype=np.float64))
        pairs = zip(self.members, encoded, strict=True)
        return {member.name: member.decode(values) for member, values in pairs}

    def _embed(self, rows: Floats) -> Floats:
        """Map `rows` (n_rows, n_members) to points: numbers by quantile, and categories one-hot."""
        coordinates = []
        for member, values, knots in zip(self.members, rows.T, self.quantiles, strict=True):
            if member.kind == "categorical":
                coordinates.append(values[:, None] == np.arange(len(member.categories)))
            else:
                ranks = np.interp(values, knots, np.linspace(0, 1, len(knots)))
                coordinates.append(np.where(values == _MISSING, -1.0, ranks)[:, None])
        return np.hstack(coordinates, dtype=np.float64)


def infer_group(name: str, members: Sequence[Feature], table: Table) -> Group:
    columns = tuple(member.name for member in members)
    group = Group(name, columns, "categorical", members=tuple(members))
    rows = _to_canonical_rows(_encode_columns(members, table))
    combinations = np.frombuffer(b"".join(set(_to_bytes(rows)))).reshape(-1, len(members))
    is_discrete = all(
        member.kind == "categorical" or len(np.unique(values[values != _MISSING])) <= 2
        for member, values in zip(members, combinations.T, strict=True)
    )
    if not is_discrete or len(combinations) > MAX_COMMON_CATEGORIES:
        group.quantiles = [_compute_quantiles(values[values != _MISSING]) for values in rows.T]
        if len(combinations) > MAX_REPRESENTATIVES:
            combinations = _select_representatives(group, rows)
    combinations = np.unique(combinations, axis=0)
    is_one_hot = np.isin(combinations, (0, 1)).all() and all(
        member.categories in ((), BOOLEAN_CATEGORIES) for member in members
    )
    if is_one_hot:
        combinations = combinations[::-1]  # in the order of the columns
        group.combinations = combinations.tolist()
        labels = [" + ".join(np.array(columns)[row == 1]) or "none" for row in combinations]
    else:
        group.combinations = combinations.tolist()
        labels = _format_combinations(group)
    group.categories = tuple(map(str, labels))
    return group


def _encode_columns(members: Sequence[Feature], table: Table) -> Floats:
    values = np.array([member.encode(table) for member in members])
    check_no_infinity(values, members)
    return values


def _to_canonical_rows(member_values: Floats) -> Floats:
    """Transpose to shape (n_rows, n_members), such that equal rows have equal bytes."""
    return np.nan_to_num(member_values.T + 0.0, nan=_MISSING)  # adding zero turns -0.0 into 0.0


def check_no_infinity(values: Floats, features: Sequence[Feature]) -> None:
    if (is_infinite := np.isinf(values)).any():
        name = features[int(is_infinite.any(axis=1).argmax())].columns[0]
        raise ValueError(f"Column {name!r} holds an infinity. Replace it with a number or NaN.")


def _to_bytes(rows: Floats) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel().tolist()


def _compute_quantiles(values: Floats) -> list[float]:
    return np.unique(np.quantile(values, _QUANTILES)).tolist() if len(values) else [0.0]


def _find_nearest(candidates: Floats, points: Floats) -> np.ndarray:
    """Return the index of the nearest candidate for each point."""
    from scipy.spatial import KDTree

    return KDTree(candidates).query(points)[1]


def _select_representatives(group: Group, rows: Floats) -> Floats:
    """Return the rows that are nearest to the centroids of a k-means clustering."""
    rng = np.random.default_rng(0)
    rows = rows[rng.permutation(len(rows))[:_KMEANS_MAX_ROWS]]
    points = group._embed(rows)
    centroids = rng.permutation(np.unique(points, axis=0))[:MAX_REPRESENTATIVES]
    # SciPy's k-means warns of empty clusters, and suppressing a warning is not thread-safe.
    for _ in range(_KMEANS_ITERATIONS):
        means = pd.DataFrame(points).groupby(_find_nearest(centroids, points)).mean()
        centroids[means.index] = means
    return rows[_find_nearest(points, centroids)]


def _format_combinations(group: Group) -> list[str]:
    """Format each combination, with enough significant digits to make the labels unique."""
    rows = list(zip(*group.get_columns_by_category().values(), strict=True))
    for digits in (4, 8, 17):
        labels = [", ".join(_format_value(value, digits) for value in row) for row in rows]
        if len(set(labels)) == len(labels):
            break
    return labels


def _format_value(value: object, digits: int) -> str:
    if value is None or value != value:
        return "missing"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
