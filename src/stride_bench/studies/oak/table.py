"""OAK on Auto MPG, compared with the results of GPJax's notebook."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict

import stride_anova as sa
from stride_anova.oak.decomposition import Posterior
from stride_bench.datasets import load_dataset
from stride_bench.runner.formats import write_table
from stride_bench.runner.job import Job
from stride_bench.studies.oak import notebook

_ROWS = {
    "objective": ("Negative log marginal likelihood", ".3f"),
    "sobol_index_1": ("Sobol index, main effects", ".3f"),
    "sobol_index_2": ("Sobol index, pairs", ".3f"),
    "sobol_index_3": ("Sobol index, triples", ".3f"),
    "noise": ("Noise sd (mpg)", ".2f"),
    "test_rmse": ("Test RMSE (mpg)", ".2f"),
    "cv_rmse": ("5-fold RMSE (mpg)", ".2f"),
}
_COLUMNS = {
    "notebook": "Notebook (GPJax)",
    "notebook_settings": "Ours, notebook's settings",
    "defaults": "Ours, defaults",
}


def run(job: Job) -> None:
    X, y = load_dataset(job.input("data"))
    y = np.asarray(y)
    train, test = notebook.split_rows(len(y))
    transformed = notebook.apply_flow(X.to_numpy()[train], X.to_numpy())
    notebook_posterior, objective = notebook.fit_posterior(
        transformed[train], (y[train] - y.mean()) / y.std()
    )
    notebook_posterior = replace(notebook_posterior, target_mean=y.mean(), target_std=y.std())
    default_model = sa.OAKRegressor().fit(X.iloc[train], y[train])
    shuffles = job.settings["shuffles"]

    values = pd.DataFrame(
        {
            "notebook": notebook.RESULTS,
            "notebook_settings": {
                "objective": objective,
                **_compute_metrics(notebook_posterior, transformed[test], y[test]),
            },
            "defaults": {
                "objective": -default_model.log_marginal_likelihood_,
                **_compute_metrics(default_model.posterior_, X.to_numpy()[test], y[test]),
                "cv_rmse": np.mean(cross_validate_rmse(X, y, shuffles)),
            },
        },
        index=list(_ROWS),
    )
    formatted = pd.DataFrame(
        [
            [
                label,
                *("" if np.isnan(value) else format(value, spec) for value in values.loc[key]),
            ]
            for key, (label, spec) in _ROWS.items()
        ],
        columns=["", *_COLUMNS.values()],
    )
    notebook_ranking = X.columns[np.argsort(-notebook_posterior.compute_main_effect_variances())]
    top_features = [
        notebook.TOP_FEATURES,
        notebook_ranking[:3],
        default_model.rank_main_effects().index[:3],
    ]
    formatted.loc[len(formatted)] = ["Largest main effects", *map(", ".join, top_features)]
    notes = [
        f"All columns use the notebook's split: {len(train)} training and {len(test)} test cars.",
        "The notebook's settings are its flow, its scaling of mpg by all rows, its starting point "
        "and no prior. GPJax stops fitting the flow of acceleration early, so the inputs differ a "
        "little. The defaults transform inputs and mpg in another way, so they fit another model.",
        "The notebook prints only its objective; its other figures are from GPJax 0.14.0, with the "
        "one test weight below the training minimum clipped to it.",
        f"The 5-fold RMSE is the mean over {shuffles} shuffles of all {len(y)} cars.",
    ]
    values = values.rename_axis("figure").reset_index()
    write_table(job.outputs["table"], values, formatted, title="OAK on Auto MPG", notes=notes)


def cross_validate_rmse(X: pd.DataFrame | np.ndarray, y: np.ndarray, shuffles: int) -> list[float]:
    """Return the RMSE of the defaults' 5-fold predictions, for each shuffle."""
    splitters = (KFold(5, shuffle=True, random_state=seed) for seed in range(shuffles))
    predictions = (
        cross_val_predict(sa.OAKRegressor(), X, y, cv=splitter) for splitter in splitters
    )
    return [root_mean_squared_error(y, prediction) for prediction in predictions]


def _compute_metrics(
    posterior: Posterior, test_rows: np.ndarray, test_y: np.ndarray
) -> dict[str, float]:
    variances = posterior.compute_variances_by_order()
    return {
        **{
            f"sobol_index_{order + 1}": value
            for order, value in enumerate(variances / variances.sum())
        },
        "noise": posterior.target_std * np.sqrt(posterior.fit.noise),
        "test_rmse": root_mean_squared_error(test_y, posterior.compute_output(test_rows.T)),
    }
