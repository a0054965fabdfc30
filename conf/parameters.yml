# The parameters of a study. Every key is validated before a run starts.
# Override a key for one run with --params "site=vitaldb,split.design=holdout"; write lists as a+b.

site: demo  # a site mapping in conf/sites/; demo is a simulated hospital and needs no files
external_site: demo_external  # the external validation site, or a list of sites, for reciprocal_validation
data_root: data/01_raw  # the directory that contains one subdirectory per site
output_dir: data  # the output directory; the results are in <output_dir>/latest/
run_name: null  # a name for `periop runs` and `periop compare`, such as baseline; changing it recomputes nothing
seed: 1  # random seed for splits, weight initialisation and bootstrap resamples
prediction_time: auto  # before_surgery, during_surgery (a risk at any minute) or end_of_surgery; auto is end_of_surgery if the site has time series
device: auto  # auto, cpu or cuda; auto uses a GPU if one is available

cohort:
  outcome: site  # site (the mapping's default), in_hospital, 30_day, a name under the mapping's outcomes, or a list of these; with a trailing ?, a definition of death falls back to the site's
  eligibility: site  # site, or eligibility criteria that replace the mapping's, such as {min_age: 18, max_asa: 5}
  optional_rules: []  # criteria to skip if a site cannot apply them; any other inapplicable criterion is an error

calibration:
  method: logistic  # logistic (intercept and slope), or histogram (bins with equal numbers of deaths, interpolated; compact stays logistic)
  bins: 10  # maximum number of histogram bins; reduced so that each has at least 10 deaths

thresholds:
  sensitivities: [0.8, 0.9, 0.95]  # target sensitivities; a threshold is selected for each, and for youden and best_f1
  alerts_per_1000: 50  # maximum alerts per 1,000 cases at the alert_budget threshold
  alert_rule: sensitivity_80  # the threshold that raises an alert: youden, best_f1, alert_budget, sensitivity_NN, recall_precision, or a fixed risk as in given_0.05
  tiers: auto  # two risk cutoffs between the low, intermediate and high tiers; auto is 0.01 and 0.05 for death, and otherwise half and twice the training odds, rounded

evaluation:
  resamples: 1000  # patient-clustered bootstrap resamples for confidence intervals
  lead_minutes: [30]  # lead times: also evaluate predictions made this many minutes before the end of surgery
  landmark_minutes: auto  # minutes from the start of surgery at which a during_surgery model is evaluated; auto spans the typical durations
  subgroups: []  # subgroup variables in addition to surgical category, ASA, sex, age, emergency and ethnicity; not identifiers
  min_deaths: 10  # a subgroup with fewer deaths is reported as "not estimable"

diagnostics:
  folds: false  # report per-fold metrics, the train-test gap, feature importance stability and an error analysis
  bootstrap_refits: 0  # bootstrap refits of the tabular models for the estimate of optimism

report:
  suppress_below: 0  # small-cell suppression: hide non-zero counts below this value; 0 disables it
  show_single_cases: false  # include the single-case explanation in the report (always included for simulated data)

predictors:
  include: []  # opt-in predictors to add, such as ethnicity
  exclude: []  # variables to exclude from the predictors
  only: []  # if not empty, the complete list of predictors
  preferred: []  # as predictors.only if the site has all of them; otherwise ignored
  clinical_series: true  # add derived series, such as shock index, time with mean arterial pressure under 65 and vasoactive score

features:
  filling: by_kind  # gap filling: by_kind sums amounts and carries rates forward; paper interpolates every numeric series
  summaries: extended  # summary features for tabular models: paper (eight statistics), or extended (adds order, trend and counts)

preprocessing:
  imputation: median  # median (with a missingness indicator), or matching (predictive mean matching; stores donor values)
  tame_extremes: true  # log-transform skewed variables, and compress values beyond 4 standard deviations
  max_missing_share: 1.0  # drop a baseline predictor whose missing proportion in the training rows exceeds this
  text: words  # text features for all models except dnn and bert_dnn: words (TF-IDF), embeddings or none
  keep_importance: null  # select the top features up to this cumulative random forest importance; null keeps all
  landmarks_per_case: auto  # for during_surgery: mean number of sampled minutes at which a training operation is cut; auto is 4, or fewer above 25,000 operations

text:  # the text encoder, which is downloaded only for bert_dnn or preprocessing.text=embeddings
  encoder: sentence-transformers/all-MiniLM-L6-v2  # a Hugging Face model name, or a local directory
  pooling: mean  # mean (of the token embeddings), or pooler (BERT's pooled output)
  cleaning: keep  # keep (all scripts), or paper (Latin letters and digits, without stop words)
  max_tokens: 128  # longer texts are truncated, and counted
  fine_tune: false  # fine-tune the encoder in bert_dnn; a GPU is recommended
  learning_rate: 0.00002  # learning rate of the encoder during fine-tuning

split:
  design: auto  # auto, holdout, cross_validation, temporal or leave_one_group_out; temporal? falls back if the site has no dates
  test_share: 0.2  # test proportion: of patients under holdout; of operations, the latest, under temporal
  validation_share: 0.1  # proportion of patients in the validation set
  test_from: null  # first day of the test period, such as 2020-01-01; implies a temporal design
  group_by: null  # the variable, such as a hospital, whose groups are held out in turn; implies leave_one_group_out
  folds: 5  # number of cross-validation folds
  repeats: auto  # number of cross-validation repeats; auto is 5 for a small cohort without time series, otherwise 1
  inner_folds: auto  # folds for early stopping, tuning, calibration and threshold selection; 1 uses only the validation set

models: auto  # auto (the default models whose inputs the site has), or a list such as [xgboost, "asa?"], where ? skips a model without its inputs
auxiliary_targets: true  # with several outcomes, let the commoner ones serve a rarer one through the model multitask

networks:
  learning_rate: 0.006  # learning rate of the optimiser
  weight_decay: 0.05  # decoupled under adamw; an L2 penalty under adam
  optimiser: adamw  # adam or adamw
  batch_size: 64  # cases per training step
  max_epochs: 40  # maximum number of training epochs
  patience: 3  # early stopping: epochs without improvement
  stop_on: log_loss  # early-stopping metric on validation rows: log_loss or auroc
  class_weights: false  # use balanced class weights; raw scores are then not probabilities
  survivors_per_death: 20  # undersample to at most this many survivors per death in each epoch, with prior correction; null uses all
  dropout: 0.2  # dropout probability of hidden units
  variable_dropout: 0.3  # probability of masking a whole input variable in a training case
  weight_averaging: true  # predict with a moving average of the weights
  precision: float32  # training precision; bfloat16 is faster for wide networks, and is an error on hardware without it
  trials: 0  # additional Optuna tuning trials on the inner folds, for each network
  prime_moe:
    experts: 4  # number of LSTM experts, K
    expert_size: 16  # hidden size of each expert's LSTM
    gating: true  # weight the experts with a router; false combines them with a linear layer
    embedding_size: 48  # size of the embedding of each time step and its context; null omits the layer
    pooling: true  # add mean and peak pooling over time to each expert's final hidden state
    forecast_weight: 6  # weight of the auxiliary forecasting loss; 0 disables it
    balance_weight: 0.1  # weight of the router's load-balancing loss; 0 disables it
    curve_penalty: 20  # ridge penalty of the additive branch; null omits the branch
  dnn:
    hidden_size: 64  # hidden layer size; also used by bert_dnn
    batch_size: null  # overrides networks.batch_size for dnn only
  lstm:
    hidden_size: 128  # hidden size of the LSTM
  gru_d:
    hidden_size: 64  # hidden size of the GRU

# A list of values is a search grid, which is tuned on the inner folds.
tabular:
  imbalance: none  # class imbalance correction: none, class_weights or smote; calibration corrects the resulting shift in risks
  objective: log_loss  # tuning objective: log_loss, or recall_precision (0.6 recall + 0.4 average precision)
  survivors_per_death: null  # undersample to at most this many survivors per death; null uses all
  tree_survivors_per_death: 20  # each tree of xgboost and random_forest reads at most about this many survivors per death, weighted to represent all; null uses all
  trials: 0  # additional Optuna tuning trials on the inner folds, for xgboost and random_forest
  monotone: true  # constrain regressions and trees so that risk never falls as a baseline predictor worsens; false removes the constraints
  logistic:
    penalty: [10000, 3000, 1000, 300, 100, 40, 16, 6, 2]  # ridge penalty, 1/C; also used by additive
  xgboost:
    learning_rate: 0.04  # shrinkage of each tree
    max_depth: 4  # maximum tree depth
    min_child_weight: 0.5  # minimum sum of Hessians in a leaf, roughly its expected number of deaths
    subsample: 0.5  # proportion of rows sampled for each tree
    colsample_bytree: 0.3  # proportion of columns sampled for each tree
    colsample_bynode: 0.25  # proportion of a tree's columns sampled for each split
    reg_lambda: 10  # L2 penalty on leaf weights
    monotone: true  # false removes the monotone constraints of xgboost alone
    max_rounds: 1500  # maximum number of boosting rounds
    patience: 60  # early stopping: rounds without improvement; null runs max_rounds
  random_forest:
    trees: 200  # number of trees
    min_leaf_cases: 5  # minimum number of sampled patients in a leaf
    max_rows_per_tree: 10000  # maximum number of rows sampled for each tree
  svm:
    cost: [0.1, 1]  # the regularisation parameter C
    gamma: 1  # RBF kernel coefficient, before division by the number of columns
  knn:
    neighbours: [25, 100, 400]  # number of neighbours, k
  mlp:
    hidden_size: 32  # hidden layer size
    penalty: [10, 100]  # L2 penalty
  catboost:
    rounds: 400  # number of boosting rounds
    learning_rate: 0.03  # shrinkage of each tree
    depth: 4  # tree depth

compact:  # the model with a printable equation, a points table and a nomogram
  max_inputs: 10  # maximum number of inputs, which are selected inside the folds
  penalty: [16, 6, 2, 0.7]  # search grid of the ridge penalty on each term's log odds ratio

ablation:  # for --pipeline ablation
  seeds: 3  # number of random seeds for each variant
  experts: [1, 2, 3, 4, 5]  # numbers of experts to compare
  shares: [0.125, 0.25, 0.5]  # proportions of the training rows, for the learning curve

bundle:
  include_training_cases: false  # also save bundles that contain patient-level values (imputation donors, neighbours, support vectors)

explanations:
  cases: 200  # number of cases over which global feature importance is averaged
  tolerance: 0.002  # completeness tolerance of integrated gradients, in log odds

compute:
  threads: auto  # number of cores for worker processes and threads; auto uses all
  scheduler: null  # address of a dask.distributed scheduler; null runs locally
