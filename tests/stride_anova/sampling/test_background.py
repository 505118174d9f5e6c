"""Draws from the background, and the batched evaluation of the samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stride_anova.core.background import (
    Background,
    draw_latin_hypercube_ranks,
    select_distinct_rank,
)
from stride_anova.core.batch_evaluation import BatchEvaluator, Perturbations


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_whole_rows_are_drawn_in_proportion_to_their_weights(rng):
    background = Background(np.zeros((2, 4)), np.array([1, 0, 0.5, 0.5]))
    assert_array_equal(np.bincount(background.draw_rows(np.arange(4), 8, rng)), [4, 0, 2, 2])


def test_stratified_columns_match_weighted_marginals():
    background = Background(np.array([[1.0, 2, 3], [6, 5, 4]]), np.array([1, 0.5, 0.5]))
    actual = background.gather_values(background.stratify_columns(4))
    assert_array_equal(actual, [[1, 1, 2, 3], [4, 5, 6, 6]])


def test_latin_hypercubes_have_one_sample_in_each_stratum(rng):
    background = Background(rng.permuted(np.tile(np.arange(80.0), (3, 1)), axis=1))
    compiled_ranks = np.zeros((3, 16), np.int64)
    draw_latin_hypercube_ranks(np.uint64(1), 80, compiled_ranks)
    for ranks in background.gather_values(background.draw_latin_hypercube(16, rng)), compiled_ranks:
        assert_array_equal(np.sort(ranks // 5), np.tile(np.arange(16), (3, 1)))


def test_distinct_ranks_skip_ties():
    quantiles = (np.arange(4) + 0.5) / 4
    assert [select_distinct_rank(quantile, 7, 2, 5) for quantile in quantiles] == [0, 1, 5, 6]


def test_mixed_rows_draw_replacements_uniformly(rng):
    rows, replacement_rows = np.zeros(4000, np.int32), np.arange(1, 5, dtype=np.int32)
    source_rows = Background(np.zeros((9, 5))).mix_rows(rows, replacement_rows, rng)
    frequencies = np.bincount(source_rows.ravel()) / source_rows.size
    assert_allclose(frequencies, [0.6, 0.1, 0.1, 0.1, 0.1], atol=0.01)


def test_batching_does_not_change_outputs(rng):
    base = rng.integers(9, size=(3, 11)).astype(np.int32)
    perturbations = Perturbations(base, *np.array([[0, 4, 4], [2, 0, 1], [50, 60, 70]]))
    perturbed = base[:, [0, 4, 4]]
    perturbed[[2, 0, 1], [0, 1, 2]] = 50, 60, 70
    evaluator = BatchEvaluator(lambda source_rows: source_rows.astype(float), 4, budget=100)
    outputs = evaluator.evaluate(base, perturbations)
    for actual, expected in zip(outputs, (base, perturbed), strict=True):
        assert_array_equal(actual, expected)
    assert evaluator.remaining_evaluations == 86
