"""The rows that an explanation describes, in bounded memory."""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stride_anova._typing import Floats, Subset
from stride_anova._utils.parallel import run_chunks, split_rows
from stride_anova.table.base import Table
from stride_anova.table.feature import UNSEEN_CODE, Label, to_python_scalar
from stride_anova.table.schema import Schema

MAX_COPIED_ELEMENTS = 2**24  # 128 MB; a larger input is encoded again whenever it is needed


class EncodedRows:
    """Chunked, read-only access to encoded values of shape (value_count, n_rows).

    A small input is encoded once and copied. For a large one only each chunk's checksum is stored,
    and reading a chunk that has changed since its first read raises RuntimeError.
    """

    def __init__(
        self, schema: Schema, table: Table | None = None, values: Floats | None = None
    ) -> None:
        """Take an aligned `table`, or its encoded `values`, which the caller must not mutate."""
        if values is None:
            assert table is not None
            self.n_rows: int = table.n_rows
            if self.n_rows * len(schema.encoded_features) <= MAX_COPIED_ELEMENTS:
                values = schema.encode(table)
        else:
            self.n_rows = values.shape[1]
        self.chunks = split_rows(self.n_rows, schema.value_count)
        self._schema = schema
        self._values = values
        self._table = table if values is None else None
        self._checksums: dict[int, int] = {}
        # Every category that is absent from the background is encoded as UNSEEN_CODE. The original
        # values are stored for display, by encoded row and then by the index of the table's row.
        self.unseen_categories: dict[int, dict[int, Label]] = {}
        if table is not None and values is not None:
            self._record_unseen(table, values, 0)

    def _record_unseen(self, table: Table, values: Floats, start: int) -> None:
        for encoded_row, column in self._schema.categorical_columns.items():
            if len(rows := np.flatnonzero(values[encoded_row] == UNSEEN_CODE)):
                categories = map(to_python_scalar, table.get_column(column).iloc[rows].tolist())
                pairs = zip((start + rows).tolist(), categories, strict=True)
                self.unseen_categories.setdefault(encoded_row, {}).update(pairs)

    @property
    def is_copy(self) -> bool:
        """False for a large input, which is encoded again on every read."""
        return self._values is not None

    def read_chunk(self, chunk: slice) -> Floats:
        """Return the values of one of `chunks`, of shape (value_count, chunk_size)."""
        if self._values is not None:
            return np.ascontiguousarray(self._values[:, chunk])
        assert self._table is not None
        values = self._schema.encode(table := self._table.take_rows(chunk))
        if chunk.start not in self._checksums:
            self._record_unseen(table, values, chunk.start)
        checksum = zlib.crc32(values.data)
        has_changed = self._checksums.setdefault(chunk.start, checksum) != checksum
        if has_changed or values.shape[1] != chunk.stop - chunk.start:
            raise RuntimeError(
                "X has changed since it was explained, and was too large to copy. "
                "The attributions are still valid. For any other result, explain X again."
            )
        return values

    def take_rows(self, indices: Sequence[int] | np.ndarray) -> Floats:
        """Return the rows at ascending `indices`, of shape (value_count, len(indices))."""
        indices = np.asarray(indices)
        blocks = []
        for chunk in self.chunks:
            start, stop = np.searchsorted(indices, [chunk.start, chunk.stop])
            if stop > start:
                blocks.append(self.read_chunk(chunk)[:, indices[start:stop] - chunk.start])
        return np.ascontiguousarray(np.hstack(blocks))

    def sample_rows(self, max_rows: int) -> Floats:
        """Return all rows, or a random sample of `max_rows` that is drawn with a fixed seed."""
        if self.n_rows <= max_rows:
            return self.read_all()
        indices = np.random.default_rng(0).choice(self.n_rows, max_rows, replace=False)
        return self.take_rows(np.sort(indices))

    def read_all(self) -> Floats:
        """Return a copy of all values, of shape (value_count, n_rows)."""
        values = np.empty((self._schema.value_count, self.n_rows))
        for chunk in self.chunks:
            values[:, chunk] = self.read_chunk(chunk)
        return values

    def iter_blocks(self, width: int) -> Iterator[tuple[slice, Floats]]:
        """Yield (row slice, values) in blocks that bound the memory of `width` results per row."""
        for chunk in self.chunks:
            values = self.read_chunk(chunk)
            for block in split_rows(values.shape[1], width):
                rows = slice(chunk.start + block.start, chunk.start + block.stop)
                yield rows, np.ascontiguousarray(values[:, block])

    def iter_components(
        self, compute: Callable[[Floats, Sequence[Subset]], Floats], subsets: Sequence[Subset]
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield blocks of rows, each with the `subsets`' components, of shape (subsets, rows)."""
        if len(subsets):
            for rows, values in self.iter_blocks(len(subsets)):
                yield rows, compute(values, subsets)

    def map_rows(self, function: Callable[[Floats], Floats]) -> Floats:
        """Apply a thread-safe `function` to each chunk. The result has shape (n_rows,)."""
        result = np.empty(self.n_rows)

        def compute_chunk(chunk: slice) -> None:
            result[chunk] = function(self.read_chunk(chunk))

        run_chunks(self.chunks, compute_chunk)
        return result
