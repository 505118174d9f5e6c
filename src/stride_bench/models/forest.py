"""scikit-learn's random forest."""

from typing import Any

from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor


def make_model(task: str, seed: int, **options: Any) -> Any:
    forest = RandomForestClassifier if task == "classification" else RandomForestRegressor
    return forest(**options, random_state=seed)
