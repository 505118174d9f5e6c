import gc
import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
gc.set_threshold(50_000)  # frequent collections slow numba's compilation


@pytest.fixture(scope="session")
def mirror():
    """Return the directory that holds offline copies of the real data sets."""
    directory = os.environ.get("STRIDE_MIRROR")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the real data: set STRIDE_MIRROR to a directory that holds it")
    return Path(directory).resolve()
