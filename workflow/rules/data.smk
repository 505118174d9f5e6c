import atexit


rule download:
    output:
        **add_sidecars(file="results/downloads/{file}"),
    log:
        "results/logs/download/{file}.log",
    wildcard_constraints:
        file=match_any(CATALOG["files"]),
    localrule: True
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=300, minutes=60),
    params:
        options=get_download_options,
        **get_job_params(
            "stride_bench.datasets.download",
            dict(sha256=lambda w: CATALOG["files"][w.file]["sha256"]),
        ),
    shell:
        f"STRIDE_DOWNLOAD={{params.options:q}} {RUNNER} 2>&1 | tee {{log:q}} >&2"


rule prepare:
    input:
        unpack(lambda w: add_sidecars(files=DATASETS[w.dataset]["paths"])),
    output:
        data="results/data/{dataset}.parquet",
    log:
        "results/logs/prepare/{dataset}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(**DATASET_RESOURCES),
    params:
        **get_job_params(
            lambda w: f"stride_bench.datasets.{DATASETS[w.dataset]['loader']}",
            dict(source=get_dataset_field("settings")),
        ),
    shell:
        JOB_COMMAND


rule train:
    input:
        data=rules.prepare.output.data,
    output:
        **add_sidecars(**TRAINED_FILES),
    log:
        "results/logs/train/{dataset}/{seed}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(**DATASET_RESOURCES),
    params:
        **get_job_params(
            "stride_bench.grid.train",
            dict(task=get_dataset_field("task"), **TRAINING_SETTINGS),
            plugins=[f"stride_bench.models.{MODEL.name}"],
        ),
    shell:
        JOB_COMMAND


onerror:
    grid = "quick" if "quick" in workflow.dag_settings.targets else "grid"
    names = config["datasets"] if grid == "grid" else GRIDS[grid]["datasets"]
    failed = [name for name in names if any(map(has_download_failed, DATASETS[name]["files"]))]
    if failed and len(failed) < len(GRIDS[grid]["datasets"]):
        remaining = {"datasets": [name for name in names if name not in failed]}
        overrides = remaining if grid == "grid" else {"quick": config["quick"] | remaining}
        command = format_command(workflow, [grid], overrides)
        message = f"{', '.join(failed)} could not be downloaded. To make the tables without:"
        # Print at exit, after Snakemake's own error summary.
        atexit.register(print, f"{message}\n  {command}", file=sys.stderr)
