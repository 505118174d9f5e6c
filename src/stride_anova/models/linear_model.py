"""The library-independent description of a model whose margin is linear in its input."""

from abc import ABC, abstractmethod
from typing import Any

from stride_anova._typing import Floats


class LinearModel(ABC):
    """A final estimator whose margin is `coefficients @ x + intercepts`."""

    link: str | None  # "identity" or "log" if that function of `predict` is the margin

    @abstractmethod
    def predict_margin(self, X: Any) -> Any:
        """Compute the output before the link, with the library's own code."""

    @abstractmethod
    def read_parameters(self) -> Floats:
        """Return a copy of shape (n_margins, n_columns + 1), whose last column is the intercept.

        Raises UnsupportedModelError if a setting can change the margin in an unknown way.
        """
