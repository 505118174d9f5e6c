import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stride_bench.grid.compare import compare_methods, compare_runs, read_scores


@pytest.fixture
def baseline(scores, tmp_path):
    scores.to_parquet(tmp_path / "scores.parquet")
    return read_scores(tmp_path).query("method == 'stride'")


@pytest.mark.parametrize(
    ("column", "factors", "regression_count"),
    [
        ("seconds", [1.5] * 5, 3),
        ("seconds", [0.5] * 5, 0),
        ("seconds", [1.1] * 5, 0),  # consistent, but within the tolerance
        ("seconds", [3, 0.9, 1.1, 0.9, 1], 0),  # one slow run
        ("seconds", [2.1, 40, 2.1, 2.1, 2.1], 3),
        ("with_components_seconds", [1.5] * 5, 3),
        ("error", [1.1] * 5, 3),
        ("r2", [0.99] * 5, 3),  # far less than the variation over seeds, which pairing removes
        ("heldout_r2", [1, 1, np.nan, 1, 1], 3),
        ("spearman_total", [0.9, 1.1, 0.9, 1.05, 0.95], 0),
        ("spearman_total", [1.1] * 5, 0),
    ],
)
def test_only_significant_deterioration_is_a_regression(
    baseline, column, factors, regression_count
):
    current = baseline.assign(**{column: baseline[column] * np.tile(factors, 2)})
    assert compare_runs(baseline, current[::-1], 0.15).regression_count == regression_count


def test_times_from_another_cpu_are_not_judged(baseline):
    result = compare_runs(
        baseline, baseline.assign(seconds=baseline["seconds"] * 3, cpu="another"), 0.15
    )
    assert result.regression_count == 0
    assert "+200% [+200%, +200%] not judged" in result.text


def test_unpairable_runs_are_rejected(baseline, tmp_path):
    with pytest.raises(ValueError, match="in common"):
        compare_runs(baseline, baseline.assign(seed=baseline["seed"] + 9), 0.15)
    with pytest.raises(ValueError, match="different models"):
        compare_runs(baseline, baseline.assign(forest='{"max_depth": 3}'), 0.15)
    baseline.drop(columns="seed").to_parquet(tmp_path / "table1.parquet")
    with pytest.raises(ValueError, match="no scores by seed"):
        read_scores(tmp_path / "table1.parquet")


def test_too_few_seeds_is_distinguished_from_no_change(baseline):
    two_seeds = baseline[(baseline["seed"] < 2) & (baseline["dataset"] == "abalone")]
    noisy = compare_runs(
        two_seeds, two_seeds.assign(seconds=two_seeds["seconds"] * [1.1, 1.9]), 0.15
    ).text
    low, high = np.expm1(stats.ttest_1samp(np.log([1.1, 1.9]), 0).confidence_interval())
    assert f"+45% [{low:+.0%}, {high:+.0%}] too few seeds" in noisy
    assert (
        "No change: 6. Too few seeds to tell: 0." in compare_runs(two_seeds, two_seeds, 0.15).text
    )
    slow = two_seeds.assign(seconds=two_seeds["seconds"] * [2.5, 9])
    assert compare_runs(two_seeds, slow, 0.15).regression_count == 1


def test_times_from_a_slower_machine_are_shown_unscaled_and_not_judged(baseline):
    slower = baseline.assign(seconds=baseline["seconds"] * 1.8, yardstick_seconds=0.0018)
    result = compare_runs(baseline, slower, 0.15)
    assert result.regression_count == 0
    assert "+80% [+80%, +80%] not judged" in result.text


def test_one_pair_at_another_speed_does_not_hide_a_regression(baseline):
    current = baseline.assign(seconds=baseline["seconds"] * 1.5)
    current.loc[current.index[0], ["seconds", "yardstick_seconds"]] = [1e-6, 0.0005]
    result = compare_runs(baseline, current, 0.15)
    assert result.regression_count == 3
    assert "speed differed in 1 pairs" in result.text


def test_two_methods_of_one_run_are_compared(baseline):
    two_methods = pd.concat(
        [baseline, baseline.assign(method="other", error=baseline["error"] + 0.1)]
    )
    result = compare_methods(two_methods, "stride", "other", 0.15)
    assert result.regression_count == 3
    assert "+10.0% [+10.0%, +10.0%] WORSE" in result.text.split("all data sets")[1]
    with pytest.raises(ValueError, match="no method third; it has stride, other"):
        compare_methods(two_methods, "stride", "third", 0.15)
