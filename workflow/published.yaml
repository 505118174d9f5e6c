# The run behind results/published/: the data come only from a mirror, a 7,000-row subset
# replaces YearPredictionMSD, and every peer is timed.
# It needs the newest peers, and so Python 3.12 or later. scripts/publish.sh runs it.
datasets:
  - year_prediction_subset
  - german_credit
  - breast_cancer
  - credit_default
  - online_shoppers
  - heart_disease
  - california_housing
  - abalone
  - wine_red
  - diabetes
methods:
  - treeshap
  - stride
  - stride_blackbox
  - stride_paper
  - treeshap_experimental
  - treeshap_approximate
  - shapiq
  - striders
  - woodelf
download:
  publishers: false
