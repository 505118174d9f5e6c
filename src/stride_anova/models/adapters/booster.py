"""The interface of gradient-boosted models, which each library's adapter implements."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from stride_anova.models.tree_nodes import TreeModel
from stride_anova.table.feature import Label


class Booster(TreeModel):
    """A gradient-boosted model, as its library's native class or its scikit-learn wrapper."""

    feature_names: Sequence[str] | None = None  # None if the training columns had no names
    classes: tuple[Label, ...] | None = None
    is_classifier = False  # also True for a multilabel model, whose `classes` is None
    scale = "prediction"  # of `predict`: "probability", "prediction" or "margin"
    log_odds_factor: float | None = None  # log-odds / margin; None if that is not a constant
    predicts_margin = False  # whether a regressor's link is known to be the identity
    accepts_category_codes = True  # whether it accepts an array of codes without a warning

    @abstractmethod
    def predict(self, X: Any) -> Any:
        """Compute a classifier's probabilities, or a regressor's predictions."""

    @abstractmethod
    def predict_margin(self, X: Any) -> Any:
        """Compute the sum of the trees, before the link function."""

    def get_required_categories(self) -> dict[str, list[Any]]:
        """Map each column that requires a `category` dtype to its categories, if they are known."""
        return {}

    def count_categorical_columns(self) -> int:
        """Count the columns that require a `category` dtype, including those of unknown name."""
        return len(self.get_required_categories())
