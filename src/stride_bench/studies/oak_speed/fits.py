"""Time two fits in a new process on one core: `python fits.py NAME < rows.json`.

GPJax's environment runs this file too, so each fit imports only what it needs.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np

# From rows and targets to the objective at the optimum.
Fit = Callable[[np.ndarray, np.ndarray], float]


def make_gpjax_fit() -> Fit:
    import jax

    jax.config.update("jax_enable_x64", True)
    import equinox
    import gpjax
    import jax.numpy as jnp
    import paramax
    from gpjax.kernels.additive import OrthogonalAdditiveKernel
    from gpjax.kernels.additive.transforms import fit_all_normalising_flows

    def fit_model(X: np.ndarray, y: np.ndarray) -> float:
        X = jnp.asarray(X)
        flows = fit_all_normalising_flows(X)
        transformed = jnp.column_stack(
            [flow(column) for flow, column in zip(flows, X.T, strict=True)]
        )
        bases = [gpjax.kernels.RBF(active_dims=[j]) for j in range(len(flows))]
        # GPJax 0.14.0 would train its zero mean, which the notebook's version does not.
        zero = gpjax.mean_functions.Zero()
        zero = equinox.tree_at(lambda mean: mean.constant, zero, replace_fn=paramax.non_trainable)
        prior = gpjax.gps.Prior(OrthogonalAdditiveKernel(bases, max_order=3), zero)
        _, history = gpjax.fit_scipy(
            model=prior * gpjax.likelihoods.Gaussian(len(y)),
            objective=lambda model, data: -gpjax.objectives.conjugate_mll(model, data),
            train_data=gpjax.Dataset(transformed, jnp.asarray(y)[:, None]),
            verbose=False,
        )
        return float(history[-1])

    return fit_model


def make_default_fit() -> Fit:
    from stride_anova import OAKRegressor

    return lambda X, y: -OAKRegressor().fit(X, y).log_marginal_likelihood_


def make_notebook_fit() -> Fit:
    from stride_bench.studies.oak import notebook

    return lambda X, y: notebook.fit_posterior(notebook.apply_flow(X, X), y)[1]


FIT_FACTORIES = {
    "GPJax": make_gpjax_fit,
    "Ours, defaults": make_default_fit,
    "Ours, notebook's settings": make_notebook_fit,
}


def main() -> None:
    """Imports are not timed. The second fit reuses whatever the first one compiled."""
    if hasattr(os, "sched_setaffinity"):  # XLA compiles on every core that it can see
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    fit, (X, y) = FIT_FACTORIES[sys.argv[1]](), map(np.array, json.load(sys.stdin))
    result = {}
    for column in ("first_seconds", "second_seconds"):
        start = time.perf_counter()
        result["objective"] = fit(X, y)
        result[column] = time.perf_counter() - start
    print(json.dumps(result))


if __name__ == "__main__":
    main()
