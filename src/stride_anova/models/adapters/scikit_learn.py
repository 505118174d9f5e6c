"""Adapters for scikit-learn's estimators, and for other models with the same methods."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from stride_anova._typing import Array, Floats
from stride_anova.models.adapters.base import Adapter, Method, set_classes
from stride_anova.models.adapters.booster import Booster
from stride_anova.models.errors import UnsupportedModelError
from stride_anova.models.pipelines import get_sklearn_class, is_implemented_by, unwrap_pipeline
from stride_anova.models.tree_nodes import (
    AT_MOST,
    AT_MOST_IN_FLOAT32,
    CategorySplits,
    KnownCategories,
    Matrix,
    TreeModel,
    TreeNodes,
    check_fields,
    to_float_matrix,
    unpack_bitset,
)
from stride_anova.table.feature import to_python_scalars

# Their decision function is the log-odds, and stays exact where probabilities round to 0 or 1.
_LOGISTIC_CLASSES = {"LinearDiscriminantAnalysis", "LogisticRegression", "LogisticRegressionCV"}
_FOREST_FAMILIES = {"RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree"}
# The trees of a forest that are validated. Its `predict` costs more than explaining a small table.
_VALIDATED_TREE_COUNT = 2
_TREE_FIELDS = (
    "max_depth node_count nodes values left_child right_child feature threshold impurity "
    "n_node_samples weighted_n_node_samples missing_go_to_left left_cat_bitset split_kind"
)
_HISTOGRAM_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)


def create_estimator_adapter(model: Any, predict_margin: Method | None) -> Adapter:
    """Create the adapter of a non-booster estimator, from its most informative method."""
    names, final = get_feature_names(model), unwrap_pipeline(model).final
    classes = getattr(model, "classes_", None)
    has_probabilities = hasattr(model, "predict_proba")
    if hasattr(final, "contamination") and hasattr(model, "decision_function"):
        return Adapter(model.decision_function, "prediction", names)  # an outlier detector
    if not has_probabilities and (clusters := _get_cluster_ids(final)) is not None:
        adapter = Adapter(partial(_predict_indicators, model, clusters), "prediction", names)
        return set_classes(adapter, to_python_scalars(clusters))
    if classes is None or not len(classes):
        if has_probabilities:
            return Adapter(model.predict_proba, "probability", names)
        # An outlier detector's score is more informative than its predicted label.
        scores = getattr(model, "decision_function", None)
        return Adapter(scores or model.predict, "prediction", names, predict_margin=predict_margin)
    if np.ndim(classes[0]):
        return _adapt_multioutput_classifier(model, classes, names)
    if has_probabilities:
        adapter = Adapter(model.predict_proba, "probability", names, may_be_multilabel=True)
        is_log_loss = predict_margin is not None and getattr(final, "loss", None) == "log_loss"
        if len(classes) == 2 and (is_log_loss or type(final).__name__ in _LOGISTIC_CLASSES):
            adapter.predict_margin, adapter.log_odds_factor = model.decision_function, 1.0
    elif hasattr(model, "decision_function"):
        if len(classes) > 2 and getattr(final, "decision_function_shape", "") == "ovo":
            raise ValueError("decision_function_shape='ovo' scores pairs of classes. Use 'ovr'.")
        adapter = Adapter(model.decision_function, "prediction", names, may_be_multilabel=True)
    else:
        adapter = Adapter(partial(_predict_indicators, model, classes), "prediction", names)
    adapter.predict_margin = adapter.predict_margin or predict_margin
    return set_classes(adapter, to_python_scalars(classes))


def get_feature_names(model: Any) -> Sequence[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if type(model).__module__.startswith("statsmodels.") and hasattr(model, "model"):
        # Without a formula, statsmodels records a frame's names but predicts by position.
        has_formula = getattr(model.model, "formula", None) is not None
        columns = getattr(model.model.data.orig_exog, "columns", None)
        names = None if has_formula or columns is None else list(map(str, columns))
    return None if names is None else np.asarray(names).tolist()


def _get_cluster_ids(model: Any) -> Array | None:
    """Return the ids that a fitted clusterer can predict, or None for any other model."""
    if not any(base.__name__ == "ClusterMixin" for base in type(model).__mro__):
        return None
    if hasattr(model, "cluster_centers_"):
        return np.arange(len(model.cluster_centers_))
    ids = getattr(model, "subcluster_labels_", getattr(model, "labels_", None))
    return None if ids is None else np.unique(ids)


def is_fitted_without_names(model: Any) -> bool:
    """Return whether a scikit-learn model was fitted on an array, so that column names warn."""
    steps, final = unwrap_pipeline(model)
    first = steps[0] if steps else final
    is_fitted = is_implemented_by(first, "sklearn") and hasattr(first, "n_features_in_")
    return is_fitted and not hasattr(first, "feature_names_in_")


def _predict_indicators(model: Any, classes: Any, X: Any) -> Any:
    """One-hot encode the predicted labels, with shape (n_rows, n_classes)."""
    return np.reshape(model.predict(X), (-1, 1)) == classes


def _adapt_multioutput_classifier(model: Any, classes: Any, names: Sequence[str] | None) -> Adapter:
    """Create the adapter of a multi-output classifier, with labels "<target index>=<class>"."""
    if not hasattr(model, "predict_proba"):
        return Adapter(model.predict, "prediction", names)
    if hasattr(unwrap_pipeline(model).final, "order_"):  # ClassifierChain: one column per target
        return Adapter(model.predict_proba, "probability", names)
    labels = [f"{target}={label}" for target, values in enumerate(classes) for label in values]
    # The probability of a binary target's first class is the complement of the second's.
    redundant = {f"{target}={pair[0]}" for target, pair in enumerate(classes) if len(pair) == 2}
    outputs = {label: column for column, label in enumerate(labels) if label not in redundant}
    predict = partial(_concatenate_probabilities, model)
    return Adapter(predict, "probability", names, tuple(labels), outputs)


def _concatenate_probabilities(model: Any, X: Any) -> Any:
    return np.hstack(model.predict_proba(X))


def create_booster(model: Any) -> Booster | None:
    classes = {"GradientBoosting": GradientBoosting, "HistGradientBoosting": HistGradientBoosting}
    booster_class = classes.get(_get_family_name(model)) if hasattr(model, "train_score_") else None
    return None if booster_class is None else booster_class(model)


def create_forest(model: Any) -> TreeModel | None:
    is_fitted = hasattr(model, "estimators_") or hasattr(model, "tree_")
    return Forest(model) if is_fitted and _get_family_name(model) in _FOREST_FAMILIES else None


def _get_family_name(model: Any) -> str:
    """Return the scikit-learn class name without "Regressor" or "Classifier", or else ""."""
    name = getattr(get_sklearn_class(model), "__name__", "")
    return name.removesuffix("Regressor").removesuffix("Classifier")


class Forest(TreeModel):
    """A decision tree, or the mean of several."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def get_state(self) -> Any:
        return [estimator.tree_ for estimator in _get_estimators(self.model)]

    def parse_nodes(self) -> TreeNodes:
        if getattr(self.model, "is_categorical_", None) is not None:
            raise UnsupportedModelError("it has scikit-learn's native categorical splits")
        estimators = _get_estimators(self.model)
        return _parse_estimators(estimators, self._arrange_outputs, scale=1 / len(estimators))

    def predict_converted(self, matrix: Matrix) -> tuple[int | None, Floats] | None:
        estimators = _get_estimators(self.model)
        trees = [estimator.tree_ for estimator in estimators[:_VALIDATED_TREE_COUNT]]
        if any(tree.node_count == 1 for tree in trees):
            return None
        rows = np.ascontiguousarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, "f")
        total = reduce(np.add, [tree.predict(rows) for tree in trees]).reshape(len(rows), -1)
        return len(trees), self._arrange_outputs(total) / len(estimators)

    def _arrange_outputs(self, values: Array) -> Floats:
        """Transpose node values to (n_outputs, n_nodes), without padding.

        scikit-learn pads each target of a multi-output classifier to the largest class count.
        """
        if np.ndim(class_counts := getattr(self.model, "n_classes_", 1)) == 0:
            return values.T
        class_counts = np.array(class_counts)
        return values.T[(np.arange(class_counts.max()) < class_counts[:, None]).ravel()]


def _get_estimators(model: Any) -> Sequence[Any]:
    return getattr(model, "estimators_", [model])


def _concatenate_records(arrays: Sequence[Any]) -> Array:
    """Concatenate into a flat array. `np.concatenate` is much slower on structured arrays."""
    return np.frombuffer(b"".join(arrays), arrays[0].dtype)


def _parse_estimators(
    estimators: Sequence[Any], arrange_outputs: Callable[[Array], Floats], scale: float
) -> TreeNodes:
    states = [estimator.tree_.__getstate__() for estimator in estimators]
    dtype = states[0]["nodes"].dtype
    check_fields([*states[0], *dtype.names], _TREE_FIELDS)

    nodes = _concatenate_records([state["nodes"] for state in states])
    if "split_kind" in dtype.names and nodes["split_kind"].max() > 0:
        raise UnsupportedModelError("it has splits that are not threshold comparisons")
    values = _concatenate_records([state["values"] for state in states])
    value = arrange_outputs(values.reshape(len(nodes), -1))
    return TreeNodes(
        tree_sizes=np.array([state["node_count"] for state in states]),
        left=nodes["left_child"].astype(np.int32),
        right=nodes["right_child"].astype(np.int32),
        column=nodes["feature"],
        threshold=nodes["threshold"],
        missing_left=nodes["missing_go_to_left"],
        cover=nodes["weighted_n_node_samples"].copy(),
        value=value,
        offset=np.zeros(len(value)),
        comparison=AT_MOST_IN_FLOAT32,
        n_columns=estimators[0].tree_.n_features,
        scale=scale,
    )


class GradientBoosting(Booster):
    accepts_category_codes = False

    def __init__(self, model: Any) -> None:
        self.model, self.feature_names = model, get_feature_names(model)
        self._link = type(model._loss.link).__name__
        self.predicts_margin = self._link == "IdentityLink"
        if hasattr(model, "classes_"):
            self.classes, self.is_classifier = to_python_scalars(model.classes_), True
            self.scale = "probability"
            if len(self.classes) == 2:
                self.log_odds_factor = 2.0 if self._link == "HalfLogitLink" else 1.0

    def predict(self, X: Any) -> Any:
        return self.model.predict_proba(X) if self.is_classifier else self.model.predict(X)

    def predict_margin(self, X: Any) -> Any:
        if self.is_classifier:
            return self.model.decision_function(X)
        return np.log(self.model.predict(X)) if self._link == "LogLink" else self.model.predict(X)

    def get_state(self) -> Any:
        trees = [estimator.tree_ for estimator in self.model.estimators_.flat]
        return trees, self.model.learning_rate, self.model.init_

    def parse_nodes(self) -> TreeNodes:
        model, stages = self.model, self.model.estimators_
        is_constant = type(model.init_).__name__.startswith("Dummy") and (
            model.init_.strategy in ("mean", "median", "quantile", "constant", "prior")
        )
        if not (isinstance(model.init_, str) or is_constant):
            raise UnsupportedModelError("its init estimator is another model, not a constant")
        nodes = _parse_estimators(stages.ravel(), np.transpose, model.learning_rate)
        nodes.tree_outputs = np.tile(np.arange(stages.shape[1]), len(stages))
        nodes.offset = model._raw_predict_init(np.zeros((1, nodes.n_columns), np.float32))[0]
        return nodes


class HistGradientBoosting(GradientBoosting):
    """Histogram-based boosting, whose trees index the encoded categorical columns first."""

    def get_state(self) -> Any:
        return list(map(tuple, self.model._predictors))

    def parse_nodes(self) -> TreeNodes:
        stages, preprocessor = self.model._predictors, self.model._preprocessor
        trees = [tree for stage in stages for tree in stage]
        check_fields(trees[0].nodes.dtype.names, _HISTOGRAM_FIELDS)
        nodes = _concatenate_records([tree.nodes for tree in trees])
        sizes = np.array([len(tree.nodes) for tree in trees])
        column_order = self._get_column_order()
        set_nodes = np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"])
        tree_indices = np.repeat(np.arange(len(trees)), sizes)[set_nodes]
        code_sets = [
            unpack_bitset(trees[tree_index].raw_left_cat_bitsets[index])
            for tree_index, index in zip(tree_indices, nodes["bitset_idx"][set_nodes], strict=True)
        ]
        return TreeNodes(
            tree_sizes=sizes,
            left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int32)),
            right=nodes["right"].astype(np.int32),
            column=column_order[nodes["feature_idx"]].astype(np.int32),
            threshold=nodes["num_threshold"],
            missing_left=nodes["missing_go_to_left"],
            cover=nodes["count"].astype(np.float64),
            value=nodes["value"][None],
            offset=self.model._baseline_prediction.ravel(),
            comparison=AT_MOST,
            n_columns=self.model.n_features_in_,
            tree_outputs=np.tile(np.arange(len(stages[0])), len(stages)),
            category_splits=CategorySplits(set_nodes, code_sets, True),
            convert_input=partial(_convert_input, preprocessor, np.argsort(column_order)),
            is_conversion_neutral=preprocessor is None,
        )

    def get_categories(self, X: Any) -> Mapping[int, KnownCategories]:
        if self.model.is_categorical_ is None:
            return {}
        categories = self.model._preprocessor.named_transformers_["encoder"].categories_
        columns = np.flatnonzero(self.model.is_categorical_).tolist()
        known = [KnownCategories(values[~pd.isna(values)].tolist()) for values in categories]
        return dict(zip(columns, known, strict=True))

    def _get_column_order(self) -> Array:
        """Return the index of the model's input column for each column index in the trees."""
        if self.model.is_categorical_ is None:
            return np.arange(self.model.n_features_in_)
        return np.argsort(~self.model.is_categorical_, kind="stable")


def _convert_input(preprocessor: Any, column_order: Array, X: Any) -> Matrix:
    if preprocessor is None:
        return to_float_matrix(X)
    return to_float_matrix(preprocessor.transform(X))[:, column_order]
