"""The methods text on predictors, study design and model fitting."""

from periop.core.parameters import TabularSettings
from periop.evaluation.study_outputs import DevelopmentSummary, ModelSummary
from periop.features.predictors import Predictors
from periop.models.registry import MODELS
from periop.reporting.blocks import Paragraph
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_variable_label
from periop.schema.outcome_terms import OutcomeTerms

GAP_FILLING_DESCRIPTIONS = {
    "by_kind": (
        "Measurements were interpolated between readings, settings and rates were carried forward, "
        "and amounts were summed in each bin."
    ),
    "paper": "Every numeric series was interpolated between readings.",
    "causal": (
        "Measurements, settings and rates were carried forward, and amounts were summed in each "
        "bin, so that no bin depended on a later reading."
    ),
}
IMPUTATION_DESCRIPTIONS = {
    "median": "replaced by the training median, with a missing-value indicator",
    "matching": "imputed by predictive mean matching, with donors from the training data",
}
TEXT_ENCODING_DESCRIPTIONS = {
    "words": "Text was encoded as the TF-IDF weights of its common words.",
    "embeddings": "Text was encoded as the embeddings of the frozen encoder {encoder}.",
    "none": "Text was excluded, except for models described as using it.",
}
IMBALANCE_DESCRIPTIONS = {
    "class_weights": "The tabular models used balanced class weights.",
    "smote": (
        "For the tabular models, {outcome.events} were oversampled to parity by SMOTE, within each "
        "model’s training data."
    ),
}
CALIBRATION_DESCRIPTIONS = {
    "logistic": "logistic calibration",
    "histogram": (
        "histogram binning with equal numbers of {outcome.events} per bin and linear "
        "interpolation (logistic calibration with fewer than 20 {outcome.events})"
    ),
}
DESIGN_DESCRIPTIONS = {
    "holdout": "A subset of {terms.sampling_units} was held out as a test set.",
    "temporal": (
        "The most recent {terms.case_plural} were held out as a test set (temporal validation)."
    ),
    "cross_validation": (
        "The models were cross-validated in {folds} folds, and the final models were then fitted "
        "on all {terms.case_plural}."
    ),
    "leave_one_group_out": (
        "The {terms.case_plural} formed {folds} groups by {variable}, which was not a predictor. "
        "Each group was held out in turn, and tested by models that were developed on the others "
        "(internal-external cross-validation). The final models were then fitted on all groups."
    ),
}


def describe_models(context: ReportContext) -> list[Paragraph]:
    """Return a paragraph for each distinct model that was developed in `context`."""
    paragraphs = (
        _describe_model(context, site, model)
        for site, development in context.developments.items()
        for model in development.models
    )
    return list(dict.fromkeys(filter(None, paragraphs)))


def _describe_model(context: ReportContext, site: str, model: ModelSummary) -> Paragraph | None:
    if model.is_member_in_all_folds:
        return None
    text = model.method
    if model.sole_member:
        text = (
            f"The final fit is {text} Its results are those of that selection, repeated in each "
            "fold."
        )
    site_suffix = f" at {context.get_site_title(site)}" * (len(context.developments) > 1)
    return Paragraph(text, model.label + site_suffix)


def describe_predictors(context: ReportContext, predictors: Predictors) -> str:
    """Describe `predictors` and, if `context` has developments, their preprocessing."""
    series_count = len(predictors.series)
    baseline_count = len(predictors.variables) - series_count
    prediction_time = context.terms.describe_prediction_time(predictors.prediction_time)
    sentences = [
        f"The risk was predicted {prediction_time} from {baseline_count} "
        f"baseline predictor{'s' * (baseline_count != 1)}"
        + (f" and {series_count} time series." if series_count else "."),
        "No data recorded after the prediction time were used. Values outside a plausible range "
        "were counted and treated as missing.",
    ]
    if not context.developments:
        return " ".join(sentences)
    parameters = context.parameters
    if series_count:
        sentences.append(
            "Series were truncated at the prediction time, then aggregated into "
            f"{predictors.step_minutes:g}-minute bins."
        )
        filling = "causal" if context.predicts_during_surgery else parameters.features.filling
        sentences.append(GAP_FILLING_DESCRIPTIONS[filling])
    sentences.append(
        "Missing values of numeric baseline predictors were "
        f"{IMPUTATION_DESCRIPTIONS[parameters.preprocessing.imputation]}."
    )
    if predictors.categorical_variables:
        sentences.append(
            "Categorical predictors were one-hot encoded, with an indicator for each common level, "
            "including “missing”."
        )
    if parameters.preprocessing.tame_extremes:
        sentences.append("Skewed variables were log-transformed and extreme values compressed.")
    if (missing_limit := parameters.preprocessing.max_missing_share) < 1:
        sentences.append(
            f"A baseline predictor missing in over {missing_limit:.0%} of training rows was "
            "dropped."
        )
    if predictors.text_variables:
        sentences.append(
            TEXT_ENCODING_DESCRIPTIONS[parameters.preprocessing.text].format(
                encoder=parameters.text.encoder
            )
        )
    if importance_fraction := parameters.preprocessing.keep_importance:
        sentences.append(
            f"Feature selection retained the features that accounted for {importance_fraction:.0%} "
            "of a random forest’s importance on the training data."
        )
    if not all(cohort.site.uses_sign_priors for cohort in context.cohorts.values()):
        sentences.append(
            "No direction of risk was assumed for any predictor, so no model had sign priors or "
            "monotone constraints."
        )
    sentences.append("Imputation and scaling were fitted on the training data only.")
    return " ".join(sentences)


def describe_study_design(context: ReportContext, development: DevelopmentSummary) -> str:
    """Describe how `development`, a training site of `context`, split its data."""
    terms = context.get_terminology(development.site)
    fold_count = development.split_assignment["part"].n_unique()
    variable = context.cohorts[development.site].variables.get(development.group_by or "")
    sentences = [
        terms.replace_case_noun(context.suppression.redact_counts(development.design_reason)),
        DESIGN_DESCRIPTIONS[development.design].format(
            terms=terms,
            folds=fold_count,
            variable=variable and format_variable_label(variable.label),
        ),
    ]
    if terms.has_patient_ids:
        sentences.append("At this site, no model was tested on a patient that it was trained on.")
    if development.repeat_count > 1:
        sentences.append(
            f"Cross-validation was repeated {development.repeat_count} times. Results are those of "
            "the first repeat, with the variability over all repeats; risks were never averaged "
            "over repeats."
        )
    inner_folds = f"{development.inner_fold_count} inner folds of the training data"
    if any(model.name == "random_forest" for model in development.models):
        inner_folds += " (or, for a random forest, its out-of-bag patients)"
    sentences.append(
        "Hyperparameter tuning, calibration, threshold selection and model selection used only "
        f"{inner_folds if development.inner_fold_count > 1 else 'the validation set'}. On "
        f"those data, {context.name_model(development.recommended_model)} was selected."
    )
    sentences += [
        f"No ensemble outperformed {context.name_model(model.sole_member)}."
        for model in development.models
        if model.sole_member and model.is_member_in_all_folds
    ]
    return " ".join(sentences)


def describe_imbalance_and_calibration(context: ReportContext) -> str:
    """Describe any rebalancing of classes in `context`, and the calibration method."""
    networks, sentences = context.parameters.networks, []
    outcome = context.terms.outcome
    method = CALIBRATION_DESCRIPTIONS[context.parameters.calibration.method].format(outcome=outcome)
    models = [
        model.name for development in context.developments.values() for model in development.models
    ]
    families = {MODELS[name].family for name in models if name in MODELS}
    if "tabular" in families:
        sentences += _describe_tabular_training(context.parameters.tabular, outcome)
    tree_ratio = context.parameters.tabular.tree_survivors_per_death
    if tree_ratio and {"xgboost", "random_forest"} & set(models):
        sentences.append(
            f"Each tree was grown on at most about {tree_ratio:g} {outcome.non_events} for each "
            f"{outcome.event}, weighted to represent all."
        )
    if families & {"mixture", "network", "text"}:
        if networks.class_weights:
            sentences.append("The networks used balanced class weights.")
        if networks.survivors_per_death:
            sentences.append(
                f"In each epoch the networks sampled at most {networks.survivors_per_death:g} "
                f"{outcome.non_events} for each {outcome.event}."
            )
    sentences.append(
        f"Classes were not {'otherwise ' * bool(sentences)}rebalanced, unless stated above. Every "
        f"model’s score was converted to a risk by {method}, which "
        "preserves the ranking and was fitted to out-of-sample predictions."
    )
    return " ".join(sentences)


def _describe_tabular_training(settings: TabularSettings, outcome: OutcomeTerms) -> list[str]:
    sentences = (
        [IMBALANCE_DESCRIPTIONS[settings.imbalance].format(outcome=outcome)]
        if settings.imbalance in IMBALANCE_DESCRIPTIONS
        else []
    )
    if ratio := settings.survivors_per_death:
        sentences.append(
            f"Each tabular model was fitted on at most {ratio:g} {outcome.non_events} for each "
            f"{outcome.event}."
        )
    if settings.objective == "recall_precision":
        sentences.append(
            "Their hyperparameters were selected by 0.6 recall + 0.4 average precision."
        )
    return sentences
