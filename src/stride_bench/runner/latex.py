"""Format a table as LaTeX, which needs the packages booktabs and adjustbox."""

from collections.abc import Iterable, Sequence

import pandas as pd

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{
            character: f"{{{character}}}" for character in "[]*"
        },  # LaTeX parses these after a row's \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "²": "$^2$",
        "×": r"$\times$",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "φ": r"$\varphi$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)


def format_latex(text: pd.DataFrame, title: str, notes: Sequence[str]) -> str:
    """A table that is larger than the page is scaled down to fit."""
    is_numeric = (column.str.match(r"[-+<–\d]|$").all() for _, column in text.astype(str).items())
    lines = [
        r"% \usepackage{booktabs, adjustbox}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{title.translate(_ESCAPES)}}}",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
        rf"\begin{{tabular}}{{{''.join('r' if flag else 'l' for flag in is_numeric)}}}",
        r"\toprule",
        _format_row(text.columns),
        r"\midrule",
        *map(_format_row, text.to_numpy()),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\par\smallskip\raggedright\footnotesize",
        *(note.translate(_ESCAPES) + r"\par" for note in notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(cells: Iterable[object]) -> str:
    return " & ".join(str(cell).translate(_ESCAPES) for cell in cells) + r" \\"
