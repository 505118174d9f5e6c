$schema: https://json-schema.org/draft/2020-12/schema
description: The keys of config.yaml. Those that version 0.1.0 did not have carry a default.
type: object
additionalProperties: false
properties:
  datasets: {$ref: "#/$defs/names"}
  own_datasets:
    type: object
    propertyNames: {$ref: "#/$defs/identifier"}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [path, target, task]
      properties:
        path: {type: string}
        target: {type: string}
        task: {enum: [regression, classification]}
        positive: {type: [string, number, boolean]}
        drop: {$ref: "#/$defs/names"}
        label: {type: string}
        memory_mb: {$ref: "#/$defs/count"}
        minutes: {$ref: "#/$defs/count"}
  seeds: {$ref: "#/$defs/seeds"}
  forest:
    type: object
    additionalProperties: false
    properties:
      n_estimators: {$ref: "#/$defs/count"}
      max_depth: {type: [integer, "null"], minimum: 1}
      min_samples_leaf: {$ref: "#/$defs/count"}
      max_samples: {type: [number, "null"], exclusiveMinimum: 0}
      max_features: {type: [number, string, "null"]}
  model: {enum: [forest, grown_forest, xgboost, lightgbm], default: forest}
  booster:
    default: {}
    type: object
    propertyNames: {not: {enum: [random_state, n_jobs, verbose]}}
  methods: {$ref: "#/$defs/names"}
  variants:
    default: {}
    type: object
    propertyNames: {$ref: "#/$defs/identifier"}
    additionalProperties: {type: object}
  own_methods:
    default: {}
    type: object
    propertyNames: {$ref: "#/$defs/identifier"}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [path]
      properties:
        path: {type: string, pattern: "\\.py$"}
        options: {type: object, propertyNames: {$ref: "#/$defs/identifier"}}
        depends_on: {$ref: "#/$defs/names"}
  reference_rows: {$ref: "#/$defs/count", default: 50}
  most_rows:
    default: {}
    type: object
    additionalProperties: {type: integer, minimum: 2}
  studies: {$ref: "#/$defs/names"}
  study_settings:
    type: object
    additionalProperties: {type: object}
  mirror: {type: [string, "null"]}
  download:
    type: object
    additionalProperties: false
    properties:
      publishers: {type: boolean}
      timeout_seconds: {type: number, exclusiveMinimum: 0}
      attempts: {$ref: "#/$defs/count"}
      backoff_seconds: {type: number, minimum: 0}
  quick:
    type: object
    additionalProperties: false
    properties:
      datasets: {$ref: "#/$defs/names", minItems: 1}
      seeds: {$ref: "#/$defs/seeds"}
$defs:
  identifier: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_-]*$"}
  count: {type: integer, minimum: 1}
  names: {type: array, uniqueItems: true, items: {type: string}}
  seeds:
    type: array
    minItems: 1
    uniqueItems: true
    items: {type: integer, minimum: 0, maximum: 4294967295}
