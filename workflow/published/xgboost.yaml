# With published.yaml, the run behind results/published/models/xgboost/.
model: xgboost
seeds: [11, 13, 23]
methods: [treeshap, stride]
studies: []
