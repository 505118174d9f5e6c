PIPELINES = get_study_settings(
    "pipelines",
    rows=[100, 10_000, 1_000_000],
    models={"xgboost": {}, "lightgbm": {}, "paper_forest": config["forest"]},
)


rule pipelines_times:
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/pipelines/times", "pipelines/times.rst", "Trees"
            ),
        ),
    log:
        "results/logs/pipelines_times.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=4000),
    params:
        **get_job_params("stride_bench.studies.pipelines.times", PIPELINES),
    shell:
        JOB_COMMAND


rule pipelines:
    input:
        rules.pipelines_times.output,
