"""The sizes of each stage of a fit, and the accuracy at which no further stage runs."""

from dataclasses import dataclass, replace
from typing import Any

MAX_ARRAY_ELEMENTS = 1 << 24  # of any array of shape (n_features, n_samples)
MIN_SCREENING_SAMPLES, MIN_SAMPLES_PER_FEATURE = 400, 16
# With probes=0 there is one stage, which is larger than the usual first one.
REAL_ROWS_WITHOUT_PROBES, FACTORS_WITHOUT_PROBES = 6000, 96


@dataclass(frozen=True, kw_only=True)
class StageConfig:
    real_rows: int  # in the regression
    synthetic_samples: int  # in the regression; the option `probes`
    curve_evaluations: int  # for all ICE curves
    min_curves: int  # for each feature, even if that exceeds `curve_evaluations`
    max_knots: int  # for the most important feature
    max_rank: int  # the basis functions of one feature
    min_variance: float  # of a basis function, relative to the output's
    main_terms: int
    interaction_terms: int
    factors: int  # the basis functions that may appear in interactions
    selection_rounds: int  # for interaction terms
    target_r2: float  # the validation R² at which this stage is the last
    piecewise_target_r2: float  # the same for piecewise constant models, which gain less by stages

    @property
    def cost(self) -> int:
        """The number of multiplications for one output's Gram matrix."""
        n_terms = self.main_terms + self.interaction_terms
        return (self.real_rows + self.synthetic_samples) * n_terms**2

    def allocate_budget(self, budget: int, n_features: int, n_existing: int) -> tuple[int, int]:
        """Return how many new synthetic and screening samples fit in `budget` and in memory.

        `budget` counts model evaluations, and `n_existing` synthetic samples are already evaluated.
        """
        n_new = max(min(self.synthetic_samples, MAX_ARRAY_ELEMENTS // n_features) - n_existing, 0)
        n_screening = max(MIN_SCREENING_SAMPLES, MIN_SAMPLES_PER_FEATURE * n_features)
        n_curve = max(self.curve_evaluations, MIN_SAMPLES_PER_FEATURE * n_features)
        # New samples count twice, to reserve evaluations for validation and rarely used features.
        fraction = min(1.0, budget / (2 * n_new + n_screening + n_curve))
        return int(fraction * n_new), int(fraction * n_screening)


# One column for each stage. A better fit saves evaluations in residual sampling. The last stage
# takes seconds, so few fits reach it.
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "real_rows":           (500,   2000, 3000,  6000,  16000),
    "synthetic_samples":   (800,   4000, 7000,  14000, 40000),
    "curve_evaluations":   (500,   6000, 12000, 24000, 48000),
    "min_curves":          (4,     6,    8,     12,    24),
    "max_knots":           (32,    48,   56,    64,    64),
    "max_rank":            (6,     10,   10,    12,    12),
    "min_variance":        (2e-5,  2e-6, 1e-6,  2e-7,  2e-7),
    "main_terms":          (40,    100,  150,   250,   400),
    "interaction_terms":   (120,   360,  600,   1000,  2400),
    "factors":             (32,    64,   96,    128,   200),
    "selection_rounds":    (3,     3,    3,     4,     5),
    "target_r2":           (0.995, 0.98, 0.98,  0.9,   0),
    "piecewise_target_r2": (0.9,   0.9,  0.88,  0.85,  0),
}  # fmt: skip
STAGES = [StageConfig(**{name: row[k] for name, row in _SETTINGS.items()}) for k in range(5)]
# Each output has its own regression, so a model with many outputs stops at an earlier stage.
MAX_TOTAL_COST = 2 * STAGES[-1].cost


def select_stages(probes: int | str) -> list[StageConfig]:
    """Return the stages that a fit may run: all for "auto", else one with `probes` samples."""
    if probes == "auto":
        return STAGES
    stage = [STAGES[0], *(stage for stage in STAGES if stage.synthetic_samples <= int(probes))][-1]
    if probes == 0:
        stage = replace(stage, real_rows=REAL_ROWS_WITHOUT_PROBES, factors=FACTORS_WITHOUT_PROBES)
    return [replace(stage, synthetic_samples=int(probes))]
