"""The validated configuration, and the files and settings that follow from it."""

import json
import os
import re
import sys
from pathlib import Path

import yaml

ROOT = Path(workflow.basedir)
sys.path.insert(0, str(ROOT / "src"))

from stride_bench.grid.methods import (
    STRIDE_VARIANTS,
    get_reference_settings,
    resolve_methods,
    resolve_model,
)
from stride_bench.grid.settings import check_names, resolve_datasets, validate_config

CATALOG = yaml.safe_load((ROOT / "workflow/catalog.yaml").read_text())
STUDIES = sorted(path.stem for path in ROOT.glob("workflow/rules/studies/*.smk"))
validate_config(config, ROOT / "workflow/schemas/config.schema.yaml")
check_names("studies", config["studies"], STUDIES)
check_names("study_settings", config["study_settings"], STUDIES)
DATASETS = resolve_datasets(config, CATALOG)

MODEL = resolve_model(config)
METHODS = resolve_methods(config)
check_names("most_rows", config["most_rows"], METHODS)
VARIANTS = [name for name, method in METHODS.items() if method.kind == "stride"]
PEERS = [name for name in METHODS if name not in (*VARIANTS, "treeshap")]
CUSTOM_PEERS = [name for name in PEERS if METHODS[name].kind == "own"]
BUILT_IN_PEERS = [name for name in PEERS if name not in CUSTOM_PEERS]
GRIDS = {
    "grid": {
        "datasets": list(dict.fromkeys([*config["datasets"], *config["own_datasets"]])),
        "seeds": config["seeds"],
    },
    "quick": config["quick"],
}
TABLES = ["headline", "table1", "table3", "paper", "peers"]
PLOTS = ["speedup", "error", "fidelity", "spearman"]
CELL = "results/cells/{dataset}/{seed}"
TRAINED_FILES = {"model": f"{CELL}/forest.pickle", "rows": f"{CELL}/rows.parquet"}
TRAINING_SETTINGS = {"model": MODEL.name, "options": MODEL.options}
REFERENCE_SETTINGS = get_reference_settings(config, METHODS)


def match_any(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    dataset="[^/]+",
    seed=r"\d+",
    grid=match_any(GRIDS),


def get_dataset_field(key):
    return lambda wildcards: DATASETS[wildcards.dataset][key]


DATASET_RESOURCES = {
    "mem_mb": get_dataset_field("memory_mb"),
    "minutes": get_dataset_field("minutes"),
}


def partition_cells():
    """Split the cells into disjoint batches: (suffix of the rule's name, data sets, seeds).

    A batch job covers several seeds of one data set. A rule's outputs are fixed, so the data sets
    of `quick` need separate rules for its seeds and for the grid's remaining seeds.
    """
    grid_seeds, quick_seeds = set(config["seeds"]), set(config["quick"]["seeds"])
    quick_datasets = config["quick"]["datasets"]
    batches = [
        ("", [name for name in DATASETS if name not in quick_datasets], grid_seeds),
        ("_quick", quick_datasets, quick_seeds & grid_seeds),
        ("_remaining", quick_datasets, grid_seeds - quick_seeds),
        ("_quick_only", quick_datasets, quick_seeds - grid_seeds),
    ]
    return [(suffix, datasets, sorted(seeds)) for suffix, datasets, seeds in batches if seeds]


def get_batch_files(seeds, *names):
    return [f"results/cells/{{dataset}}/{seed}/{name}" for seed in seeds for name in names]


def get_batch_resources(seeds):
    minutes = lambda wildcards: len(seeds) * DATASETS[wildcards.dataset]["minutes"]
    return DATASET_RESOURCES | {"minutes": minutes}


def get_method_settings(name):
    method, max_rows = METHODS[name], config["most_rows"].get(name)
    return {"adapter": method.adapter, "options": method.options, "most_rows": max_rows}


def get_method_params(get_name, per_cell=False):
    """Return the params of a job that times the method named by `get_name(wildcards)`."""
    return get_job_params(
        "stride_bench.grid.explain",
        lambda w: get_method_settings(get_name(w)),
        plugins=lambda w: [*METHODS[get_name(w)].entry_points, f"stride_bench.models.{MODEL.name}"],
        excluded_sources=lambda w: METHODS[get_name(w)].excluded_sources,
        per_cell=per_cell,
    )


def get_cell_files(grid, *names):
    datasets, seeds = GRIDS[grid]["datasets"], GRIDS[grid]["seeds"]
    return expand(f"{CELL}/{{name}}", dataset=datasets, seed=seeds, name=names)


def get_lineage_files(grid):
    """Return every result that the cells' scores derive from."""
    datasets = GRIDS[grid]["datasets"]
    return [
        *(f"results/downloads/{file}" for name in datasets for file in DATASETS[name]["files"]),
        *expand("results/data/{dataset}.parquet", dataset=datasets),
        *get_cell_files(grid, "forest.pickle", "rows.parquet", "reference.parquet"),
        *get_cell_files(grid, *(f"{name}.parquet" for name in METHODS)),
    ]


def get_intermediate_files(grid):
    """A target lists these as inputs, so that Snakemake remakes one that was deleted."""
    return [*get_cell_files(grid, "scores.parquet"), *get_lineage_files(grid)]


def get_summary_files(grid):
    return expand([*rules.aggregate.output, *rules.tables.output, *rules.plots.output], grid=grid)


def get_aggregate_settings(wildcards):
    """`input_settings` maps a file pattern to the settings that those results must have."""
    datasets = GRIDS[wildcards.grid]["datasets"]
    sources = {name: DATASETS[name]["settings"] for name in datasets}
    return {
        "labels": {name: DATASETS[name]["label"] for name in datasets},
        "seeds": GRIDS[wildcards.grid]["seeds"],
        "methods": list(METHODS),
        "input_settings": {
            **{f"results/data/{name}.parquet": {"source": sources[name]} for name in datasets},
            "results/cells/*/*/rows.parquet": TRAINING_SETTINGS,
            "results/cells/*/*/reference.parquet": REFERENCE_SETTINGS,
            **{f"results/cells/*/*/{name}.parquet": get_method_settings(name) for name in METHODS},
        },
    }


def get_download_options(wildcards, input):
    """Snakemake does not track a param that takes `input`, so a new mirror reruns nothing."""
    labels = [entry["label"] for entry in DATASETS.values() if wildcards.file in entry["files"]]
    return json.dumps(
        {
            **config["download"],
            **CATALOG["files"][wildcards.file],
            "mirror": config["mirror"] or os.getenv("STRIDE_MIRROR"),
            "needed_by": " and ".join(labels),
        }
    )


def has_download_failed(file):
    log = Path(rules.download.log[0].format(file=file))
    return log.exists() and not Path(rules.download.output.file.format(file=file)).exists()


def get_study_settings(name, **defaults):
    """Return a study's defaults, overridden by `study_settings.<name>` in the configuration."""
    overrides = config["study_settings"].get(name, {})
    check_names(f"study_settings.{name}", overrides, defaults)
    return defaults | overrides


def get_study_files(names):
    """A study's results are the inputs of the rule that has its name."""
    return [str(file) for name in names for file in getattr(rules, name).input]


def list_studies_to_publish():
    """Return the studies of the default target, and any other that has been run."""
    return [
        name
        for name in STUDIES
        if name in config["studies"] or all(Path(file).exists() for file in get_study_files([name]))
    ]
