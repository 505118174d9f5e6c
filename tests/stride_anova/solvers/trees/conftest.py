import numpy as np
import pytest

from stride_anova.solvers.trees.cpu import table_lookup


@pytest.fixture(params=["traversal", "lookup"])
def each_algorithm(request, monkeypatch):
    """Force the traversal or the lookup tables for shallow trees, at any background size."""
    min_rows = np.inf if request.param == "traversal" else 0
    monkeypatch.setattr(table_lookup, "MIN_BACKGROUND_ROWS", min_rows)
    monkeypatch.setattr(table_lookup, "MIN_DEPTH", 1)
