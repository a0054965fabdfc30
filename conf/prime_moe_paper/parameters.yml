# The PRIME-MoE study as published: kedro run --env prime_moe_paper --params "site=inspire"
# docs/papers.md lists each deviation.
# A model marked ? is omitted if the site lacks its required inputs.

prediction_time: end_of_surgery

cohort:
  outcome: in_hospital?
  eligibility: {min_age: 18, valid_times: true, anaesthesia: general, min_duration_minutes: 15}
  optional_rules: [min_age, valid_times, anaesthesia, min_duration_minutes]

predictors:
  clinical_series: false

features:
  filling: paper
  summaries: paper

preprocessing:
  imputation: matching
  tame_extremes: false
  text: none

split:  # 7:2:1 for training, test and validation
  design: holdout
  test_share: 0.2
  validation_share: 0.1
  inner_folds: 1

models: ["prime_moe?", "lstm?", xgboost, logistic, "asa?"]

networks:
  learning_rate: 0.001
  weight_decay: 0.001
  optimiser: adam
  batch_size: 150
  max_epochs: 100
  patience: 5
  stop_on: auroc
  class_weights: true
  survivors_per_death: null
  dropout: 0
  variable_dropout: 0
  weight_averaging: false
  prime_moe:
    experts: 4
    expert_size: 128
    gating: true
    embedding_size: null
    pooling: false
    forecast_weight: 0
    balance_weight: 0
    curve_penalty: null
  lstm:
    hidden_size: 256

tabular:  # the paper gives no hyperparameters for its baseline models
  monotone: false
  tree_survivors_per_death: null

thresholds:
  alert_rule: best_f1
