"""Every row of the background, for the results that the stored sample cannot give."""

from typing import Any, NamedTuple

from stride_anova._typing import Floats
from stride_anova.core.background_mean import BackgroundFingerprint, compute_fingerprint
from stride_anova.table import Schema, Table

MAX_COPIED_ELEMENTS = 2**22  # a larger background is referenced, and checked when it is read


class WholeBackground(NamedTuple):
    """The background in the user's container, with its weights. It is not saved or pickled."""

    rows: Any
    weights: Floats
    fingerprint: BackgroundFingerprint | None  # None if `rows` is a copy

    def read_table(self, schema: Schema) -> Table:
        """Return the aligned rows. Raises RuntimeError if they are known to have changed."""
        table = schema.align(self.rows)
        if self.fingerprint and self.fingerprint.compare_rows(schema, table) == "other":
            raise RuntimeError(
                "The background has changed since fit(), and was too large to copy. "
                "Fit the explainer again."
            )
        return table


def retain_background(schema: Schema, table: Table, weights: Floats) -> WholeBackground:
    is_large = table.n_rows * len(table.columns) > MAX_COPIED_ELEMENTS
    fingerprint = compute_fingerprint(schema, table, weights) if is_large else None
    return WholeBackground(table if fingerprint else table.native, weights, fingerprint)
