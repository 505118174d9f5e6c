rule aggregate:
    """Its `lineage` inputs are validated, so that no invalid result reaches a table."""
    input:
        unpack(
            lambda w: add_sidecars(
                scores=get_cell_files(w.grid, "scores.parquet"), lineage=get_lineage_files(w.grid)
            )
        ),
    output:
        scores="results/{grid}/scores.parquet",
    log:
        "results/logs/aggregate/{grid}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.grid.aggregate",
            get_aggregate_settings,
            expected_settings=lambda w: get_aggregate_settings(w)["input_settings"],
        ),
    shell:
        JOB_COMMAND


rule tables:
    input:
        scores=rules.aggregate.output.scores,
    output:
        **add_sidecars(
            **{
                name: get_table_files(f"results/{{grid}}/{name}", f"{name}.rst", "Benchmark tables")
                for name in TABLES
            }
        ),
    log:
        "results/logs/tables/{grid}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.grid.tables",
            expected_settings=lambda w: {"scores.parquet": get_aggregate_settings(w)},
        ),
    shell:
        JOB_COMMAND


rule plots:
    input:
        scores=rules.aggregate.output.scores,
    output:
        **add_sidecars(
            **{
                name: [
                    add_to_report(f"results/{{grid}}/{name}.png", f"{name}.rst", "Benchmark plots"),
                    f"results/{{grid}}/{name}.pdf",
                ]
                for name in PLOTS
            }
        ),
    log:
        "results/logs/plots/{grid}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.grid.plots",
            expected_settings=lambda w: {"scores.parquet": get_aggregate_settings(w)},
        ),
    shell:
        JOB_COMMAND
