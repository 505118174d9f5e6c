"""STRIDE on models other than forests: its fidelity, and its cost against shap and shapiq."""

MODELS = get_study_settings(
    "models",
    seeds=config["seeds"][:2],
    cost_datasets=["california_housing", "wine_red_and_white", "credit_default", "online_shoppers"],
    families=["mlp", "svm", "stack", "boosting"],
    rows=1000,
    completed_rows=1000,
    scored_rows=16,
    timed_rows=1,
    reference_budget=40_000,
    # Coalitions for each feature, and model rows for each explained row.
    peer_budgets=[[8, 4_000], [8, 20_000], [32, 20_000], [24, 60_000]],
)
MODELS_TRAINED = "results/studies/models/{dataset}/models.pickle"
MODELS_COST_CASES = {"dataset": MODELS["cost_datasets"], "family": MODELS["families"]}


rule models_train:
    input:
        data=rules.prepare.output.data,
    output:
        **add_sidecars(models=MODELS_TRAINED),
    log:
        "results/logs/models_train/{dataset}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(**DATASET_RESOURCES),
    params:
        **get_job_params(
            "stride_bench.studies.models.train",
            dict(task=get_dataset_field("task"), seeds=MODELS["seeds"]),
        ),
    shell:
        JOB_COMMAND


rule models_stride:
    input:
        **add_sidecars(models=MODELS_TRAINED),
    output:
        scores="results/studies/models/{dataset}/stride.parquet",
    log:
        "results/logs/models_stride/{dataset}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(**DATASET_RESOURCES),
    params:
        **get_job_params(
            "stride_bench.studies.models.stride", dict(label=get_dataset_field("label"))
        ),
    shell:
        JOB_COMMAND


rule models_case:
    input:
        data=rules.prepare.output.data,
    output:
        **add_sidecars(case="results/studies/models/cases/{dataset}/{family}/case.pickle"),
    log:
        "results/logs/models_case/{dataset}/{family}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(**DATASET_RESOURCES),
    params:
        **get_job_params(
            "stride_bench.studies.models.cost.train",
            dict(
                task=get_dataset_field("task"),
                seed=MODELS["seeds"][0],
                rows=MODELS["rows"],
            ),
        ),
    shell:
        JOB_COMMAND


rule models_reference:
    input:
        **add_sidecars(case=rules.models_case.output.case),
    output:
        **add_sidecars(
            references="results/studies/models/cases/{dataset}/{family}/references.npy",
        ),
    log:
        "results/logs/models_reference/{dataset}/{family}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(minutes=30),
    params:
        **get_job_params(
            "stride_bench.studies.models.cost.reference",
            dict(scored_rows=MODELS["scored_rows"], budget=MODELS["reference_budget"]),
        ),
    shell:
        JOB_COMMAND


rule models_peers:
    input:
        **add_sidecars(
            case=rules.models_case.output.case,
            references=rules.models_reference.output.references,
        ),
    output:
        errors="results/studies/models/cases/{dataset}/{family}/peers.parquet",
    log:
        "results/logs/models_peers/{dataset}/{family}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=1500, minutes=60),
    params:
        **get_job_params(
            "stride_bench.studies.models.cost.peers",
            dict(budgets=MODELS["peer_budgets"]),
        ),
    shell:
        JOB_COMMAND


rule models_times:
    input:
        **add_sidecars(
            case=rules.models_case.output.case,
            references=rules.models_reference.output.references,
        ),
    output:
        times="results/studies/models/cases/{dataset}/{family}/times.parquet",
        errors="results/studies/models/cases/{dataset}/{family}/stride.parquet",
    log:
        "results/logs/models_times/{dataset}/{family}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=2000, minutes=30),
    params:
        **get_job_params(
            "stride_bench.studies.models.cost.times",
            dict(
                budgets=MODELS["peer_budgets"],
                completed_rows=MODELS["completed_rows"],
                timed_rows=MODELS["timed_rows"],
            ),
        ),
    shell:
        JOB_COMMAND


rule models_cost:
    input:
        stride=expand(rules.models_times.output.errors, **MODELS_COST_CASES),
        peers=expand(rules.models_peers.output, **MODELS_COST_CASES),
        times=expand(rules.models_times.output.times, **MODELS_COST_CASES),
    output:
        **add_sidecars(
            points="results/studies/models/points.parquet",
            plot=add_to_report(
                "results/studies/models/cost.png", "models/cost.rst", "Other models"
            ),
            table=get_table_files("results/studies/models/cost", "models/cost.rst", "Other models"),
        ),
    log:
        "results/logs/models_cost.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.models.cost.summary",
            dict(
                labels=[DATASETS[name]["label"] for name in MODELS["cost_datasets"]],
                families=MODELS["families"],
                completed_rows=MODELS["completed_rows"],
                scored_rows=MODELS["scored_rows"],
                timed_rows=MODELS["timed_rows"],
            ),
        ),
    shell:
        JOB_COMMAND


rule models_summary:
    input:
        scores=expand(rules.models_stride.output, dataset=GRIDS["grid"]["datasets"]),
    output:
        **add_sidecars(
            scores="results/studies/models/scores.parquet",
            plot=add_to_report(
                "results/studies/models/fidelity.png", "models/fidelity.rst", "Other models"
            ),
            table=get_table_files(
                "results/studies/models/fidelity", "models/fidelity.rst", "Other models"
            ),
        ),
    log:
        "results/logs/models_summary.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params("stride_bench.studies.models.summary"),
    shell:
        JOB_COMMAND


rule models:
    input:
        rules.models_summary.output,
        rules.models_cost.output,
