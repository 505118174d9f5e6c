"""Duplicate rows are distinguished from rows that are equal by chance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stride_anova.oak.duplicates import find_duplicates

TARGETS = {
    "numbers": lambda rng, size: rng.normal(size=size),
    "ratings": lambda rng, size: 1.0 * rng.integers(5, size=size),
    "a rare class": lambda rng, size: 1.0 * (rng.random(size) < 0.05),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("repeats", [np.r_[0:80], np.tile(np.r_[0:200], 4)], ids=["some", "all"])
def test_duplicates_are_marked_except_first_occurrences(target, repeats):
    rng = np.random.default_rng(0)
    values, y = rng.normal(size=(3, 200)), TARGETS[target](rng, 200)
    values[0, ::3] = np.nan
    rows = np.r_[0:200, repeats]
    assert_array_equal(find_duplicates(values[:, rows], y[rows]), np.arange(len(rows)) >= 200)


def test_replicates_with_different_targets_are_not_duplicates():
    rng = np.random.default_rng(0)
    values, y = np.tile(rng.normal(size=(3, 100)), 3), rng.normal(size=300)
    rows = np.r_[0:300, 0:20]
    assert_array_equal(find_duplicates(values[:, rows], y[rows]), np.arange(320) >= 300)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dependent", [False, True])
def test_rows_equal_by_chance_are_not_duplicates(target, dependent):
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(6, 3000))
    if dependent:  # all the features describe one of 300 shops
        values = rng.normal(size=(6, 300))[:, rng.integers(300, size=3000)]
    assert not find_duplicates(1.0 * values, TARGETS[target](rng, 3000)).any()


def test_noiseless_function_of_few_categories_has_no_duplicates():
    values = 1.0 * np.random.default_rng(0).integers(2, size=(2, 500))
    assert not find_duplicates(values, 1.0 * (values[0] != values[1])).any()
