import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from stride_bench.grid import methods as methods_module
from stride_bench.grid.adapters import reject_untracked_imports, validate_result
from stride_bench.grid.methods import resolve_methods, resolve_model
from stride_bench.grid.settings import ConfigError

CONFIG = yaml.safe_load((Path(__file__).parents[3] / "config.yaml").read_text())


def test_lists_give_a_variant_for_each_combination():
    variants = {"a": {"max_order": [1, 2], "kernel": ["rbf", "poly"], "probes": 0}}
    methods = resolve_methods(CONFIG | {"methods": [], "variants": variants})
    assert len(methods) == 5
    options = methods["a-max_order=2-kernel=rbf"].options
    assert options == {"max_order": 2, "kernel": "rbf", "probes": 0}


def test_booster_adds_native_and_grown_forest_has_no_max_depth():
    assert "native" in resolve_methods(CONFIG | {"model": "xgboost"})
    grown = resolve_model(CONFIG | {"model": "grown_forest"})
    assert grown == ("forest", {"n_estimators": 200, "max_depth": None})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"methods": ["strid"]}, "unknown ..strid"),
        ({"methods": ["treeshap"]}, "at least one"),
        ({"methods": ["native"]}, "remove native"),
        ({"variants": {"a": {"max_oder": 2}}}, "variants.a: unknown ..max_oder"),
        ({"variants": {"a": {"scale": "log-odds"}}}, "unknown ..scale"),
        ({"variants": {"a": {"max_order": []}}}, "the list is empty"),
        ({"variants": {"rows": {}}}, "rows is already in use"),
        ({"own_methods": {"a": {"path": "nothing.py"}}}, "no file nothing.py"),
    ],
)
def test_invalid_method_raises_with_the_cause(changes, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve_methods(CONFIG | changes)


def test_peer_that_needs_a_newer_release_is_rejected(monkeypatch):
    config = CONFIG | {"methods": ["treeshap_experimental"]}
    monkeypatch.setattr(methods_module, "get_version", lambda package: "0.55.0")
    assert resolve_methods(config)["treeshap_experimental"].options == {"enable_experimental": True}
    monkeypatch.setattr(methods_module, "get_version", lambda package: "0.51.0")
    with pytest.raises(ConfigError, match=r"needs shap 0\.55 or later"):
        resolve_methods(config)


def test_adapter_result_is_validated():
    rows = pd.DataFrame({"a": [1.0], "b": [2.0]})
    assert validate_result(rows[["b", "a"]], rows).attributions.tolist() == [[1, 2]]
    for result, cause in ((np.ones((1, 2, 2)), "shape"), ([[1, np.nan]], "NaN")):
        with pytest.raises(SystemExit, match=cause):
            validate_result(result, rows)


def test_untracked_import_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "untracked.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "modules", {"untracked": __import__("untracked")})
    reject_untracked_imports([tmp_path.resolve() / "untracked.py"])
    with pytest.raises(SystemExit, match="depends_on"):
        reject_untracked_imports([])
