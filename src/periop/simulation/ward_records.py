"""Labs, ward observations and diagnoses, which are keyed by patient and not by operation."""

import numpy as np
import polars as pl

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.measurement_specs import LAB_SPECS, WARD_VITAL_SPECS, AnalyteSpec
from periop.simulation.patients import COMORBIDITY_PARAMETERS

# The shift of each analyte by each diagnosis, in standard deviations.
CONDITION_EFFECTS_SD: dict[str, dict[str, float]] = {
    "creatinine": {"N18": 5},
    "bun": {"N18": 3},
    "glucose": {"E11": 2, "E14": 2},
    "hba1c": {"E11": 2.5, "E14": 2.5},
    "hb": {"D50": -1.5},
    "hct": {"D50": -1.5},
    "total_bilirubin": {"K74": 2},
    "platelet": {"K74": -2},
}
BASE_EXCESS_OFFSET = 20  # subtracted from the log-normal draw, since base excess can be negative


def draw_labs(operations: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Draw labs for `operations` with `rng`: before admission, before surgery and after it."""
    case_count = len(operations)
    clinic_minute = (
        operations["admission"] - rng.integers(2, 19, case_count) * MINUTES_PER_DAY + 10 * 60
    )
    time_points = [
        operations.with_columns(minute=clinic_minute, acuity=0.0).filter(
            ~pl.col("emergency") & pl.col("stay").is_first_distinct()
        ),
        _draw_preoperative_times(operations, 60, 400, rng).filter(
            pl.col("emergency") | (0.5 + 0.5 * pl.col("acuity") > rng.random(case_count))
        ),
        _compute_postoperative_times(operations, 600),
    ]
    return _draw_measurements(pl.concat(time_points), LAB_SPECS, rng)


def draw_ward_vitals(operations: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Draw vital signs for `operations` with `rng`: twice before surgery and twice after it."""
    time_points = [
        _draw_preoperative_times(operations, 400, 700, rng),
        _draw_preoperative_times(operations, 50, 110, rng),
        _compute_postoperative_times(operations, 120),
        _compute_postoperative_times(operations, 480),
    ]
    return _draw_measurements(pl.concat(time_points), WARD_VITAL_SPECS, rng)


def draw_diagnoses(operations: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Draw the comorbidities and complications of `operations`, using `rng`.

    Returns:
        The columns `patient_id`, `minute` (a midnight) and `code`. Some comorbidities are coded
        only on the day of admission.
    """
    stays = operations.filter(pl.col("stay").is_first_distinct()).drop("code")
    history = stays.unpivot(
        list(COMORBIDITY_PARAMETERS), index=["patient_id", "admission"], variable_name="code"
    ).filter("value")
    days_earlier = rng.integers(1, 15, len(history)) * (rng.random(len(history)) < 0.7)
    history = history.with_columns(minute=pl.col("admission") - days_earlier * MINUTES_PER_DAY)
    # Complications are dated at the midnight before surgery, to expose leakage from such dates.
    complicated_cases = operations.filter(
        rng.random(len(operations)) < 0.01 + 0.6 * operations["fatal"].to_numpy()
    )
    complications = complicated_cases.with_columns(
        minute=pl.col("start") // MINUTES_PER_DAY * MINUTES_PER_DAY,
        code=pl.Series(
            rng.choice(["A41", "I50", "J18", "N17"], len(complicated_cases)), dtype=pl.String
        ),
    )
    columns = ["patient_id", "minute", "code"]
    return pl.concat([history.select(columns), complications.select(columns)]).sort(columns)


def _draw_preoperative_times(
    operations: pl.DataFrame, min_lead_minutes: int, max_lead_minutes: int, rng: np.random.Generator
) -> pl.DataFrame:
    lead_minutes = rng.integers(min_lead_minutes // 5, max_lead_minutes // 5, len(operations)) * 5
    return operations.with_columns(minute=pl.col("start") - lead_minutes)


def _compute_postoperative_times(operations: pl.DataFrame, delay_minutes: int) -> pl.DataFrame:
    """Return time points whose values reveal the outcome, so that leakage is easy to detect."""
    is_last_of_fatal_stay = pl.col("fatal") & pl.col("stay").is_last_distinct()
    return operations.with_columns(
        minute=pl.col("end") + delay_minutes,
        acuity=pl.col("acuity") + 0.6 + 2.5 * is_last_of_fatal_stay,
    ).filter(pl.col("minute") < pl.coalesce("death", "discharge"))


def _draw_measurements(
    time_points: pl.DataFrame, analytes: dict[str, AnalyteSpec], rng: np.random.Generator
) -> pl.DataFrame:
    """Draw `patient_id`, `minute`, `item` and `value`. More is measured at a higher acuity."""
    row_count = len(time_points)
    illness, acuity = time_points["illness"].to_numpy(), time_points["acuity"].to_numpy()
    patient_index = time_points["patient"].to_numpy()
    order_quantile = rng.random(
        row_count
    )  # shared by the analytes, so that they are ordered in panels
    keys = time_points.select("patient_id", "minute")
    variations = {
        name: 0.8 * rng.standard_normal(patient_index.max(initial=0) + 1)[patient_index]
        + rng.normal(0, 0.6, row_count)
        for name in analytes
    }
    if "hct" in analytes:
        variations["hct"] = 0.95 * variations["hb"] + 0.3 * variations["hct"]
    results = []
    for name, analyte in analytes.items():
        shift = variations[name] + sum(
            effect_sd * time_points[code].to_numpy()
            for code, effect_sd in CONDITION_EFFECTS_SD.get(name, {}).items()
        )
        values = analyte.median * np.exp(
            analyte.log_standard_deviation * shift
            + analyte.illness_coefficient * illness
            + analyte.acuity_coefficient * acuity
        )
        values -= BASE_EXCESS_OFFSET * (name == "be")
        values = values.clip(analyte.minimum, analyte.maximum).round(analyte.decimals) + 0.0
        results.append(
            keys.with_columns(item=pl.lit(name), value=values).filter(
                order_quantile < analyte.measurement_probability * (1 + 2 * acuity**2)
            )
        )
    measurements = pl.concat(results).unique(
        ["patient_id", "minute", "item"], keep="first", maintain_order=True
    )
    return measurements.sort("patient_id", "minute", "item")
