"""Feature importance within segments of the explained rows."""

from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Array
from stride_anova.analyses.mixed_array import to_storable_labels
from stride_anova.analyses.values import MISSING_LABEL, decode_row_values
from stride_anova.core.explained import Explained


def compute_segment_importance(explanation: Explained, by: Any) -> pd.DataFrame:
    """Compute mean |phi_i| in each segment, of shape (n_features, n_segments)."""
    codes, segments = factorize_segments(explanation, by)
    attributions = explanation.single_output.attributions
    sums = np.array([np.bincount(codes, np.abs(phi)) for phi in attributions])
    features = explanation.component_names.get_feature_labels().rename("feature")
    table = pd.DataFrame(sums / np.bincount(codes), features, to_storable_labels(segments))
    return table.iloc[np.argsort(-sums.sum(axis=1), kind="stable")]


def factorize_segments(explanation: Explained, by: Any) -> tuple[Array, pd.Index]:
    """Return each row's segment code (n_rows,) and the sorted segments, with missing last."""
    labels = _get_segment_labels(explanation, by)
    codes, segments = pd.factorize(labels, sort=True)
    if (codes < 0).any():
        segments = segments.astype(object)
        if MISSING_LABEL not in segments:
            segments = segments.insert(len(segments), MISSING_LABEL)
        codes = np.where(codes < 0, segments.get_loc(MISSING_LABEL), codes)
    return codes, segments.rename(labels.name)


def _get_segment_labels(explanation: Explained, by: Any) -> pd.Series:
    index, schema, rows = explanation.index, explanation.schema, explanation.rows
    if not pd.api.types.is_list_like(by):
        feature, row_indices = schema.find_feature(by), np.arange(len(index))
        labels = [
            decode_row_values(explanation, feature, rows.read_chunk(chunk), row_indices[chunk])
            for chunk in rows.chunks
        ]
        return pd.Series(np.concatenate(labels), name=schema.names[feature]).infer_objects()
    if isinstance(by, pd.Series) and _needs_reindexing(by.index, index):
        return by.reindex(index)
    if getattr(by, "ndim", 1) != 1 or len(by) != len(index):
        raise ValueError(
            f"by must be a feature's name, or one label for each of the {len(index):,} rows. "
            f"It has the shape {np.shape(by)}."
        )
    return pd.Series(by)


def _needs_reindexing(by_index: pd.Index, row_index: pd.Index) -> bool:
    if by_index.equals(row_index) or not by_index.is_unique or not row_index.isin(by_index).all():
        return False
    # An array's rows are labeled from 0, so a permutation of those labels is ambiguous.
    if row_index.equals(pd.RangeIndex(len(by_index))):
        raise ValueError(
            "by has the explanation's row labels in another order. Match them by label with "
            ".loc[explanation.index], or by position with .to_numpy()."
        )
    return True
