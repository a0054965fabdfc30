# Every record that a bundle can hold. docs/bundle.md explains how to change this file.
#
#   <record name>:   fixed; migrations.py refers to it. A model's is its saved name
#     class:         the Python class, under `periop`. The registry has the class of a model
#     keys:          <stored key>: <Python name>. A Python rename edits only the right side
#     dictionaries:  <stored key>: the record that lists the keys of that dictionary
#     network:       <stored key>: the record that lists the layers in that state dict
#     layers:        <stored key>: the record that lists the layers of that submodule
#
# The keys of any other dictionary are data (variable, metric and model names), and the keys of a
# text encoder's weights belong to transformers.

# manifest.json

manifest:
  class: bundle.manifest.Manifest
  keys: {
    format_version: format_version, periop_version: periop_version, model: model, label: label,
    method: method, site: site, training: training, cases: cases, deaths: deaths,
    exclusions: exclusions, holds_training_cases: holds_training_cases, warnings: warnings,
    recalibrations: recalibrations, thresholds: thresholds, threshold_settings: threshold_settings,
    performance: performance, required: required, inputs: inputs, predictors: predictors,
    input_rules: input_rules, features: features, row_sketch: row_sketch,
    landmark_thresholds: landmark_thresholds, max_elapsed_minutes: max_elapsed_minutes}
site:
  class: schema.cohort.SiteMetadata
  keys: {
    name: name, title: title, credit: credit, simulated: simulated, outcome: outcome,
    outcome_definition: outcome_definition, eligibility: eligibility, step_minutes: step_minutes,
    design: design, subgroups: subgroups, comparators: comparators, overlaps: overlaps,
    notes: notes, has_patient_ids: has_patient_ids, case_noun: case_noun,
    listed_units: listed_units, outcome_label: outcome_label, outcome_is_death: outcome_is_death,
    uses_sign_priors: uses_sign_priors}
eligibility:
  class: core.parameters.EligibilityCriteria
  keys: {
    min_age: min_age, anaesthesia: anaesthesia, min_duration_minutes: min_duration_minutes,
    max_asa: max_asa, valid_times: valid_times, needs_text: needs_text,
    needs_series: needs_series}
recalibration:
  class: bundle.manifest.RecalibrationRecord
  keys: {
    parent: parent, site: site, cases: cases, deaths: deaths, intercept: intercept, slope: slope,
    row_sketch: row_sketch}
row_sketch:
  class: bundle.row_sketch.RowSketch
  keys: {columns: columns, bits: bits, coverage: coverage, chance_rate: chance_rate}
threshold:
  class: models.thresholds.Threshold
  keys: {rule: rule, threshold: threshold, supported: supported}
landmark_thresholds:
  class: models.landmark_calibration.LandmarkThresholds
  keys: {minute: minute, thresholds: thresholds}
threshold_settings:
  class: core.parameters.ThresholdSettings
  keys: {
    sensitivities: sensitivities, alerts_per_1000: alerts_per_1000, alert_rule: alert_rule,
    tiers: tiers}
performance:
  class: bundle.manifest.PerformanceSummary
  keys: {
    source: source, cases: cases, deaths: deaths, metrics: metrics, at_alert: at_alert, band: band,
    subgroups: subgroups}
subgroup_performance:
  class: bundle.manifest.SubgroupPerformance
  keys: {variable: variable, level: level, cases: cases, deaths: deaths, metrics: metrics}
metric_result:
  class: bundle.manifest.MetricEstimate
  keys: {value: value, low: low, high: high}
calibration_band:
  class: bundle.manifest.CalibrationBand
  keys: {predicted: predicted, observed: observed, low: low, high: high}
input_profile:
  class: bundle.profiles.InputProfile
  keys: {
    missing_share: missing_share, low: low, high: high, edges: edges, levels: levels,
    shares: shares, pooled_share: pooled_share}
input_rules:
  class: bundle.input_rules.InputRules
  keys: {
    max_blank_weights: max_blank_weights, paired_inputs: paired_inputs,
    unseen_values: unseen_values, open_categories: open_categories, min_coverage: min_coverage,
    min_series_coverage: min_series_coverage, min_span: min_span}
predictors:
  class: features.predictors.Predictors
  keys: {
    prediction_time: prediction_time, step_minutes: step_minutes, variables: variables,
    left_out: left_out, derived: derived, notes: notes, feature_constants: feature_constants}
variable:
  class: schema.variables.Variable
  keys: {
    label: label, kind: kind, known: known, group: group, series: series, unit: unit, low: low,
    high: high, categories: categories, worse: worse, on_request: on_request, typical: typical,
    grams_per_mole: grams_per_mole, valence: valence, icd10: icd10, icd9: icd9,
    labels: labels, spellings: spellings, derived: derived, recovery_seconds: recovery_seconds}
derivation:
  class: schema.variables.DerivationRule
  keys: {
    grade_of: grade_of, below: below, at_least: at_least, above: above, sum_of: sum_of,
    other_points: other_points, formula: formula}
feature_constants:
  class: features.constants.FeatureConstants
  keys: {
    extended_statistics: extended_statistics, paper_statistics: paper_statistics,
    window_divisor: window_divisor, hypotension_mmhg: hypotension_mmhg,
    vasoactive_weights: vasoactive_weights, oxygenation_cutoffs: oxygenation_cutoffs,
    platelet_cutoffs: platelet_cutoffs, gcs_cutoffs: gcs_cutoffs,
    bilirubin_cutoffs: bilirubin_cutoffs, creatinine_cutoffs: creatinine_cutoffs,
    cutoff_tolerance: cutoff_tolerance, vasoactive_cutoffs: vasoactive_cutoffs,
    mean_pressure_cutoff_mmhg: mean_pressure_cutoff_mmhg, averages_rates: averages_rates}
feature_settings:
  class: core.parameters.FeatureSettings
  keys: {filling: filling, summaries: summaries}

# values.json and arrays.safetensors

risk_model:
  class: models.risk_model.RiskModel
  keys: {
    preprocessor: preprocessor, model: model, calibration: calibration, encoder: encoder,
    landmark_calibration: landmark_calibration}
preprocessor:
  class: preprocessing.preprocessor.Preprocessor
  keys: {
    static: static_encoder, vocabularies: tfidf_encoders, summary_columns: summary_columns,
    summary_variables: summary_variables, summary_scaler: summary_scaler, steps: time_step_encoder,
    summary_worse: summary_risk_directions, embedded: embedding_scalers, noted: raw_text_variables,
    selected: selected_columns, text_separator: text_separator, progress: progress_encoder}
progress_encoder:
  class: preprocessing.progress_encoder.ProgressEncoder
  keys: {knot_minutes: knot_minutes, knot_values: knot_values}
static_encoder:
  class: preprocessing.static_encoder.StaticEncoder
  keys: {
    names: numeric_names, worse_of_numbers: numeric_risk_directions, kept: selected_columns,
    indicated: missing_indicator_columns, levels: levels, pooled: pooled_variables,
    matcher: imputer, scaler: scaler, asa_steps: asa_thresholds}
matching_imputer:
  class: preprocessing.matching_imputer.MatchingImputer
  keys: {
    scaler: scaler, coefficients: coefficients, boundaries: donor_boundaries, donors: donor_values}
scaler:
  class: preprocessing.scaling.Scaler
  keys: {
    median: median, log_unit: log_unit, mean: mean, weight: weight, limit: limit,
    tail_weight: tail_weight}
vocabulary:
  class: preprocessing.tfidf.TfidfEncoder
  keys: {
    words: vocabulary, rarity: idf, mean: mean, vector_norm: vector_norm,
    word_pattern: word_pattern}
step_encoder:
  class: preprocessing.time_step_encoder.TimeStepEncoder
  keys: {
    variables: column_variables, numeric: numeric_columns, categorical: one_hot_source_columns,
    level: one_hot_codes, is_mode: is_mode, scaler: scaler, mask_mean: mask_mean,
    time_unit_minutes: time_unit_minutes}
embedding_scaler:
  class: features.text.embeddings.EmbeddingScaler
  keys: {mean: mean, weight: scale}
calibration:
  class: models.calibration.Calibration
  keys: {intercept: intercept, slope: slope, knots: knots, shifts: shifts}
landmark_calibration:
  class: models.landmark_calibration.LandmarkCalibration
  keys: {minutes: minutes, calibrations: calibrations}
text_encoder:
  class: features.text.encoder.TextEncoder
  keys: {
    settings: settings, config: config_json, tokenizer: tokenizer_json,
    unknown_token: unknown_token_id, weights: weights, cleaning_rules: cleaning_rules}
encoder_settings:
  class: core.parameters.EncoderSettings
  keys: {encoder: encoder, pooling: pooling, cleaning: cleaning, max_tokens: max_tokens}
cleaning_rules:
  class: features.text.cleaning.CleaningRules
  keys: {unicode_form: unicode_form, word_pattern: word_pattern, stop_words: stop_words}

# model/: tabular models and the ensemble

ensemble:
  keys: {members: members, weights: weights}
logistic:
  keys: &logistic_keys {coefficients: coefficients, intercept: intercept, penalty: penalty}
asa:
  keys: *logistic_keys
additive:
  keys: {<<: *logistic_keys, basis: basis}
multitask:
  keys: {<<: *logistic_keys, basis: basis, auxiliary_weights: auxiliary_weights}
step_basis:
  class: models.basis_expansion.TanhBasis
  keys: {centres_sd: centres_sd, width_sd: width_sd, height: height}
equation:
  keys: &equation_model_keys {equation: equation, term_means: term_means}
compact:
  keys: {
    <<: *equation_model_keys, covariance: covariance, penalty: penalty,
    candidate_count: candidate_count}
logistic_equation:
  class: models.equation.terms.Equation
  keys: {intercept: intercept, terms: terms, excluded: excluded, site_optional: site_optional}
factor:
  class: models.equation.terms.Factor
  keys: &factor_keys {
    variable: variable, level: level, other_than: other_than, missing: missing, above: above,
    at_least: at_least, below: below, at_most: at_most, floor: floor, min: min, max: max, log: log,
    centre: centre, scale: scale, power: power, unit: unit}
term:
  class: models.equation.terms.Term
  keys: {<<: *factor_keys, times: times, coefficient: coefficient}
xgboost:
  keys: {trees: booster_json, options: hyperparameters}
  dictionaries: {options: xgboost_options}
xgboost_options:
  keys: {
    learning_rate: learning_rate, max_depth: max_depth, min_child_weight: min_child_weight,
    subsample: subsample, colsample_bytree: colsample_bytree, colsample_bynode: colsample_bynode,
    reg_lambda: reg_lambda, monotone: monotone, max_rounds: max_rounds, patience: patience}
random_forest:
  keys: {
    roots: root_indices, children: child_indices, column: split_columns,
    threshold: split_thresholds, death_share: event_fractions, options: hyperparameters,
    prior_share: prior_weight}
  dictionaries: {options: random_forest_options}
random_forest_options:
  keys: {trees: trees, min_leaf_cases: min_leaf_cases, max_rows_per_tree: max_rows_per_tree}
catboost:
  keys: {
    column: split_columns, border: split_thresholds, leaves: leaf_values, bias: bias,
    options: hyperparameters}
  dictionaries: {options: catboost_options}
catboost_options:
  keys: {rounds: rounds, learning_rate: learning_rate, depth: depth}
svm:
  keys: {
    vectors: support_vectors, coefficients: dual_coefficients, intercept: intercept,
    options: hyperparameters}
  dictionaries: {options: svm_options}
svm_options:
  keys: {cost: cost, gamma: gamma}
knn:
  keys: {
    table: training_matrix, died: is_event, neighbours: neighbour_count,
    weighted: is_class_weighted, tie_tolerance: tie_tolerance}
mlp:
  keys: {
    hidden: hidden_weights, hidden_bias: hidden_bias, output: output_weights,
    output_bias: output_bias, options: hyperparameters}
  dictionaries: {options: mlp_options}
mlp_options:
  keys: {hidden_size: hidden_size, penalty: penalty}

# model/: classifiers that users register. The manifest has the registered name and label.

sklearn_linear:
  keys: {description: description, coefficients: coefficients, intercept: intercept}
sklearn_trees:
  keys: {
    description: description, root_indices: root_indices, child_indices: child_indices,
    split_columns: split_columns, split_thresholds: split_thresholds,
    event_fractions: event_fractions, min_probability: min_probability,
    min_leaf_row_count: min_leaf_row_count}

# model/: networks. `shape` holds the constructor arguments.

prime_moe:
  keys: &network_keys {shape: config, members: member_count, weights: weights, epochs: best_epoch}
  dictionaries: {shape: prime_moe_arguments}
  network: {weights: prime_moe_layers}
prime_moe_arguments:
  keys: {
    experts: experts, expert_size: expert_size, gating: gating, embedding_size: embedding_size,
    pooling: pooling, forecast_weight: forecast_weight, balance_weight: balance_weight,
    curve_penalty: curve_penalty, table_width: table_width, context_width: context_width,
    step_width: step_width, dropout: dropout, static_size: static_size, router_size: router_size,
    head_size: head_size, peak_sharpness: peak_sharpness, basis_centres_sd: basis_centres_sd,
    basis_width_sd: basis_width_sd, basis_height: basis_height,
    curve_own_scale: additive_column_scale, curve_common_scale: additive_shared_scale,
    elapsed_time_column: elapsed_time_column}
prime_moe_layers:
  keys: {
    bin_embedding: bin_embedding, context_embedding: context_embedding, experts: experts,
    forecaster: forecaster, router: router, static: static, curves: additive_branch, head: head}
  layers: {experts: sequence_encoder_layers, curves: additive_branch_layers}
lstm:
  keys: *network_keys
  dictionaries: {shape: lstm_arguments}
  network: {weights: lstm_layers}
lstm_arguments:
  keys: {
    table_width: table_width, step_width: step_width, hidden_size: hidden_size, dropout: dropout,
    head_size: head_size}
lstm_layers:
  keys: {sequence: sequence, static: static, head: head}
  layers: {sequence: sequence_encoder_layers}
gru_d:
  keys: *network_keys
  dictionaries: {shape: gru_d_arguments}
  network: {weights: gru_d_layers}
gru_d_arguments:
  keys: {
    table_width: table_width, step_width: step_width, series_of_value: value_series_indices,
    hidden_size: hidden_size, dropout: dropout, head_size: head_size, bins_per_unit: bins_per_unit}
gru_d_layers:
  keys: {
    value_decay: value_decay, mask_mean: mask_mean, state_decay: state_decay,
    input_gates: input_gates, state_gates: state_gates, head: head}
dnn:
  keys: *network_keys
  dictionaries: {shape: dnn_arguments}
  network: {weights: torch_layers}
dnn_arguments:
  keys: {table_width: table_width, hidden_size: hidden_size, dropout: dropout}
bert_dnn:
  keys: {
    heads: heads, tuned: fine_tuned_encoders, scaling: embedding_scaler, encoder_name: encoder_name}
bert_dnn_head:
  class: models.neural.bert_dnn.BertDnnHead
  keys: *network_keys
  dictionaries: {shape: bert_dnn_head_arguments}
  network: {weights: bert_dnn_head_layers}
bert_dnn_head_arguments:
  keys: {
    table_width: table_width, text_width: text_width, hidden_size: hidden_size, dropout: dropout}
bert_dnn_head_layers:
  keys: {text: text_layers, joined: classifier}

# Shared submodules. A state dict key starts in fold_ensemble_layers and continues in the network's
# record. A submodule with no entry under `layers` is PyTorch's own. Indices are stored unchanged.

fold_ensemble_layers:
  keys: {members: members}
sequence_encoder_layers:
  keys: {lstm: lstm, projection: projection}
additive_branch_layers:
  keys: {
    own: column_weights, common: shared_weight, intercept: intercept, centre: basis_mean,
    spread: prior_scale, shared: shared_direction}
torch_layers:
  keys: {
    weight: weight, bias: bias, weight_ih_l0: weight_ih_l0, weight_hh_l0: weight_hh_l0,
    bias_ih_l0: bias_ih_l0, bias_hh_l0: bias_hh_l0}
