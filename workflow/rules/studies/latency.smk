LATENCY = get_study_settings("latency", large_rows=100_000)


rule latency_measure:
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/latency/latency", "latency/latency.rst", "Waiting times"
            ),
        ),
    log:
        "results/logs/latency_measure.log",
    threads: 2
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=3000, minutes=20),
    params:
        **get_job_params(
            "stride_bench.studies.latency.measure",
            dict(large_rows=LATENCY["large_rows"]),
            plugins=["stride_anova.cli"],
        ),
    shell:
        JOB_COMMAND


rule latency:
    input:
        rules.latency_measure.output,
