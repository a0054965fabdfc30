"""A typical export from an anaesthesia system: wide charts, other units and local clock times."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from periop.simulation.layouts.csv_output import select_label, write_csv_batches
from periop.simulation.measurement_specs import INTRAOPERATIVE_ITEMS, LAB_SPECS, WARD_VITAL_SPECS
from periop.simulation.postoperative import compute_intensive_care_time
from periop.simulation.records import SimulatedRecords
from periop.simulation.timeline import shift_midnight_timestamps, to_calendar_time

TIME_ZONE = "Europe/London"

# item -> (the export's unit, factor, offset)
EXPORT_UNIT_CONVERSIONS = {
    "bt": ("degF", 1.8, 32),
    "etco2": ("kPa", 0.133322, 0),
    "fio2": ("fraction", 0.01, 0),
    "vt": ("L", 0.001, 0),
    "pip": ("mbar", 0.980665, 0),
    "peep": ("mbar", 0.980665, 0),
    "o2": ("mL/min", 1000, 0),
    "phe": ("mg", 0.001, 0),
    "nepi": ("ug/kg/h", 60, 0),
    "albumin": ("g/L", 10, 0),
    "bun": ("mmol/L", 0.35696, 0),
    "calcium": ("mmol/L", 0.24951, 0),
    "creatinine": ("umol/L", 88.402, 0),
    "crp": ("mg/L", 10, 0),
    "glucose": ("mmol/L", 0.055506, 0),
    "hb": ("g/L", 10, 0),
    "hct": ("fraction", 0.01, 0),
    "total_bilirubin": ("umol/L", 17.104, 0),
    "total_protein": ("g/L", 10, 0),
}
# fmt: off
RARELY_EXPORTED_ITEMS = (
    "pap_sbp", "pap_dbp", "pap_mbp", "svi", "cbro2", "sti", "stiii", "stv5", "cpat", "pmean",
    "etiso", "n2o", "mlni", "ntgi", "pepi", "sft", "aft", "hns", "psa", "d5w", "d10w", "d50w", "ds",
    "hes", "alb20", "pheresis", "ck", "ckmb", "d_dimer", "ica", "phosphorus", "sao2", "seg",
    "lymphocyte", "troponin_t", "gcs_e", "gcs_m", "gcs_v",
)
# fmt: on
SPECIALTIES = {
    "NS": "Neurosurgery",
    "OT": "Ophthalmology",
    "OL": "ENT",
    "CTS": "Cardiothoracic",
    "GS": "General surgery",
    "UR": "Urology",
    "OG": "Gynaecology",
    "PS": "Plastic surgery",
    "OS": "Orthopaedics",
}
BODY_SYSTEMS = {
    "central_nervous_system": "Brain",
    "head_and_neck": "Head and neck",
    "cardiovascular": "Heart",
    "respiratory": "Chest",
    "digestive": "Abdomen",
    "urinary_and_reproductive": "Pelvis",
    "skin_and_soft_tissue": "Soft tissue",
    "musculoskeletal": "Bone and joint",
    "other": "Other",
}


def write_wide_export(
    batches: Iterable[SimulatedRecords],
    output_directory: Path,
    excluded_items: Collection[str] = (),
) -> None:
    """Write `batches` into `output_directory` as wide CSV tables, without `excluded_items`."""
    tables = (_build_tables(records, excluded_items) for records in batches)
    write_csv_batches(output_directory, tables)


def _build_tables(
    records: SimulatedRecords, excluded_items: Collection[str]
) -> dict[str, pl.DataFrame]:
    def pivot_items(
        rows: pl.DataFrame, key: pl.Expr, labels: dict[str, str], is_result: bool = True
    ) -> pl.DataFrame:
        exported = {name: label for name, label in labels.items() if name not in excluded_items}
        index = rows.drop("item", "value").columns
        table = rows.cast({"item": pl.String}).pivot(
            "item", list(exported), index=index, values="value"
        )
        readings = [_convert_to_export_unit(name, label) for name, label in exported.items()]
        return table.sort(index).select(
            key, _format_local_time("minute", is_result).alias("Charted"), *readings
        )

    patient_id = _format_patient_id()
    chart_labels = {name: label for name, (_, label) in INTRAOPERATIVE_ITEMS.items()}
    ward_labels = {name: item.label for name, item in WARD_VITAL_SPECS.items()}
    lab_labels = {name: item.label for name, item in LAB_SPECS.items()}
    return {
        "theatre_register.csv": _build_register_table(records.operations),
        "anaesthetic_chart.csv.gz": pivot_items(
            records.intraoperative_events, _format_episode_id(), chart_labels, is_result=False
        ),
        "blood_results.csv.gz": pivot_items(records.labs, patient_id, lab_labels),
        "ward_observations.csv.gz": pivot_items(records.ward_vitals, patient_id, ward_labels),
        "problem_list.csv": records.diagnoses.select(
            patient_id, Recorded=_format_local_time("minute"), ICD10=pl.col("code") + ".9"
        ),
    }


def _format_episode_id() -> pl.Expr:
    return pl.format("T{}", "case_id").alias("Episode")


def _format_patient_id() -> pl.Expr:
    return pl.format("0{}", "patient_id").alias("Hospital number")


def _format_local_time(column_name: str, is_result: bool = False) -> pl.Expr:
    instant = to_calendar_time(pl.col(column_name)).dt.replace_time_zone("UTC")
    local = instant.dt.convert_time_zone(TIME_ZONE).dt.replace_time_zone(None)
    return (shift_midnight_timestamps(local) if is_result else local).dt.to_string("%d/%m/%Y %H:%M")


def _convert_to_export_unit(item_name: str, label: str) -> pl.Expr:
    if item_name not in EXPORT_UNIT_CONVERSIONS:
        return pl.col(item_name).alias(label)
    unit, factor, offset = EXPORT_UNIT_CONVERSIONS[item_name]
    return (pl.col(item_name) * factor + offset).round(5).alias(f"{label} ({unit})")


def _build_register_table(operations: pl.DataFrame) -> pl.DataFrame:
    techniques = {"General": "GA", "Neuraxial": "Spinal", "Regional": "Block", "MAC": "Sedation"}
    columns = {
        "Admitted": _format_local_time("admission"),
        "Into theatre": _format_local_time("entry"),
        "Knife to skin": _format_local_time("start"),
        "Closure": _format_local_time("end"),
        "Discharged": _format_local_time("discharge"),
        "Discharge method": select_label("fatal", "Died", "Home"),
        "Age": pl.col("age"),
        "Gender": select_label("female", "Female", "Male"),
        "Height (m)": (pl.col("height") / 100).round(2),
        "Weight (lb)": (pl.col("weight") / 0.45359237).round(3),
        "ASA grade": pl.col("asa").replace_strict(
            dict(enumerate(["I", "II", "III", "IV", "V"], start=1))
        ),
        "Priority": select_label("emergency", "Emergency", "Planned"),
        "Specialty": pl.col("department").replace_strict(SPECIALTIES),
        "Technique": pl.col("anaesthesia").replace_strict(techniques),
        "Body system": pl.when(pl.col("code").is_not_null()).then(
            pl.col("site").replace_strict(BODY_SYSTEMS)
        ),
        "ICU admission": select_label(compute_intensive_care_time().is_not_null(), "Yes", "No"),
    }
    return operations.select(_format_episode_id(), _format_patient_id(), **columns)
