"""The solver for models whose output is a sum of trees."""

from stride_anova.core.fitted import Fitted
from stride_anova.core.row_selection import sample_background
from stride_anova.core.solver import FitProblem, FitResult, Solver
from stride_anova.models.errors import UnrecognizedModelError, UnsupportedModelError
from stride_anova.models.lineage import add_known_categories
from stride_anova.solvers.trees.binding import bind_model
from stride_anova.solvers.trees.binned_background import bin_background
from stride_anova.solvers.trees.decomposition import MEASURES, TreeDecomposition
from stride_anova.solvers.trees.marginals import compute_marginals
from stride_anova.solvers.trees.parsing.inputs import TreeInputs
from stride_anova.solvers.trees.parsing.lookup import InputLookup
from stride_anova.solvers.trees.parsing.parser import parse_trees
from stride_anova.solvers.trees.parsing.validation import (
    MIN_ROWS_TO_COMPARE_TREES,
    PredictionMismatchError,
)
from stride_anova.table import Schema, Table
from stride_anova.table.component_names import ComponentNames
from stride_anova.table.encoded_rows import EncodedRows


class TreeSolver(Solver):
    """Exact decompositions of outputs that are a sum of trees."""

    name, measures, decomposition_class = "trees", MEASURES, TreeDecomposition

    def fit(self, problem: FitProblem) -> FitResult:
        model, table, weights, options, _ = problem
        if model.adapter.trees is None:
            raise UnrecognizedModelError("it is not a tree model of a supported library")
        if not model.is_sum_of_trees:
            advice = ", as scale='margin' is" if model.adapter.booster else ""
            raise UnsupportedModelError(f"its {model.scale} is not the sum of its trees{advice}")
        schema = Schema.infer(table, options.groups)
        parsed = parse_trees(model, schema, table)
        add_known_categories(schema, parsed.lineages)
        inputs = TreeInputs(model, parsed, schema, table)
        schema = schema.with_derived(inputs)
        bins, features = parsed.bins, parsed.get_column_features(schema)
        try:
            rows = EncodedRows(schema, table)
            marginals = compute_marginals(bins, features, rows.read_chunk, rows.chunks, weights)
        except PredictionMismatchError as error:
            raise UnsupportedModelError(
                f"its parsed trees do not sum to its {model.scale}"
            ) from error
        is_interventional = options.measure == "interventional"
        background = bin_background(bins, rows, weights) if is_interventional else None
        arguments = int(options.max_order), options.measure, inputs, background
        decompositions = {
            label: TreeDecomposition(bins, ensemble, marginals, *arguments)
            for label, ensemble in parsed.ensembles.items()
        }
        inputs.background = sample_background(rows, weights)
        names = ComponentNames.from_table(schema.names, table)
        fitted = Fitted(schema, names, decompositions, inputs.background, model.scale, model)
        return FitResult(fitted, rows=rows)

    def prepare(self, fitted: Fitted, table: Table) -> Fitted:
        assert fitted.model is not None
        if isinstance(fitted.schema.derived, InputLookup):
            return bind_model(fitted, table)
        if not fitted.model.is_current(table.n_rows >= MIN_ROWS_TO_COMPARE_TREES):
            raise ValueError("The model has changed since fit(). Fit the explainer again.")
        return fitted
