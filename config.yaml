# What `snakemake` runs. Override any key with `--configfile other.yaml` or `--config key=value`.

# From workflow/catalog.yaml. year_prediction takes hours: delete its line to leave it out.
datasets:
  - year_prediction
  - german_credit
  - breast_cancer
  - credit_default
  - online_shoppers
  - heart_disease
  - california_housing
  - abalone
  - wine_red
  - diabetes

# Your own CSV or Parquet files, which join the grid. For example:
#   own_datasets:
#     churn: {path: data/churn.csv, target: left, task: classification, drop: [customer_id]}
own_datasets: {}

# Each sets the split, the model and the explainer.
seeds: [11, 13, 23, 29, 37, 43, 53, 59, 71, 83]

# forest (the paper's), grown_forest (the same with no limit on depth), xgboost or lightgbm.
model: forest
forest:
  n_estimators: 200
  max_depth: 6
# Settings of xgboost or lightgbm, such as {n_estimators: 300}. Without any, the library's defaults.
booster: {}

# treeshap always runs, and with a booster so does native, the booster's built-in exact values.
# docs/protocol.md lists the optional methods, such as stride_interventional, shapiq and woodelf.
methods: [treeshap, stride, stride_blackbox, stride_paper]

# STRIDE with other options, which joins the grid. A list gives one variant for each item:
#   variants:
#     order: {method: kernel, complete: false, max_order: [1, 2, 3]}
variants: {}

# Your own explainers, which join the grid. docs/experiments.md has the contract.
#   own_methods:
#     occlusion: {path: docs/examples/occlusion.py, options: {draws: 20}}
own_methods: {}

# How many test rows of each cell get exact values, for the attribution error.
reference_rows: 50

# The maximum number of test rows for a slow method, such as {treeshap: 10}. Its time is extrapolated.
most_rows: {}

# The studies in the default target. Any study also runs by name, as in `snakemake scaling`.
studies: [oak, california]
study_settings: {}

# A directory or URL that holds the data files, tried before their publishers.
# If it is null, the environment variable STRIDE_MIRROR is used.
mirror: null
download:
  publishers: true
  timeout_seconds: 30
  attempts: 4
  backoff_seconds: 2

# What `snakemake quick` runs.
quick:
  datasets: [breast_cancer, diabetes]
  seeds: [11, 13, 23]
