import polars as pl

from periop.core.errors import PeriopError
from periop.core.parameters import FeatureSettings, PredictorSettings
from periop.features.extraction import Features
from periop.features.partitioned_extraction import extract_cohort_features, take_cohort_rows
from periop.features.predictors import Predictors, resolve_predictors
from periop.features.text.embeddings import EmbeddingCache, join_text_fields
from periop.features.text.encoder import TextEncoder
from periop.harmonization.cohort import CohortDefinition
from periop.models.devices import resolve_device, translate_gpu_memory_errors
from periop.pipelines.encoder_request import EncoderRequest, get_encoder_revision
from periop.schema.cohort import Cohort
from periop.schema.outcome_pooling import find_study_rows


def select_predictors(
    cohorts: list[Cohort],
    definition: CohortDefinition,
    settings: PredictorSettings,
    group_by: str | None,
) -> Predictors:
    """Select by `settings` the variables that all `cohorts` have at the time in `definition`.

    The variable `group_by`, if any, is left out.
    """
    return resolve_predictors(cohorts, definition.prediction_time, settings, group_by)


def embed_texts(cohort: Cohort, predictors: Predictors, request: EncoderRequest) -> EmbeddingCache:
    """Embed each distinct text among the `predictors` of `cohort`, if `request` has an encoder."""
    if request.settings is None or not predictors.text_variables:
        return EmbeddingCache()
    cases = cohort.study_cases
    columns = [
        join_text_fields(cases, [name])
        for name in predictors.text_variables
        if request.embed_each_field
    ]
    if request.embed_joined_fields:
        columns.append(join_text_fields(cases, predictors.text_variables))
    texts = (text for column in columns for text in column.unique())
    encoder = TextEncoder.from_pretrained(request.settings)
    if get_encoder_revision(request.settings.encoder) != request.revision:
        raise PeriopError(
            f"text.encoder: a new revision of '{request.settings.encoder}' was downloaded during "
            "this run. Run the command again to use it."
        )
    with translate_gpu_memory_errors("Embedding the texts"):
        return EmbeddingCache.from_texts(encoder, texts, resolve_device(request.device))


def resample_series(
    cohort: Cohort,
    events: pl.LazyFrame,
    predictors: Predictors,
    settings: FeatureSettings,
    embeddings: EmbeddingCache,
) -> Features:
    """Compute the features of the eligible cases. Nothing is fitted.

    Args:
        cohort: The site's cohort.
        events: Its intraoperative readings.
        predictors: The variables to use.
        settings: How series are filled and summarized.
        embeddings: The vectors of its texts.
    """
    return extract_cohort_features(cohort.study_cases, events, predictors, settings, embeddings)


def select_study_features(
    cohort: Cohort, pooled_cohort: Cohort, pooled_features: Features
) -> Features:
    """Return the rows of one outcome's `cohort` from the `pooled_features` of `pooled_cohort`."""
    rows = find_study_rows(cohort.study_cases, pooled_cohort.study_cases)
    return take_cohort_rows(pooled_features, rows)
