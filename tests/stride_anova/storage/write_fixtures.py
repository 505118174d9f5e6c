"""Write files and pickles of every kind with the installed release, for `test_releases.py`.

Run `python write_fixtures.py DIRECTORY` with the release on the path.
"""

import gzip
import pickle
import sys
from operator import methodcaller
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stride_anova as sa

INDICES = np.arange(120)
X = pd.DataFrame(
    {
        "x": np.where(INDICES % 11 == 0, np.nan, np.sin(INDICES).round(2)),
        "z": np.cos(3 * INDICES).round(1) + 0.0,
        "flag": INDICES % 7 < 3,
        "city": pd.Categorical(np.array(list("abcdef"))[INDICES * INDICES // 7 % 6]),
    }
)
Y = (X.x.fillna(2) * (1 + X.flag) + X.z * (X.city.cat.codes % 3) + X.city.cat.codes).to_numpy()
TEXT = X.astype({"city": str})
NUMBERS = X[["x", "z"]].assign(w=np.cos(INDICES))
# The background lacks one of the categories in ROWS.
BACKGROUND, ROWS = INDICES[:60][X.city[:60] != "b"], np.r_[60:72, INDICES[X.city == "b"][:4]]


def build_cases():
    """Yield each case's name, its fitted explainer or estimator, and its table."""
    quiet = {"verbose": 0, "allow_writing_files": False}
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["x", "z"]),
        remainder="passthrough",
    )
    forest = make_pipeline(encoder, RandomForestClassifier(3, max_depth=4, random_state=0))
    booster = lightgbm.LGBMRegressor(n_estimators=4, min_child_samples=3, verbose=-1)
    counters = catboost.CatBoostRegressor(6, depth=3, cat_features=["city"], **quiet)
    classifier = xgboost.XGBClassifier(n_estimators=3, max_depth=3).fit(NUMBERS, Y > 2)
    models = {
        "pipeline": (forest.fit(X, np.digitize(Y, [1, 3])), X, {}),
        "lightgbm": (booster.fit(X, Y), X, {"groups": {"pair": ["z", "flag"]}}),
        "catboost": (counters.set_params(max_ctr_complexity=1).fit(TEXT, Y), TEXT, {}),
        "xgboost": (classifier, NUMBERS, {"measure": "path"}),
        "probability": (classifier, NUMBERS, {"scale": "probability"}),
        "function": (methodcaller("max", axis=1), NUMBERS, {"groups": {"pair": ["x", "w"]}}),
    }
    for name, (model, table, options) in models.items():
        yield name, sa.Stride(model, **options).fit(table.iloc[BACKGROUND]), table
    yield "oak-regressor", sa.OAKRegressor(2).fit(X[:40], Y[:40]), X
    yield "oak-classifier", sa.OAKClassifier(2).fit(X[:40], np.where(Y[:40] > 2, "y", "n")), X


def summarize(explanation):
    """Return the numbers of the last output that a later release must reproduce."""
    explanation = explanation[explanation.labels[-1]]
    totals = {"output": explanation.output, "baseline": explanation.baseline}
    components = explanation.components.add_prefix("component ")
    return pd.concat([explanation.attributions, components], axis=1).assign(**totals)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    for name, explainer, table in build_cases():
        explanation = explainer.explain(table.iloc[ROWS])
        summarize(explanation).to_csv(directory / f"{name}.csv", index=False)
        for kind, result in (("explainer", explainer), ("explanation", explanation)):
            result.save(directory / f"{name}-{kind}.stride")
            pickled = gzip.compress(pickle.dumps(result), mtime=0)
            (directory / f"{name}-{kind}.pickle.gz").write_bytes(pickled)
