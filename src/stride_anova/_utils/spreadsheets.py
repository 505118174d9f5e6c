"""Prevent formula injection when a spreadsheet application opens a CSV file."""

from typing import Any


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that starts like a formula. Leave other values unchanged."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
