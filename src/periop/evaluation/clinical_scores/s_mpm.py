"""The Surgical Mortality Probability Model (Glance 2012, doi:10.1097/SLA.0b013e31824b45af)."""

import polars as pl

from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs, map_bins_to_points


def _compute_points(inputs: ScoreInputs) -> pl.Expr:
    asa = inputs.get_required("asa")
    points = (
        map_bins_to_points(asa, [2, 3, 4, 5], [0, 2, 4, 5, 6])
        + inputs.get_required("emergency")
        + inputs.get_optional("surgery_risk", lambda grade: grade - 1)
    )
    if inputs.has_variable("surgery_risk"):
        inputs.approximations.append("The site's risk grades stand for the paper's own classes.")
    return pl.when(inputs.is_outside_categories("cardiovascular") & (asa <= 5)).then(points)


S_MPM = ClinicalScore("S-MPM", _compute_points)
