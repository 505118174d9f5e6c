"""The samplers of shap and shapiq, and their errors at several budgets."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import shap
import shapiq

from stride_bench.runner.job import Job
from stride_bench.studies.models.cost.case import BenchmarkCase, estimate_attribution_error

# Takes the model, a background, the rows to explain, coalitions for each row, and a seed.
Peer = Callable[[BenchmarkCase, np.ndarray, np.ndarray, int, int], np.ndarray]


def run_shap_permutation(
    model: BenchmarkCase, background: np.ndarray, rows: np.ndarray, coalition_count: int, seed: int
) -> np.ndarray:
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.PermutationExplainer(model, masker, seed=seed)
    # A permutation and its reverse take 2 x features + 1 coalitions, and only whole pairs are run.
    pairs = coalition_count // (2 * rows.shape[1])
    return explainer(rows, max_evals=coalition_count + pairs, silent=True).values


def run_shap_kernel(
    model: BenchmarkCase, background: np.ndarray, rows: np.ndarray, coalition_count: int, seed: int
) -> np.ndarray:
    np.random.seed(seed)  # noqa: NPY002 (KernelExplainer takes no seed)
    explainer = shap.KernelExplainer(model, background)
    return explainer.shap_values(rows, nsamples=coalition_count, l1_reg=False, silent=True)


def run_shapiq_kernel(
    model: BenchmarkCase, background: np.ndarray, rows: np.ndarray, coalition_count: int, seed: int
) -> np.ndarray:
    """All coalitions go to the model in one call, which is faster than shapiq's own imputer."""
    feature_count = rows.shape[1]

    def explain_row(row: np.ndarray) -> list[float]:
        def evaluate_game(coalitions: np.ndarray) -> np.ndarray:
            imputed_rows = np.where(np.atleast_2d(coalitions)[:, None], row, background)
            return (
                model(imputed_rows.reshape(-1, feature_count))
                .reshape(-1, len(background))
                .mean(axis=1)
            )

        approximator = shapiq.KernelSHAP(feature_count, pairing_trick=True, random_state=seed)
        values = approximator.approximate(min(coalition_count, 2**feature_count), evaluate_game)
        return [values[(feature,)] for feature in range(feature_count)]

    return np.array([explain_row(row) for row in rows])


PEERS: dict[str, Peer] = {
    "shap Permutation": run_shap_permutation,
    "shap Kernel": run_shap_kernel,
    "shapiq KernelSHAP": run_shapiq_kernel,
}


def compute_peer_values(
    name: str, case: BenchmarkCase, rows: np.ndarray, per_feature: int, budget: int, seed: int
) -> np.ndarray:
    """Use `per_feature` coalitions per feature, and as many background rows as `budget` allows.

    The background is a Latin hypercube of the marginals. Real rows would estimate other values, and
    random draws would be noisier.
    """
    coalition_count = per_feature * rows.shape[1]
    sample_count = max(2, budget // coalition_count)
    background = case.sample_latin_hypercube(sample_count, np.random.default_rng(seed))
    return PEERS[name](case, background, rows, coalition_count, seed)


def run(job: Job) -> None:
    case, references = BenchmarkCase.from_file(job.input("case")), np.load(job.input("references"))
    rows, records = case.test[: references.shape[1]], []
    for name in PEERS:
        for per_feature, budget in job.settings["budgets"]:
            case.model_rows = 0
            # Each row has a separate background, so that no single draw determines the error.
            values = [
                compute_peer_values(name, case, row[None], per_feature, budget, seed)
                for seed, row in enumerate(rows)
            ]
            records.append(
                {
                    "method": name,
                    "per_feature": per_feature,
                    "budget": budget,
                    "model_rows": case.model_rows / len(rows),
                    "error": estimate_attribution_error(np.vstack(values), references),
                }
            )
    pd.DataFrame(records).to_parquet(job.output("errors"), index=False)
