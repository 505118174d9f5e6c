#!/usr/bin/env bash
# Run `quick` with its jobs in a conda environment of envs/, in a temporary directory.
# Needs conda on the PATH, and `make install`. Arguments go to Snakemake.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"

# An active environment, as base usually is, must not change which Python the jobs run.
source "$(conda info --base)/etc/profile.d/conda.sh"
set +u && conda activate base && set -u

run_quick() { "$root/${VENV:-.venv}/bin/snakemake" quick --snakefile "$root/Snakefile" --cores 2 --sdm conda "$@"; }
run_quick "$@"

# Without the environment's shap, TreeSHAP must fail. That shows which Python the jobs run.
rm -r .snakemake/conda/*/lib/python3.1?/site-packages/shap
if run_quick "$@" --forcerun treeshap >rerun.log 2>&1 || ! grep -q "No module named 'shap'" rerun.log; then
  echo "The jobs did not run in the conda environment." >&2
  exit 1
fi
echo "The jobs ran in the conda environment."
