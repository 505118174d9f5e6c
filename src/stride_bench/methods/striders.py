"""The striders package: an unofficial STRIDE in Rust, with main effects only."""

from typing import Any

import numpy as np
import pandas as pd
from striders import Striders

from stride_bench.methods import Explained
from stride_bench.models import output

SEEDED = False  # it draws its landmarks at random and takes no seed


def explain(model: Any, rows: pd.DataFrame, *, seed: int) -> Explained:
    values = _to_float32_matrix(rows)
    surrogate = Striders(num_bases=50, lambda_reg=0.01)
    surrogate.fit(values, output(model, rows).astype(np.float32))
    attributions = surrogate.explain(values)
    return Explained(
        attributions,
        main_effects=lambda: attributions,
        predict=lambda X: surrogate.predict(_to_float32_matrix(X)),
        components=lambda: attributions,
    )


def _to_float32_matrix(rows: pd.DataFrame) -> np.ndarray:
    return np.ascontiguousarray(rows, dtype=np.float32)
