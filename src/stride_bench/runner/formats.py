"""Write one table in several formats: full precision for programs, rounded text for readers."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import pandas as pd

from stride_anova._utils.spreadsheets import escape_formula
from stride_bench.runner.latex import format_latex

_HTML_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<style>
body {{font: 13px/1.4 system-ui, sans-serif; margin: 1em; color: #222; background: #fff}}
table {{border-collapse: collapse; font-variant-numeric: tabular-nums}}
th, td {{padding: .3em .5em; border-bottom: 1px solid #ddd; text-align: right}}
td {{white-space: nowrap}}
th:first-child, td:first-child {{text-align: left}}
p {{max-width: 60em}}
</style>
<h2>{title}</h2>
{table}
{notes}
</html>
"""


def write_table(
    paths: Iterable[Path],
    values: pd.DataFrame,
    formatted: pd.DataFrame | None = None,
    *,
    title: str,
    notes: Sequence[str] = (),
) -> None:
    """Write `values` to Parquet and CSV, and `formatted`, `title` and `notes` to the others."""
    text = (values if formatted is None else formatted).map(_format_value)
    for path in paths:
        if path.suffix == ".parquet":
            values.to_parquet(path, index=False)
        elif path.suffix == ".csv":
            values.map(escape_formula).to_csv(path, index=False)
        elif path.suffix == ".md":
            table = text.map(_escape_markdown).to_markdown(index=False, disable_numparse=True)
            path.write_text("\n\n".join([f"**{title}**", table, *notes]) + "\n", "utf-8")
        elif path.suffix == ".html":
            page = _HTML_TEMPLATE.format(
                title=escape(title),
                table=text.to_html(index=False, border=0),
                notes="\n".join(f"<p>{escape(note)}</p>" for note in notes),
            )
            path.write_text(page, "utf-8")
        elif path.suffix == ".tex":
            path.write_text(format_latex(text, title, notes), "utf-8")
        else:
            raise ValueError(f"{path.name}: a table is .parquet, .csv, .md, .html or .tex")


def _format_value(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|*`\[]|<(?!\d)|\b_|_\b)", r"\\\1", text)
