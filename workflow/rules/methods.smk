"""TreeSHAP and each custom method have one job per cell.

The rules `stride`, `package`, `reference` and `score` have one job for several seeds of a data set,
because their work on a typical cell takes less time than starting Python.
"""


rule treeshap:
    input:
        **add_sidecars(**TRAINED_FILES),
    output:
        result=f"{CELL}/treeshap.parquet",
    log:
        "results/logs/treeshap/{dataset}/{seed}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(**DATASET_RESOURCES),
    params:
        **get_method_params(lambda w: "treeshap"),
    shell:
        JOB_COMMAND


rule peer:
    """A custom method. Its digest decides whether an edit reruns it."""
    input:
        sources=lambda w: [
            ancient(os.path.relpath(entry))
            for entry in METHODS[w.method].entry_points
            if isinstance(entry, Path)
        ],
        **add_sidecars(**TRAINED_FILES),
    output:
        result=f"{CELL}/{{method}}.parquet",
    log:
        "results/logs/peer/{dataset}/{seed}/{method}.log",
    wildcard_constraints:
        method=match_any(CUSTOM_PEERS),
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(**DATASET_RESOURCES),
    params:
        **get_method_params(lambda w: w.method),
    shell:
        JOB_COMMAND


for suffix, datasets, seeds in partition_cells():
    trained_files = add_sidecars(
        model=get_batch_files(seeds, "forest.pickle"), rows=get_batch_files(seeds, "rows.parquet")
    )

    for prefix, methods in (("stride", VARIANTS), ("package", BUILT_IN_PEERS)):

        rule:
            name:
                f"{prefix}{suffix}"
            input:
                **trained_files,
            output:
                result=get_batch_files(seeds, "{method}.parquet"),
            log:
                f"results/logs/{prefix}{suffix}/{{dataset}}/{{method}}.log",
            wildcard_constraints:
                dataset=match_any(datasets),
                method=match_any(methods),
            conda:
                CONDA_ENV
            resources:
                **get_exclusive_resources(**get_batch_resources(seeds)),
            params:
                **get_method_params(lambda w: w.method, per_cell=True),
            shell:
                JOB_COMMAND

    rule:
        name:
            f"reference{suffix}"
        input:
            **trained_files,
        output:
            exact_values=get_batch_files(seeds, "reference.parquet"),
        log:
            f"results/logs/reference{suffix}/{{dataset}}.log",
        wildcard_constraints:
            dataset=match_any(datasets),
        conda:
            CONDA_ENV
        resources:
            **get_resources(**get_batch_resources(seeds)),
        params:
            **get_job_params("stride_bench.grid.reference", REFERENCE_SETTINGS, per_cell=True),
        shell:
            JOB_COMMAND

    rule:
        name:
            f"score{suffix}"
        input:
            rows=get_batch_files(seeds, "rows.parquet"),
            reference=get_batch_files(seeds, "reference.parquet"),
            results=get_batch_files(seeds, *(f"{name}.parquet" for name in METHODS)),
        output:
            scores=get_batch_files(seeds, "scores.parquet"),
        log:
            f"results/logs/score{suffix}/{{dataset}}.log",
        wildcard_constraints:
            dataset=match_any(datasets),
        conda:
            CONDA_ENV
        resources:
            **get_resources(**get_batch_resources(seeds)),
        params:
            **get_job_params(
                "stride_bench.grid.score",
                dict(methods={name: [m.kind, m.package] for name, m in METHODS.items()}),
                per_cell=True,
            ),
        shell:
            JOB_COMMAND
