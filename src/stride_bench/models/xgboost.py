"""XGBoost's boosted trees."""

from typing import Any

from xgboost import XGBClassifier, XGBRegressor


def make_model(task: str, seed: int, **options: Any) -> Any:
    booster = XGBClassifier if task == "classification" else XGBRegressor
    return booster(**options, random_state=seed, n_jobs=1)
