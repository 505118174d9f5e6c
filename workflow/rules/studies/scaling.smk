"""Time and peak memory against rows, features and order, on synthetic data."""

SCALING = get_study_settings(
    "scaling",
    rows=[100, 1_000, 10_000, 100_000, 1_000_000],
    features=[10, 30, 90, 300, 1_000],
    orders=[1, 2, 3, 4, 5],
    base={"rows": 1_000, "features": 90, "order": 3},
    peers=["treeshap", "woodelf"],
    cap_seconds=40,
)
SCALING_SIZES = {"rows": SCALING["rows"], "features": SCALING["features"], "order": SCALING["orders"]}
SCALING_FORESTS = "results/studies/scaling/forests.pickle"


rule scaling_train:
    output:
        **add_sidecars(forests=SCALING_FORESTS),
    log:
        "results/logs/scaling_train.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.scaling.train",
            dict(
                features=sorted({*SCALING["features"], SCALING["base"]["features"]}),
                forest=config["forest"],
            ),
        ),
    shell:
        JOB_COMMAND


rule scaling_measure:
    input:
        **add_sidecars(forests=SCALING_FORESTS),
    output:
        measured="results/studies/scaling/measured/{method}.parquet",
    log:
        "results/logs/scaling_measure/{method}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=6000, minutes=20),
    params:
        **get_job_params(
            "stride_bench.studies.scaling.measure",
            dict(
                base=SCALING["base"],
                sizes=lambda w: SCALING_SIZES if w.method == "stride" else SCALING_SIZES | {"order": []},
                cap_seconds=SCALING["cap_seconds"],
            ),
            plugins=lambda w: [f"stride_bench.methods.{w.method}"],
        ),
    shell:
        JOB_COMMAND


rule scaling_two_cores:
    input:
        **add_sidecars(forests=SCALING_FORESTS),
    output:
        measured="results/studies/scaling/two_cores.parquet",
    log:
        "results/logs/scaling_two_cores.log",
    threads: 2
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=6000),
    params:
        **get_job_params(
            "stride_bench.studies.scaling.measure",
            dict(
                method="stride",
                base=SCALING["base"],
                sizes={"rows": [max(SCALING["rows"])]},
                cap_seconds=SCALING["cap_seconds"],
            ),
            plugins=["stride_bench.methods.stride"],
        ),
    shell:
        JOB_COMMAND


rule scaling_summary:
    input:
        two_cores=rules.scaling_two_cores.output,
        stride=expand(rules.scaling_measure.output, method="stride"),
        peers=expand(rules.scaling_measure.output, method=SCALING["peers"]),
    output:
        **add_sidecars(
            plot=add_to_report(
                "results/studies/scaling/scaling.png", "scaling/scaling.rst", "Scaling"
            ),
            sizes=get_table_files(
                "results/studies/scaling/scaling", "scaling/scaling.rst", "Scaling"
            ),
            largest=get_table_files(
                "results/studies/scaling/largest", "scaling/largest.rst", "Scaling"
            ),
        ),
    log:
        "results/logs/scaling_summary.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.scaling.summary",
            dict(
                base=SCALING["base"],
                peers=SCALING["peers"],
                cap_seconds=SCALING["cap_seconds"],
                forest=config["forest"],
            ),
        ),
    shell:
        JOB_COMMAND


rule scaling:
    input:
        rules.scaling_summary.output,
