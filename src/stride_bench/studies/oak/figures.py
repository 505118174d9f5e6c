"""The OAK notebook's two figures, from a fit with the defaults on its training rows."""

import matplotlib.pyplot as plt
import numpy as np

import stride_anova as sa
from stride_bench.datasets import load_dataset
from stride_bench.runner.job import Job
from stride_bench.studies.oak import notebook


def run(job: Job) -> None:
    X, y = load_dataset(job.input("data"))
    train, _ = notebook.split_rows(len(y))
    model = sa.OAKRegressor().fit(X.iloc[train], np.asarray(y)[train])
    sa.plots.sobol_by_order(model)
    plt.savefig(job.output("orders"), dpi=150)
    panels = sa.plots.main_effects(model, list(model.rank_main_effects().index[:3]))
    panels[0].set_ylabel("Main effect (mpg)")
    plt.savefig(job.output("effects"), dpi=150)
