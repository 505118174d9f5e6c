REVIEW = get_study_settings("review", rows=10_000)


rule review_times:
    input:
        data="results/data/credit_default.parquet",
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/review/times", "review/times.rst", "Model review"
            ),
        ),
    log:
        "results/logs/review_times.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(),
    params:
        **get_job_params("stride_bench.studies.review.times", dict(rows=REVIEW["rows"])),
    shell:
        JOB_COMMAND


rule review:
    input:
        rules.review_times.output,
