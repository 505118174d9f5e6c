# The jobs' environment under `--sdm conda`, at the versions in requirements.txt.
# Written by scripts/pins.sh.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
