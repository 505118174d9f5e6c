"""Ground truth for small models, by evaluating every combination of the background's values."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest


class BruteForce:
    """Exact components and Shapley values of `predict`, which maps a frame to one output.

    `players` lists each feature's columns.
    """

    def __init__(self, predict, background, rows, weights=None, players=None):
        players = players or [[name] for name in background]
        self.n_background, self.n_features = len(background), len(players)
        weights = np.ones(len(background)) if weights is None else weights
        self.weights = weights / weights.sum()
        all_rows = pd.concat([background, rows], ignore_index=True)
        shape = (len(all_rows),) * self.n_features
        row_indices = np.indices(shape).reshape(self.n_features, -1)
        columns = [
            all_rows[names].iloc[indices].reset_index(drop=True)
            for names, indices in zip(players, row_indices, strict=True)
        ]
        outputs = predict(pd.concat(columns, axis=1)[list(background)])
        self.outputs = np.reshape(outputs, shape).astype(float)

    @property
    def subsets(self):
        features = range(self.n_features)
        return [s for size in features for s in itertools.combinations(features, size + 1)]

    def compute_component(self, subset):
        return self._select_explained_rows(self._tabulate_component(subset))

    def compute_variance(self, subset):
        squares = self._tabulate_component(subset) ** 2
        for axis in subset:
            squares = self._average_background(squares, axis)
        return squares.item()

    def compute_attributions(self):
        """Apply Shapley's formula to the coalition values, independently of the components."""
        n_features = self.n_features
        attributions = np.zeros((len(self.outputs) - self.n_background, n_features))
        for coalition in [(), *self.subsets]:
            table = self.outputs
            for axis in set(range(n_features)) - set(coalition):
                table = self._average_background(table, axis)
            values = self._select_explained_rows(table)
            for feature in range(n_features):
                is_member = feature in coalition
                count = n_features * math.comb(n_features - 1, len(coalition) - is_member)
                attributions[:, feature] += (values if is_member else -values) / count
        return attributions

    def _average_background(self, table, axis):
        background = table.take(range(self.n_background), axis)
        return np.average(background, axis, self.weights, keepdims=True)

    def _tabulate_component(self, subset):
        table = self.outputs
        for axis in range(self.n_features):
            mean = self._average_background(table, axis)
            table = table - mean if axis in subset else mean
        return table

    def _select_explained_rows(self, table):
        indices = np.arange(self.n_background, len(self.outputs))
        return np.broadcast_to(table, self.outputs.shape)[(indices,) * self.n_features]


class WholeRowBruteForce:
    """Interventional components and Shapley values of `predict`, by enumerating coalitions."""

    def __init__(self, predict, background, rows, weights=None, players=None):
        players = players or [[name] for name in background]
        self.n_features, self.values = len(players), {}
        all_rows = pd.concat([background, rows], ignore_index=True)
        row_indices, background_indices = np.indices((len(rows), len(background))).reshape(2, -1)
        for coalition in list_subsets(range(len(players))):
            columns = [
                all_rows[names]
                .iloc[len(background) + row_indices if j in coalition else background_indices]
                .reset_index(drop=True)
                for j, names in enumerate(players)
            ]
            outputs = np.asarray(predict(pd.concat(columns, axis=1)[list(background)]), float)
            self.values[coalition] = np.average(outputs.reshape(len(rows), -1), 1, weights)

    def compute_component(self, subset):
        return sum(
            (-1) ** (len(subset) - len(part)) * self.values[part] for part in list_subsets(subset)
        )

    def compute_attributions(self):
        n_features = self.n_features
        attributions = np.zeros((len(self.values[()]), n_features))
        for (coalition, values), feature in itertools.product(
            self.values.items(), range(n_features)
        ):
            is_member = feature in coalition
            count = n_features * math.comb(n_features - 1, len(coalition) - is_member)
            attributions[:, feature] += (values if is_member else -values) / count
        return attributions


def list_subsets(features):
    return [s for size in range(len(features) + 1) for s in itertools.combinations(features, size)]


@pytest.fixture(scope="session")
def brute_force():
    return BruteForce


@pytest.fixture(scope="session")
def whole_row_brute_force():
    return WholeRowBruteForce


@pytest.fixture
def relative_error():
    def compute_relative_error(actual, expected):
        return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)

    return compute_relative_error
