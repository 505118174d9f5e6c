#!/usr/bin/env bash
# Run the grid, the other models' grids and every study, and publish them to results/published/.
# Use an idle machine and a clean commit. STRIDE_MIRROR must hold the YearPredictionMSD subset, and
# VENV must name an environment with Python 3.12 or later, from `make install`.
set -euo pipefail
cd "$(dirname "$0")/.."
snakemake=("${VENV:-.venv}/bin/snakemake" --cores 2 --configfile workflow/published.yaml)
studies=$(basename -s .smk workflow/rules/studies/*.smk)

"${snakemake[@]}" -- grid $studies
"${snakemake[@]}" -- publish
mkdir -p results/published/models
for model in xgboost lightgbm grown_forest; do
  "${snakemake[@]}" "workflow/published/$model.yaml" --directory "results/models/$model" -- publish
  rm -rf "results/published/models/$model"
  cp -R "results/models/$model/results/published" "results/published/models/$model"
done
