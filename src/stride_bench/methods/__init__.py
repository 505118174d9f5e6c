"""One adapter per method. The grid times all adapters in the same way.

An adapter has `explain(model, rows, *, seed, **options)`. docs/experiments.md has the contract.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd


class Explained(NamedTuple):
    """`attributions` has shape (n_rows, n_features).

    `game` names the Shapley values that the method estimates: "marginals", "interventional" or
    "path". `components` computes the listed components, on the second clock. `main_effects` and
    `predict` are not timed.
    """

    attributions: Any
    game: str = "marginals"
    main_effects: Callable[[], Any] | None = None
    predict: Callable[[pd.DataFrame], Any] | None = None
    components: Callable[[], Any] | None = None
