"""The Surgical Outcome Risk Tool, for 30-day death. sort.yml has its equation."""

import polars as pl

from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs
from periop.evaluation.clinical_scores.equations import compute_equation_risk


def _compute_risk(inputs: ScoreInputs) -> pl.Expr:
    is_applicable = inputs.is_outside_categories("cardiovascular")
    return pl.when(is_applicable).then(compute_equation_risk("sort", inputs))


SORT = ClinicalScore("SORT", _compute_risk, probability_of="30_day")
