"""The CARES score for 30-day death (Chan 2018, BMJ Open 8:e019427), as in its calculator."""

import polars as pl

from periop.evaluation.clinical_scores.base import (
    ClinicalScore,
    ScoreInputs,
    map_bins_to_points,
    map_categories_to_points,
)


def _compute_anaemia_points(inputs: ScoreInputs, is_male: pl.Expr) -> pl.Expr:
    if inputs.has_variable("anaemia_grade"):
        return inputs.get_optional(
            "anaemia_grade", lambda grade: map_bins_to_points(grade, [1, 2], [0, 2, 5])
        )
    # The WHO's grades: moderate below 11 g/dL, and mild below 12 in women or 13 in men.
    return inputs.get_optional("preop_hb", lambda hb: 3 * (hb < 11) + 2 * (hb < 12 + is_male))


def _compute_points(inputs: ScoreInputs) -> pl.Expr:
    asa = inputs.get_required("asa")
    is_male = map_categories_to_points(inputs.get_required("sex"), {"female": 0, "male": 1})
    points = (
        map_bins_to_points(inputs.get_required("age"), [30, 50, 75, 85], [0, 4, 7, 8, 10])
        + 2 * is_male
        + map_bins_to_points(asa, [3, 4], [0, 7, 11])
        + 5 * inputs.get_required("emergency")
        + 5 * inputs.get_optional("surgery_risk", lambda grade: grade >= 2)
        + _compute_anaemia_points(inputs, is_male)
        + 3 * inputs.get_optional("high_rdw")
        + 3 * inputs.get_optional("ischaemic_heart_disease")
        + 2 * inputs.get_optional("heart_failure")
    )
    if (inputs.cohort.cases["asa"] == 5).any():
        inputs.approximations.append("ASA 5, which has no entry, scores as ASA 4.")
    is_applicable = inputs.is_outside_categories("cardiovascular", "central_nervous_system") & (
        asa <= 5
    )
    return pl.when(is_applicable).then(points)


CARES = ClinicalScore(
    "CARES",
    _compute_points,
    caveat="Its points come from its calculator, unchecked against the paper.",
)
