"""EuroSCORE II, for in-hospital death after cardiac surgery. euroscore2.yml has its equation."""

import polars as pl

from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs
from periop.evaluation.clinical_scores.equations import compute_equation_risk


def _compute_risk(inputs: ScoreInputs) -> pl.Expr:
    return compute_equation_risk("euroscore_2", inputs)


EUROSCORE_2 = ClinicalScore("EuroSCORE II", _compute_risk, probability_of="in_hospital")
