"""Ablation: subtract components from the model's output, and measure the drop in its score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from stride_anova._typing import Array, Floats, Subset
from stride_anova.analyses.links import find_inverse_link
from stride_anova.analyses.row_order import check_same_order
from stride_anova.analyses.targets import encode_targets, to_target_array
from stride_anova.core.fitted import Fitted
from stride_anova.table import Table
from stride_anova.table.encoded_rows import MAX_COPIED_ELEMENTS, EncodedRows

Metric = Callable[[Any, Any], float]
Ablation = tuple[Subset, ...]  # components that are subtracted together


def compute_score_drops(
    fitted: Fitted,
    X: Any,
    table: Table,
    y: Any,
    components: str | Iterable[Any] | None,
    metric: Metric | None,
    greater_is_better: bool,
) -> pd.DataFrame:
    """Implement `Explainer.surgery`. `table` is X, aligned."""
    if metric is None and not greater_is_better:
        raise ValueError("greater_is_better=False requires a metric, and metric is None.")
    ablations = [(), *_parse_ablations(fitted, components)]  # the first leaves the model intact
    scorer = _AblationScorer(fitted, table, ablations)
    if not scorer.has_link and not fitted.is_classifier and metric is None:
        raise ValueError(
            "surgery() found no link from the margin to the model's prediction. "
            "Pass model= to sa.load(), or a metric that takes margins."
        )
    y_array = to_target_array(y)
    targets = encode_targets(y_array, fitted.labels, table.n_rows, fitted.is_classifier)
    check_same_order(X, y, "y")

    if metric is not None:
        name = getattr(metric, "__name__", "score")
        scores = scorer.apply_metric(metric, targets[0] if len(targets) == 1 else y_array)
    elif (np.ptp(targets, axis=1) == 0).all():
        raise ValueError("y is constant, so the default score is undefined. Pass a metric.")
    elif fitted.is_classifier and not scorer.is_probability:
        from sklearn.metrics import roc_auc_score

        name, scores = "ROC AUC", scorer.apply_metric(roc_auc_score, targets.T.squeeze())
    else:
        name = "Brier skill" if fitted.is_classifier else "R²"
        scores = scorer.compute_skill_scores(targets, pool_outputs=fitted.is_classifier)

    before, after = scores[0], scores[1:]
    drop = before - after if greater_is_better else after - before
    labels = [" + ".join(map(fitted.component_names.format_name, a)) for a in ablations[1:]]
    columns = {"before": before, "after": after, "drop": drop}
    result = pd.DataFrame(columns, pd.Index(labels, name="component"))
    result.attrs["metric"] = name
    return result.sort_values("drop", ascending=False, kind="stable")


def _parse_ablations(fitted: Fitted, components: str | Iterable[Any] | None) -> list[Ablation]:
    if components is None:
        subsets = (subset for d in fitted.decompositions.values() for subset in d.subsets)
        return [(subset,) for subset in dict.fromkeys(subsets) if len(subset) > 1]
    ablations, names = [], fitted.component_names
    for entry in [components] if isinstance(components, str) else components:
        is_subset = isinstance(entry, tuple) and all(str(name) in names.names for name in entry)
        members = [entry] if is_subset or isinstance(entry, str | int) else entry
        ablations.append(_sort_subsets(map(names.parse_name, members)))
    if not all(ablations):
        raise ValueError("components contains an empty list.")
    return list(dict.fromkeys(ablations))


def _sort_subsets(subsets: Iterable[Subset]) -> tuple[Subset, ...]:
    """Sort the distinct `subsets` by size, and then by their features."""
    return tuple(sorted(set(subsets), key=lambda subset: (len(subset), subset)))


class _AblationScorer:
    """Scores the model's predictions on `table` after each of `ablations`."""

    def __init__(self, fitted: Fitted, table: Table, ablations: Sequence[Ablation]) -> None:
        if (outputs := fitted.compute_outputs(table)) is None:
            raise ValueError("surgery() requires the model, and this explainer has none.")
        self._outputs, self._ablations = outputs, ablations
        self._decompositions = list(fitted.decompositions.values())
        self._rows = EncodedRows(fitted.schema, table)
        link = find_inverse_link(fitted, table, outputs)
        self._link, self.has_link = link or np.asarray, link is not None
        self.is_probability = bool(link) and fitted.is_classifier and fitted.scale != "prediction"
        totals = self._link(outputs).sum(axis=0)
        self._has_all_classes = len(outputs) > 1 and np.allclose(totals, 1, atol=1e-3)

    def compute_skill_scores(self, targets: Floats, pool_outputs: bool) -> Floats:
        """Compute 1 - MSE / Var(targets), of shape (n_ablations,).

        `targets` has the shape (n_outputs, n_rows). With `pool_outputs`, errors and variances are
        summed over the outputs first. Otherwise the non-constant outputs' scores are averaged.
        """
        squared_errors = np.zeros((len(self._ablations), len(targets)))
        for row_slice, predictions in self._iter_predictions(self._ablations):
            predictions -= targets[:, row_slice]
            squared_errors += np.einsum("aor,aor->ao", predictions, predictions)
        total_squares = targets.var(axis=1) * targets.shape[1]
        if pool_outputs:
            return 1 - squared_errors.sum(axis=1) / total_squares.sum()
        is_varying = np.ptp(targets, axis=1) > 0
        return 1 - (squared_errors[:, is_varying] / total_squares[is_varying]).mean(axis=1)

    def apply_metric(self, metric: Metric, y: Array) -> Floats:
        """Compute `metric(y, prediction)`, of shape (n_ablations,)."""
        # A metric needs every row at once, so memory is bounded by batching the ablations.
        batch_size, scores = max(1, MAX_COPIED_ELEMENTS // self._outputs.size), []
        for start in range(0, len(self._ablations), batch_size):
            blocks = self._iter_predictions(self._ablations[start : start + batch_size])
            for outputs in np.concatenate([predictions for _, predictions in blocks], axis=2):
                scores.append(metric(y.copy(), outputs[0] if len(outputs) == 1 else outputs.T))
        return np.array(scores, dtype=np.float64)

    def _iter_predictions(self, ablations: Sequence[Ablation]) -> Iterator[tuple[slice, Floats]]:
        """Yield slices of rows, with predictions of shape (n_ablations, n_outputs, n_rows)."""
        subsets, membership = _build_membership_matrix(ablations)
        values_per_row = max(len(ablations) * len(self._outputs), len(subsets))
        for row_slice, values in self._rows.iter_blocks(values_per_row):
            outputs = np.tile(self._outputs[:, row_slice], (len(ablations), 1, 1))
            for k, decomposition in enumerate(self._decompositions):
                outputs[:, k] -= membership @ decomposition.compute_components(values, subsets)
            predictions = self._link(outputs)
            if self.is_probability:
                predictions = predictions.clip(0, 1)
                if self._has_all_classes:
                    predictions = predictions.clip(np.finfo(np.float64).tiny)
                    predictions /= predictions.sum(axis=1, keepdims=True)
            yield row_slice, predictions


def _build_membership_matrix(ablations: Sequence[Ablation]) -> tuple[Sequence[Subset], csr_array]:
    """Return the ablated subsets, and their 0/1 matrix of shape (n_ablations, n_subsets)."""
    subsets = _sort_subsets(subset for ablation in ablations for subset in ablation)
    column_by_subset = {subset: column for column, subset in enumerate(subsets)}
    columns = [column_by_subset[subset] for ablation in ablations for subset in ablation]
    row_starts, shape = np.cumsum([0, *map(len, ablations)]), (len(ablations), len(subsets))
    return list(subsets), csr_array((np.ones(len(columns)), columns, row_starts), shape)
