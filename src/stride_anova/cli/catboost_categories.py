"""Find the categories that a CatBoost model was fitted on. It stores only their hashes."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

_HASH_MULTIPLIER = 0x4906BA494954CB65  # of the keys of CatBoost's CTR tables


def find_catboost_categories(model: Any, frame: pd.DataFrame) -> dict[Any, list[Any]]:
    """Return, by column of `frame`, those of its values that `model` was fitted on.

    Only a column with a CTR table (CatBoost's target statistics) is included. For a one-hot
    column, the model stores only the categories that it splits on.
    """
    from catboost import Pool

    indices = model.get_cat_feature_indices()
    # Missing values are an error in CatBoost, which must not hide a marker in another row.
    rows = frame.dropna(subset=frame.columns[indices]).drop_duplicates(frame.columns[indices])
    pool = Pool(rows, cat_features=indices)
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        exported = json.loads(path.read_bytes())
    features = exported["features_info"]
    keys = {item["value"]: _compute_key(item["hash"]) for item in features["cat_features_hash"]}
    categories = {}
    for description, table in exported.get("ctr_data", {}).items():
        element, *other_elements = json.loads(description)["identifier"]
        if not other_elements and element["combination_element"] == "cat_feature_value":
            name = frame.columns[indices[element["cat_feature_index"]]]
            known_keys = set(map(int, table["hash_map"][:: table["hash_stride"]]))
            categories[name] = [
                value for value in rows[name].unique() if keys[str(value)] in known_keys
            ]
    return categories


def _compute_key(category_hash: int) -> int:
    """Return the key of one category in a CTR table. The hash counts as a signed 32-bit integer."""
    signed_hash = (category_hash + 2**31) % 2**32 - 2**31
    return _HASH_MULTIPLIER**2 * signed_hash % 2**64
