# With published.yaml, the run behind results/published/models/grown_forest/.
model: grown_forest
forest: {n_estimators: 100}
seeds: [11, 13, 23]
methods: [treeshap, stride]
studies: []
# On all rows, TreeSHAP would take hours.
most_rows: {treeshap: 10}
reference_rows: 10
