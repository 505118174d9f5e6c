"""Convert encoded values between two fits, whose categories and category codes can differ."""

import numpy as np

from stride_anova._typing import Floats
from stride_anova.table import Feature, Schema
from stride_anova.table.feature import UNSEEN_CODE
from stride_anova.table.group import Group


def recode_rows(values: Floats, old: Schema, new: Schema) -> Floats:
    """Recode rows of shape (n_values, n_rows). Derived columns stay as they are."""
    count = len(old.encoded_features)
    features = zip(values[:count], old.encoded_features, new.encoded_features, strict=True)
    return np.vstack([*(recode_feature(*feature) for feature in features), values[count:]])


def recode_feature(values: Floats, old: Feature, new: Feature) -> Floats:
    """Recode one feature's values (n_rows,). A category that `new` lacks becomes UNSEEN_CODE."""
    if old.categories == new.categories:
        return values
    if isinstance(old, Group) and isinstance(new, Group):
        return np.where(values >= 0, new.encode_members(recode_members(values, old, new)), values)
    new_codes = {category: code for code, category in enumerate(new.categories)}
    codes = [new_codes.get(category, UNSEEN_CODE) for category in old.categories]
    lookup = np.array([*codes, np.nan, UNSEEN_CODE])  # UNSEEN_CODE is -1, so it indexes itself
    return lookup[np.nan_to_num(values, nan=len(codes)).astype(np.intp)]


def recode_members(codes: Floats, old: Group, new: Group) -> Floats:
    """Expand `old`'s category codes to its columns (n_members, n_rows), in `new`'s encoding."""
    members = zip(old.get_member_values(codes), old.members, new.members, strict=True)
    return np.array([recode_feature(*member) for member in members])
