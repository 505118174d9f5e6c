"""An explainer of your own: how much the output drops when one feature is drawn at random."""

import numpy as np

from stride_bench.models import output


def explain(model, rows, *, seed, draws=10):
    rng = np.random.default_rng(seed)
    copies = rows.loc[rows.index.repeat(draws)]
    others = [
        output(model, copies.assign(**{name: rng.choice(rows[name], len(copies))}))
        for name in rows.columns
    ]
    means = np.reshape(others, (rows.shape[1], len(rows), draws)).mean(axis=2)
    return (output(model, rows) - means).T
