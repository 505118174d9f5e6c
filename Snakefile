from snakemake.utils import min_version

min_version("9.27")


configfile: f"{workflow.basedir}/config.yaml"


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/jobs.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/methods.smk"
include: "workflow/rules/summary.smk"


for study in STUDIES:

    include: f"workflow/rules/studies/{study}.smk"


include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        rules.grid.input,
        get_study_files(config["studies"]),
