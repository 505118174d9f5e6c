"""The paper's Figure 1 and surgery result on California Housing."""

CALIFORNIA = get_study_settings("california", seeds=config["seeds"], shift_sd=1.0)
PAPER_OPTIONS = {k: v for k, v in STRIDE_VARIANTS["stride_paper"].items() if k != "complete"}


rule california_measure:
    input:
        **add_sidecars(
            model="results/cells/california_housing/{seed}/forest.pickle",
            rows="results/cells/california_housing/{seed}/rows.parquet",
        ),
    output:
        measured="results/studies/california/{seed}/measured.parquet",
    log:
        "results/logs/california_measure/{seed}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.california.measure",
            dict(
                variants=[["defaults", {}], ["paper's settings", PAPER_OPTIONS]],
                shift_sd=CALIFORNIA["shift_sd"],
            ),
        ),
    shell:
        JOB_COMMAND


rule california_claims:
    input:
        seeds=expand(rules.california_measure.output, seed=CALIFORNIA["seeds"]),
    output:
        **add_sidecars(
            measured="results/studies/california/measured.parquet",
            claims=get_table_files(
                "results/studies/california/claims", "california/claims.rst", "California Housing"
            ),
        ),
    log:
        "results/logs/california_claims.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.california.claims",
            dict(shift_sd=CALIFORNIA["shift_sd"]),
        ),
    shell:
        JOB_COMMAND


rule california_plots:
    input:
        measured=rules.california_claims.output.measured,
    output:
        **add_sidecars(
            figure1=add_to_report(
                "results/studies/california/figure1.png",
                "california/figure.rst",
                "California Housing",
            ),
            surgery=add_to_report(
                "results/studies/california/surgery.png",
                "california/surgery.rst",
                "California Housing",
            ),
        ),
    log:
        "results/logs/california_plots.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.california.plots",
            dict(shift_sd=CALIFORNIA["shift_sd"]),
        ),
    shell:
        JOB_COMMAND


rule california:
    input:
        rules.california_claims.output,
        rules.california_plots.output,
