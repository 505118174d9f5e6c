import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from stride_bench.datasets import load_dataset
from stride_bench.grid.settings import ConfigError, resolve_datasets, validate_config
from stride_bench.runner.hashing import hash_file
from stride_bench.runner.job import Job

ROOT = Path(__file__).resolve().parents[3]
CATALOG = yaml.safe_load((ROOT / "workflow/catalog.yaml").read_text())


def run_loader(loader, files, directory, **source):
    settings = {"source": {"sha256": [hash_file(file) for file in files], **source}}
    output = directory / "prepared.parquet"
    import_module(f"stride_bench.datasets.{loader}").run(
        Job(settings, {"files": files}, {"data": [output]})
    )
    return load_dataset(output)


@pytest.mark.parametrize(
    ("name", "shape", "target_mean"),
    [
        ("german_credit", (1000, 61), 0.3),
        ("credit_default", (30000, 23), 6636 / 30000),
        ("online_shoppers", (12330, 28), 1908 / 12330),
        ("heart_disease", (297, 13), 137 / 297),
        ("california_housing", (20640, 8), 2.0686),
        ("abalone", (4177, 10), 9.9337),
        ("wine_red", (1599, 11), 5.636),
        ("wine_red_and_white", (6497, 11), 5.8184),
        ("auto_mpg", (392, 7), 23.446),
        ("year_prediction_subset", (7000, 90), 1998.4),
    ],
)
def test_real_files_load(mirror, tmp_path, name, shape, target_mean):
    entry = CATALOG["datasets"][name]
    pinned = [CATALOG["files"][file]["sha256"] for file in entry["files"]]
    files = [mirror / file for file in entry["files"]]
    features, target = run_loader(entry.get("loader", name), files, tmp_path, sha256=pinned)
    assert features.shape == shape
    assert features.notna().all(axis=None)
    assert target.mean() == pytest.approx(target_mean, rel=2e-4)


def test_full_year_prediction_layout_loads(tmp_path):
    values = np.random.default_rng(0).normal(0, 50, (5, 90)).round(5)
    lines = [",".join([str(2001 + i), *(f"{v:.5f}" for v in row)]) for i, row in enumerate(values)]
    path = tmp_path / "YearPredictionMSD.txt.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("YearPredictionMSD.txt", "\n".join(lines) + "\n")
    features, target = run_loader("year_prediction", [path], tmp_path)
    np.testing.assert_allclose(features, values)
    assert target.tolist() == [2001, 2002, 2003, 2004, 2005]


def run_custom_loader(directory, **changes):
    row_numbers = np.arange(300)
    data = pd.DataFrame(
        {"id": [f"row {i}" for i in row_numbers], "y": np.array(list("abc"))[row_numbers % 3]}
    )
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(row_numbers, "D")
    data["incomplete"] = pd.array(np.where(row_numbers % 7, row_numbers, None), "Int64")
    data.to_parquet(directory / "custom.parquet")
    source = {"target": "y", "task": "classification", "positive": "b", "drop": ["id"]} | changes
    return run_loader("custom", [directory / "custom.parquet"], directory, **source)


def test_custom_data_keep_dates_and_missing_values(tmp_path):
    features, target = run_custom_loader(tmp_path)
    assert features["day"][1] == 86400
    assert features["incomplete"].isna().sum() == 43
    assert target[:3].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"target": "z"}, "no column 'z'"),
        ({"drop": ["key"]}, "key"),
        ({"drop": []}, "'id' has 300 values"),
        ({"positive": None}, "`positive` must name"),
        ({"task": "regression"}, "not numeric"),
        ({"target": "incomplete", "task": "regression"}, "missing in 43 rows"),
    ],
)
def test_invalid_custom_data_raise_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        run_custom_loader(tmp_path, **changes)


def load_config(**changes):
    config = yaml.safe_load((ROOT / "config.yaml").read_text()) | changes
    validate_config(config, ROOT / "workflow/schemas/config.schema.yaml")
    resolve_datasets(config, CATALOG)
    return config


def test_seeds_from_the_command_line_become_numbers():
    assert load_config(seeds=["1", "2"])["seeds"] == [1, 2]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sedes": [1]}, "'sedes' was unexpected"),
        ({"seeds": [1, 1]}, "seeds: .* non-unique"),
        ({"forest": {"n_estimator": 5}}, "'n_estimator' was unexpected"),
        ({"datasets": ["abalon"]}, "unknown \\['abalon'\\]"),
        ({"datasets": []}, "at least one"),
        ({"own_datasets": {"a": {"path": "a.csv", "target": "y"}}}, "'task' is a required"),
        ({"own_datasets": {"a": {"path": "a", "target": "y", "task": "regression"}}}, "no file a"),
    ],
)
def test_invalid_configuration_raises_with_the_cause(changes, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(**changes)
