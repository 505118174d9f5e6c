import json

import numpy as np
import pandas as pd
import pytest

from stride_anova.models.adapters.ubjson import decode_ubjson

xgboost = pytest.importorskip("xgboost")


def assert_documents_equal(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_documents_equal(actual[key], expected[key])
    elif isinstance(actual, list):
        for pair in zip(actual, expected, strict=True):
            assert_documents_equal(*pair)
    elif isinstance(actual, np.ndarray | float):
        np.testing.assert_array_equal(np.float32(actual), np.float32(expected))
    else:
        assert actual == expected


@pytest.mark.parametrize("options", [{}, {"booster": "dart", "rate_drop": 0.3}])
def test_decoded_model_equals_its_json_export(options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"größe": rng.normal(size=300), "kind": pd.Categorical(rng.choice(9, 300))})
    y = X["größe"] + X["kind"].cat.codes % 3
    model = xgboost.XGBRegressor(n_estimators=140, enable_categorical=True, n_jobs=1, **options)
    booster = model.fit(X, y).get_booster()
    assert_documents_equal(
        decode_ubjson(bytes(booster.save_raw("ubj"))), json.loads(booster.save_raw("json"))
    )
