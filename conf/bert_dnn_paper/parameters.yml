# The BERT-DNN study as published: kedro run --env bert_dnn_paper. Fine-tuning is slow without a
# GPU; on a CPU, add --params "text.fine_tune=false". docs/papers.md lists each deviation.
# A model marked ? is omitted if the site lacks its required inputs.

site: demo_text
prediction_time: before_surgery

cohort:
  outcome: 30_day?
  eligibility: {min_age: 18, anaesthesia: [general, neuraxial], max_asa: 5, needs_text: true}
  optional_rules: [min_age, anaesthesia, max_asa, needs_text]

predictors:
  preferred: [age, height, weight, bmi, sex, asa, emergency, department, location, anaesthesia,
    urgency, diagnosis_text, procedure_text,
    diabetes, dyslipidaemia, hypertension, cerebrovascular_disease, cardiac_disease, copd, asthma,
    liver_disease, chronic_kidney_disease, bleeding_disorder, earlier_major_surgery, smoking,
    drug_allergy,
    preop_hb, preop_platelet, preop_ptinr, preop_pt, preop_aptt, preop_creatinine, preop_ast,
    preop_alt, preop_glucose, preop_sodium, preop_potassium,
    ward_bt, ward_spo2, ward_hr, ward_rr, ward_nibp_sbp, ward_nibp_dbp, altered_consciousness]

preprocessing:
  imputation: median
  tame_extremes: false
  text: none  # only bert_dnn uses the text variables

text:
  encoder: emilyalsentzer/Bio_ClinicalBERT
  pooling: pooler
  cleaning: paper
  fine_tune: true
  learning_rate: 0.00002

split:  # the latest 20% is the test set; the rest is split 4:1 into training and validation
  design: temporal?
  test_share: 0.2
  validation_share: 0.16
  repeats: 1  # for a site without dates, which is cross-validated
  inner_folds: 1

models: ["bert_dnn?", dnn, random_forest, xgboost, logistic, "asa?"]

networks:
  learning_rate: 0.00002
  weight_decay: 0.01
  optimiser: adamw
  batch_size: 64
  max_epochs: 100
  patience: 100  # equal to max_epochs: all epochs run, and the lowest validation loss is kept
  stop_on: log_loss
  class_weights: true
  survivors_per_death: null
  dropout: 0
  variable_dropout: 0
  weight_averaging: false
  dnn:
    batch_size: 512

tabular:
  monotone: false
  tree_survivors_per_death: null
  imbalance: smote
  logistic:
    penalty: 1
  xgboost:
    learning_rate: 0.3
    max_depth: 6
    min_child_weight: 1
    subsample: 1
    colsample_bytree: 1
    colsample_bynode: 1
    reg_lambda: 1
    max_rounds: 100
    patience: null
  random_forest:
    trees: 2000
    min_leaf_cases: 1
    max_rows_per_tree: 1000000

calibration:
  method: histogram

thresholds:
  alert_rule: best_f1
