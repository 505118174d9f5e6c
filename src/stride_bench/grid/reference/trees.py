"""Parse the grid's models into trees whose leaf values sum to the output, up to a constant."""

import json
from typing import Any, NamedTuple

import numpy as np

from stride_bench.models import get_library_name


class Leaf(NamedTuple):
    value: float
    cover: float  # the weight of the training rows that reached it


class Split(NamedTuple):
    """A row goes left if its value is at most `threshold`."""

    feature: int
    threshold: float
    missing_goes_left: bool
    left: "Split | Leaf"
    right: "Split | Leaf"
    cover: float


Node = Split | Leaf


def parse_trees(model: Any) -> tuple[list[Node], type]:
    """Return the trees, and the dtype to which the model casts a row before comparing it."""
    if get_library_name(model) == "xgboost":
        learner = json.loads(model.get_booster().save_raw("json"))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        return [_parse_xgboost_node(tree, 0) for tree in trees], np.float32
    if get_library_name(model) == "lightgbm":
        trees = model.booster_.dump_model()["tree_info"]
        return [_parse_lightgbm_node(tree["tree_structure"]) for tree in trees], np.float64
    return [
        _parse_sklearn_tree(estimator.tree_, len(model)) for estimator in model.estimators_
    ], np.float32


def _parse_sklearn_tree(tree: Any, tree_count: int) -> Node:
    values = tree.value[:, 0, -1] / tree_count  # the mean target, or the second class's fraction
    lefts, rights, covers = tree.children_left, tree.children_right, tree.weighted_n_node_samples
    features, thresholds, missing = tree.feature, tree.threshold, tree.missing_go_to_left

    def parse_node(index: int) -> Node:
        if lefts[index] < 0:
            return Leaf(values[index], covers[index])
        left, right = parse_node(lefts[index]), parse_node(rights[index])
        return Split(
            features[index], thresholds[index], bool(missing[index]), left, right, covers[index]
        )

    return parse_node(0)


def _parse_xgboost_node(tree: dict[str, list], index: int) -> Node:
    value, cover = np.float32(tree["split_conditions"][index]), tree["sum_hessian"][index]
    if tree["left_children"][index] < 0:
        return Leaf(float(value), cover)
    threshold = float(np.nextafter(value, np.float32(-np.inf)))  # XGBoost tests "less than"
    left, right = (
        _parse_xgboost_node(tree, tree[side][index]) for side in ("left_children", "right_children")
    )
    return Split(
        tree["split_indices"][index],
        threshold,
        bool(tree["default_left"][index]),
        left,
        right,
        cover,
    )


def _parse_lightgbm_node(node: dict[str, Any]) -> Node:
    if "leaf_value" in node:
        return Leaf(node["leaf_value"], node.get("leaf_count", 1))
    threshold = node["threshold"]
    # A feature that had no missing values in training treats a missing value as zero.
    missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
    left, right = (
        _parse_lightgbm_node(node["left_child"]),
        _parse_lightgbm_node(node["right_child"]),
    )
    return Split(
        node["split_feature"], threshold, missing_goes_left, left, right, node["internal_count"]
    )
