# snakemake --profile workflow/profiles/slurm
# Timed rules ask for --exclusive themselves. Add your site's names with, for example,
#   --default-resources slurm_account=NAME slurm_partition=NAME
executor: slurm
jobs: 50
latency-wait: 60
# These totals protect one machine. On a cluster Slurm allocates resources, so raise them.
resources:
  slots: 1000000000
  mem_mb: 1000000000
