import pytest

from stride_anova.oak import estimator


@pytest.fixture
def small_sample_limit(monkeypatch):
    """Fit the kernel's parameters on fewer rows, so that tests on large tables are fast."""
    monkeypatch.setattr(estimator, "_MAX_SAMPLE_ROWS", 700)
