import numpy as np
import pandas as pd

from stride_bench.methods import stride
from stride_bench.models.forest import make_model


def test_components_of_a_large_table_are_evaluated_in_blocks(monkeypatch):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=list("abc"))
    model = make_model("regression", 0, n_estimators=3, max_depth=3).fit(X, X["a"] * X["b"])
    expected = stride.explain(model, X, seed=0).components()
    assert len(expected) == 100
    assert "a:b" in expected
    monkeypatch.setattr(stride, "COMPONENT_BLOCK_ROWS", 40)
    pd.testing.assert_frame_equal(stride.explain(model, X, seed=0).components(), expected[80:])
