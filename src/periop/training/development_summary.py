"""The summary of a site's model development, for the report."""

import time
from dataclasses import replace

import numpy as np

from periop.evaluation.study_outputs import DevelopmentSummary, ModelSummary
from periop.features.extraction import Features, count_observed_bins
from periop.features.predictors import Predictors
from periop.features.text.embeddings import EMPTY_EMBEDDING_CACHE
from periop.models.registry import MODELS, ResolvedModels
from periop.models.risk_model import RiskModel
from periop.schema.cohort import Cohort
from periop.training.compact_summary import summarize_compact_model
from periop.training.cross_validation import FittedFolds
from periop.training.splits import Splits

_LATENCY_CASE_COUNT = 15


def summarize_development(
    cohort: Cohort,
    splits: Splits,
    features: Features,
    predictors: Predictors,
    model_selection: ResolvedModels,
    fitted_folds: FittedFolds,
) -> DevelopmentSummary:
    """Summarize the split design and the final models of one training site.

    Args:
        cohort: The training site.
        splits: Its split design and folds.
        features: The features of its study cases, on which the latency is measured.
        predictors: Names the series whose density is counted.
        model_selection: Gives the reason for each model that was skipped.
        fitted_folds: The trained models of every fold.
    """
    final_fold = fitted_folds.final_fold
    models = tuple(
        ModelSummary(
            name=name,
            label=MODELS[name].label,
            method=fit.model.method_description + fit.tuning_description,
            parameter_count=fit.model.parameter_count,
            training_seconds=fit.duration_seconds
            + sum(
                final_fold.fit_results[member].duration_seconds for member in fit.model.member_names
            ),
            latency_ms=_measure_latency_ms(final_fold.build_risk_model(name), features),
            sole_member=members[0] if len(members := fit.model.member_names) == 1 else None,
            is_member_in_all_folds=len(members) == 1
            and all(
                fitted.fit_results[name].model.member_names == members
                for fitted in fitted_folds.folds
            ),
            auxiliary_outcomes=fit.model.auxiliary_outcome_names,
        )
        for name, fit in final_fold.fit_results.items()
    )
    return DevelopmentSummary(
        site=cohort.site.name,
        design=splits.design,
        design_reason=splits.design_reason,
        repeat_count=splits.folds[-1].repeat,
        inner_fold_count=int(final_fold.prepared_fold.fold.inner_fold_ids.max()) + 1,
        split_assignment=splits.assignment,
        series_density=count_observed_bins(features, predictors),
        candidate_parameter_count=len(
            final_fold.prepared_fold.preprocessor.feature_schema.tabular_variables
        ),
        models=models,
        excluded_models=model_selection.skip_reasons,
        recommended_model=final_fold.recommended_model,
        compact=summarize_compact_model(cohort, fitted_folds, predictors),
        group_by=splits.group_by,
    )


def _measure_latency_ms(model: RiskModel, features: Features) -> float:
    """Measure the median time to predict a single case."""
    model, durations = model.attach_encoder(features.embeddings.encoder), []
    # The latency of a new case includes encoding its text.
    features = replace(features, embeddings=EMPTY_EMBEDDING_CACHE)
    for row in np.linspace(0, len(features) - 1, _LATENCY_CASE_COUNT, dtype=int):
        case = features.take_rows(np.array([row]))
        start_time = time.perf_counter()
        model.predict_risk(case)
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations))
