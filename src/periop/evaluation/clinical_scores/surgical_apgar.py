"""The Surgical Apgar score, 0 to 10 (Gawande 2007, doi:10.1016/j.jamcollsurg.2006.11.011)."""

import polars as pl

from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs, map_bins_to_points

# As on an anaesthetic chart. The lowest single reading of a monitor is usually an artefact.
_CHART_INTERVAL_MINUTES = 5


def _compute_points(inputs: ScoreInputs) -> pl.Expr:
    lowest = pl.col("value").min()
    heart_rate = inputs.aggregate_series(["hr"], lowest, _CHART_INTERVAL_MINUTES)
    pressure = inputs.aggregate_series(["art_mbp", "nibp_mbp"], lowest, _CHART_INTERVAL_MINUTES)
    if inputs.has_variable("total_ebl"):
        blood_loss = inputs.get_required("total_ebl")
    else:
        blood_loss = inputs.aggregate_series(["ebl"], pl.col("value").sum())
    inputs.approximations.append(
        "The lowest heart rate and mean pressure are the lowest five-minute medians."
    )
    return pl.when(inputs.is_outside_categories("cardiovascular")).then(
        map_bins_to_points(blood_loss, [100, 600, 1000], [3, 2, 1, 0], right_closed=True)
        + map_bins_to_points(pressure, [40, 55, 70], [0, 1, 2, 3])
        + map_bins_to_points(heart_rate, [55, 65, 75, 85], [4, 3, 2, 1, 0], right_closed=True)
    )


SURGICAL_APGAR = ClinicalScore(
    "Surgical Apgar",
    _compute_points,
    available_at="end_of_surgery",
    higher_is_worse=False,
    outcomes=("any",),
)
