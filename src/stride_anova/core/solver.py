"""The interface of the algorithms that decompose a model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from stride_anova._typing import Floats
from stride_anova.core.decomposition import Decomposition
from stride_anova.core.fitted import Fitted
from stride_anova.models.predictor import Predictor
from stride_anova.table import Table
from stride_anova.table.encoded_rows import EncodedRows


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of `Stride` that affect a fit, already validated."""

    max_order: int
    kernel: str
    measure: str
    probes: int | str
    groups: Mapping[Any, Sequence[Hashable]] | None
    max_model_rows: int | None
    progress: bool | str
    random_state: Any


class FitProblem(NamedTuple):
    """A model and the background to decompose it over."""

    predictor: Predictor
    table: Table
    weights: Floats  # one for each row of `table`; the largest is 1
    options: FitOptions
    # The outputs on `table`, of shape (n_outputs, n_rows), if supplied instead of a model.
    supplied_outputs: Floats | None = None


class FitResult(NamedTuple):
    """The record of a fit, and what `fit_explain` can reuse of its work on the whole table."""

    fitted: Fitted
    rows: EncodedRows | None = None
    outputs: Floats | None = None


class Solver(Protocol):
    """An algorithm that gives one `Decomposition` for each explained output of a model."""

    name: str  # the value of `method` and `method_`
    measures: tuple[str, ...]
    decomposition_class: type[Decomposition]
    other_decomposition_classes: tuple[type[Decomposition], ...] = ()  # that `fit` can also return
    # The options that only this solver reads. Setting one excludes the other solvers.
    option_names: tuple[str, ...] = ()

    def fit(self, problem: FitProblem) -> FitResult:
        """Decompose the model, or raise UnsupportedModelError with the reason."""

    def prepare(self, fitted: Fitted, table: Table) -> Fitted:
        """Return the record with which to explain the aligned `table`. `fitted` has a model.

        This runs before every call on rows, so it is where a solver attaches a loaded record to its
        model, and raises ValueError if the model has changed.
        """
