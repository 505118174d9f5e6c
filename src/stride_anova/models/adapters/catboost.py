"""The adapter for CatBoost's classifier, regressor, ranker and base class."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.tree_nodes import (
    AT_MOST_IN_FLOAT32,
    KnownCategories,
    Matrix,
    TreeNodes,
    check_fields,
    to_float_matrix,
    to_pandas,
)
from stride_anova.table.base import cast_if_lossless
from stride_anova.table.feature import to_python_scalars

_BINARY_LOSSES = ("Logloss", "CrossEntropy", "Focal")
_MULTICLASS_LOSSES = ("MultiClass", "MultiClassOneVsAll")
_MULTILABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_CLASSIFICATION_LOSSES = (*_BINARY_LOSSES, *_MULTICLASS_LOSSES, *_MULTILABEL_LOSSES)
_MODEL_FIELDS = "ctr_data features_info model_info oblivious_trees scale_and_bias trees"
_FEATURE_FIELDS = "categorical_features ctrs float_features"


class CatBoost(Booster):
    def __init__(self, model: Any) -> None:
        if not model.is_fitted():
            raise ValueError("This CatBoost model is not fitted yet: call fit first.")
        self.model, self._categorical_indices = model, model.get_cat_feature_indices()
        names = model.feature_names_
        has_default_names = all(name in (str(index), "") for index, name in enumerate(names))
        self.feature_names = None if has_default_names else names
        loss = _get_loss_name(model)
        self.predicts_margin = not hasattr(model, "_get_default_prediction_type") or (
            model._get_default_prediction_type() == "RawFormulaVal"
        )
        self.is_classifier = hasattr(model, "predict_proba") or loss in _CLASSIFICATION_LOSSES
        if self.is_classifier:
            self.scale = "probability"
            if loss not in _MULTILABEL_LOSSES:
                self.classes = to_python_scalars(model.classes_) or (0, 1)
            if loss not in _MULTICLASS_LOSSES and len(self.classes or ()) <= 2:
                self.log_odds_factor = 1.0

    def predict(self, X: Any) -> Any:
        X = _restore_integer_categories(X, self._categorical_indices)
        options = {"prediction_type": "Probability"} if self.is_classifier else {}
        return self.model.predict(X, **options)

    def predict_margin(self, X: Any) -> Any:
        X = _restore_integer_categories(X, self._categorical_indices)
        return self.model.predict(X, prediction_type="RawFormulaVal")

    def get_state(self) -> Any:
        model = self.model
        identity = model.get_metadata().get("model_guid"), model.feature_names_
        return identity, model.get_scale_and_bias(), model.get_leaf_values().tobytes()

    def parse_nodes(self) -> TreeNodes:
        if self.model.get_text_feature_indices() or self.model.get_embedding_feature_indices():
            raise UnsupportedModelError("it has text or embedding features")
        with TemporaryDirectory() as directory:  # CatBoost exports its trees only to a file
            self.model.save_model(path := str(Path(directory, "model.json")), format="json")
            saved = json.loads(Path(path).read_bytes())
        check_fields(saved, _MODEL_FIELDS)
        check_fields(saved["features_info"], _FEATURE_FIELDS)
        conditions = _parse_conditions(saved["features_info"])
        if is_symmetric := "oblivious_trees" in saved:
            trees = _parse_symmetric_trees(saved["oblivious_trees"])
        else:
            trees = _parse_nested_trees(saved["trees"])
        split_nodes = np.flatnonzero(trees.left >= 0)
        used_ids, first_nodes = np.unique(trees.condition[split_nodes], return_index=True)
        if (conditions.column[used_ids] < 0).any():
            raise UnsupportedModelError("it splits on combinations of categories")
        is_categorical = conditions.statistic[used_ids] >= 0
        if is_categorical.any() and not is_symmetric:
            raise UnsupportedModelError("it has categorical splits in non-symmetric trees")

        # Each statistic of a categorical column becomes a column: its count of true conditions.
        categorical_ids, nodes = used_ids[is_categorical], split_nodes[first_nodes[is_categorical]]
        _, starts, statistics = np.unique(conditions.statistic[categorical_ids], True, True)
        n_columns = len(self.model.feature_names_)
        sources = conditions.column[categorical_ids[starts]]
        conditions.column[categorical_ids] = n_columns + statistics
        conditions.threshold[categorical_ids] = np.arange(len(nodes)) - starts[statistics]
        tree_indices = np.searchsorted(np.cumsum(trees.sizes), nodes, "right")
        leaf_bits = _LeafBits(tree_indices, trees.bit[nodes], starts, sources)
        # The copy keeps earlier explanations valid when the model is changed in place.
        model = self.model.copy() if self._categorical_indices else None
        scale, bias = saved["scale_and_bias"]
        return TreeNodes(
            tree_sizes=trees.sizes,
            left=trees.left,
            right=trees.left + 1,
            column=conditions.column[trees.condition],
            threshold=conditions.threshold[trees.condition],
            missing_left=conditions.missing_left[trees.condition],
            cover=trees.cover,
            value=trees.value,
            offset=np.resize(np.array(bias, np.float64), len(trees.value)),
            comparison=AT_MOST_IN_FLOAT32,
            n_columns=n_columns,
            scale=scale,
            convert_input=partial(_convert_input, model, leaf_bits),
            is_conversion_neutral=not self._categorical_indices,
            derived_column_sources=sources.tolist(),
        )

    def get_categories(self, X: Any) -> Mapping[int, KnownCategories]:
        # CatBoost stores only the hashes of its categories.
        unknown = KnownCategories((), encodes_unknown_alike=False)
        return dict.fromkeys(self._categorical_indices, unknown)


def _get_loss_name(model: Any) -> str:
    metadata = model.get_metadata()
    if "params" in metadata:
        return str(model.get_all_params().get("loss_function")).partition(":")[0]
    return str(json.loads(metadata.get("loss_function", "{}")).get("type"))  # from `sum_models`


def _restore_integer_categories(X: Any, categorical: Sequence[int]) -> Any:
    """Cast the categorical columns that pandas has turned into floats, which CatBoost rejects."""
    if isinstance(X, pd.DataFrame):
        for index in categorical:
            if index < X.shape[1] and (column := X.iloc[:, index]).dtype.kind == "f":
                X = X.copy(deep=False)
                X.isetitem(index, cast_if_lossless(column, np.dtype(np.int64)))
    return X


class _LeafBits(NamedTuple):
    """The tree and the bit of its leaf index that give the outcome of each categorical condition.

    A leaf index has one bit for each depth of its tree. The conditions on statistic k begin at
    `starts[k]`, and that statistic is computed from the input column `sources[k]`.
    """

    tree_indices: Array
    bits: Array
    starts: Array
    sources: Array


def _convert_input(model: Any, leaf_bits: _LeafBits, X: Any) -> Matrix:
    if model is None:
        return to_float_matrix(X)
    categorical = model.get_cat_feature_indices()
    frame = _restore_integer_categories(pd.DataFrame(to_pandas(X)), categorical)
    codes = {
        index: pd.factorize(frame.iloc[:, index], use_na_sentinel=False)[0] for index in categorical
    }
    # CatBoost evaluates one row for each category of each column.
    first_rows = {index: np.unique(codes[index], return_index=True)[1] for index in categorical}
    evaluated_rows = np.unique(np.concatenate(list(first_rows.values())))
    rows = X[evaluated_rows] if isinstance(X, np.ndarray) else frame.iloc[evaluated_rows]
    outcomes = model.calc_leaf_indexes(rows)[:, leaf_bits.tree_indices] >> leaf_bits.bits & 1
    statistics = np.add.reduceat(outcomes, leaf_bits.starts, axis=1).T if outcomes.size else ()
    extra_columns = [
        statistic[np.searchsorted(evaluated_rows, first_rows[source])][codes[source]]
        for statistic, source in zip(statistics, leaf_bits.sources.tolist(), strict=True)
    ]
    matrix = to_float_matrix(frame, lambda index, _: codes.get(index))
    return np.column_stack([matrix, *extra_columns])


class _SplitConditions(NamedTuple):
    """The distinct split conditions, as arrays indexed by CatBoost's `split_index`."""

    column: Array  # -1 for a combination of categorical columns
    threshold: Floats
    missing_left: Array
    statistic: Array  # the id of the tested counter or one-hot value; -1 for a numeric column


def _parse_conditions(features: dict[str, Any]) -> _SplitConditions:
    conditions: list[tuple[int, float, bool, int]] = []
    for feature in features.get("float_features", ()):
        column = feature["flat_feature_index"]
        missing_left = feature["nan_value_treatment"] != "AsTrue"
        conditions += [(column, border, missing_left, -1) for border in feature["borders"] or ()]
    categorical = features.get("categorical_features", ())
    for feature in categorical:
        for _ in feature.get("values") or ():
            conditions.append((feature["flat_feature_index"], 0, False, len(conditions)))
    for counter in features.get("ctrs", ()):
        first, *other_elements = counter["elements"]
        is_single = not other_elements and first["combination_element"] == "cat_feature_value"
        column = categorical[first["cat_feature_index"]]["flat_feature_index"] if is_single else -1
        conditions += [(column, 0, False, len(conditions))] * len(counter["borders"])
    columns, thresholds, goes_left, ids = np.array(conditions or [(0, 0, False, -1)], np.float64).T
    return _SplitConditions(columns.astype(np.int32), thresholds, goes_left > 0, ids.astype(int))


class _Trees(NamedTuple):
    """Node arrays as in `TreeNodes`, with each split's `split_index` and bit in the leaf index."""

    sizes: Array
    left: Array
    condition: Array
    bit: Array  # 0 in non-symmetric trees
    cover: Floats
    value: Floats


def _parse_symmetric_trees(trees: list[dict[str, Any]]) -> _Trees:
    """Parse oblivious trees, which list one condition for each depth, the root's last.

    Node n of a tree has the children 2n + 1 and 2n + 2.
    """
    depths = np.array([len(tree["splits"] or ()) for tree in trees])
    conditions = [split["split_index"] for tree in trees for split in tree["splits"] or ()]
    sizes = (2 << depths) - 1
    tree_index = np.repeat(np.arange(len(trees)), sizes)
    node_index = np.arange(len(tree_index)) - (np.cumsum(sizes) - sizes)[tree_index]
    bit = depths[tree_index] - np.frexp(node_index + 1)[1]  # -1 at a leaf
    is_leaf = bit < 0
    values = np.concatenate([tree["leaf_values"] for tree in trees]).reshape(is_leaf.sum(), -1)
    value, cover = np.zeros((values.shape[1], len(node_index))), np.zeros(len(node_index))
    value[:, is_leaf] = values.T
    cover[is_leaf] = np.concatenate([tree["leaf_weights"] for tree in trees])
    for height in range(depths.max()):
        parents = np.flatnonzero(bit == height)
        left_children = parents + node_index[parents] + 1
        cover[parents] = cover[left_children] + cover[left_children + 1]
    first_condition = (np.cumsum(depths) - depths)[tree_index]
    condition = np.array([*conditions, 0])[np.where(is_leaf, -1, first_condition + bit)]
    left = np.where(is_leaf, -1, 2 * node_index + 1).astype(np.int32)
    return _Trees(sizes, left, condition, bit, cover, value)


def _parse_nested_trees(trees: list[dict[str, Any]]) -> _Trees:
    left: list[int] = []
    sizes, condition, cover, value = [], [], [], []
    for root in trees:
        nodes, root_index = [root], len(left)
        for node in nodes:  # breadth-first traversal: the loop appends to `nodes`
            left.append(len(nodes) if "split" in node else -1)
            condition.append(node.get("split", {}).get("split_index", 0))
            cover.append(node.get("weight", 0))
            value.append(node.get("value", 0))
            nodes += [node[side] for side in ("left", "right") if side in node]
        for index in reversed(range(root_index, len(left))):
            if left[index] >= 0:
                cover[index] = cover[root_index + left[index]] + cover[root_index + left[index] + 1]
        sizes.append(len(nodes))
    output_count = np.size(value[-1])
    vectors = [entry if output_count == 1 or entry else [0] * output_count for entry in value]
    values = np.array(vectors, np.float64).reshape(len(left), output_count).T
    children, conditions = np.array(left, np.int32), np.array(condition)
    bits, covers = np.zeros_like(children), np.array(cover, np.float64)
    return _Trees(np.array(sizes), children, conditions, bits, covers, values)
