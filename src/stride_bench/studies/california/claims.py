"""Each of the paper's claims about California Housing, compared with the measurements."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job

PAPER_DROP, PAPER_DROP_SD = 0.0232, 0.0035
MIN_AGREEING_FRACTION = 0.9
# The paper says "strong" and "drastically" and gives no figures. These are lenient thresholds.
MIN_SYNERGY = 0.01
MIN_RELIANCE_DECREASE = 0.1


def pivot_by_seed(measured: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """Return a table with a row for each seed and a column for each (first, second) feature."""
    selected = measured[measured["quantity"] == quantity]
    return selected.pivot(index="seed", columns=["first", "second"], values="value")


def judge_claim(values: pd.Series, sign: int, meets_threshold: bool) -> dict[str, Any]:
    agreeing_count = int((sign * values > 0).sum())
    verdict = "holds" if meets_threshold else "sign only"
    return {
        "mean": values.mean(),
        "sd": values.std(),
        "seeds_with_the_sign": agreeing_count,
        "seeds": len(values),
        "verdict": verdict
        if agreeing_count >= MIN_AGREEING_FRACTION * len(values)
        else "does not hold",
    }


def evaluate_claims(measured: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield each claim with its verdict, for one group of settings."""
    for first, second, sign, relation in (
        ("Latitude", "Longitude", -1, "redundancy"),
        ("Longitude", "Population", 1, "synergy"),
    ):
        values = pivot_by_seed(measured, "synergy")[first, second]
        claim = {"claim": f"Strong {first}–{second} {relation}", "measure": "synergy"}
        yield claim | judge_claim(values, sign, sign * values.mean() >= MIN_SYNERGY)

    change = (
        pivot_by_seed(measured, "reliance after") / pivot_by_seed(measured, "reliance before") - 1
    )
    for feature in ("Latitude", "Longitude"):
        values = change[feature, ""]
        claim = {
            "claim": f"Less reliance on {feature} as MedInc rises",
            "measure": "relative change in reliance",
        }
        yield claim | judge_claim(values, -1, values.mean() <= -MIN_RELIANCE_DECREASE)

    drops = pivot_by_seed(measured, "drop")
    top_pair_counts = drops.idxmax(axis=1).map(":".join).value_counts()
    top_pair = f"{top_pair_counts.index[0]} in {top_pair_counts.iloc[0]} of {len(drops)}"
    claim = {
        "claim": f"Removing the top pair costs {PAPER_DROP} ± {PAPER_DROP_SD}",
        "measure": f"drop in test R² ({top_pair})",
    }
    values = drops.max(axis=1)
    yield claim | judge_claim(values, 1, abs(values.mean() - PAPER_DROP) <= 2 * PAPER_DROP_SD)


def _format_claims(table: pd.DataFrame) -> pd.DataFrame:
    sd_text = table["sd"].map(" ± {:.4f}".format).where(table["sd"].notna(), "")
    columns = {
        "Claim": table["claim"],
        "Settings": table["settings"],
        "We measure": table["measure"],
        "Mean ± sd": table["mean"].map("{:+.4f}".format) + sd_text,
        "Seeds with the sign": table["seeds_with_the_sign"].astype(str)
        + table["seeds"].map(" of {}".format),
        "Verdict": table["verdict"],
    }
    return pd.DataFrame(columns)


def run(job: Job) -> None:
    measured = pd.concat(map(pd.read_parquet, job.inputs["seeds"]), ignore_index=True)
    measured.to_parquet(job.output("measured"), index=False)
    groups = dict(iter(measured.groupby("settings", sort=False)))
    table = pd.concat(
        pd.DataFrame(evaluate_claims(group)).assign(settings=name) for name, group in groups.items()
    ).sort_index(kind="stable")
    table.insert(1, "settings", table.pop("settings"))
    fidelities = "; ".join(
        f"{name}, {pivot_by_seed(group, 'r2 before').mean().item():.3f} and "
        f"{pivot_by_seed(group, 'r2 after').mean().item():.3f}"
        for name, group in groups.items()
    )
    notes = [
        f"A claim holds if at least {MIN_AGREEING_FRACTION:.0%} of the seeds have its sign and "
        f"the mean has its size: a synergy of {MIN_SYNERGY:.0%} of the variance, a fall in "
        "reliance of "
        f"{MIN_RELIANCE_DECREASE:.0%}, or a drop within two of the paper's standard deviations. "
        "With the sign but not the size, the verdict is sign only.",
        "The paper defines neither synergy nor reliance, and gives no size for the rise in MedInc. "
        "Here synergy is [Var(f_i + f_j + f_ij) − Var f_i − Var f_j] / Var f over the test rows, "
        "reliance is the mean absolute attribution, and MedInc rises by "
        f"{job.settings['shift_sd']:g} sd. "
        "The top pair is the one whose removal costs most.",
        f"R² of the decomposition against the forest, before and after the rise: {fidelities}.",
    ]
    title = "The paper's claims about California Housing"
    write_table(job.outputs["claims"], table, _format_claims(table), title=title, notes=notes)
