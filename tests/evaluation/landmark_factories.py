"""Seeded risk trajectories, as the two tables that `evaluate_landmarks` reads."""

import numpy as np
import polars as pl
from scipy.special import expit, logit

from tests.evaluation.factories import simulate_predictions

STEP_COUNT = 60


def simulate_landmark_tables(
    case_count,
    models=("prime_moe", "lstm"),
    test_sites=("A",),
    landmark_steps=(0, 6, 12, 24),
    step_minutes=5.0,
    mean_log_odds=-2.5,
):
    """Return `landmark_predictions` and `operation_alerts` for models trained at site A.

    Each trajectory is the true log odds plus noise that shrinks with elapsed time.
    """
    landmark_tables, alert_tables = [], []
    steps = np.arange(STEP_COUNT)
    for seed, site in enumerate(test_sites):
        outcome, true_risk, patient_keys = simulate_predictions(case_count, seed, mean_log_odds)
        rng = np.random.default_rng([seed, 2])
        last_steps = rng.lognormal(3, 0.5, case_count).astype(int).clip(1, STEP_COUNT - 1)
        for index, model in enumerate(models):
            cases = pl.DataFrame({"patient_id": patient_keys.astype(str), "outcome": outcome})
            cases = cases.with_columns(
                case_id=pl.int_range(case_count).cast(pl.String),
                train_site=pl.lit("A"),
                test_site=pl.lit(site),
                model=pl.lit(model),
                asa_imputed=False,
            )
            noise = rng.normal(0, 0.8 + index / 4, (case_count, 1)) / (1 + steps / 8)
            risk = expit(logit(true_risk)[:, None] + noise + rng.normal(seed, 0.15, noise.shape))
            alerts = (risk >= expit(mean_log_odds + 1.5)) & (steps <= last_steps[:, None])
            landmark_tables += [
                cases.with_columns(
                    minute=step * step_minutes, risk=risk[:, step], alert=alerts[:, step]
                ).filter(last_steps > step)
                for step in landmark_steps
            ]
            first_steps = np.where(alerts.any(axis=1), alerts.argmax(axis=1), np.nan)
            alert_tables.append(
                cases.with_columns(
                    duration_minutes=last_steps * step_minutes,
                    alert_count=(np.diff(alerts.astype(int), prepend=0) == 1).sum(axis=1),
                    first_alert_minute=pl.Series(first_steps * step_minutes).fill_nan(None),
                    alert_minutes=(alerts & (steps < last_steps[:, None])).sum(1) * step_minutes,
                )
            )
    return pl.concat(landmark_tables), pl.concat(alert_tables)
