"""A small registry of cardiac surgery in older patients, with frailty measures."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from periop.simulation.sampling import draw_bernoulli

RANDOM_STREAM_ID = 3  # see CaseMix.random_stream_id
PROCEDURE_PROBABILITIES = {
    "CABG": 0.3,
    "Single valve": 0.4,
    "Two procedures": 0.24,
    "Three or more": 0.06,
}
URGENCY_PROBABILITIES = {"Elective": 0.76, "Urgent": 0.2, "Emergency": 0.035, "Salvage": 0.005}
NULLABLE_COLUMNS = ("creatinine", "total_protein", "crp", "grip_kg", "walk_5m_s", "edmonton")


def write_cardiac_registry(output_directory: Path, case_count: int, seed: int) -> None:
    """Write registry.csv into `output_directory`, with `case_count` patients drawn from `seed`."""
    registry = draw_cardiac_registry(case_count, seed)
    registry.drop("risk").write_csv(output_directory / "registry.csv")


def draw_cardiac_registry(case_count: int, seed: int) -> pl.DataFrame:
    """Draw `case_count` patients from `seed`, one per row, with the true `risk` of each.

    Frailty, heart failure and inflammation are latent variables that determine the others.
    """
    rng = np.random.default_rng([seed, RANDOM_STREAM_ID])

    def draw_normal(mean: float | np.ndarray, sd: float) -> np.ndarray:
        return rng.normal(mean, sd, case_count)

    def draw_binary(log_odds: float | np.ndarray) -> np.ndarray:
        return draw_bernoulli(rng, case_count, expit(log_odds)).astype(np.int8)

    def draw_score(mean: np.ndarray, sd: float, low: int, high: int) -> np.ndarray:
        return np.rint(draw_normal(mean, sd)).clip(low, high).astype(np.int64)

    def draw_category_index(probabilities: dict[str, float]) -> np.ndarray:
        return rng.choice(len(probabilities), case_count, p=list(probabilities.values()))

    age = np.rint(draw_normal(74, 6)).clip(55, 92)
    female = draw_binary(-0.5)
    frailty = draw_normal((age - 74) / 15 + 0.2 * female, 0.9)
    heart_failure = draw_normal(0.25 * frailty, 1)
    procedure = draw_category_index(PROCEDURE_PROBABILITIES)
    urgency = draw_category_index(URGENCY_PROBABILITIES)
    endocarditis = draw_binary(-4 + urgency)
    inflammation = draw_normal(0.3 * frailty + 0.4 * urgency + 1.5 * endocarditis, 0.85)
    bmi = draw_normal(27.6, 4).clip(17, 45)
    diabetes = draw_binary(-0.9 + 0.08 * (bmi - 27))
    smoking = draw_binary(-0.6 - 1.2 * female)
    copd = draw_binary(-2.8 + 1.3 * smoking)
    dialysis = draw_binary(-4.6 + diabetes)
    creatinine = np.exp(
        draw_normal(0.12 * frailty + 0.1 * diabetes - 0.15 * female, 0.27) + 1.6 * dialysis
    )
    redo, arteriopathy = draw_binary(-2.7), draw_binary(-2.3 + 0.6 * diabetes + 0.6 * smoking)
    aorta = draw_binary(-2) * (procedure > 0)
    critical = draw_binary(-5 + 1.7 * urgency + 0.5 * heart_failure)
    grip_kg = draw_normal(32 - 12 * female - 4 * frailty, 4).clip(4, 60).round(1)
    walk_seconds = np.exp(draw_normal(1.65 + 0.2 * frailty, 0.18)).round(1)

    linear_predictor = (
        0.6 * frailty
        + 0.4 * heart_failure
        + 0.3 * inflammation
        + 0.6 * np.log(creatinine)
        + 0.4 * (urgency + np.maximum(procedure - 1, 0) + copd + arteriopathy)
        + 0.7 * (redo + critical + aorta)
    )
    # Complications mediate death, so a model that uses them as predictors is optimistically biased.
    mace = draw_binary(-3 + 0.7 * linear_predictor)
    complication = mace | draw_binary(-1.4 + 0.7 * linear_predictor)
    risk = expit(-4.65 + 0.7 * linear_predictor + 1.8 * complication + 1.7 * mace)

    registry = pl.DataFrame(
        {
            "record": [f"C{number:04}" for number in range(1, case_count + 1)],
            "age": age.astype(np.int64),
            "sex": np.where(female, "F", "M"),
            "bmi": bmi.round(1),
            "weight": np.rint(bmi * draw_normal(1.69 - 0.13 * female, 0.06) ** 2),
            "haematocrit": draw_normal(41 - 3 * female - 1.5 * frailty - inflammation, 3.5).round(
                1
            ),
            "leukocytes": np.exp(draw_normal(1.95 + 0.13 * inflammation, 0.22)).round(1),
            "creatinine": creatinine.round(2),
            "total_protein": draw_normal(6.8 - 0.15 * frailty - 0.1 * inflammation, 0.45).round(1),
            "crp": np.exp(draw_normal(1.1 + 0.9 * inflammation, 0.6)).clip(0.1, 350).round(1),
            "grip_kg": grip_kg,
            "walk_5m_s": walk_seconds,
            "days_before_surgery": rng.poisson(1 + 6 * (urgency == 1) + np.exp(heart_failure) / 2),
            "diabetes": diabetes,
            "smoking": smoking,
            "hypertension": draw_binary(0.9 + 0.06 * (bmi - 27)),
            "dyslipidaemia": draw_binary(0.3 + 0.6 * diabetes),
            "obesity": (bmi.round(1) >= 30).astype(np.int8),
            "copd": copd,
            "renal_insufficiency": (creatinine > 1.4).astype(np.int8),
            "weak_grip": (grip_kg < 27 - 11 * female).astype(np.int8),
            "slow_gait": (walk_seconds > 6).astype(np.int8),
            "barthel": 5 * draw_score(20 - 1.3 * frailty, 1, 0, 20),
            "katz": draw_score(6.1 - 0.6 * frailty, 0.5, 0, 6),
            "frail": draw_score(1.3 + 0.9 * frailty, 0.7, 0, 5),
            "edmonton": draw_score(4.5 + 2 * frailty, 1.5, 0, 17),
            "procedures": np.array(list(PROCEDURE_PROBABILITIES))[procedure],
            "urgency": np.array(list(URGENCY_PROBABILITIES))[urgency],
            "nyha": draw_score(2.3 + 0.55 * heart_failure, 0.5, 1, 4),
            "lvef": draw_score(56 - 8 * heart_failure, 6, 15, 75),
            "pasp": draw_score(33 + 7 * heart_failure, 8, 15, 100),
            "dialysis": dialysis,
            "arteriopathy": arteriopathy,
            "poor_mobility": draw_binary(-3.3 + 1.3 * frailty),
            "redo": redo,
            "endocarditis": endocarditis,
            "critical_state": critical,
            "insulin": diabetes * draw_binary(-0.9),
            "ccs4": draw_binary(-3.6 + (procedure == 0) + 0.6 * urgency),
            "recent_mi": draw_binary(-3 + 1.6 * (procedure == 0) + 0.6 * urgency),
            "thoracic_aorta": aorta,
            "any_complication": complication,
            "mace": mace,
            "died_30_days": draw_bernoulli(rng, case_count, risk).astype(np.int8),
            "risk": risk,
        }
    )
    return registry.with_columns(
        pl.when(pl.Series(rng.random(case_count) > 0.02)).then(name) for name in NULLABLE_COLUMNS
    )
