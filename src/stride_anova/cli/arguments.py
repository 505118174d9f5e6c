"""Parse the command line. This module imports nothing slow, so that --help is fast."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from stride_anova._utils.version import VERSION

PROGRAM_NAME = "stride-anova"
_OPTIONS_REQUIRING_MODEL = ("background", "target", "scale", "method", "tolerance", "max_evals")


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    parser = _build_parser()
    options = parser.parse_args(arguments)
    # Python 3.11 parses --na-values=-- as an empty list.
    options.na_values = ["--" if marker == [] else marker.strip() for marker in options.na_values]
    for name in _OPTIONS_REQUIRING_MODEL:
        if options.predictions is not None and getattr(options, name) not in (None, "auto"):
            parser.error(f"--{name.replace('_', '-')} needs --model")
    return options


def _parse_integer(text: str, minimum: int) -> int:
    if not text.isdecimal() or int(text) < minimum:
        raise ArgumentTypeError(f"{text!r} is not an integer of at least {minimum}")
    return int(text)


def _parse_choice(option: str, text: str) -> str:
    from stride_anova.solvers.registry import get_choices

    if text not in (choices := get_choices(option)):
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
    return text


def _parse_timezone(text: str) -> str:
    try:
        return ZoneInfo(text).key
    except (KeyError, OSError, ValueError):
        raise ArgumentTypeError(f"{text!r} is not a time zone such as Europe/Berlin") from None


def _add_list(add: Callable[..., Any], flag: str, metavar: Any, text: str, **options: Any) -> None:
    """Add an option that may be repeated, and whose values are collected in a list."""
    add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable", **options)


def _add_integer(
    add: Callable[..., Any], flag: str, text: str, default: int | None = None, minimum: int = 0
) -> None:
    text += "" if default is None else f" (default: {default})"
    add(
        flag, type=partial(_parse_integer, minimum=minimum), default=default, metavar="N", help=text
    )


def _build_parser() -> ArgumentParser:
    description = "Decompose a tabular model into main effects and interactions."
    parser = ArgumentParser(prog=PROGRAM_NAME, description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    summary = "Explain a model on a table. Write attributions, reasons and an HTML report."
    commands = parser.add_subparsers(dest="command", required=True)
    explain = commands.add_parser("explain", help=summary, description=summary)
    explain.add_argument("data", type=Path, metavar="DATA", help="a CSV, .xlsx or .parquet file")

    add = explain.add_mutually_exclusive_group(required=True).add_argument
    add(
        "--model",
        type=Path,
        metavar="FILE",
        help="a .skops file, or a joblib file. Opening a joblib file runs any code in it, "
        "so use only one that you trust",
    )
    add(
        "--predictions",
        metavar="COLUMN",
        help="explain this column, without a model. The data alone cannot separate the effects "
        "of correlated features",
    )

    add = explain.add_argument
    add("--out", type=Path, metavar="DIR", required=True, help="the output directory")
    add("--overwrite", action="store_true", help="replace existing output files")
    add("--traceback", action="store_true", help="print the traceback of an error")

    add = explain.add_argument_group("input options").add_argument
    _add_list(add, "--drop", "COLUMN", "a column that is not a feature, such as the target")
    add("--index", metavar="COLUMN", help="the column of row ids, copied to the output files")
    _add_list(add, "--group", ("NAME", "COLUMN"), "explain these columns as one feature", nargs="+")
    _add_list(add, "--na-values", "MARKER", "an additional missing marker, such as '?' or -999")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if 1,234 is ambiguous")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet to read, if a workbook has several")
    add("--timezone", type=_parse_timezone, metavar="NAME", help="for mixed UTC offsets")

    add = explain.add_argument_group("output options").add_argument
    add("--by", metavar="COLUMN", help="add importance by this column's segments to the report")
    _add_list(add, "--row", "ID", "add a row to the report, by --index value or else number from 0")
    _add_integer(add, "--reasons", "reasons per row", default=4, minimum=1)
    _add_integer(add, "--interactions", "a tree model's interactions in components.csv", 100)

    add = explain.add_argument_group("explainer options").add_argument
    add("--background", type=Path, metavar="FILE", help="the background data (default: DATA)")
    add("--target", metavar="LABEL", help="explain only this class or output")
    add(
        "--scale",
        choices=["auto", "probability", "log-odds", "margin"],
        default="auto",
        help="default: a boosted classifier's margin, and any other classifier's probability",
    )
    add(
        "--method",
        type=partial(_parse_choice, "method"),
        help="a solver, such as trees or kernel (default: auto)",
    )
    add(
        "--measure",
        type=partial(_parse_choice, "measure"),
        help="interventional or path gives shap's values (default: product)",
    )
    add("--tolerance", type=float, metavar="ERROR", help="target relative error (default: 0.05)")
    _add_integer(add, "--max-evals", "maximum model evaluations per explained row")
    add(
        "--no-complete",
        action="store_false",
        dest="complete",
        default=None,
        help="skip sampling the residual's Shapley values, so rows may not sum to the output",
    )
    _add_integer(add, "--max-order", "maximum interaction order", default=3)
    _add_integer(add, "--max-model-rows", "maximum model evaluations for the fit")
    _add_integer(add, "--seed", "random seed", default=0)
    _add_list(add, "--trust", "TYPE", "a type that a .skops file may instantiate")
    return parser
