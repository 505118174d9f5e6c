#!/usr/bin/env bash
# Rewrite the pins in envs/ from pyproject.toml and envs/testing.in. Run it with `make pins`.
# Versions that are already pinned stay; pass --upgrade to update them.
set -euo pipefail
cd "$(dirname "$0")/.."
compile=("$UV" pip compile --quiet --no-header --no-annotate --universal)

# A package whose newest release needs a newer Python gets one pin for each range of versions.
"${compile[@]}" --python-version 3.11 pyproject.toml envs/testing.in --all-extras \
  --output-file envs/requirements.txt "$@"

# Jobs need neither Snakemake nor the test tools.
job_requirements="catboost
lightgbm
pooch
shap
tabulate
tenacity
xgboost-cpu; sys_platform != 'darwin'
xgboost; sys_platform == 'darwin'"

write_conda_environment() {
  local python_version=$1 path=$2 job_pins
  job_pins=$("${compile[@]}" --python-version "$python_version" pyproject.toml - --extra peers \
    --constraint envs/requirements.txt <<<"$job_requirements")
  cat >"$path" <<END
# The jobs' environment under --sdm conda, at the versions in requirements.txt.
# Written by scripts/pins.sh.
channels:
  - conda-forge
dependencies:
  - python=$python_version
  - pip
  - pip:
$(sed 's/^/      - /' <<<"$job_pins")
END
}
write_conda_environment 3.11 envs/conda.yaml
write_conda_environment 3.13 envs/conda-newest.yaml
