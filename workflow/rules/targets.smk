rule grid:
    """The benchmark without the studies."""
    input:
        get_summary_files("grid"),
        get_intermediate_files("grid"),


rule baselines:
    """The part of the grid that no edit to the engine reruns: models, exact values and peers."""
    input:
        get_cell_files("grid", *(f"{name}.parquet" for name in ("reference", "treeshap", *PEERS))),


rule quick:
    """The grid on two small data sets, offline."""
    input:
        get_summary_files("quick"),
        get_intermediate_files("quick"),
        tables=["results/quick/table1.md", "results/quick/headline.md"],
        plots=expand("results/quick/{plot}.png", plot=PLOTS),
    log:
        "results/logs/quick.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    shell:
        """
        (for table in {input.tables}; do echo; cat $table; done; echo; echo Plots: {input.plots}; echo) | tee {log}
        """


rule publish:
    """Audit the results and copy them to results/published/.

    The copies are committed, so they are not declared as outputs. Otherwise a fresh clone would
    have nothing to run, and --delete-all-output would delete them.
    """
    input:
        get_intermediate_files("grid"),
        results=[*get_summary_files("grid"), *get_study_files(list_studies_to_publish())],
    log:
        "results/logs/publish.log",
    localrule: True
    conda:
        CONDA_ENV
    resources:
        **get_resources(),
    shell:
        f"{PYTHON} -m stride_bench.runner.publish {{input.results:q}} > {{log:q}} 2>&1"
