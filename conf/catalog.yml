# periop's catalog. An entry of the same name in your project replaces the one here.
# The cache index chooses each load version; see docs/runs.md. `${output_dir:}` is that parameter.
# The "site_{site}." factories serve reciprocal_validation: site_home, site_external_1 and so on.
# With several outcomes, the entries `outcome_2.<name>` and so on are derived from `<name>`.

site_files:
  type: periop.pipelines.input_datasets.SiteFilesDataset
  metadata: {kedro-viz: {layer: ingest}}
"site_{site}.site_files":
  type: periop.pipelines.input_datasets.SiteFilesDataset
  namespace: "site_{site}"
  metadata: {kedro-viz: {layer: ingest}}

encoder_request:
  type: periop.pipelines.input_datasets.EncoderRequestDataset

provenance:
  type: periop.pipelines.input_datasets.ProvenanceDataset

# ingest

raw_tables: &raw_tables
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.harmonization.cohort.RawTables
  filepath: ${output_dir:}/02_ingest/raw_tables
  versioned: true
  metadata: {kedro-viz: {layer: ingest}}
"site_{site}.raw_tables":
  <<: *raw_tables
  filepath: ${output_dir:}/02_ingest/site_{site}.raw_tables

# harmonize

cohort_definition:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.harmonization.cohort.CohortDefinition
  filepath: ${output_dir:}/03_harmonize/cohort_definition
  versioned: true
  metadata: {kedro-viz: {layer: harmonize}}

cohort: &cohort
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.schema.cohort.Cohort
  filepath: ${output_dir:}/03_harmonize/cohort
  versioned: true
  metadata: {kedro-viz: {layer: harmonize}}
"site_{site}.cohort":
  <<: *cohort
  filepath: ${output_dir:}/03_harmonize/site_{site}.cohort

cases: &cases
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/03_harmonize/cases.parquet
  versioned: true
  metadata: {kedro-viz: {layer: harmonize, preview: false}}
"site_{site}.cases":
  <<: *cases
  filepath: ${output_dir:}/03_harmonize/site_{site}.cases.parquet

events: &events
  type: periop.pipelines.datasets.StreamingParquetDataset
  filepath: ${output_dir:}/03_harmonize/events.parquet
  versioned: true
  metadata: {kedro-viz: {layer: harmonize}}
"site_{site}.events":
  <<: *events
  filepath: ${output_dir:}/03_harmonize/site_{site}.events.parquet

# resample

predictors:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.features.predictors.Predictors
  filepath: ${output_dir:}/04_resample/predictors
  versioned: true
  metadata: {kedro-viz: {layer: resample}}

embeddings: &embeddings
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.features.text.embeddings.EmbeddingCache
  filepath: ${output_dir:}/04_resample/embeddings
  versioned: true
  metadata: {kedro-viz: {layer: resample}}
"site_{site}.embeddings":
  <<: *embeddings
  filepath: ${output_dir:}/04_resample/site_{site}.embeddings

features: &features
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.features.extraction.Features
  filepath: ${output_dir:}/04_resample/features
  versioned: true
  metadata: {kedro-viz: {layer: resample}}
"site_{site}.features":
  <<: *features
  filepath: ${output_dir:}/04_resample/site_{site}.features

# split

model_choice:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.models.registry.ResolvedModels
  filepath: ${output_dir:}/05_split/model_choice
  versioned: true
  metadata: {kedro-viz: {layer: split}}

splits: &splits
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/05_split/splits.parquet
  versioned: true
  metadata: {kedro-viz: {layer: split, preview: false}}
"site_{site}.splits":
  <<: *splits
  filepath: ${output_dir:}/05_split/site_{site}.splits.parquet

folds: &folds
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.splits.Splits
  filepath: ${output_dir:}/05_split/folds
  versioned: true
  metadata: {kedro-viz: {layer: split}}
"site_{site}.folds":
  <<: *folds
  filepath: ${output_dir:}/05_split/site_{site}.folds

prepared_folds: &prepared_folds
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.fold_preparation.PreparedFolds
  filepath: ${output_dir:}/05_split/prepared_folds
  versioned: true
  metadata: {kedro-viz: {layer: split}}
"site_{site}.prepared_folds":
  <<: *prepared_folds
  filepath: ${output_dir:}/05_split/site_{site}.prepared_folds

# train_moe

mixture_fits: &mixture_fits
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FoldFitResults
  filepath: ${output_dir:}/06_train_moe/mixture_fits
  versioned: true
  metadata: {kedro-viz: {layer: train_moe}}
"site_{site}.mixture_fits":
  <<: *mixture_fits
  filepath: ${output_dir:}/06_train_moe/site_{site}.mixture_fits

# train_baselines

network_fits: &network_fits
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FoldFitResults
  filepath: ${output_dir:}/07_train_baselines/network_fits
  versioned: true
  metadata: {kedro-viz: {layer: train_baselines}}
"site_{site}.network_fits":
  <<: *network_fits
  filepath: ${output_dir:}/07_train_baselines/site_{site}.network_fits

text_fits: &text_fits
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FoldFitResults
  filepath: ${output_dir:}/07_train_baselines/text_fits
  versioned: true
  metadata: {kedro-viz: {layer: train_baselines}}
"site_{site}.text_fits":
  <<: *text_fits
  filepath: ${output_dir:}/07_train_baselines/site_{site}.text_fits

tabular_fits: &tabular_fits
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FoldFitResults
  filepath: ${output_dir:}/07_train_baselines/tabular_fits
  versioned: true
  metadata: {kedro-viz: {layer: train_baselines}}
"site_{site}.tabular_fits":
  <<: *tabular_fits
  filepath: ${output_dir:}/07_train_baselines/site_{site}.tabular_fits

compact_fits: &compact_fits
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FoldFitResults
  filepath: ${output_dir:}/07_train_baselines/compact_fits
  versioned: true
  metadata: {kedro-viz: {layer: train_baselines}}
"site_{site}.compact_fits":
  <<: *compact_fits
  filepath: ${output_dir:}/07_train_baselines/site_{site}.compact_fits

fitted_models: &fitted_models
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.cross_validation.FittedFolds
  filepath: ${output_dir:}/07_train_baselines/fitted_models
  versioned: true
  metadata: {kedro-viz: {layer: train_baselines}}
"site_{site}.fitted_models":
  <<: *fitted_models
  filepath: ${output_dir:}/07_train_baselines/site_{site}.fitted_models

# evaluate

predictions:
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/08_evaluate/predictions.parquet
  versioned: true
  metadata: {kedro-viz: {layer: evaluate, preview: false}}

predictions_later_repeats:
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/08_evaluate/predictions_later_repeats.parquet
  versioned: true
  metadata: {kedro-viz: {layer: evaluate, preview: false}}

scenario_predictions:
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/08_evaluate/scenario_predictions.parquet
  versioned: true
  metadata: {kedro-viz: {layer: evaluate, preview: false}}

thresholds:
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/08_evaluate/thresholds.parquet
  versioned: true
  metadata: {kedro-viz: {layer: evaluate, preview: false}}

metrics:
  type: pandas.ParquetDataset
  filepath: ${output_dir:}/08_evaluate/metrics.parquet
  versioned: true
  metadata: {kedro-viz: {layer: evaluate, preview: false}}

routing: &routing
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.interpretation.RoutingWeights
  filepath: ${output_dir:}/08_evaluate/routing
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}
"site_{site}.routing":
  <<: *routing
  filepath: ${output_dir:}/08_evaluate/site_{site}.routing

development: &development
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.evaluation.study_outputs.DevelopmentSummary
  filepath: ${output_dir:}/08_evaluate/development
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}
"site_{site}.development":
  <<: *development
  filepath: ${output_dir:}/08_evaluate/site_{site}.development

evaluation:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.evaluation.results.Evaluation
  filepath: ${output_dir:}/08_evaluate/evaluation
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}

landmark_results:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.landmark_prediction.LandmarkPredictions
  filepath: ${output_dir:}/08_evaluate/landmark_results
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}

landmark_evaluation:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.evaluation.landmarks.LandmarkEvaluation
  filepath: ${output_dir:}/08_evaluate/landmark_evaluation
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}

bundles:
  type: periop.pipelines.bundle_dataset.BundleDataset
  filepath: ${output_dir:}/08_evaluate/bundles
  versioned: true
  metadata: {kedro-viz: {layer: evaluate}}

# interpret

explanations: &explanations
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.evaluation.study_outputs.StudyExplanations
  filepath: ${output_dir:}/09_interpret/explanations
  versioned: true
  metadata: {kedro-viz: {layer: interpret}}
"site_{site}.explanations":
  <<: *explanations
  filepath: ${output_dir:}/09_interpret/site_{site}.explanations

diagnostics: &diagnostics
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.evaluation.diagnostics.Diagnostics
  filepath: ${output_dir:}/09_interpret/diagnostics
  versioned: true
  metadata: {kedro-viz: {layer: interpret}}
"site_{site}.diagnostics":
  <<: *diagnostics
  filepath: ${output_dir:}/09_interpret/site_{site}.diagnostics

report:
  type: periop.pipelines.datasets.DirectoryDataset
  filepath: ${output_dir:}/09_interpret/report
  versioned: true
  metadata: {kedro-viz: {layer: interpret}}

overview:
  type: periop.pipelines.datasets.DirectoryDataset
  filepath: ${output_dir:}/09_interpret/overview
  versioned: true
  metadata: {kedro-viz: {layer: interpret}}

# ablation

ablation:
  type: periop.pipelines.datasets.RecordDataset
  record_class: periop.training.ablation.AblationResults
  filepath: ${output_dir:}/10_ablation/ablation
  versioned: true
  metadata: {kedro-viz: {layer: ablation}}

ablation_report:
  type: periop.pipelines.datasets.DirectoryDataset
  filepath: ${output_dir:}/10_ablation/ablation_report
  versioned: true
  metadata: {kedro-viz: {layer: ablation}}
