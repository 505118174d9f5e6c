"""These rules run the grid's modules. Growing each tree on a sample of the rows saves hours."""

MEMORY = get_study_settings("memory", rows=515_345, tree_rows=2000)


rule memory_rows:
    output:
        **add_sidecars(file="results/studies/memory/synthetic.txt.zip"),
    log:
        "results/logs/memory_rows.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params("stride_bench.studies.memory.rows", dict(rows=MEMORY["rows"])),
    shell:
        JOB_COMMAND


rule memory_prepare:
    input:
        **add_sidecars(files=rules.memory_rows.output.file),
    output:
        data="results/studies/memory/data.parquet",
    log:
        "results/logs/memory_prepare.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=2000, minutes=30),
    params:
        **get_job_params("stride_bench.studies.memory.prepare"),
    shell:
        JOB_COMMAND


rule memory_train:
    input:
        data=rules.memory_prepare.output.data,
    output:
        **add_sidecars(
            model="results/studies/memory/forest.pickle",
            rows="results/studies/memory/rows.parquet",
        ),
    log:
        "results/logs/memory_train.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(mem_mb=2000, minutes=30),
    params:
        **get_job_params(
            "stride_bench.grid.train",
            dict(
                task="regression",
                seed=config["seeds"][0],
                model="forest",
                options=config["forest"] | {"max_samples": MEMORY["tree_rows"]},
            ),
            plugins=["stride_bench.models.forest"],
        ),
    shell:
        JOB_COMMAND


rule memory_explain:
    input:
        **add_sidecars(model=rules.memory_train.output.model, rows=rules.memory_train.output.rows),
    output:
        result="results/studies/memory/methods/{method}.parquet",
    log:
        "results/logs/memory_explain/{method}.log",
    conda:
        CONDA_ENV
    resources:
        **get_exclusive_resources(mem_mb=2000, minutes=30),
    params:
        **get_job_params(
            "stride_bench.grid.explain",
            dict(
                adapter="stride_bench.methods.stride",
                seed=config["seeds"][0],
                options=lambda w: METHODS[w.method].options,
            ),
            plugins=["stride_bench.methods.stride"],
        ),
    shell:
        JOB_COMMAND


rule memory_peaks:
    input:
        prepare=rules.memory_prepare.output.data,
        train=rules.memory_train.output.rows,
        methods=expand(rules.memory_explain.output, method=VARIANTS),
    output:
        **add_sidecars(
            table=get_table_files("results/studies/memory/peaks", "memory/peaks.rst", "Memory"),
        ),
    log:
        "results/logs/memory_peaks.log",
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    params:
        **get_job_params("stride_bench.studies.memory.peaks", MEMORY),
    shell:
        JOB_COMMAND


rule memory:
    input:
        rules.memory_peaks.output,
