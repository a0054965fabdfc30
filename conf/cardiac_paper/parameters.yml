# The cardiac study: kedro run --env cardiac_paper. docs/papers.md lists each deviation.

site: demo_cardiac
prediction_time: before_surgery

cohort:
  outcome: 30_day?

predictors:  # the paper's 26 variables; the last two are postoperative, so the run excludes them
  preferred: [age, bmi, preop_hct, preop_wbc, preop_creatinine, preop_total_protein, preop_crp,
    grip_strength, walk_time, days_in_hospital,
    sex, diabetes, smoking, hypertension, dyslipidaemia, obesity, copd, chronic_kidney_disease,
    weak_grip, slow_gait, barthel, katz, frail_scale, edmonton,
    postoperative_complication, mace]

preprocessing:
  imputation: median
  tame_extremes: false
  max_missing_share: 0.2
  text: none
  keep_importance: 0.95

split:
  design: cross_validation
  folds: 10
  repeats: auto  # 5, or 1 above 20,000 operations; the paper uses 10, which take twice as long
  inner_folds: 10

models: [xgboost, logistic, random_forest, svm, knn, mlp, catboost]

tabular:
  monotone: false
  tree_survivors_per_death: null
  imbalance: class_weights
  objective: recall_precision
  survivors_per_death: 15  # no effect at the paper's 8% mortality
  logistic:
    penalty: [100, 10, 1]
  xgboost:
    learning_rate: 0.1
    max_depth: [2, 4]
    min_child_weight: [1, 5]
    subsample: 0.8
    colsample_bytree: 0.8
    colsample_bynode: 1
    reg_lambda: 1
    max_rounds: 50
    patience: null
  random_forest:
    trees: 50
    min_leaf_cases: [5, 15]
  svm:
    cost: [0.1, 1]
    gamma: [0.3, 1]
  knn:
    neighbours: [5, 15, 45]
  mlp:
    hidden_size: 16
    penalty: [3, 30]
  catboost:
    rounds: 50
    learning_rate: 0.1
    depth: [2, 4]

thresholds:
  alert_rule: recall_precision
  tiers: [0.05, 0.15]

diagnostics:
  folds: true
  bootstrap_refits: 100

compute:
  threads: 1  # threading overhead exceeds the gain for small fits; increase it for a large site
