"""INSPIRE's published layout, including the irregularities that a reader must handle."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.layouts.csv_output import select_label, write_csv_batches
from periop.simulation.measurement_specs import INTRAOPERATIVE_ITEMS, LAB_SPECS, WARD_VITAL_SPECS
from periop.simulation.patients import STEP_MINUTES
from periop.simulation.postoperative import compute_intensive_care_time
from periop.simulation.records import SimulatedRecords

COLUMN_NAMES = {
    "case_id": "op_id",
    "patient_id": "subject_id",
    "minute": "chart_time",
    "item": "item_name",
    "code": "icd10_cm",
}


def write_inspire_tables(batches: Iterable[SimulatedRecords], output_directory: Path) -> None:
    """Write `batches` into `output_directory` as INSPIRE's tables, with parameters.csv."""
    write_csv_batches(output_directory, map(_build_tables, batches))
    parameters = [
        *(("vitals", name, unit, label) for name, (unit, label) in INTRAOPERATIVE_ITEMS.items()),
        *(("labs", name, item.unit, item.label) for name, item in LAB_SPECS.items()),
        *(("ward_vitals", name, item.unit, item.label) for name, item in WARD_VITAL_SPECS.items()),
    ]
    pl.DataFrame(parameters, ["Table", "Label", "Unit", "Description"], orient="row").write_csv(
        output_directory / "parameters.csv", include_bom=True
    )


def _build_tables(records: SimulatedRecords) -> dict[str, pl.DataFrame]:
    long_tables = {
        "vitals.csv.gz": records.intraoperative_events,
        "labs.csv.gz": records.labs,
        "ward_vitals.csv.gz": records.ward_vitals,
        "diagnosis.csv.gz": records.diagnoses,
    }
    return {
        "operations.csv.gz": _build_operations_table(records),
        **{name: table.rename(COLUMN_NAMES, strict=False) for name, table in long_tables.items()},
    }


def _build_operations_table(records: SimulatedRecords) -> pl.DataFrame:
    anaesthesia_start = pl.col("start") - pl.col("induction_bins") * STEP_MINUTES
    anaesthesia_end = pl.col("end") + pl.col("emergence_bins") * STEP_MINUTES
    is_on_bypass = pl.col("site") == "cardiovascular"
    quarter_minutes = pl.col("surgery_bins") // 4 * STEP_MINUTES
    intensive_care_time = compute_intensive_care_time()
    # The time of death is copied onto every operation of the patient, in survived stays too.
    death = pl.col("death").max().over("patient_id")
    # The national register also holds deaths at home, and dates each one some days late.
    dies_after_discharge = pl.col("illness") + pl.col("C80") > 1.6
    death_at_home = pl.when(dies_after_discharge).then(
        pl.col("discharge").max().over("patient_id") + 10**5
    )
    registered_death = (pl.coalesce(death, death_at_home) // MINUTES_PER_DAY + 11) * MINUTES_PER_DAY
    return records.operations.select(
        op_id="case_id",
        subject_id="patient_id",
        hadm_id="stay_id",
        case_id=pl.lit(None, pl.Int64),
        opdate=pl.col("start") // MINUTES_PER_DAY * MINUTES_PER_DAY,
        age="age",
        sex=select_label("female", "F", "M"),
        weight="weight",
        height="height",
        race=pl.lit("Asian"),
        asa=pl.col("asa").cast(pl.Float64),  # written as 2.0, as nullable integers are
        emop=pl.col("emergency").cast(pl.Int8),
        department="department",
        antype="anaesthesia",
        icd10_pcs="code",
        orin_time="entry",
        orout_time=anaesthesia_end + STEP_MINUTES,
        opstart_time="start",
        opend_time="end",
        admission_time="admission",
        discharge_time="discharge",
        anstart_time=anaesthesia_start,
        anend_time=anaesthesia_end,
        cpbon_time=pl.when(is_on_bypass).then(pl.col("start") + quarter_minutes),
        cpboff_time=pl.when(is_on_bypass).then(pl.col("end") - quarter_minutes),
        icuin_time=intensive_care_time,
        icuout_time=pl.when(intensive_care_time.is_not_null()).then(
            pl.min_horizontal(anaesthesia_end + MINUTES_PER_DAY, "discharge")
        ),
        inhosp_death_time=death,
        allcause_death_time=registered_death,
    ).sort("op_id")
