"""Interventional values of the `trees` study's models, against shap 0.55 or later and woodelf."""

INTERVENTIONAL = get_study_settings(
    "interventional",
    datasets=["california_housing", "credit_default"],
    seed=11,
    models={
        name: {"rows": 2_000, "background_rows": [100, 2_000, 10_000], "peers": ["shap", "woodelf"]}
        for name in ("xgboost", "catboost", "paper_forest", "lightgbm")
    }
    | {"grown_forest": {"rows": 200, "background_rows": [100], "peers": ["shap"]}},
)
INTERVENTIONAL_TIMES = "results/studies/interventional/models/{dataset}/{model}.parquet"


rule interventional_times:
    input:
        **add_sidecars(
            data="results/data/{dataset}.parquet",
            model="results/studies/trees/models/{dataset}/{model}.pickle",
        ),
    output:
        times=INTERVENTIONAL_TIMES,
    log:
        "results/logs/interventional_times/{dataset}/{model}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=4000),
    params:
        **get_job_params(
            "stride_bench.studies.interventional.times",
            dict(
                seed=INTERVENTIONAL["seed"],
                rows=lambda w: INTERVENTIONAL["models"][w.model]["rows"],
                background_rows=lambda w: INTERVENTIONAL["models"][w.model]["background_rows"],
                peers=lambda w: INTERVENTIONAL["models"][w.model]["peers"],
            ),
        ),
    shell:
        JOB_COMMAND


rule interventional_summary:
    input:
        times=expand(
            INTERVENTIONAL_TIMES, model=INTERVENTIONAL["models"], dataset=INTERVENTIONAL["datasets"]
        ),
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/interventional/times", "interventional/times.rst", "Trees"
            ),
        ),
    log:
        "results/logs/interventional_summary.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.interventional.summary",
            dict(labels={name: DATASETS[name]["label"] for name in INTERVENTIONAL["datasets"]}),
        ),
    shell:
        JOB_COMMAND


rule interventional:
    input:
        rules.interventional_summary.output,
