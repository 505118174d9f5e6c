"""Compare the scores of two runs, or of two methods of one run, paired by data set and seed."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stride_bench.grid.formatting import HEADINGS, describe_model
from stride_bench.grid.intervals import Estimate, estimate_mean_of_means
from stride_bench.runner.timing import has_speed_changed

CELL_KEYS = ["dataset", "seed"]
CLOCKS = ("seconds", "with_components_seconds")
# A smaller change is not reported, however consistent it is over seeds.
MIN_CHANGES = {"error": 0.002, "r2": 0.002, "heldout_r2": 0.002, "spearman_total": 0.005}
# Noise does not multiply the time of every seed by this ratio, so such a change needs no interval.
CONCLUSIVE_TIME_RATIO = 2
POOLED = "all data sets"
WORSE, BETTER, UNCHANGED, INCONCLUSIVE, NOT_JUDGED = (
    "WORSE",
    "better",
    "no change",
    "too few seeds",
    "not judged",
)


class Comparison(NamedTuple):
    text: str
    regression_count: int


def read_scores(path: Path) -> pd.DataFrame:
    """Read the scores of any version, with defaults for the columns that it did not write."""
    path = path / "scores.parquet" if path.is_dir() else path
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    scores = pd.read_parquet(path) if path.suffix == ".parquet" else pd.DataFrame()
    if not {*CELL_KEYS, "method", "r2", "seconds", "cpu", "forest"} <= set(scores):
        raise ValueError(f"{path} has no scores by seed: give a run's scores.parquet")
    if "measured_seconds" in scores:  # version 0.2.0 stored a scaled time in `seconds`
        scores["seconds"] = scores["measured_seconds"]
    defaults = {
        "model": "forest",
        "kind": np.where(scores["method"].str.match(r"stride(_|$)"), "stride", "peer"),
        "with_components_seconds": np.nan,
        "yardstick_seconds": np.nan,
        "disturbed": False,
        "error": np.nan,
    }
    return scores.assign(**{name: value for name, value in defaults.items() if name not in scores})


def compare_runs(
    baseline: pd.DataFrame, current: pd.DataFrame, time_tolerance: float
) -> Comparison:
    """Compare each STRIDE variant and custom method with itself in the baseline run."""
    models = describe_model(baseline), describe_model(current)
    if models[0] != models[1]:
        raise ValueError(f"the runs explain different models: {' and '.join(models)}")
    baseline, current = (scores[scores["kind"] != "peer"] for scores in (baseline, current))
    pairs = current.merge(baseline, on=["method", *CELL_KEYS], suffixes=("", "_baseline"))
    if pairs.empty:
        raise ValueError("the two runs have no data set, STRIDE method and seed in common")
    return _compare_pairs(pairs, time_tolerance, len(baseline) + len(current) - 2 * len(pairs))


def compare_methods(
    scores: pd.DataFrame, first: str, second: str, time_tolerance: float
) -> Comparison:
    """Report the change from method `first` to method `second` within one run."""
    methods = scores["method"].unique().tolist()
    if unknown := [name for name in (first, second) if name not in methods]:
        raise ValueError(f"the run has no method {unknown[0]}; it has {', '.join(methods)}")
    baseline, current = (scores[scores["method"] == name] for name in (first, second))
    pairs = current.merge(baseline, on=CELL_KEYS, suffixes=("", "_baseline"))
    pairs = pairs.assign(method=f"From {first} to {second}")
    return _compare_pairs(pairs, time_tolerance, unpaired_count=0)


def _compare_pairs(pairs: pd.DataFrame, time_tolerance: float, unpaired_count: int) -> Comparison:
    calibrations = pairs["yardstick_seconds"], pairs["yardstick_seconds_baseline"]
    pairs = pairs.assign(has_speed_changed=has_speed_changed(*calibrations))

    lines: list[str] = []
    verdicts: Counter[str] = Counter()
    for method, method_pairs in pairs.groupby("method", sort=False):
        groups = dict(iter(method_pairs.groupby("dataset", sort=False)))
        if len(groups) > 1:
            groups[POOLED] = method_pairs
        rows = []
        for name, group in groups.items():
            changes = {}
            for clock in CLOCKS:
                if method_pairs[[clock, f"{clock}_baseline"]].notna().all(axis=None):
                    changes[HEADINGS[clock].removesuffix(" (s)")] = _judge_time(
                        group, clock, time_tolerance
                    )
            for metric in MIN_CHANGES:
                if method_pairs[f"{metric}_baseline"].notna().any():
                    changes[HEADINGS[metric]] = _judge_score(group, metric)
            verdicts.update(verdict for _, verdict in changes.values())
            texts = {heading: " ".join(change) for heading, change in changes.items()}
            rows.append({"Data set": name, "Pairs": len(group), **texts})
        table = pd.DataFrame(rows).to_markdown(index=False, disable_numparse=True)
        lines += [method, "", table, ""]

    speed_change_count = pairs["has_speed_changed"].sum()
    notes = {
        "Changes are means over paired seeds, with 95% intervals.": True,
        f"The machine's speed differed in {speed_change_count} pairs, whose times are left out of "
        "the verdicts.": speed_change_count,
        "Scores from version 0.1.0 have no attribution error and no calibration time.": any(
            calibration.isna().any() for calibration in calibrations
        ),
        "Times from different CPU models, at different machine speeds or under CPU contention are "
        "not judged.": verdicts[NOT_JUDGED],
        f"{unpaired_count} scores are in one run only.": unpaired_count,
    }
    lines += [note for note, applies in notes.items() if applies]
    lines.append(
        f"Worse: {verdicts[WORSE]}. Better: {verdicts[BETTER]}. No change: {verdicts[UNCHANGED]}. "
        f"Too few seeds to tell: {verdicts[INCONCLUSIVE]}."
    )
    return Comparison("\n".join(lines), verdicts[WORSE])


def _judge_time(pairs: pd.DataFrame, clock: str, tolerance: float) -> tuple[str, str]:
    """Return the formatted change and its verdict."""
    is_comparable = not pairs["has_speed_changed"].all()
    if is_comparable:
        pairs = pairs[~pairs["has_speed_changed"]]
    log_ratios = np.log(pairs[clock] / pairs[f"{clock}_baseline"])
    change, min_change = _estimate_change(log_ratios, pairs), np.log1p(tolerance)
    text = _format_change(Estimate(*np.expm1(change)), "+.0%")
    if not is_comparable or (pairs["cpu"] != pairs["cpu_baseline"]).any():
        return text, NOT_JUDGED
    if (np.sign(change.value) * log_ratios > np.log(CONCLUSIVE_TIME_RATIO)).all():
        verdict = WORSE if change.value > 0 else BETTER
        return text, verdict if abs(change.value) > min_change else UNCHANGED
    if (pairs["disturbed"] | pairs["disturbed_baseline"]).any():
        return text, NOT_JUDGED
    return text, _judge_change(change, min_change, is_increase_worse=True)


def _judge_score(pairs: pd.DataFrame, metric: str) -> tuple[str, str]:
    """Return the formatted change and its verdict."""
    current, baseline = pairs[metric], pairs[f"{metric}_baseline"]
    if (current.isna() & baseline.notna()).any():
        return "undefined now", WORSE
    if baseline.isna().any():
        return "undefined before", ""
    change = _estimate_change(current - baseline, pairs)
    text = _format_change(change, "+.1%" if metric == "error" else "+.3f")
    return text, _judge_change(change, MIN_CHANGES[metric], is_increase_worse=metric == "error")


def _estimate_change(differences: pd.Series, pairs: pd.DataFrame) -> Estimate:
    groups = differences.groupby(pairs["dataset"])
    return estimate_mean_of_means([group.to_numpy() for _, group in groups])


def _judge_change(change: Estimate, min_change: float, is_increase_worse: bool) -> str:
    """A change counts if it exceeds `min_change` and its interval excludes zero."""
    is_significant = change.low > 0 or change.high < 0
    if is_significant and abs(change.value) > min_change:
        return WORSE if (change.value > 0) == is_increase_worse else BETTER
    return UNCHANGED if -min_change <= change.low and change.high <= min_change else INCONCLUSIVE


def _format_change(change: Estimate, spec: str) -> str:
    interval = "" if np.isnan(change.low) else f" [{change.low:{spec}}, {change.high:{spec}}]"
    return f"{change.value:{spec}}{interval}"
