"""A site's cases for monitoring: read as for scoring, and labelled as for a study."""

import logging

import numpy as np
import polars as pl

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.harmonization.cohort_tables import build_case_table, build_site_metadata
from periop.harmonization.outcomes import OutcomeLabeler, describe_outcome, resolve_trained_outcome
from periop.inference.case_batch import CaseBatch, build_case_batch, read_records
from periop.inference.ingestion_plans import compile_site_plan, get_eligibility
from periop.schema.cohort import OUTCOME_FIELDS, SiteMetadata
from periop.sources.base import SiteSource

logger = logging.getLogger(__name__)

# Checks whose errors would make the labels wrong. A missing outcome code, as for a stay that has
# not ended, is not one of them.
_LABEL_CHECKS = (
    "unknown_outcome_code",
    "no_extraction_date",
    "conflicting_deaths",
    "death_near_discharge",
    "creatinine_wrong_unit",
)


def read_monitored_cases(
    source: SiteSource, manifest: Manifest
) -> tuple[CaseBatch, SiteMetadata, pl.DataFrame, pl.LazyFrame]:
    """Read the inputs of `manifest` and any known outcomes from `source`.

    Returns:
        The batch to score, the site's metadata, and the `cases` and `events` tables as in a
        `Cohort`.

    Raises:
        PeriopError: If the records would give wrong outcome labels.
    """
    mapping, predictors = source.mapping, manifest.predictors
    records = read_records(compile_site_plan(mapping, manifest, include_outcome=True), source)
    case_batch = build_case_batch(records, manifest, mapping)
    exclusion_reasons = np.array(case_batch.exclusion_reasons, object)
    trained_site = manifest.calibration_site
    labels, finding_log = np.full(len(case_batch), np.nan), records.findings
    outcome_fields = trained_site.model_dump(include={*OUTCOME_FIELDS})
    if mapping.available_outcomes:
        outcome = resolve_trained_outcome(mapping, trained_site)
        outcome_fields = describe_outcome(mapping, outcome.name, predictors.prediction_time)
        labeler = OutcomeLabeler(records, mapping, predictors.prediction_time)
        if problem := labeler.find_missing_input(outcome.name):
            logger.warning("Every outcome is unknown. %s", problem)
        else:
            is_eligible = np.array([reason is None for reason in exclusion_reasons])
            labels, finding_log = labeler.label_cases(outcome, is_eligible)
    findings = finding_log.to_list(mapping.acknowledge)
    if errors := [
        finding.format_message()
        for finding in findings
        if finding.severity == "error" and finding.check in _LABEL_CHECKS
    ]:
        raise PeriopError("\n  ".join(["These records would give wrong outcomes.", *errors]))
    static_variables = {
        name: variable for name, variable in predictors.variables.items() if not variable.series
    }
    cases = build_case_table(
        records, mapping.name, list(static_variables), labels, exclusion_reasons
    )
    cases = cases.cast(
        {name: pl.String for name, variable in static_variables.items() if not variable.is_numeric}
    )
    rules = get_eligibility(mapping, manifest)
    site = build_site_metadata(
        mapping, source.is_simulated, outcome_fields, rules, static_variables
    )
    return case_batch, site, cases, _build_event_table(case_batch, list(predictors.series))


def _build_event_table(case_batch: CaseBatch, series_names: list[str]) -> pl.LazyFrame:
    schema = pl.Schema(
        {"case_index": pl.UInt32(), "variable": pl.Enum(series_names), "value": pl.Float32()}
    )
    if (readings := case_batch.readings) is None:
        return pl.LazyFrame(schema=schema)
    names = pl.Series(series_names, dtype=pl.Enum(series_names))
    variables = names.gather(readings.variable_indices)
    columns = dict(zip(schema, (readings.case_indices, variables, readings.values), strict=True))
    return pl.LazyFrame(columns).cast(schema)
