"""Build the Snakemake command that an error message tells the user to run."""

import json
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def format_command(workflow: Any, targets: Iterable[str], overrides: Mapping[str, Any]) -> str:
    """Return a command for `targets` with the configuration of `workflow`, plus `overrides`."""
    words = [Path(sys.executable).with_name("snakemake"), *targets]
    words += ["--cores", workflow.resource_settings.cores or 1]
    if Path(workflow.basedir) != Path.cwd():
        words += ["--snakefile", workflow.main_snakefile, "--directory", Path.cwd()]
    if methods := workflow.deployment_settings.deployment_method:
        words += ["--sdm", *(method.item_to_choice() for method in methods)]
    if config_files := workflow.config_settings.configfiles:
        words += ["--configfile", *config_files]
    if config := {**workflow.config_settings.config, **overrides}:
        words += ["--config", *(f"{key}={_format_value(value)}" for key, value in config.items())]
    return shlex.join(map(str, words))


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
