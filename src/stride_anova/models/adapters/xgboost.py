"""The adapter for XGBoost's `Booster` and its scikit-learn wrappers."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from stride_anova._typing import Array, Floats
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.adapters.ubjson import decode_ubjson
from stride_anova.models.adapters.xgboost_categories import CategoryEncoder
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.tree_nodes import (
    BELOW_IN_FLOAT32,
    CategorySplits,
    KnownCategories,
    Matrix,
    TreeNodes,
    check_fields,
    get_frame_categories,
    to_float_matrix,
)
from stride_anova.table.feature import to_python_scalars

_LOG_LINK_OBJECTIVES = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_IDENTITY_OBJECTIVES = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
    *("reg:absoluteerror", "rank:pairwise", "rank:ndcg", "rank:map", "binary:logitraw"),
)
# With several outputs, these are made non-decreasing within each row from XGBoost 3.3.
_ORDERED_OBJECTIVES = ("reg:quantileerror", "reg:expectileerror")
_MODEL_FIELDS = "cats gbtree_model_param iteration_indptr tree_info trees weight_drop"
_TREE_FIELDS = (
    "base_weights categories categories_nodes categories_segments categories_sizes default_left id "
    "leaf_weights left_children loss_changes parents right_children split_conditions split_indices "
    "split_type sum_hessian tree_param"
)


class XGBoost(Booster):
    sparse_zeros_are_missing = needs_checksum = True

    def __init__(self, model: Any) -> None:
        self.wrapper = model if hasattr(model, "get_booster") else None
        self.booster = model if self.wrapper is None else model.get_booster()
        self.feature_names = self.booster.feature_names
        config = json.loads(self.booster.save_config())
        learner, self._version = config["learner"], config["version"]
        self.objective, parameters = learner["objective"]["name"], learner["learner_model_param"]
        # Unlike its wrapper, a native booster also predicts with the trees after an early stop.
        best_iteration = self.booster.attr("best_iteration")
        uses_all = best_iteration is None or learner["gradient_booster"]["name"] == "gblinear"
        self.iteration_count = 0 if uses_all else int(best_iteration) + 1  # 0 means all
        self.predicts_margin = self.objective in _IDENTITY_OBJECTIVES or (
            self.objective in _ORDERED_OBJECTIVES
            and (parameters["num_target"] == "1" or self._version < [3, 3])
        )

        is_logistic = self.objective in ("binary:logistic", "binary:logitraw", "reg:logistic")
        has_classes = self.wrapper is None and self.objective.startswith(("binary:", "multi:"))
        self.is_classifier = has_classes or hasattr(self.wrapper, "predict_proba")
        if self.is_classifier and parameters["num_target"] == "1":
            classes = getattr(model, "classes_", range(max(int(parameters["num_class"]), 2)))
            self.classes = to_python_scalars(classes)
        if is_logistic and (self.is_classifier or self.wrapper is None):
            self.scale, self.log_odds_factor = "probability", 1.0
        elif self.is_classifier:
            self.scale = "probability" if self.objective.startswith("multi:") else "margin"

    def predict(self, X: Any) -> Any:
        # With these two objectives, XGBoost's own prediction is not a probability.
        if self.objective == "multi:softmax":
            return softmax(self.predict_margin(X), axis=1)
        if self.objective == "binary:logitraw" and self.scale == "probability":
            return expit(self.predict_margin(X))
        if self.wrapper is not None and self.scale == "probability":
            return self.wrapper.predict_proba(X)
        return self._call_predict(X, output_margin=self.scale == "margin")

    def predict_margin(self, X: Any) -> Any:
        return self._call_predict(X, output_margin=True)

    def _call_predict(self, X: Any, output_margin: bool) -> Any:
        if self.wrapper is not None:
            return self.wrapper.predict(X, output_margin=output_margin)
        from xgboost import DMatrix

        return self.booster.predict(
            DMatrix(X, enable_categorical=True),
            output_margin=output_margin,
            iteration_range=(0, self.iteration_count),
            validate_features=not isinstance(X, np.ndarray),
        )

    def get_required_categories(self) -> dict[str, list[Any]]:
        feature_types = self.booster.feature_types or ()
        if "c" not in feature_types or self.feature_names is None:
            return {}
        try:
            stored = self.booster.get_categories(export_to_arrow=True).to_arrow()
            return {name: values.to_pylist() for name, values in stored if values is not None}
        except (AttributeError, UnicodeDecodeError):  # before 3.1; corrupted non-ASCII categories
            columns = zip(self.feature_names, feature_types, strict=True)
            return {name: [] for name, feature_type in columns if feature_type == "c"}

    @property
    def _missing_marker(self) -> float:
        missing = getattr(self.wrapper, "missing", None)
        return np.nan if missing is None else float(np.float32(missing))

    def get_state(self) -> Any:
        booster = self.booster if self.wrapper is None else self.wrapper.get_booster()
        iterations = booster.num_boosted_rounds(), booster.attr("best_iteration")
        return booster, iterations, repr(self._missing_marker)

    def serialize_trees(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    def predict_converted(self, matrix: Matrix) -> tuple[int | None, Floats] | None:
        margins = self.booster.inplace_predict(
            matrix if isinstance(matrix, np.ndarray) else matrix.tocsr(),
            iteration_range=(0, self.iteration_count),
            predict_type="margin",
            missing=self._missing_marker,
            validate_features=False,
        )
        return None, margins.reshape(matrix.shape[0], -1).T

    def parse_nodes(self) -> TreeNodes:
        learner = decode_ubjson(self.serialize_for_parsing())["learner"]
        booster, parameters = learner["gradient_booster"], learner["learner_model_param"]
        model = booster.get("gbtree", booster)["model"]
        if not model.get("trees"):
            raise UnsupportedModelError("it has no trees")
        trees = model["trees"][: model["iteration_indptr"][self.iteration_count or -1]]
        check_fields(model, _MODEL_FIELDS)
        check_fields(trees[0], _TREE_FIELDS)
        if "sum_hessian" not in trees[0]:
            raise UnsupportedModelError("this XGBoost version stores no covers for vector leaves")

        def concatenate_field(name: str, dtype: type) -> Array:
            return np.concatenate([tree[name] for tree in trees], dtype=dtype, casting="unsafe")

        sizes = np.array([len(tree["left_children"]) for tree in trees])
        left = concatenate_field("left_children", np.int32)
        threshold = concatenate_field("split_conditions", np.float32).astype(np.float64)
        has_vector_leaves = int(trees[0]["tree_param"]["size_leaf_vector"]) > 1
        value = threshold[None]  # `split_conditions` holds the value of a scalar leaf
        if has_vector_leaves:
            value = np.hstack([_get_leaf_vectors(tree) for tree in trees], dtype=float)
        if len(dropout := booster.get("weight_drop", model.get("weight_drop", ()))):
            value = value * np.repeat(dropout[: len(trees)], sizes)
        missing, n_columns = self._missing_marker, int(parameters["num_feature"])
        missing_ranges = {}
        if np.isfinite(missing):
            missing_ranges = dict.fromkeys(range(n_columns), _get_rounding_range(missing))
        self._category_encoder = CategoryEncoder(
            model.get("cats", {}).get("enc", ()), self._version, missing
        )
        return TreeNodes(
            tree_sizes=sizes,
            left=left,
            right=concatenate_field("right_children", np.int32),
            column=concatenate_field("split_indices", np.int32),
            threshold=np.nan_to_num(threshold),
            missing_left=concatenate_field("default_left", np.uint8),
            cover=concatenate_field("sum_hessian", np.float64),
            value=value,
            offset=self._compute_offset(parameters),
            comparison=BELOW_IN_FLOAT32,
            n_columns=n_columns,
            tree_outputs=None if has_vector_leaves else np.array(model["tree_info"][: len(trees)]),
            category_splits=_parse_category_splits(trees, sizes, left),
            missing_ranges=missing_ranges,
            convert_input=partial(_convert_input, self._category_encoder),
        )

    def _compute_offset(self, parameters: dict[str, str]) -> Floats:
        """Return the initial margin of each output, by applying the link to `base_score`."""
        score = np.array(json.loads(parameters["base_score"]), np.float32).astype(np.float64)
        if self.objective.endswith(":logistic"):
            score = logit(score)
        elif self.objective in _LOG_LINK_OBJECTIVES:
            score = np.log(score)
        return np.resize(score, max(int(parameters["num_class"]), int(parameters["num_target"])))

    def get_categories(self, X: Any) -> Mapping[int, KnownCategories]:
        return {
            index: self._category_encoder.get_categories(index, categories)
            for index, categories in get_frame_categories(X).items()
        }


def _convert_input(category_encoder: CategoryEncoder, X: Any) -> Matrix:
    encode = partial(category_encoder.encode, isinstance(X, pd.DataFrame))
    return to_float_matrix(X, encode if get_frame_categories(X) else None)


def _get_rounding_range(value: float) -> tuple[float, float]:
    """Return the bounds (low, high] of the float64 numbers that round to a float32 `value`."""
    neighbours = np.nextafter(np.float32(value), np.array([-np.inf, np.inf], np.float32))
    low, high = (neighbours.astype(np.float64) + value) / 2
    if np.float32(low) == value:  # a tie rounds to the even number, on both sides
        return np.nextafter(low, -np.inf), high
    return low, np.nextafter(high, -np.inf)


def _get_leaf_vectors(tree: dict[str, Any]) -> Floats:
    """Return the node values of a multi-output tree, of shape (n_outputs, n_nodes)."""
    output_count = int(tree["tree_param"]["size_leaf_vector"])
    if "leaf_weights" not in tree:  # before XGBoost 3.2
        return np.reshape(tree["base_weights"], (-1, output_count)).T
    leaf_indices = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
    return np.reshape(tree["leaf_weights"], (-1, output_count))[leaf_indices].T


def _parse_category_splits(trees: Sequence[Any], sizes: Array, left: Array) -> CategorySplits:
    nodes, code_sets = [], []
    for tree, root in zip(trees, np.cumsum(sizes) - sizes, strict=True):
        if not len(tree["categories_nodes"]):
            continue
        spans = tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]
        for node, start, size in zip(*spans, strict=True):
            if left[root + node] >= 0:
                nodes.append(root + node)
                code_sets.append(np.array(tree["categories"][start : start + size], np.intp))
    return CategorySplits(np.array(nodes, np.intp), code_sets, members_go_left=False)
