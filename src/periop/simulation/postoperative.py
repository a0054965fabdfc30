"""Intensive care and kidney injury after surgery. docs/simulator.md explains each term."""

import numpy as np
import polars as pl
from scipy.special import expit

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.intraoperative import IntraoperativeState
from periop.simulation.measurement_specs import LAB_SPECS
from periop.simulation.patients import STEP_MINUTES

# By day after surgery, the fraction of an injury's peak rise that creatinine shows.
_RISE_FRACTION_BY_DAY = {1: 0.5, 2: 1.0, 4: 0.6}
_SAMPLING_DELAY_MINUTES = -60  # so that no result is exactly at a boundary of the definition


def compute_intensive_care_time() -> pl.Expr:
    """Return the minute at which an operation's patient enters intensive care; null if never."""
    needs_intensive_care = (pl.col("site") == "cardiovascular") | (pl.col("risk") > 0.02)
    minute = pl.col("end") + (pl.col("emergence_bins") + 2) * STEP_MINUTES
    return pl.when(needs_intensive_care).then(minute)


def add_postoperative_creatinine(
    labs: pl.DataFrame,
    operations: pl.DataFrame,
    state: IntraoperativeState,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Return `labs` with creatinine on the days after each of `operations`, drawn with `rng`.

    The risk of kidney injury depends on the patient, and on the latent `state` during surgery.
    """
    case_count, spec = len(operations), LAB_SPECS["creatinine"]
    has_injury = rng.random(case_count) < _compute_injury_risk(operations, state)
    peak_rise = has_injury * rng.lognormal(np.log(0.8), 0.4, case_count)
    creatinine = labs.filter(item="creatinine").select("patient_id", "minute", "value")
    cases = _join_last_result(operations, creatinine, "entry").with_columns(
        next_entry=pl.col("entry").shift(-1).over("patient_id")
    )
    results = pl.concat(
        cases.select(
            "patient_id",
            "next_entry",
            stay_end=pl.coalesce("death", "discharge"),
            minute=pl.col("end") + day * MINUTES_PER_DAY + _SAMPLING_DELAY_MINUTES,
            item=pl.lit("creatinine"),
            value=pl.col("last_value").fill_null(spec.median)
            * ((1 + fraction * peak_rise) * rng.lognormal(0, 0.05, case_count)),
        )
        for day, fraction in _RISE_FRACTION_BY_DAY.items()
    )
    # A result that would be the last before another operation is omitted, so that these draws
    # change no predictor.
    is_superseded = pl.col("next_entry").is_null() | (pl.col("last_minute") > pl.col("minute"))
    results = (
        _join_last_result(results, creatinine, "next_entry")
        .filter(is_superseded, pl.col("minute") < pl.col("stay_end"))
        .with_columns(pl.col("value").clip(spec.minimum, spec.maximum).round(spec.decimals))
    )
    key = ["patient_id", "minute", "item"]
    combined = pl.concat([labs, results.select(labs.columns)])
    return combined.unique(key, keep="first", maintain_order=True).sort(key)


def _compute_injury_risk(operations: pl.DataFrame, state: IntraoperativeState) -> np.ndarray:
    patient_logit = (
        0.5 * operations["illness"]
        + 0.6 * operations["acuity"].clip(upper_bound=4)
        + 0.6 * operations["severity"]
        + operations["N18"].cast(pl.Float64)
    ).to_numpy()
    shock_minutes = STEP_MINUTES * state.sum_over_surgery(state.shock)
    blood_loss_ml = state.sum_over_surgery(state.blood_loss_ml)
    intraoperative_logit = 0.8 * np.log1p(shock_minutes / 20) + 0.5 * np.log1p(blood_loss_ml / 500)
    return expit(-4 + patient_logit + intraoperative_logit)


def _join_last_result(rows: pl.DataFrame, results: pl.DataFrame, time_name: str) -> pl.DataFrame:
    """Add to `rows` the patient's last of `results` before the column `time_name`, if any."""
    return rows.join_asof(
        results.rename({"minute": "last_minute", "value": "last_value"}),
        left_on=time_name,
        right_on="last_minute",
        by="patient_id",
        allow_exact_matches=False,
        check_sortedness=False,
    )
