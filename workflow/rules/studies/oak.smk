"""The Explainable Boosting Machine is compared too if interpret-core is installed."""

from importlib.util import find_spec

OAK = get_study_settings(
    "oak",
    shuffles=10,
    folds=3,
    datasets=["heart_disease", "breast_cancer", "german_credit", "online_shoppers", "credit_default"],
    classifiers=["oak", *(["ebm"] if find_spec("interpret") else []), "logistic"],
)


rule oak_table:
    input:
        data="results/data/auto_mpg.parquet",
    output:
        **add_sidecars(
            table=get_table_files("results/studies/oak/notebook", "oak/table.rst", "OAK"),
        ),
    log:
        "results/logs/oak_table.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=600, minutes=10),
    params:
        **get_job_params("stride_bench.studies.oak.table", dict(shuffles=OAK["shuffles"])),
    shell:
        JOB_COMMAND


rule oak_figures:
    input:
        data="results/data/auto_mpg.parquet",
    output:
        **add_sidecars(
            orders=add_to_report("results/studies/oak/sobol_by_order.png", "oak/sobol.rst", "OAK"),
            effects=add_to_report("results/studies/oak/main_effects.png", "oak/effects.rst", "OAK"),
        ),
    log:
        "results/logs/oak_figures.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=600, minutes=5),
    params:
        **get_job_params("stride_bench.studies.oak.figures"),
    shell:
        JOB_COMMAND


rule oak_classify:
    input:
        data="results/data/{dataset}.parquet",
    output:
        scores="results/studies/oak/folds/{dataset}/{classifier}.parquet",
    log:
        "results/logs/oak_classify/{dataset}/{classifier}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=1200, minutes=60),
    params:
        **get_job_params(
            "stride_bench.studies.oak.classify",
            dict(folds=OAK["folds"]),
            plugins=lambda w: [f"stride_bench.studies.oak.classifiers.{w.classifier}"],
        ),
    shell:
        JOB_COMMAND


rule oak_classification:
    input:
        scores=expand(
            rules.oak_classify.output, dataset=OAK["datasets"], classifier=OAK["classifiers"]
        ),
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/oak/classification", "oak/classification.rst", "OAK"
            ),
        ),
    log:
        "results/logs/oak_classification.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.oak.classification",
            dict(
                datasets=[[name, DATASETS[name]["label"]] for name in OAK["datasets"]],
                classifiers=OAK["classifiers"],
            ),
        ),
    shell:
        JOB_COMMAND


rule oak:
    input:
        rules.oak_table.output,
        rules.oak_figures.output,
        rules.oak_classification.output,
