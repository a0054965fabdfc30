"""Convert the stored records of earlier bundle formats to the current format.

Everything here is in record names and stored keys. The values are those that the released code
used: never edit them, and never replace one with an imported constant.
"""

from collections.abc import Callable
from typing import Any

from periop.bundle.manifest import FORMAT_VERSION

StoredRecord = dict[str, Any]

_FORMAT_1_STOP_WORDS = """
    a about above after again against all am an and any are as at be because been before being
    below between both but by can did do does doing down during each few for from further had has
    have having he her here hers herself him himself his how i if in into is it its itself just me
    more most my myself no nor not now of off on once only or other our ours ourselves out over own
    same she should so some such than that the their theirs them themselves then there these they
    this those through to too under until up very was we were what when where which while who whom
    why will with you your yours yourself yourselves
"""

# The keys that format 1 lacks, by record name.
_FORMAT_1_VALUES: dict[str, StoredRecord] = {
    "site": {"has_patient_ids": True, "case_noun": "operation", "listed_units": []},
    "variable": {"icd9": [], "labels": {}, "spellings": {}, "derived": None},
    "predictors": {
        "feature_constants": {
            "extended_statistics": [
                *("minimum", "maximum", "mean", "SD", "first", "last", "trend", "early mean"),
                *("late mean", "late minimum", "late maximum", "sum"),
                *("bins observed", "late bins observed", "minutes since observed"),
            ],
            "paper_statistics": [
                *("minimum", "maximum", "median", "mean", "SD", "IQR", "skewness", "kurtosis")
            ],
            "window_divisor": 4,
            "hypotension_mmhg": 65,
            "vasoactive_weights": {"dopai": 1, "dobui": 1, "mlni": 10, "epii": 100, "nepi": 100},
            "oxygenation_cutoffs": [400, 300, 200, 100],
            "platelet_cutoffs": [150, 100, 50, 20],
            "gcs_cutoffs": [15, 13, 10, 6],
            "bilirubin_cutoffs": [1.2, 2.0, 6.0, 12.0],
            "creatinine_cutoffs": [1.2, 2.0, 3.5, 5.0],
            "cutoff_tolerance": 1e-6,
            "vasoactive_cutoffs": [0, 0, 5, 15],
            "mean_pressure_cutoff_mmhg": 70,
        }
    },
    "manifest": {"row_sketch": None},
    "recalibration": {"row_sketch": None},
    "preprocessor": {"text_separator": "; "},
    "static_encoder": {"asa_steps": [3, 4], "pooled": []},
    "scaler": {"tail_weight": 0.0},
    "input_profile": {"pooled_share": 0.0},
    "step_encoder": {"time_unit_minutes": 1440},
    "vocabulary": {"vector_norm": 3.0, "word_pattern": r"[^\W\d_]{2,}"},
    "text_encoder": {
        "cleaning_rules": {
            "unicode_form": "NFKC",
            "word_pattern": r"[A-Za-z0-9]+",
            "stop_words": _FORMAT_1_STOP_WORDS.split(),
        }
    },
    "additive": {"basis": {"centres_sd": [-1.4, 0.0, 1.4], "width_sd": 0.7, "height": 0.7}},
    "random_forest": {"prior_share": 0.02},
    "knn": {"tie_tolerance": 1e-8},
    "prime_moe_arguments": {
        "balance_weight": 0,  # absent only from the earliest format-1 bundles
        "static_size": 64,
        "router_size": 32,
        "head_size": 128,
        "peak_sharpness": 12,
        "basis_centres_sd": [-1.4, 0.0, 1.4],
        "basis_width_sd": 0.7,
        "basis_height": 0.7,
        "curve_own_scale": 3,
        "curve_common_scale": 6,
    },
    "lstm_arguments": {"head_size": 200},
    "gru_d_arguments": {"head_size": 64, "bins_per_unit": 12},
}


# What the built-in mapping of CARES meant by its grades, which format 1 did not store.
_CARES_TITLE = "CARES (Singapore General Hospital)"
_NO_DERIVATION: StoredRecord = {
    "grade_of": None,
    "below": [],
    "at_least": [],
    "above": [],
    "sum_of": [],
}
_RCRI_COMPONENTS = [
    *("cerebrovascular_disease", "ischaemic_heart_disease", "heart_failure", "insulin_diabetes"),
    "high_creatinine",
]
_CARES_VARIABLES: dict[str, StoredRecord] = {
    "asa": {
        "labels": {"1": "I", "2": "II", "3": "III", "4": "IV-VI"},
        "spellings": {"4": ["IV", "V", "VI"]},
    },
    "surgery_risk": {"labels": {"1": "Low", "2": "Moderate", "3": "High"}},
    "anaemia_grade": {"labels": {"0": "None", "1": "Mild", "2": "Moderate", "3": "Severe"}},
    "kidney_disease_grade": {
        "labels": {"1": "G1", "2": "G2", "3": "G3a", "4": "G3b", "5": "G4", "6": "G5"},
        "derived": _NO_DERIVATION
        | {"grade_of": "preop_egfr", "below": [90, 60, 45, 30, 15], "other_points": 0},
    },
    "rcri_points": {"derived": _NO_DERIVATION | {"sum_of": _RCRI_COMPONENTS, "other_points": 1}},
}


def _migrate_format_1_manifest(stored_record: StoredRecord) -> StoredRecord:
    inputs, predictors = stored_record["inputs"], stored_record["predictors"]
    required = stored_record["required"]
    # Format 1 did not always require the ASA class, although it is usually the strongest input.
    if "asa" in inputs and "asa" not in required and inputs["asa"]["missing_share"] < 0.1:
        if inputs["asa"]["missing_share"] >= 0.05:  # together, too many cases would be refused
            required = [name for name in required if inputs[name]["missing_share"] < 0.01]
        required = [*required, "asa"]
    if stored_record["site"]["title"] == _CARES_TITLE:
        variables = {n: v | _CARES_VARIABLES.get(n, {}) for n, v in predictors["variables"].items()}
        predictors = predictors | {"variables": variables}
    changes = {"required": required, "input_rules": None, "predictors": predictors}
    return stored_record | changes | {"format_version": 2}


def _migrate_format_1_record(record_name: str, stored_record: StoredRecord) -> StoredRecord:
    if record_name == "manifest":
        stored_record = _migrate_format_1_manifest(stored_record)
    return _FORMAT_1_VALUES.get(record_name, {}) | stored_record


# The keys that format 2 lacks, by record name. Its outcome was always death.
_FORMAT_2_VALUES: dict[str, StoredRecord] = {
    "eligibility": {"needs_series": False},
    "feature_constants": {"averages_rates": False},
    "variable": {"recovery_seconds": 0},
    "manifest": {"landmark_thresholds": [], "max_elapsed_minutes": None},
    "risk_model": {"landmark_calibration": None},
    "preprocessor": {"progress": None},
    "prime_moe_arguments": {"elapsed_time_column": None},
    "site": {"outcome_is_death": True, "uses_sign_priors": True},
}
_FORMAT_2_OUTCOME_LABELS = {"in_hospital": "In-hospital death", "30_day": "Death within 30 days"}


def _migrate_format_2_record(record_name: str, stored_record: StoredRecord) -> StoredRecord:
    changes: StoredRecord = {}
    if record_name == "manifest":
        changes = {"format_version": 3}
    if record_name == "site":
        changes = {"outcome_label": _FORMAT_2_OUTCOME_LABELS[stored_record["outcome"]]}
    return _FORMAT_2_VALUES.get(record_name, {}) | stored_record | changes


def _migrate_format_3_record(record_name: str, stored_record: StoredRecord) -> StoredRecord:
    changes: dict[str, StoredRecord] = {
        "manifest": {"format_version": 4},
        "performance": {"subgroups": []},
        "derivation": {"formula": None},
    }
    return stored_record | changes.get(record_name, {})


# Each function converts a record from the format that is its key to the next format.
_MIGRATIONS: dict[int, Callable[[str, StoredRecord], StoredRecord]] = {
    1: _migrate_format_1_record,
    2: _migrate_format_2_record,
    3: _migrate_format_3_record,
}


def migrate_record(
    record_name: str, stored_record: StoredRecord, format_version: int
) -> StoredRecord:
    """Convert `stored_record`, a `record_name` record, from `format_version` to the current format.

    The reader migrates nested records separately.
    """
    for version in range(format_version, FORMAT_VERSION):
        if version not in _MIGRATIONS:
            raise ValueError(f"format_version={format_version} is not a bundle format")
        stored_record = _MIGRATIONS[version](record_name, stored_record)
    return stored_record
