import runpy
from pathlib import Path

from numpy.testing import assert_allclose

IMAGE_DIRECTORY = Path(__file__).parents[3] / "docs" / "images"


def test_tutorial_runs_and_its_claims_hold(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("STRIDE_MIRROR", str(mirror))
    variables = runpy.run_path(IMAGE_DIRECTORY / "draw.py")["draw"](tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        p.name for p in IMAGE_DIRECTORY.glob("*.png")
    }
    explainer, explanation, X = (variables[name] for name in ("explainer", "explanation", "X_test"))
    totals = explanation.attributions.sum(axis=1) + explanation.baseline
    assert_allclose(totals, variables["model"].decision_function(X), atol=1e-4)
    assert explainer.effect("delay_1")["effect"].diff().idxmax() >= 2
    limit = explainer.effect("limit")["effect"]
    assert limit.iloc[0] > 0 > limit.iloc[-1]
    assert not limit.is_monotonic_decreasing
    joint = explanation.select_components("delay_1:delay_2").squeeze()
    assert (joint[(X.delay_1 > 0) & (X.delay_2 > 0)] < 0).all()
    challenger = variables["both"]["challenger"].select_components("limit").squeeze()
    assert challenger.groupby(X["limit"]).first().diff().max() < 1e-6
