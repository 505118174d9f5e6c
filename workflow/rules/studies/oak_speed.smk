"""GPJax is timed too if the environment variable GPJAX_PYTHON names a Python that has it."""

OAK_SPEED = get_study_settings(
    "oak_speed",
    rounds=3,
    seed=7,
    # noise=None selects binary classification.
    cases={
        "friedman_10": dict(function="Friedman", rows=2_000, features=10, noise=1),
        "friedman_30": dict(function="Friedman", rows=2_000, features=30, noise=1),
        "friedman_100": dict(function="Friedman", rows=2_000, features=100, noise=1),
        "ring_10": dict(function="Ring", rows=2_000, features=10, noise=0.5),
        "ring_100": dict(function="Ring", rows=2_000, features=100, noise=0.5),
        "friedman_long": dict(function="Friedman", rows=100_000, features=10, noise=1),
        "ring_long": dict(function="Ring", rows=100_000, features=10, noise=0.1),
        "ring_few_inducing": dict(function="Ring", rows=20_000, features=8, noise=0.1, n_inducing=300),
        "ring_classes": dict(function="Ring", rows=20_000, features=10, noise=None),
    },
)


rule oak_speed_notebook:
    input:
        data="results/data/auto_mpg.parquet",
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/oak_speed/notebook", "oak_speed/notebook.rst", "OAK"
            ),
        ),
    log:
        "results/logs/oak_speed_notebook.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=3000),
    params:
        **get_job_params(
            "stride_bench.studies.oak_speed.notebook",
            dict(rounds=OAK_SPEED["rounds"], with_gpjax="GPJAX_PYTHON" in os.environ),
        ),
    shell:
        JOB_COMMAND


rule oak_speed_synthetic:
    output:
        measured="results/studies/oak_speed/measured/{case}.parquet",
    log:
        "results/logs/oak_speed_synthetic/{case}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=1200),
    params:
        **get_job_params(
            "stride_bench.studies.oak_speed.synthetic",
            dict(options=lambda w: OAK_SPEED["cases"][w.case], seed=OAK_SPEED["seed"]),
        ),
    shell:
        JOB_COMMAND


rule oak_speed_sizes:
    input:
        measured=expand(rules.oak_speed_synthetic.output, case=OAK_SPEED["cases"]),
    output:
        **add_sidecars(
            table=get_table_files("results/studies/oak_speed/sizes", "oak_speed/sizes.rst", "OAK"),
        ),
    log:
        "results/logs/oak_speed_sizes.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params("stride_bench.studies.oak_speed.sizes"),
    shell:
        JOB_COMMAND


rule oak_speed:
    input:
        rules.oak_speed_notebook.output,
        rules.oak_speed_sizes.output,
