ANALYSES = get_study_settings("analyses", rows=None, trials=100, trial_rows=[300, 2000])


rule analyses_times:
    input:
        **add_sidecars(
            model=expand(
                rules.train.output.model, dataset="california_housing", seed=config["seeds"][0]
            ),
            rows=expand(
                rules.train.output.rows, dataset="california_housing", seed=config["seeds"][0]
            ),
        ),
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/analyses/times", "analyses/times.rst", "Analyses"
            ),
        ),
    log:
        "results/logs/analyses_times.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(),
    params:
        **get_job_params("stride_bench.studies.analyses.times", dict(rows=ANALYSES["rows"])),
    shell:
        JOB_COMMAND


rule analyses_known_answers:
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/analyses/known_answers", "analyses/known_answers.rst", "Analyses"
            ),
        ),
    log:
        "results/logs/analyses_known_answers.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(minutes=30),
    params:
        **get_job_params(
            "stride_bench.studies.analyses.known_answers",
            dict(trials=ANALYSES["trials"], rows=ANALYSES["trial_rows"]),
        ),
    shell:
        JOB_COMMAND


rule analyses:
    input:
        rules.analyses_times.output,
        rules.analyses_known_answers.output,
