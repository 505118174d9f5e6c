"""LightGBM's boosted trees."""

from typing import Any

from lightgbm import LGBMClassifier, LGBMRegressor


def make_model(task: str, seed: int, **options: Any) -> Any:
    booster = LGBMClassifier if task == "classification" else LGBMRegressor
    return booster(**options, random_state=seed, n_jobs=1, verbose=-1)
