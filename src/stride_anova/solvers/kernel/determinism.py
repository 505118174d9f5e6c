"""Check that the model gives the same output for the same row."""

import numpy as np

from stride_anova._typing import Floats

REPEATED_ROW_COUNT = 16
# The outputs may differ by rounding: these fractions of their standard deviation and magnitude.
MAX_STD_FRACTION, RTOL = 0.01, 1e-5


def check_repeated_outputs(expected: Floats, actual: Floats, std: Floats) -> None:
    """Raise ValueError if outputs (n_outputs, n_rows) differ. `std` has shape (n_outputs, 1)."""
    excess = np.abs(actual - expected) - MAX_STD_FRACTION * std - RTOL * np.abs(expected)
    if (excess > 0).any():
        index = excess.argmax()
        raise ValueError(
            f"The model is not deterministic: it returned {expected.flat[index]:.6g} and then "
            f"{actual.flat[index]:.6g} for the same row. A row's output must not depend on the "
            "call or on the other rows. Put a network in evaluation mode, as model.eval() does."
        )
