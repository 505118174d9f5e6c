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

# Each sets the split, the forest and the explainer.
seeds: [11, 13, 23, 29, 37, 43, 53, 59, 71, 83]

forest:
  n_estimators: 200
  max_depth: 6

# treeshap is the reference and always runs. The peers striders and woodelf are optional.
methods: [treeshap, stride, stride_blackbox, stride_paper]

# The studies in the default target. Any study also runs by name, as in `snakemake scaling`.
studies: [oak, california]
study_settings: {}

# A folder or URL that holds the data files, tried before their publishers.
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
