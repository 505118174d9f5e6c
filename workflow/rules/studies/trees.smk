"""The trees method against each library's built-in exact values, and against other packages."""

# An item of `races` is a model, a peer, row counts, and the maximum row count for the peer.
TREES = get_study_settings(
    "trees",
    datasets=["california_housing", "credit_default"],
    seed=11,
    races=[
        ["xgboost", "own", [2_000, 50_000], 5_000],
        ["lightgbm", "own", [2_000, 50_000], 5_000],
        ["catboost", "own", [2_000, 50_000], None],
        ["grown_forest", "own", [2_000], 12],
    ],
    # These run on the first data set only.
    further_races=[
        ["paper_forest", "pairs", [4_128], 200],
        ["paper_forest", "woodelf", [100, 10_000], None],
        ["xgboost", "woodelf", [100, 10_000, 1_000_000], None],
        ["lightgbm", "woodelf", [100, 10_000, 1_000_000], None],
        ["paper_forest", "shapiq", [100], 3],
    ],
    condition_rows=200_000,
)
TREES_COMPARISONS = {
    (dataset, model, peer): {"rows": rows, "peer_rows": peer_rows}
    for key, datasets in (("races", TREES["datasets"]), ("further_races", TREES["datasets"][:1]))
    for model, peer, rows, peer_rows in TREES[key]
    for dataset in datasets
}
TREES_MODEL = "results/studies/trees/models/{dataset}/{model}.pickle"
TREES_TIMES = "results/studies/trees/comparisons/{dataset}/{model}/{peer}.parquet"


rule trees_train:
    input:
        data="results/data/{dataset}.parquet",
    output:
        **add_sidecars(model=TREES_MODEL),
    log:
        "results/logs/trees_train/{dataset}/{model}.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=2000),
    params:
        **get_job_params(
            "stride_bench.studies.trees.train",
            dict(
                task=get_dataset_field("task"),
                seed=TREES["seed"],
                options=lambda w: config["forest"] if w.model == "paper_forest" else {},
            ),
        ),
    shell:
        JOB_COMMAND


rule trees_comparison:
    input:
        **add_sidecars(data="results/data/{dataset}.parquet", model=TREES_MODEL),
    output:
        times=TREES_TIMES,
    log:
        "results/logs/trees_comparison/{dataset}/{model}/{peer}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=4000),
    params:
        **get_job_params(
            "stride_bench.studies.trees.comparison",
            dict(
                seed=TREES["seed"],
                rows=lambda w: TREES_COMPARISONS[w.dataset, w.model, w.peer]["rows"],
                peer_rows=lambda w: TREES_COMPARISONS[w.dataset, w.model, w.peer]["peer_rows"],
            ),
        ),
    shell:
        JOB_COMMAND


rule trees_conditions:
    input:
        **add_sidecars(
            data=f"results/data/{TREES['datasets'][0]}.parquet",
            model=TREES_MODEL.format(dataset=TREES["datasets"][0], model="xgboost"),
        ),
    output:
        **add_sidecars(
            table=get_table_files(
                "results/studies/trees/conditions", "trees/conditions.rst", "Trees"
            ),
        ),
    log:
        "results/logs/trees_conditions.log",
    threads: 2
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=2000),
    params:
        **get_job_params(
            "stride_bench.studies.trees.conditions",
            dict(rows=TREES["condition_rows"], label=DATASETS[TREES["datasets"][0]]["label"]),
            plugins=["stride_bench.studies.trees.comparison"],
        ),
    shell:
        JOB_COMMAND


rule trees_summary:
    input:
        comparisons=[
            TREES_TIMES.format(dataset=dataset, model=model, peer=peer)
            for dataset, model, peer in TREES_COMPARISONS
        ],
    output:
        **add_sidecars(
            table=get_table_files("results/studies/trees/races", "trees/races.rst", "Trees"),
        ),
    log:
        "results/logs/trees_summary.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params(
            "stride_bench.studies.trees.summary",
            dict(labels={name: DATASETS[name]["label"] for name in TREES["datasets"]}),
        ),
    shell:
        JOB_COMMAND


rule trees:
    input:
        rules.trees_summary.output,
        rules.trees_conditions.output,
