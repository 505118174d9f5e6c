"""Validate the configuration, and resolve the data sets that it names."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from stride_bench.runner.hashing import hash_file

Settings = dict[str, Any]
_DEFAULT_RESOURCES = {"memory_mb": 800, "minutes": 10}


class ConfigError(ValueError):
    """The configuration is invalid. The message names the key."""


def validate_config(config: Settings, schema_path: Path) -> None:
    """Add defaults to `config`, restore the types that `--config` turns into text, and validate."""
    schema = yaml.safe_load(schema_path.read_text())
    for key, definition in schema["properties"].items():
        if "default" in definition:
            config.setdefault(key, definition["default"])
    for key in ("seeds", "forest", "booster", "variants", "download", "study_settings"):
        config[key] = _parse_strings(config[key])
    for key in ("variants", "own_methods", "own_datasets", "booster"):
        config[key] = config[key] or {}  # YAML reads a key with nothing under it as null
    if isinstance(config["quick"], dict):
        config["quick"]["seeds"] = _parse_strings(config["quick"]["seeds"])
    validator = jsonschema.Draft202012Validator(schema)
    if errors := [
        f"{'.'.join(map(str, error.absolute_path)) or 'configuration'}: {error.message}"
        for error in validator.iter_errors(config)
    ]:
        raise ConfigError("\n".join(errors))


def _parse_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _parse_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_strings(item) for item in value]
    return yaml.safe_load(value) if isinstance(value, str) else value


def check_names(key: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    if unknown := [name for name in names if name not in valid_names]:
        raise ConfigError(f"{key}: unknown {unknown}; choose from {sorted(valid_names)}")


def resolve_datasets(config: Settings, catalog: Settings) -> dict[str, Settings]:
    """Return each data set with its loader, input files and the settings of `prepare`."""
    datasets = {}
    for name, entry in catalog["datasets"].items():
        datasets[name] = {
            "loader": name,
            **_DEFAULT_RESOURCES,
            **entry,
            "paths": [f"results/downloads/{file}" for file in entry["files"]],
            "settings": {"sha256": [catalog["files"][file]["sha256"] for file in entry["files"]]},
        }
    for name, entry in config["own_datasets"].items():
        if name in datasets:
            raise ConfigError(f"own_datasets.{name}: a built-in data set has this name")
        path = Path(entry["path"]).expanduser()
        if not path.is_file():
            raise ConfigError(f"own_datasets.{name}.path: there is no file {path}")
        datasets[name] = {
            "label": name,
            **_DEFAULT_RESOURCES,
            **entry,
            "loader": "custom",
            "files": [],
            "paths": [str(path)],
            "settings": {
                "sha256": [hash_file(path)],
                "target": entry["target"],
                "task": entry["task"],
                "positive": entry.get("positive"),
                "drop": entry.get("drop", []),
            },
        }
    check_names("datasets", config["datasets"], datasets)
    check_names("quick.datasets", config["quick"]["datasets"], datasets)
    if not config["datasets"] and not config["own_datasets"]:
        raise ConfigError("datasets: name at least one, here or under own_datasets")
    return datasets
