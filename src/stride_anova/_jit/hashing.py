"""Counter-based random numbers for compiled code: each depends on its key, not on call order."""

import numpy as np

from stride_anova._jit.decorators import jit


@jit
def hash_splitmix64(state: np.uint64) -> np.uint64:
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit
def draw_uniform(state: np.uint64) -> float:
    """Map the low 32 bits of `state` to a float in [0, 1)."""
    return float(state & np.uint64(0xFFFFFFFF)) / 2.0**32


@jit
def draw_integer(state: np.uint64, stop: int) -> int:
    """Map the high 32 bits of `state` to an integer in [0, `stop`)."""
    return int(((state >> np.uint64(32)) * np.uint64(stop)) >> np.uint64(32))
