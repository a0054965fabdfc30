"""Outcomes, identifiers and event times, relative to each patient's first admission."""

import numpy as np
import polars as pl

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.patients import STEP_MINUTES


def draw_outcomes_and_times(
    operations: pl.DataFrame, first_case_index: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Draw deaths from `risk`, and add identifiers and times in minutes from the first admission.

    `death` is set on the operations of a fatal stay, and always follows its last operation.

    Args:
        operations: The result of `draw_operations`, with the column `risk`.
        first_case_index: The number of cases in earlier batches, which keeps identifiers unique.
        rng: The batch's generator.
    """
    case_count = len(operations)
    emergency = operations["emergency"].to_numpy()
    severity, acuity = operations["severity"].to_numpy(), operations["acuity"].to_numpy()
    log_recovery_shift = 0.45 * severity + 0.3 * acuity
    is_reoperation = ~operations["stay"].is_first_distinct().to_numpy()
    waiting_days = (
        np.where(emergency, 0, 1) + rng.poisson(0.4 + 3 * is_reoperation) + 2 * is_reoperation
    )
    start_bin = np.where(
        emergency, rng.integers(24, 276, case_count), rng.integers(100, 200, case_count)
    )

    def draw_duration(log_median: float | np.ndarray, log_sd: float) -> np.ndarray:
        return np.ceil(rng.lognormal(log_median, log_sd, case_count)).astype(np.int64)

    sampled = operations.with_columns(
        fatal=rng.random(case_count) < operations["risk"].to_numpy(),
        waiting_days=waiting_days,
        start_of_day=start_bin * STEP_MINUTES,
        recovery_days=draw_duration(1.5 + log_recovery_shift, 0.55),
        survival_bins=draw_duration(np.log(10 * 288), 1.1) + 6,
        days_at_home=rng.integers(20, 500, case_count),
    ).with_columns(pl.col("fatal").any().over("stay"), pl.col("days_at_home").first().over("stay"))
    # The stays that follow a fatal stay are assigned to a new patient.
    is_new_stay = pl.col("stay").is_first_distinct()
    is_new_patient = pl.col("patient").is_first_distinct() | (is_new_stay & pl.col("fatal").shift())
    day = pl.col("waiting_days").cum_sum().over("stay")
    start = day * MINUTES_PER_DAY + pl.col("start_of_day")
    last_end = pl.col("end").last().over("stay")
    death = last_end + pl.col("survival_bins").last().over("stay") * STEP_MINUTES
    discharge_day = last_end // MINUTES_PER_DAY + pl.col("recovery_days").last().over("stay")
    live_discharge = discharge_day * MINUTES_PER_DAY + 11 * 60
    days_to_next_stay = pl.col("discharge") // MINUTES_PER_DAY + pl.col("days_at_home")
    elapsed_days = (is_new_stay * days_to_next_stay).cum_sum().over("patient")
    serial = pl.int_range(pl.len(), dtype=pl.Int64) + first_case_index
    return (
        sampled.with_columns(patient=is_new_patient.cum_sum(), start=start)
        .with_columns(end=pl.col("start") + pl.col("surgery_bins") * STEP_MINUTES)
        .with_columns(death=pl.when("fatal").then(death))
        .with_columns(discharge=pl.coalesce(pl.col("death") + 60, live_discharge))
        .with_columns(admission=(elapsed_days - days_to_next_stay) * MINUTES_PER_DAY, serial=serial)
        .with_columns(
            pl.col("start", "end", "death", "discharge") + pl.col("admission"),
            age=pl.col("age") + pl.col("admission") / (365.25 * MINUTES_PER_DAY),
            entry=pl.col("start")
            + pl.col("admission")
            - (pl.col("induction_bins") + 1) * STEP_MINUTES,
            case_id=_generate_identifier(4, pl.col("serial")),
            stay_id=_generate_identifier(2, pl.col("serial").first().over("stay")),
            patient_id=_generate_identifier(1, pl.col("serial").first().over("patient")),
        )
        .drop("waiting_days", "start_of_day", "recovery_days", "survival_bins", "days_at_home")
    )


def _generate_identifier(first_digit: int, serial_number: pl.Expr) -> pl.Expr:
    """Build unordered nine-digit ids, which are unique since the multiplier is coprime to 10."""
    return first_digit * 10**8 + (serial_number + first_digit) * 61_803_399 % 10**8


def to_calendar_time(minute: pl.Expr) -> pl.Expr:
    """Convert the patient-relative `minute` to a datetime, with first admissions in 2016–2019."""
    first_day = pl.col("patient_id") % 1461
    return pl.datetime(2016, 1, 1) + pl.duration(days=first_day, minutes=minute)


def shift_midnight_timestamps(timestamp: pl.Expr) -> pl.Expr:
    """Move a `timestamp` of 00:00 to 00:01, so that it is not read as a date without a time."""
    is_midnight = timestamp == timestamp.dt.truncate("1d")
    return timestamp + pl.duration(minutes=is_midnight.cast(pl.Int64))
