"""Explain each row's loss, as a function of its features with its target held fixed.

A loss is a weighted sum of a few functions of the features, plus a constant. Only the weights and
the constant depend on the target, so the kernel method decomposes each function once:

    squared error = (f - c)^2 - 2 (y - c) (f - c) + (y - c)^2, where c is the model's baseline
    log loss      = the sum over the classes k of [y = k] (-log p_k)
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stride_anova._typing import Array, Floats
from stride_anova._utils.formatting import format_names
from stride_anova.analyses.links import find_inverse_link
from stride_anova.analyses.targets import encode_targets
from stride_anova.analyses.weighted_sum import WeightedSum, stack_terms
from stride_anova.core.evaluation import explain_rows
from stride_anova.core.explained import Explained, OutputExplanation
from stride_anova.core.fitted import Fitted
from stride_anova.core.solver import FitOptions, FitProblem
from stride_anova.models.output_specification import MIN_PROBABILITY
from stride_anova.models.predictor import Predictor
from stride_anova.sampling.residual_attributions import SamplingOptions, add_residual_attributions
from stride_anova.solvers.kernel.solver import KernelSolver
from stride_anova.table import Table
from stride_anova.table.encoded_rows import EncodedRows

MAX_ORDER = 3


class Loss(NamedTuple):
    """The loss `(weights * compute_terms(outputs)).sum(axis=0) + constants` of each row."""

    name: str
    compute_terms: Callable[[Floats], Floats]  # from (n_outputs, n_rows) to (n_terms, n_rows)
    weights: Floats  # (n_terms, n_rows)
    constants: Floats  # (n_rows,)


def define_loss(fitted: Fitted, table: Table, y: Any, classes: Sequence[Any] | None) -> Loss:
    """Return a classifier's log loss, or else the squared error. `classes` has all known labels."""
    if (outputs := fitted.compute_outputs(table)) is None:
        raise ValueError("explain_loss() requires the model, and this explainer has none.")
    link = find_inverse_link(fitted, table, outputs)
    if link is None or (fitted.is_classifier and fitted.scale == "prediction"):
        raise ValueError(
            f"explain_loss() found no link from the explained {fitted.scale} to the model's "
            "predictions or probabilities. Fit the explainer with the model and all of its classes."
        )
    if not fitted.is_classifier:
        center = float(link(np.array([[fitted.decomposition.baseline]]))[0, 0])
        targets = encode_targets(y, (None,), table.n_rows, False)[0] - center
        weights = np.array([np.ones_like(targets), -2 * targets])

        def compute_powers(outputs: Floats) -> Floats:
            return np.asarray((link(outputs) - center) ** np.array([[2], [1]]))

        return Loss("squared error", compute_powers, weights, targets**2)

    labels = fitted.labels if classes is None else list(classes)
    weights = encode_targets(y, labels, table.n_rows, True)
    if classes is not None and not (is_known := weights.any(axis=0)).all():
        raise ValueError(
            f"y holds {np.asarray(y)[~is_known].tolist()[0]!r}, which is not among the model's "
            f"classes: {format_names(classes)}."
        )
    weights = weights[[labels.index(label) for label in fitted.labels]]
    # The classes that are not explained, such as the first of two, count as one more.
    has_rest = len(weights) == 1 or len(weights) < len(labels)
    weights = np.vstack([weights, 1 - weights.sum(axis=0)]) if has_rest else weights
    if not np.allclose(weights.sum(axis=0), 1) or weights.min() < 0:
        raise ValueError("y must give each row exactly one class.")

    def compute_log_losses(outputs: Floats) -> Floats:
        probabilities = link(outputs)
        if has_rest:
            probabilities = np.vstack([probabilities, 1 - probabilities.sum(axis=0)])
        return np.asarray(-np.log(probabilities.clip(MIN_PROBABILITY, 1)))

    return Loss("log loss", compute_log_losses, weights, np.zeros(table.n_rows))


def explain_row_losses(
    fitted: Fitted,
    table: Table,
    loss: Loss,
    sampling: SamplingOptions,
    random_state: Any,
    progress: bool | str,
) -> Explained:
    """Explain the terms of `loss` on the rows of `table` that weight them, and sum the results."""
    terms_fit = _fit_terms(fitted, loss, random_state, progress)
    schema, weights = terms_fit.schema, loss.weights
    values = schema.encode(table)
    parts = [(schema, values, term_weights) for term_weights in weights]
    sum_schema, rows, terms = stack_terms(schema, values, parts)
    rows.unseen_categories = EncodedRows(schema, table, values).unseen_categories
    attributions, errors = np.zeros((2, len(schema.names), table.n_rows))
    baselines, outputs, reconstructions = np.tile(loss.constants, (3, 1))
    budget_exhausted = np.zeros(table.n_rows, bool)

    # Terms that share their rows also share model evaluations.
    batches: list[tuple[Fitted, Array]] = [(terms_fit, np.arange(table.n_rows))]
    if not weights.any(axis=1).all() or np.count_nonzero(weights) <= weights.size / 2:
        batches = [(terms_fit.select_output(k), np.flatnonzero(w)) for k, w in enumerate(weights)]
    for batch_fit, indices in batches:
        if not len(indices):
            continue
        batch = table.take_rows(indices)
        explained = explain_rows(batch_fit, batch, progress)
        options = sampling, random_state, progress, np.inf
        explained = add_residual_attributions(batch_fit, explained, batch, *options)
        for label, result in explained.output_explanations.items():
            assert result.standard_errors is not None and result.budget_exhausted is not None
            weight = weights[terms_fit.labels.index(label), indices]
            attributions[:, indices] += weight * result.attributions
            errors[:, indices] += np.abs(weight) * result.standard_errors  # a bound if correlated
            baselines[indices] += weight * result.baseline
            outputs[indices] += weight * result.output
            reconstructions[indices] += weight * result.reconstruction
            budget_exhausted[indices] |= result.budget_exhausted
    result = OutputExplanation(
        WeightedSum(terms, list(terms_fit.decompositions.values()), rows),
        rows,
        float(baselines.mean()),
        attributions,
        precomputed_output=outputs,
        precomputed_reconstruction=reconstructions,
        standard_errors=errors,
        budget_exhausted=budget_exhausted,
        row_baselines=baselines,
    )
    names = terms_fit.component_names
    return Explained(sum_schema, names, rows, table.index, loss.name, {None: result})


def _fit_terms(fitted: Fitted, loss: Loss, random_state: Any, progress: bool | str) -> Fitted:
    """Decompose the terms of `loss` with the background, features and measure of `fitted`."""
    solver, measure = KernelSolver(), next(iter(fitted.decompositions.values())).measure
    if measure not in solver.measures:
        raise ValueError(
            f"explain_loss() requires a measure among {format_names(solver.measures)}, "
            f"and this explainer has measure={measure!r}."
        )

    def compute_terms(rows: Any) -> Floats:
        outputs = fitted.compute_outputs(fitted.schema.align(rows))
        assert outputs is not None
        return loss.compute_terms(outputs).T

    groups = {f.name: f.columns for f in fitted.schema.features if f.columns != (f.name,)}
    options = FitOptions(
        max_order=MAX_ORDER,
        kernel="auto",
        measure=measure,
        probes="auto",
        groups=groups or None,
        max_model_rows=None,
        progress=progress,
        random_state=random_state,
    )
    problem = FitProblem(Predictor(compute_terms), *fitted.read_whole_background(), options)
    return solver.fit(problem).fitted
