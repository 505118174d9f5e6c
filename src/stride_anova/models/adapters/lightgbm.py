"""The adapter for LightGBM's `Booster` and its scikit-learn wrappers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.tree_nodes import (
    AT_MOST,
    CategorySplits,
    KnownCategories,
    Matrix,
    TreeNodes,
    check_fields,
    get_frame_categories,
    map_codes,
    to_float_matrix,
    unpack_bitset,
)
from stride_anova.table.feature import to_python_scalars

_TREE_FIELDS = (
    "Tree num_leaves num_cat split_feature split_gain threshold decision_type left_child "
    "right_child leaf_value leaf_weight leaf_count internal_value internal_weight internal_count "
    "cat_boundaries cat_threshold is_linear shrinkage"
)
_IDENTITY_OBJECTIVES = (
    *("", "custom", "regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    *("lambdarank", "rank_xendcg"),
)
# The wrapper passes its parameters to `predict`. These are the ones that change no output.
_NEUTRAL_OPTIONS = ("predict_disable_shape_check", "pred_early_stop_freq", "pred_early_stop_margin")
# Bit masks of a split's `decision_type`.
_IS_CATEGORICAL, _MISSING_GOES_LEFT = 1, 2
# Bits 2 and 3 of `decision_type` give the value that counts as missing. The third option is NaN.
_MISSING_NONE, _MISSING_ZERO = 0, 1
_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM treats magnitudes up to this as zero


class LightGBM(Booster):
    """A LightGBM model. It predicts through the native booster, which never warns about names."""

    needs_checksum = rounds_integer_arrays = True

    def __init__(self, model: Any) -> None:
        self._is_wrapper = is_wrapper = hasattr(model, "fit")
        self.model, self.booster = model, model.booster_ if is_wrapper else model
        text = self.booster.model_to_string(num_iteration=1)
        header = text[: text.index("\nfeature_infos=")]
        names = re.findall(r"\nfeature_names=(.*)", header)[0].split(" ")
        has_default_names = all(name == f"Column_{index}" for index, name in enumerate(names))
        self.feature_names = None if has_default_names else names
        self.is_averaged = "\naverage_output" in header  # forest mode
        objective, *settings = "".join(re.findall(r"\nobjective=(.*)", header)).split(" ")
        self.predicts_margin = objective in _IDENTITY_OBJECTIVES and not settings

        has_classes = objective in ("binary", "multiclass", "multiclassova")
        self.is_classifier = hasattr(model, "predict_proba") if is_wrapper else has_classes
        if self.is_classifier:
            class_count = max(self.booster.num_model_per_iteration(), 2)
            self.classes = to_python_scalars(getattr(model, "classes_", range(class_count)))
            self.scale = "probability" if has_classes else "margin"  # as with a custom objective
        if objective == "binary" and self.is_classifier:
            self.log_odds_factor = float(settings[0].removeprefix("sigmoid:"))
        elif objective == "cross_entropy" and (self.is_classifier or not is_wrapper):
            self.scale, self.log_odds_factor = "probability", 1.0

    @property
    def iteration_count(self) -> int:
        """The number of iterations used for prediction: up to an early stop, or else all."""
        best = self.booster.best_iteration
        return int(best if best > 0 else self.booster.current_iteration())

    def _get_prediction_options(self) -> dict[str, Any]:
        parameters = getattr(self.model, "_other_params", {})
        return {name: value for name, value in parameters.items() if name.startswith("pred")}

    def _call_predict(self, X: Any, raw_score: bool) -> Any:
        if self._is_wrapper and getattr(X, "dtype", None) == np.dtype(object):
            X = to_float_matrix(X)  # as the wrapper does
        threads = {"num_threads": self.model.n_jobs} if getattr(self.model, "n_jobs", 0) else {}
        options = self._get_prediction_options() | threads
        return self.booster.predict(X, raw_score=raw_score, **options)

    def predict(self, X: Any) -> Any:
        return self._call_predict(X, raw_score=False)

    def predict_margin(self, X: Any) -> Any:
        # In forest mode the raw score is the trees' sum, and the link is applied to their mean.
        total = self._call_predict(X, raw_score=True)
        return total / self.iteration_count if self.is_averaged else total

    def predict_converted(self, matrix: Matrix) -> tuple[int | None, Floats] | None:
        if isinstance(matrix, np.ndarray) and (matrix == -_ZERO_THRESHOLD).any():
            return None  # from Arrow; in an array this value would count as zero
        return None, self.predict_margin(matrix).reshape(matrix.shape[0], -1).T

    def get_required_categories(self) -> dict[str, list[Any]]:
        category_lists = self.booster.pandas_categorical
        if not category_lists or self.feature_names is None:
            return {}
        # Ordered categories count as numbers, and LightGBM does not record which columns they are.
        infos = self.booster.dump_model(num_iteration=1)["feature_infos"]
        names = [name for name in self.feature_names if infos.get(name, {}).get("values")]
        if indices := self.booster.params.get("categorical_column"):
            names = [self.feature_names[index] for index in indices]
        if len(names) != len(category_lists):
            return {}
        return dict(zip(names, category_lists, strict=True))

    def count_categorical_columns(self) -> int:
        return len(self.booster.pandas_categorical or ())

    def get_state(self) -> Any:
        booster = getattr(self.model, "booster_", self.model)
        counts = booster.num_trees(), booster.best_iteration
        bounds = booster.lower_bound(), booster.upper_bound()
        return booster, counts, bounds, self._get_prediction_options()

    def serialize_trees(self) -> bytes:
        return self.booster.model_to_string().partition("\nend of trees")[0].encode()

    def parse_nodes(self) -> TreeNodes:
        for name, value in self._get_prediction_options().items():
            if value and name not in _NEUTRAL_OPTIONS:
                raise UnsupportedModelError(f"it predicts with {name}={value!r}")
        text = self.serialize_for_parsing().decode()
        fields = defaultdict(list)
        for line in text[text.find("\nTree=") :].split("\n"):
            name, _, values = line.partition("=")
            fields[name].append(values)
        if "1" in fields["is_linear"]:
            raise UnsupportedModelError("it has linear models in its leaves")
        check_fields(filter(None, fields), _TREE_FIELDS)

        def parse_field(name: str, dtype: type = np.float64) -> Array:
            return np.fromstring(" ".join(filter(None, fields[name])), dtype, sep=" ")

        # Each tree's splits come first, and then its leaves. The leaf n is written as ~n.
        leaf_counts = parse_field("num_leaves", np.int32)
        sizes, split_counts = 2 * leaf_counts - 1, leaf_counts - 1
        is_split = np.repeat(
            np.tile([True, False], len(sizes)), np.column_stack([split_counts, leaf_counts]).ravel()
        )

        def merge_nodes(split_values: Array, leaf_values: Any) -> Array:
            values = np.empty(len(is_split), split_values.dtype)
            values[is_split], values[~is_split] = split_values, leaf_values
            return values

        def parse_children(name: str) -> Array:
            child = parse_field(name, np.int32)
            first_leaf = np.repeat(split_counts, split_counts)
            return merge_nodes(np.where(child < 0, first_leaf + ~child, child), -1)

        # A tree with a single leaf has an empty `leaf_count`.
        fields["leaf_count"] = [counts or "1" for counts in fields["leaf_count"]]
        column, threshold = parse_field("split_feature", np.int32), parse_field("threshold")
        decision = parse_field("decision_type", np.int32)
        is_categorical, missing_type = decision & _IS_CATEGORICAL > 0, decision >> 2 & 3
        # If the column had no missing values in training, a missing value is treated as zero.
        default_left = decision & _MISSING_GOES_LEFT > 0
        missing_left = np.where(missing_type == _MISSING_NONE, threshold >= 0, default_left)
        zero_columns = np.unique(column[(missing_type == _MISSING_ZERO) & ~is_categorical])
        if np.isin(column[missing_type != _MISSING_ZERO], zero_columns).any():
            raise UnsupportedModelError("only some splits on one column treat zero as missing")
        zero_range = np.nextafter(-_ZERO_THRESHOLD, -1), _ZERO_THRESHOLD
        set_nodes = np.flatnonzero(is_split)[is_categorical]
        output_count = self.booster.num_model_per_iteration()
        category_lists = self.booster.pandas_categorical
        return TreeNodes(
            tree_sizes=sizes,
            left=parse_children("left_child"),
            right=parse_children("right_child"),
            column=merge_nodes(column, 0),
            threshold=merge_nodes(threshold, 0),
            missing_left=merge_nodes(missing_left & ~is_categorical, False),
            cover=merge_nodes(parse_field("internal_count"), parse_field("leaf_count")),
            value=merge_nodes(np.zeros(len(threshold)), parse_field("leaf_value"))[None],
            offset=np.zeros(output_count),
            comparison=AT_MOST,
            n_columns=self.booster.num_feature(),
            scale=1 / self.iteration_count if self.is_averaged else 1,
            tree_outputs=np.arange(len(sizes)) % output_count,
            category_splits=_parse_category_splits(fields, set_nodes),
            missing_ranges=dict.fromkeys(zero_columns.tolist(), zero_range),
            convert_input=partial(_convert_input, category_lists, self._is_wrapper),
            is_conversion_neutral=False,
        )

    def get_categories(self, X: Any) -> Mapping[int, KnownCategories]:
        categories = _match_categories(self.booster.pandas_categorical, X)
        return {index: KnownCategories(values) for index, values in categories.items()}


def _match_categories(category_lists: list[list[Any]] | None, X: Any) -> dict[int, Sequence[Any]]:
    """Map the index of each `category` column of X to its training categories.

    LightGBM stores `category_lists` in column order, without names.
    """
    frame_categories = get_frame_categories(X)
    if category_lists is None or not hasattr(X, "columns"):
        return frame_categories
    if len(frame_categories) != len(category_lists):
        raise ValueError(
            f"X has {len(frame_categories)} category columns, but the LightGBM model was fitted on "
            f"{len(category_lists)}."
        )
    return dict(zip(frame_categories, category_lists, strict=True))


def _convert_input(category_lists: list[list[Any]] | None, is_wrapper: bool, X: Any) -> Matrix:
    categories = _match_categories(category_lists, X)

    def encode(index: int, column: pd.Series) -> Floats | None:
        if index not in categories:
            return None
        codes = pd.Index(categories[index]).get_indexer(column.dtype.categories)
        return map_codes(column, np.where(codes < 0, np.nan, codes))

    matrix = to_float_matrix(X, encode if categories else None)
    if getattr(X, "format", None) == "csc":
        matrix = matrix.copy()
        matrix.data[np.abs(matrix.data) <= _ZERO_THRESHOLD] = 0
    if not isinstance(X, np.ndarray | pd.DataFrame):
        return matrix
    keeps_float64 = not isinstance(X, np.ndarray) or X.dtype == np.float64
    if not keeps_float64 and not (is_wrapper and X.dtype == object):
        matrix = matrix.astype(np.float32)
    return np.where(np.abs(matrix) <= _ZERO_THRESHOLD, 0, matrix)


def _parse_category_splits(fields: Mapping[str, list[str]], nodes: Array) -> CategorySplits:
    """Parse the code sets of the categorical splits `nodes`, which are stored in that order."""
    code_sets = []
    for boundaries, words in zip(fields["cat_boundaries"], fields["cat_threshold"], strict=True):
        bitset, spans = np.fromstring(words, np.uint32, sep=" "), map(int, boundaries.split())
        code_sets += [unpack_bitset(bitset[start:end]) for start, end in pairwise(spans)]
    return CategorySplits(nodes, code_sets, members_go_left=True, truncates_toward_zero=True)
