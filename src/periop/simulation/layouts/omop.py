"""The OMOP Common Data Model, version 5.4, with the columns that the simulator can fill.

The concept ids are listed here, and not taken from the reader's map, so that each checks the other.
An item without a standard concept has concept 0, and its name as its source value.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from periop.core.time_units import MINUTES_PER_DAY
from periop.simulation.layouts.csv_output import select_label, write_csv_batches
from periop.simulation.measurement_specs import (
    DOSE_SPECS,
    INTRAOPERATIVE_ITEMS,
    LAB_SPECS,
    WARD_VITAL_SPECS,
)
from periop.simulation.patients import STEP_MINUTES
from periop.simulation.procedures import PROCEDURES
from periop.simulation.records import SimulatedRecords
from periop.simulation.timeline import shift_midnight_timestamps, to_calendar_time

# fmt: off
_MEASUREMENT_CONCEPTS = {
    "albumin": 3024561, "alp": 3035995, "alt": 3006923, "aptt": 3018677, "ast": 3013721,
    "be": 3003396, "bun": 3013682, "calcium": 3006906, "chloride": 3014576, "ck": 3007220,
    "creatinine": 3020564, "crp": 3020460, "d_dimer": 3051714, "glucose": 3004501, "hb": 3000963,
    "hba1c": 3004410, "hco3": 3008152, "hct": 3023314, "ica": 3021119, "lacate": 3018405,
    "lymphocyte": 3037511, "paco2": 3027946, "pao2": 3027801, "ph": 3019977,
    "phosphorus": 3011904, "platelet": 3024929, "potassium": 3023103, "ptinr": 3022217,
    "sao2": 3016502, "seg": 3008342, "sodium": 3019550, "total_bilirubin": 3024128,
    "total_protein": 3020630, "troponin_i": 36306105, "wbc": 3000905,
    "height": 3036277, "weight": 3025315, "hr": 3027018, "rr": 3024171, "spo2": 40762499,
    "bt": 3020891, "nibp_sbp": 21492239, "nibp_dbp": 21492240, "nibp_mbp": 21492241,
    "gcs_e": 3016335, "gcs_m": 3008223, "gcs_v": 3009094,
    "art_sbp": 21490853, "art_dbp": 21490851, "art_mbp": 21490852, "cvp": 21490675,
    "pap_sbp": 3005606, "pap_dbp": 3017188, "pap_mbp": 3028074, "ci": 21490712, "svi": 21490880,
    "fio2": 3020716, "vt": 21490854, "minvol": 21490753, "pip": 21490650, "pplat": 36303946,
    "pmean": 42527086, "peep": 3022875,
}
_UNIT_CONCEPTS = {
    "%": 8554, "/min": 8541, "Celsius": 586323, "cm": 8582, "g/dL": 8713, "g/L": 8636, "kg": 9529,
    "IU/L": 8923, "/nL": 9444, "mg/dL": 8840, "mL": 8587, "mmHg": 8876, "mmol/L": 8753,
    "ng/mL": 8842, "sec": 8555, "umol/L": 8749,
}
# By ICD-10 code, the concept and the SNOMED code that replace it.
_CONDITION_CONCEPTS = {
    "I10": (320128, "59621000"), "I48": (313217, "49436004"), "I50": (316139, "84114007"),
    "E11": (201826, "44054006"), "J45": (317009, "195967001"), "J18": (255848, "233604007"),
}
# fmt: on
_ASA_CONCEPTS = dict(enumerate((4186042, 4184967, 4186043, 4211334, 4186044, 4186045), start=1))
_SI_UNITS = {"creatinine": ("umol/L", 1e4 / 113.12), "hb": ("g/L", 10)}  # with their factors
_UNITS = {
    **{name: unit for name, (unit, _) in INTRAOPERATIVE_ITEMS.items()},
    **{name: spec.unit for name, spec in (LAB_SPECS | WARD_VITAL_SPECS).items()},
    **{name: unit for name, (unit, _) in _SI_UNITS.items()},
    **{"height": "cm", "weight": "kg", "age": "years"},
}
_EHR, _FEMALE, _MALE, _ASIAN, _DIED = 32817, 8532, 8507, 8515, 4216643
_INPATIENT, _EMERGENCY_INPATIENT, _PHYSICAL_EXAMINATION = 9201, 262, 4240345
# The CDM reserves ids above two billion for a site's own concepts.
_THEATRE, _OPERATION = 2_000_000_001, 2_000_000_002
_SITE_CONCEPTS = {
    site: _OPERATION + number
    for number, site in enumerate(sorted({procedure.site for procedure in PROCEDURES}), start=1)
}
_PROVIDER_IDS = {
    department: number
    for number, department in enumerate(sorted({item.department for item in PROCEDURES}), start=1)
}
_FOLLOW_UP_DAYS = 60  # after a patient's last discharge


def write_omop_tables(batches: Iterable[SimulatedRecords], output_directory: Path) -> None:
    """Write `batches` into `output_directory` as CDM tables, with their local concepts."""
    write_csv_batches(output_directory, _number_rows(map(_build_tables, batches)))
    names = {_THEATRE: "Operating theatre", _OPERATION: "Surgical operation"}
    names |= {concept_id: f"Operation: {site}" for site, concept_id in _SITE_CONCEPTS.items()}
    descendants = [_OPERATION, *_SITE_CONCEPTS.values()]
    tables = {
        "concept.csv": pl.DataFrame(
            {"concept_id": list(names), "concept_name": list(names.values())}
        ).with_columns(vocabulary_id=pl.lit("Simulated"), concept_code="concept_id"),
        "concept_ancestor.csv": pl.DataFrame(
            {"ancestor_concept_id": _OPERATION, "descendant_concept_id": descendants}
        ),
        "provider.csv": pl.DataFrame(
            {"provider_id": _PROVIDER_IDS.values(), "specialty_source_value": list(_PROVIDER_IDS)}
        ),
    }
    write_csv_batches(output_directory, [tables])


def _number_rows(batches: Iterable[dict[str, pl.DataFrame]]) -> Iterator[dict[str, pl.DataFrame]]:
    """Yield each batch by file name, with a primary key for the tables that lack one."""
    row_counts: dict[str, int] = {}
    for tables in batches:
        for name, table in tables.items():
            if name != "death" and f"{name}_id" not in table.columns:
                tables[name] = table.with_row_index(f"{name}_id", row_counts.get(name, 0) + 1)
                row_counts[name] = row_counts.get(name, 0) + len(table)
        yield {f"{name}.csv.gz": table for name, table in tables.items()}


def _format_times(prefix: str, time: str | pl.Expr) -> list[pl.Expr]:
    """Return the date and datetime columns `prefix`, for a datetime or a column of minutes."""
    time = to_calendar_time(pl.col(time)) if isinstance(time, str) else time
    return [
        time.dt.date().alias(f"{prefix}_date"),
        time.dt.to_string("%F %T").alias(f"{prefix}_datetime"),
    ]


def _build_tables(records: SimulatedRecords) -> dict[str, pl.DataFrame]:
    operations = records.operations.with_columns(
        person_id="patient_id",
        exit=pl.col("end") + (pl.col("emergence_bins") + 1) * STEP_MINUTES,
        observed=pl.coalesce(
            pl.col("death").max(), pl.col("discharge").max() + _FOLLOW_UP_DAYS * MINUTES_PER_DAY
        ).over("patient_id"),
    )
    people, stays = (
        operations.filter(pl.col(key).is_first_distinct()) for key in ("patient", "stay")
    )
    first_admission = to_calendar_time(pl.col("admission"))
    concepts = {code: pair[0] for code, pair in _CONDITION_CONCEPTS.items()}
    snomed_codes = {code: pair[1] for code, pair in _CONDITION_CONCEPTS.items()}
    return {
        "person": people.select(
            "person_id",
            gender_concept_id=pl.when("female").then(_FEMALE).otherwise(_MALE),
            year_of_birth=first_admission.dt.year() - pl.col("age"),
            race_concept_id=_ASIAN,
            ethnicity_concept_id=0,
            gender_source_value=select_label("female", "F", "M"),
        ),
        "observation_period": people.select(
            "person_id",
            observation_period_start_date=first_admission.dt.date().dt.offset_by("-1y"),
            observation_period_end_date=to_calendar_time(pl.col("observed")).dt.date(),
            period_type_concept_id=_EHR,
        ),
        "death": stays.filter("fatal").select(
            "person_id", *_format_times("death", "death"), death_type_concept_id=_EHR
        ),
        "visit_occurrence": stays.select(
            pl.col("stay_id").alias("visit_occurrence_id"),
            "person_id",
            *_format_times("visit_start", "admission"),
            *_format_times("visit_end", "discharge"),
            visit_concept_id=pl.when("emergency").then(_EMERGENCY_INPATIENT).otherwise(_INPATIENT),
            visit_type_concept_id=_EHR,
            discharged_to_concept_id=pl.when("fatal").then(_DIED).otherwise(0),
        ),
        "visit_detail": operations.select(
            "person_id",
            *_format_times("visit_detail_start", "entry"),
            *_format_times("visit_detail_end", "exit"),
            visit_detail_concept_id=_THEATRE,
            visit_detail_type_concept_id=_EHR,
            visit_occurrence_id="stay_id",
        ),
        "procedure_occurrence": _build_procedures(operations, stays),
        "condition_occurrence": records.diagnoses.select(
            pl.col("patient_id").alias("person_id"),
            *_format_times("condition_start", "minute"),
            condition_concept_id=pl.col("code").replace_strict(concepts, default=0),
            condition_type_concept_id=_EHR,
            condition_source_value=pl.col("code").replace(snomed_codes),
        ),
        "observation": _build_observations(operations),
        **_build_event_tables(records, operations),
    }


def _build_procedures(operations: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Return each operation, a second row for the severe ones, and an examination for each stay."""
    surgery = operations.select(
        pl.col("case_id").alias("procedure_occurrence_id"),
        "person_id",
        *_format_times("procedure", "start"),
        *_format_times("procedure_end", "end"),
        procedure_concept_id=pl.col("site").replace_strict(_SITE_CONCEPTS),
        provider_id=pl.col("department").replace_strict(_PROVIDER_IDS),
        visit_occurrence_id="stay_id",
        procedure_source_value="code",
    )
    second_rows = surgery.filter(operations["severity"] > 1).with_columns(
        pl.col("procedure_occurrence_id") + 10**8
    )
    examinations = stays.select(
        pl.col("stay_id").alias("procedure_occurrence_id"),
        "person_id",
        *_format_times("procedure", "admission"),
        procedure_concept_id=pl.lit(_PHYSICAL_EXAMINATION, pl.Int64),
        visit_occurrence_id="stay_id",
    )
    procedures = pl.concat([surgery, second_rows, examinations], how="diagonal")
    return procedures.with_columns(procedure_type_concept_id=_EHR)


def _build_observations(operations: pl.DataFrame) -> pl.DataFrame:
    """Return the assessment at theatre entry. Its age is rounded, so no birth date gives it."""
    values = {
        "age": {"value_as_number": pl.col("age"), "unit_source_value": pl.lit(_UNITS["age"])},
        "emergency": {"value_as_number": pl.col("emergency").cast(pl.Int64)},
        "anaesthesia": {"value_as_string": pl.col("anaesthesia")},
        "asa": {"value_as_concept_id": pl.col("asa").replace_strict(_ASA_CONCEPTS, default=None)},
    }
    time = to_calendar_time(pl.col("entry") - 1)
    return pl.concat(
        (
            operations.select(
                "person_id",
                *_format_times("observation", time),
                observation_concept_id=0,
                observation_type_concept_id=_EHR,
                observation_source_value=pl.lit(name),
                **columns,
            )
            for name, columns in values.items()
        ),
        how="diagonal",
    )


def _build_event_tables(
    records: SimulatedRecords, operations: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    item, time = pl.col("item"), to_calendar_time(pl.col("minute"))
    body_size = (
        operations.select("patient_id", "height", "weight", minute=pl.col("entry") - 1)
        .unpivot(index=["patient_id", "minute"], variable_name="item")
        .drop_nulls("value")
    )
    columns = (pl.col("patient_id").alias("person_id"), item, pl.col("value").cast(pl.Float64))
    events = pl.concat(
        [
            *(
                rows.select(*columns, time=shift_midnight_timestamps(time))
                for rows in (body_size, records.labs, records.ward_vitals)
            ),
            records.intraoperative_events.select(*columns, time=time),
        ],
        how="vertical_relaxed",
    ).with_columns(item.cast(pl.String))
    events = events.with_columns(unit=item.replace_strict(_UNITS).replace("", None))
    is_drug = item.is_in(DOSE_SPECS.keys() - {"uo"})
    factors = {name: float(factor) for name, (_, factor) in _SI_UNITS.items()}
    return {
        "measurement": events.filter(~is_drug).select(
            "person_id",
            *_format_times("measurement", pl.col("time")),
            measurement_concept_id=item.replace_strict(_MEASUREMENT_CONCEPTS, default=0),
            measurement_type_concept_id=_EHR,
            value_as_number=(pl.col("value") * item.replace_strict(factors, default=1.0)).round(6),
            unit_concept_id=pl.col("unit").replace_strict(_UNIT_CONCEPTS, default=0),
            measurement_source_value=item,
            unit_source_value="unit",
        ),
        "drug_exposure": events.filter(is_drug).select(
            "person_id",
            *_format_times("drug_exposure_start", pl.col("time")),
            *_format_times("drug_exposure_end", pl.col("time")),
            drug_concept_id=0,
            drug_type_concept_id=_EHR,
            quantity="value",
            drug_source_value=item,
            dose_unit_source_value="unit",
        ),
    }
