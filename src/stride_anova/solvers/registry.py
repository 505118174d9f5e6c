"""The ordered registry of solvers."""

from stride_anova.core.solver import Solver
from stride_anova.solvers.kernel.solver import KernelSolver
from stride_anova.solvers.linear.solver import LinearSolver
from stride_anova.solvers.trees.solver import TreeSolver

# method="auto" takes the first of these that fits.
SOLVERS: list[Solver] = [
    TreeSolver(),
    LinearSolver(),
    KernelSolver(),
]


def get_solver(name: str) -> Solver:
    return {solver.name: solver for solver in SOLVERS}[name]


def get_choices(option: str) -> list[str]:
    """Return the valid values of the option "method" or "measure"."""
    if option == "method":
        return ["auto", *(solver.name for solver in SOLVERS)]
    return list(dict.fromkeys(measure for solver in SOLVERS for measure in solver.measures))
