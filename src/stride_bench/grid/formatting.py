"""Headings, notes and number formats that the tables and plots share."""

import json

import numpy as np
import pandas as pd

from stride_bench.grid import paper

HEADINGS = {
    "treeshap_seconds": "TreeSHAP (s)",
    "seconds": "Time to attributions (s)",
    "speedup": "Speed-up to attributions",
    "with_components_seconds": "Time with components (s)",
    "with_components_speedup": "Speed-up with components",
    "error": "Attribution error",
    "r2": "R²",
    "heldout_r2": "Held-out R²",
    "spearman_main": "Spearman (main)",
    "spearman_total": "Spearman (total)",
    "phi_r2": "R² of φ",
}
NEGLIGIBLE_ERROR = 1e-4
MARK = "†"
CLOCKS_NOTE = (
    '"To attributions" stops the clock at the attributions. "With components" stops it at the '
    "attributions and the listed components, which the paper's algorithm computes together."
)
ERROR_NOTE = (
    "Attribution error is the root mean square difference from exact Shapley values on a sample of "
    "the rows, divided by their root mean square. Each method is scored in the game that it "
    'estimates: "marginals" draws absent features independently from the explained rows, '
    '"interventional" takes them from one of those rows, and "path" is '
    "TreeSHAP's path-dependent game."
)
FIDELITY_NOTE = (
    "R² is that of the listed components against the model, on the explained rows. "
    "Held-out R² is on up to 2,000 other rows."
)
_MODEL_LABELS = {"forest": "random forest", "xgboost": "XGBoost", "lightgbm": "LightGBM"}


def is_paper_model(scores: pd.DataFrame) -> bool:
    """Whether the model is a forest of limited depth, as in the paper."""
    max_depth = json.loads(scores["forest"].iloc[0]).get("max_depth")
    return scores["model"].iloc[0] == "forest" and max_depth is not None


def describe_model(scores: pd.DataFrame) -> str:
    model, options = scores["model"].iloc[0], json.loads(scores["forest"].iloc[0])
    is_fully_grown = model == "forest" and not is_paper_model(scores)
    settings = _format_arguments(options) or "default settings"
    return f"{'fully grown ' * is_fully_grown}{_MODEL_LABELS[model]} ({settings})"


def describe_conditions(scores: pd.DataFrame) -> str:
    scale = "probability" if scores["model"].iloc[0] == "forest" else "margin"
    return (
        f"{format_count(scores['seed'].nunique(), 'seed')}, one thread, "
        f"{' and '.join(scores['cpu'].unique())}. Times and speed-ups are geometric means over "
        f"seeds, and parentheses hold 95% intervals. Classifiers are explained on their {scale}."
    )


def describe_methods(scores: pd.DataFrame) -> list[str]:
    """Return a sentence for each method whose name does not say what ran."""
    sentences = []
    for method, rows in scores.groupby("method", sort=False):
        options, kind = json.loads(rows["options"].iloc[0]), rows["kind"].iloc[0]
        if kind == "stride":
            blackbox = ", given the model as a plain function" * bool(options.pop("blackbox", None))
            incomplete = ": its attributions are not completed" * (options.get("complete") is False)
            settings = _format_arguments(options) or "its defaults"
            sentences.append(f"{method} is STRIDE with {settings}{blackbox}{incomplete}.")
        elif method == "native":
            model = _MODEL_LABELS[rows["model"].iloc[0]]
            sentences.append(f"native is {model}'s built-in exact Shapley values.")
        elif kind == "peer" and options:
            sentences.append(f"{method} is treeshap with {_format_arguments(options)}.")
    return sentences + describe_extrapolations(scores)


def describe_peer_versions(scores: pd.DataFrame) -> str:
    return f"Peer versions: {', '.join(scores['package'].dropna().unique())}."


def describe_extrapolations(scores: pd.DataFrame) -> list[str]:
    """Return a sentence for each method that was timed on a subset of the rows."""
    subsets = scores[scores["explained_rows"] < scores["rows"]]
    row_counts = subsets.groupby("method", sort=False)["explained_rows"].max()
    return [
        f"{method} explained only {format_count(row_count, 'row')} of each cell, and its time is "
        "extrapolated to all of them."
        for method, row_count in row_counts.items()
    ]


def describe_marks(scores: pd.DataFrame) -> list[str]:
    causes = {
        "on different CPU models": not scores["same_cpu"].all(),
        "at different machine speeds": not scores["same_speed"].all(),
        "under CPU contention": scores["disturbed"].any(),
    }
    text = " or ".join(cause for cause, applies in causes.items() if applies)
    return [f"{MARK} Includes times measured {text}, and not adjusted: time it again."] * bool(text)


def describe_subset(scores: pd.DataFrame) -> list[str]:
    return [paper.SUBSET_NOTE] if (scores["dataset"] == paper.SUBSET).any() else []


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * int(count != 1)}"


def format_column(
    table: pd.DataFrame, name: str, *, interval: bool = False, sd: bool = False
) -> list[str]:
    """Format column `name`, with its interval or standard deviation at the same precision."""
    texts = []
    for row in table.to_dict("records"):
        value = row[name]
        if pd.isna(value) or (name == "error" and value < NEGLIGIBLE_ERROR):
            texts.append("–" if pd.isna(value) else f"<{NEGLIGIBLE_ERROR:.2%}")
            continue
        spec = _get_format_spec(name, value)
        text = f"{value:{spec}}"
        if interval and pd.notna(row[f"{name}_low"]):
            text += f" ({row[f'{name}_low']:{spec}}–{row[f'{name}_high']:{spec}})".replace("%", "")
        if sd and pd.notna(row[f"{name}_sd"]):
            text += f" ± {row[f'{name}_sd']:{spec}}"
        if name.endswith("speedup") and not name.startswith("paper") and row["marked"]:
            text += f" {MARK}"
        texts.append(text)
    return texts


def _get_format_spec(name: str, value: float) -> str:
    if name.endswith("features"):
        return ".0f"
    if name == "error":
        return ".1%" if value >= 0.01 else ".2%"
    if name.startswith("paper"):
        return ".1f" if name.endswith("speedup") else ".3f"
    if name.endswith(("seconds", "speedup")):
        return f".{max(0, 2 - int(np.floor(np.log10(value))))}f"  # three significant digits
    return ".3f"


def _format_arguments(options: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
