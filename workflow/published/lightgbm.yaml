# With published.yaml, the run behind results/published/models/lightgbm/.
model: lightgbm
seeds: [11, 13, 23]
methods: [treeshap, stride]
studies: []
