"""The preoperative characteristics of patients, their stays and their operations."""

import numpy as np
import polars as pl
from scipy.special import expit

from periop.simulation.procedures import PROCEDURES, CaseMix

STEP_MINUTES = 5
_SAMPLING_COLUMNS = (
    "relative_frequency",
    "median_minutes",
    "emergency_fraction",
    "non_general_anaesthesia_fraction",
)

# ICD-10 code -> (prevalence in an average patient, log odds per SD of chronic illness)
# fmt: off
COMORBIDITY_PARAMETERS = {
    "I10": (.22, .8), "I25": (.05, 1.0), "I50": (.012, 1.4), "I48": (.02, 1.0), "R00": (.01, .3),
    "E11": (.07, .8), "E14": (.04, .8), "I63": (.02, .9), "G45": (.008, .6), "J44": (.02, 1.0),
    "J45": (.025, .2), "J06": (.04, 0), "J18": (.02, .9), "R06": (.02, .6), "C80": (.12, .6),
    "D05": (.015, 0), "D25": (.06, -.2), "D38": (.02, .2), "N18": (.015, 1.4), "B18": (.025, .3),
    "K74": (.015, 1.0), "K21": (.06, .1), "D50": (.025, .7), "E03": (.04, 0),
}
# fmt: on


def draw_operations(case_mix: CaseMix, case_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Draw `case_count` operations from `case_mix` with `rng`, ordered by patient, stay and time.

    `illness` (chronic) and `acuity` (of this stay) are latent. ASA class, diagnoses, labs and ward
    observations are noisy measurements of them.
    """
    is_reoperation = rng.random(case_count) < 0.033
    is_reoperation[0] = False
    is_new_patient = ~is_reoperation & (rng.random(case_count) >= case_mix.readmission_fraction)
    is_new_patient[0] = True
    patient_index = np.cumsum(is_new_patient) - 1
    stay_index = np.cumsum(~is_reoperation) - 1
    patients = _draw_patients(case_mix, patient_index[-1] + 1, rng)[patient_index]
    illness = patients["illness"].to_numpy()
    procedures = _draw_procedures(case_mix, patients, rng)
    severity = procedures["severity"].to_numpy()
    emergency_fraction = procedures["emergency_fraction"].to_numpy()
    emergency = rng.random(case_count) < emergency_fraction * 0.7 + 0.25 * is_reoperation
    stay_acuity = rng.exponential(0.25, case_count)[stay_index]
    acuity = stay_acuity + emergency * rng.exponential(0.7, case_count)
    latent_asa = illness + 0.7 * acuity + 0.3 * severity + rng.normal(0, 0.55, case_count)
    median_minutes = procedures["median_minutes"].to_numpy()
    duration_minutes = median_minutes * rng.lognormal(-0.1, 0.45, case_count)
    duration_minutes[rng.random(case_count) < 0.008] = 10  # abandoned, or very minor
    surgery_bins = np.clip(np.rint(duration_minutes / STEP_MINUTES), 1, 200).astype(np.int64)
    non_general_fraction = procedures["non_general_anaesthesia_fraction"].to_numpy()
    is_non_general = rng.random(case_count) < non_general_fraction
    other_anaesthesia = np.where(
        procedures["site"].is_in(["musculoskeletal", "urinary_and_reproductive"]),
        rng.choice(["Neuraxial", "Regional"], case_count, p=[0.95, 0.05]),
        "MAC",
    )
    return pl.DataFrame(
        {
            "patient": patient_index,
            "stay": stay_index,
            "emergency": emergency,
            "acuity": acuity,
            "asa": 1 + np.searchsorted([-0.15, 1.75, 3.5, 5.2], latent_asa),
            "anaesthesia": np.where(is_non_general, other_anaesthesia, "General"),
            "surgery_bins": surgery_bins,
            "induction_bins": rng.integers(3, 8, case_count),
            "emergence_bins": rng.integers(1, 4, case_count),
        }
    ).hstack(patients.hstack(procedures.drop(_SAMPLING_COLUMNS)))


def _draw_patients(case_mix: CaseMix, patient_count: int, rng: np.random.Generator) -> pl.DataFrame:
    alpha = 3 * (case_mix.mean_age_years - 18) / (93 - case_mix.mean_age_years)
    age = 18 + 75 * rng.beta(alpha, 3, patient_count)
    female = rng.random(patient_count) < 0.54
    height = rng.normal(np.where(female, 157, 169) + case_mix.height_offset_cm, 6)
    bmi = case_mix.mean_bmi * rng.lognormal(0, 0.14, patient_count)
    illness = case_mix.illness_offset_sd + (age - 56) / 32 + rng.normal(0, 0.85, patient_count)
    conditions = {
        code: rng.random(patient_count)
        < expit(np.log(prevalence / (1 - prevalence)) + slope * illness)
        for code, (prevalence, slope) in COMORBIDITY_PARAMETERS.items()
    }
    return pl.DataFrame(
        {
            "age": age,
            "female": female,
            "height": np.rint(height),
            "weight": np.rint(bmi * (height / 100) ** 2),
            "illness": illness,
            **conditions,
        }
    )


def _draw_procedures(
    case_mix: CaseMix, patients: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    procedures = pl.DataFrame(PROCEDURES, orient="row", infer_schema_length=None)
    frequencies = np.array(
        [
            procedure.relative_frequency * case_mix.surgical_site_weights.get(procedure.site, 1)
            for procedure in PROCEDURES
        ]
    )
    # Sicker patients are more likely to have severe procedures.
    weights = frequencies * np.exp(0.3 * np.outer(patients["illness"], procedures["severity"]))
    female = patients["female"].to_numpy()
    is_female_only = procedures["department"].eq("OG") | procedures["diagnosis"].eq("Breast cancer")
    weights[:, is_female_only.to_numpy()] *= 1.8 * female[:, None]
    is_delivery = procedures["code"].eq("10E00").to_numpy()
    weights[:, is_delivery] *= 5 * (patients["age"].to_numpy() < 45)[:, None]
    cumulative = weights.cumsum(axis=1)
    quantiles = rng.random((len(patients), 1))
    return procedures[(cumulative < quantiles * cumulative[:, -1:]).sum(axis=1)]
