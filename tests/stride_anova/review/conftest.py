"""One table of mixed types, and an explainer of each kind that is fitted on it."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stride_anova as sa


class Case(NamedTuple):
    explainer: object
    predict: object


def compute_target(rows):
    return rows["a"] + rows["a"] * rows["b"] + (rows["kind"] == "y") * 2.0


@pytest.fixture(scope="session")
def rows():
    rng = np.random.default_rng(0)
    a = rng.normal(size=60).round(1)
    columns = {"a": a, "b": (a > 0) + rng.integers(2, size=60), "kind": rng.choice([*"xyz"], 60)}
    return pd.DataFrame(columns, [f"id{i}" for i in range(60)])


@pytest.fixture(scope="session")
def cases(rows):
    steps = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["kind"]))
    trees = make_pipeline(steps, GradientBoostingRegressor(n_estimators=15, random_state=0))
    trees.fit(rows, compute_target(rows))
    oak = sa.OAKRegressor(max_order=2).fit(rows, compute_target(rows) + np.sin(np.arange(60)) / 5)
    return {
        "trees": Case(sa.Stride(trees).fit(rows), trees.predict),
        "kernel": Case(sa.Stride(compute_target).fit(rows), compute_target),
        "oak": Case(oak, oak.predict),
    }


@pytest.fixture(params=["trees", "kernel", "oak"])
def case(request, cases):
    return cases[request.param]


@pytest.fixture(scope="session")
def mixed_rows():
    """Numbers with missing values, categories, dates, booleans and a group."""
    rng = np.random.default_rng(0)
    columns = {
        "$x^$": np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80)),
        "kind": rng.choice(np.array(["$a^$", "_b", None]), 80),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=80), "D"),
        "flag": rng.random(80) < 0.5,
        "u": rng.integers(2, size=80),
        "v": rng.integers(2, size=80),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="session")
def mixed_case(mixed_rows):
    def predict(X):
        days = (X["day"] - pd.Timestamp("2020-01-01")).dt.days / 200
        return X["$x^$"].fillna(2) * (1 + (X["kind"] == "_b")) + days * X["flag"] + X["u"] - X["v"]

    explainer = sa.Stride(predict, groups={"uv": ["u", "v"]}, max_order=2, probes=1000)
    return Case(explainer.fit(mixed_rows), predict)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
