"""Five years of preoperative assessments: one dated table with free text and no series."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from pathlib import Path

import polars as pl

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.layouts.csv_output import select_label, write_csv_batches
from periop.simulation.records import SimulatedRecords
from periop.simulation.sampling import draw_bernoulli_expression

STUDY_START_DATE, EXTRACTION_DATE = datetime(2016, 1, 1), datetime(2020, 12, 30)

LAB_NAMES = (
    "hb",
    "platelet",
    "ptinr",
    "aptt",
    "creatinine",
    "ast",
    "alt",
    "glucose",
    "sodium",
    "potassium",
)
VITAL_SIGN_NAMES = ("bt", "spo2", "hr", "rr", "nibp_sbp", "nibp_dbp")
ICD10_CODES_BY_COMORBIDITY = {
    "diabetes": ("E11", "E14"),
    "hypertension": ("I10",),
    "stroke": ("I63", "G45"),
    "cardiac_disease": ("I25", "I50", "I48"),
    "copd": ("J44",),
    "asthma": ("J45",),
    "hepatic_disease": ("K74", "B18"),
    "renal_disease": ("N18",),
}
# Suffixes of the diagnosis text: (latent variable, threshold above which one is added, choices)
SEVERITY_SUFFIXES = (
    ("acuity", 2.2, (" with septic shock", ", multiple organ failure", ", unstable on pressors")),
    ("acuity", 1.1, (" with sepsis", ", deteriorating", ", acute kidney injury")),
    ("illness", 2.1, (", bedridden", ", cachexia", ", frail, nursing home resident")),
)
NEUTRAL_SUFFIXES = (
    "",
    "",
    "",
    "",
    " (suspected)",
    ", recurrent",
    ", r/o",
    ", for work-up",
    ", stable",
)
URGENCY_LEVELS = ("Expedited", "Urgent", "Immediate")
CHINESE_DIAGNOSIS_NAMES = {
    "Gastric cancer": "胃癌",
    "Colon cancer": "大腸癌",
    "Lung cancer": "肺癌",
    "Gallstones": "膽結石",
    "Hip fracture": "髖部骨折",
    "Acute appendicitis": "急性闌尾炎",
    "Respiratory failure": "呼吸衰竭",
    "Bowel perforation with peritonitis": "腸穿孔併腹膜炎",
}


def write_assessments(batches: Iterable[SimulatedRecords], output_directory: Path) -> None:
    """Write `batches` into `output_directory` as assessments.csv, with one row per operation."""
    tables = ({"assessments.csv": _build_assessments_table(records)} for records in batches)
    write_csv_batches(output_directory, tables)


def _build_assessments_table(records: SimulatedRecords) -> pl.DataFrame:
    operations, rng = records.operations.with_row_index(), records.rng
    case_count = len(operations)
    first_case_index = pl.col("index").first().over("patient_id")
    draw_mask = partial(draw_bernoulli_expression, rng, case_count)

    def draw_patient_trait(probability: float | pl.Expr) -> pl.Expr:
        return draw_mask(probability).gather(first_case_index).cast(pl.Int8)

    def add_noise(latent_name: str) -> pl.Expr:
        return pl.col(latent_name) + rng.normal(0, 0.4, case_count)

    def draw_choice(choices: tuple[str, ...]) -> pl.Expr:
        return pl.lit(pl.Series(rng.choice(choices, case_count)))

    span_days = pl.col("end").max().over("patient_id") // MINUTES_PER_DAY + 1
    slack_days = (EXTRACTION_DATE - STUDY_START_DATE).days - span_days
    start_quantile = pl.lit(rng.random(case_count)).gather(first_case_index)
    first_day = pl.min_horizontal((start_quantile * slack_days).cast(pl.Int64), slack_days)

    def to_timestamp(name: str) -> pl.Expr:
        return STUDY_START_DATE + pl.duration(days=first_day, minutes=pl.col(name))

    is_discharged = to_timestamp("discharge") < EXTRACTION_DATE
    route = pl.when("fatal").then(select_label(draw_mask(0.85), "Expired", "Critical AAD"))
    suffix = pl.coalesce(
        *(
            pl.when(add_noise(latent_name) > threshold).then(draw_choice(suffixes))
            for latent_name, threshold, suffixes in SEVERITY_SUFFIXES
        ),
        draw_choice(NEUTRAL_SUFFIXES),
    )
    diagnosis = pl.col("diagnosis")
    diagnosis = (
        pl.when(draw_mask(0.06))
        .then(diagnosis.replace(CHINESE_DIAGNOSIS_NAMES))
        .otherwise(diagnosis)
    )
    procedure = draw_choice(("", "", "", "Planned ", "Possible ")) + pl.col("name")
    procedure = pl.when(draw_mask(0.15)).then(procedure.str.to_uppercase()).otherwise(procedure)
    urgency = (
        add_noise("acuity").clip(0, 2).cast(pl.Int8).replace_strict(dict(enumerate(URGENCY_LEVELS)))
    )
    location = (
        pl.when(add_noise("acuity") > 2)
        .then(pl.lit("ICU"))
        .when(pl.col("emergency") & draw_mask(0.6))
        .then(pl.lit("Emergency room"))
        .otherwise(select_label(draw_mask(0.2 * (pl.col("severity") < 0)), "Outpatient", "Ward"))
    )
    assessments = _join_latest_values(operations, records.labs, LAB_NAMES)
    assessments = _join_latest_values(assessments, records.ward_vitals, VITAL_SIGN_NAMES)
    return assessments.select(
        "case_id",
        "patient_id",
        "age",
        "height",
        "weight",
        "asa",
        "department",
        "anaesthesia",
        *LAB_NAMES,
        *VITAL_SIGN_NAMES,
        prothrombin_time=(11.2 * pl.col("ptinr") + rng.normal(0, 0.2, case_count)).round(1),
        consciousness=select_label(add_noise("acuity") > 2.3, "Altered", "Clear"),
        sex=select_label("female", "F", "M"),
        asa_emergency=pl.col("emergency").cast(pl.Int8),
        urgency=pl.when("emergency").then(urgency).otherwise(pl.lit("Elective")),
        location=location,
        **{
            name: pl.any_horizontal(codes).cast(pl.Int8)
            for name, codes in ICD10_CODES_BY_COMORBIDITY.items()
        },
        hyperlipidaemia=draw_patient_trait(0.1 + 0.04 * pl.col("illness")),
        bleeding_disorder=draw_patient_trait(0.01 + 0.2 * pl.col("K74")),
        major_operations=draw_patient_trait(0.2) | (pl.col("admission") > 0).cast(pl.Int8),
        smoking=draw_patient_trait(0.3 - 0.22 * pl.col("female") + 0.4 * pl.col("J44")),
        drug_allergy=draw_patient_trait(0.08),
        diagnosis=pl.when(~draw_mask(0.002)).then(diagnosis + suffix),
        procedure=pl.when(~draw_mask(0.002)).then(procedure),
        admitted=_format_timestamp(to_timestamp("admission")),
        surgery_start=_format_timestamp(to_timestamp("start")),
        surgery_end=_format_timestamp(to_timestamp("end")),
        discharged=pl.when(is_discharged).then(_format_timestamp(to_timestamp("discharge"))),
        discharge_route=pl.when(is_discharged).then(route.otherwise(pl.lit("Home"))),
    )


def _format_timestamp(timestamp: pl.Expr) -> pl.Expr:
    return timestamp.dt.to_string("%Y-%m-%d %H:%M")


def _join_latest_values(
    operations: pl.DataFrame, measurements: pl.DataFrame, item_names: tuple[str, ...]
) -> pl.DataFrame:
    """Add each item's last value in the 30 days before entry into the operating room."""
    for item in item_names:
        operations = operations.join_asof(
            measurements.filter(item=item).select("patient_id", entry="minute", **{item: "value"}),
            on="entry",
            by="patient_id",
            tolerance=30 * MINUTES_PER_DAY,
            check_sortedness=False,
        )
    return operations
