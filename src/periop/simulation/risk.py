"""The true risk of in-hospital death after an operation. docs/simulator.md explains each term."""

import numpy as np
import polars as pl
from scipy.special import expit

from periop.simulation.intraoperative import IntraoperativeState
from periop.simulation.patients import STEP_MINUTES

INTERCEPT = -6.75
CONDITION_LOG_ODDS = {"I50": 0.5, "N18": 0.4, "K74": 0.5, "C80": 0.4, "J44": 0.3}

# The multiplier of each insult's log odds, by surgical site. The default is 1.
INSULT_WEIGHTS_BY_SURGICAL_SITE = {
    "shock": {"central_nervous_system": 1.5, "digestive": 1.2, "cardiovascular": 0.7},
    "hypoxia": {"central_nervous_system": 1.5, "respiratory": 1.3},
    "bleeding": {"central_nervous_system": 1.5, "cardiovascular": 0.6},
}


def compute_true_risk(operations: pl.DataFrame, state: IntraoperativeState) -> np.ndarray:
    """Compute the probability of death of each row of `operations`, given its latent `state`."""

    def get_column(name: str) -> np.ndarray:
        return operations[name].to_numpy()

    def get_site_weight(insult: str) -> np.ndarray:
        weights = INSULT_WEIGHTS_BY_SURGICAL_SITE[insult]
        return operations["site"].replace_strict(weights, default=1.0).to_numpy()

    patient_logit = (
        0.2 * (get_column("age") - 56) / 10
        + 0.2 * ~get_column("female")
        + 0.6 * get_column("illness")
        + 0.9 * np.minimum(get_column("acuity"), 4)
        + sum(log_odds * get_column(code) for code, log_odds in CONDITION_LOG_ODDS.items())
    )
    procedure_logit = (
        0.8 * get_column("severity")
        + 0.4 * get_column("emergency")
        + 0.25 * np.log(get_column("surgery_bins") / 21)
    )
    shock_minutes = STEP_MINUTES * state.sum_over_surgery(state.shock)
    hypoxia_minutes = STEP_MINUTES * state.sum_over_surgery(state.hypoxia)
    is_closure = state.bin_index == get_column("surgery_bins")[state.operation_index] - 1
    blood_loss_ml = state.sum_over_surgery(state.blood_loss_ml)
    intraoperative_logit = (
        0.6 * get_site_weight("shock") * np.log1p(shock_minutes / 20)
        + 0.6 * get_site_weight("hypoxia") * np.log1p(hypoxia_minutes / 20)
        + 0.5 * get_site_weight("bleeding") * np.log1p(blood_loss_ml / 500)
        + 0.8 * state.sum_over_surgery(state.shock * is_closure)
    )
    return expit(INTERCEPT + patient_logit + procedure_logit + intraoperative_logit)
