"""Choose the solver for a model and its options."""

from dataclasses import replace

from stride_anova.core.solver import FitOptions, FitProblem, FitResult, Solver
from stride_anova.models.errors import UnrecognizedModelError, UnsupportedModelError
from stride_anova.solvers.registry import SOLVERS


def select_solvers(method: str, options: FitOptions) -> list[Solver]:
    """Return the solvers that `method` and the options allow, in the order of the registry."""
    specific_options = {
        name: getattr(options, name)
        for solver in SOLVERS
        for name in solver.option_names
        if getattr(options, name) != "auto"
    }
    selected = [
        solver
        for solver in SOLVERS
        if method in ("auto", solver.name)
        and options.measure in solver.measures
        and specific_options.keys() <= set(solver.option_names)
    ]
    if not selected:
        settings = {"method": method, "measure": options.measure} | specific_options
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        raise ValueError(f"No solver supports the combination {listed}.")
    return selected


def fit_first_supported(solvers: list[Solver], problem: FitProblem) -> FitResult:
    """Fit with the first solver that supports the model.

    If that is the last one of several, the record has the reason why the others did not.
    """
    errors: dict[str, UnsupportedModelError] = {}
    for solver in solvers:
        try:
            result = solver.fit(problem)
        except UnsupportedModelError as error:
            errors[solver.name] = error
            continue
        is_fallback = errors and solver is solvers[-1] and not result.fitted.is_exact
        reason = str(errors[_find_closest_solver(errors)]) if is_fallback else None
        fitted = replace(result.fitted, method=solver.name, fallback_reason=reason)
        return result._replace(fitted=fitted)
    name = _find_closest_solver(errors)
    message = f"The {name} method cannot explain this model: {errors[name]}."
    raise ValueError(message) from errors[name]


def _find_closest_solver(errors: dict[str, UnsupportedModelError]) -> str:
    """Return the first solver that recognized the kind of model, or else the first of all."""
    return min(errors, key=lambda name: isinstance(errors[name], UnrecognizedModelError))
