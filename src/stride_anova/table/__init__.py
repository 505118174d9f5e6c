"""Conversion between users' containers of rows and the encoded arrays that the solvers take."""

from stride_anova.table.base import Table
from stride_anova.table.conversion import as_table
from stride_anova.table.feature import Feature
from stride_anova.table.schema import Schema

__all__ = ["Feature", "Schema", "Table", "as_table"]
