"""The Revised Cardiac Risk Index, 0 to 6 (Lee 1999, PMID 10477528)."""

import polars as pl

from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs

HISTORY_VARIABLES = (
    "ischaemic_heart_disease",
    "heart_failure",
    "cerebrovascular_disease",
    "insulin_diabetes",
)


def _compute_points(inputs: ScoreInputs) -> pl.Expr:
    published_term = "intraperitoneal, intrathoracic or suprainguinal vascular surgery"
    if inputs.has_variable("surgery_risk"):
        high_risk = inputs.get_optional("surgery_risk", lambda grade: grade == 3)
        inputs.approximations.append(f"The highest risk grade stands for {published_term}.")
    else:
        high_risk = inputs.is_thoracic_or_abdominal(published_term)
    if inputs.has_variable("high_creatinine"):
        renal = inputs.get_optional("high_creatinine")
    else:
        renal = inputs.get_optional("preop_creatinine", lambda mg_per_dl: mg_per_dl > 2)
    points = high_risk + renal + sum(inputs.get_optional(name) for name in HISTORY_VARIABLES)
    return pl.when(inputs.is_outside_categories("cardiovascular")).then(points)


RCRI = ClinicalScore(
    "RCRI",
    _compute_points,
    caveat="It was built to predict cardiac complications.",
    outcomes=("any",),
)
