"""The latent state during each operation, and the irregularly sampled anaesthesia record of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit

from periop.simulation.measurement_specs import (
    DOSE_SPECS,
    INFUSION_SPECS,
    INTRAOPERATIVE_ITEMS,
    SIGNAL_SPECS,
)
from periop.simulation.patients import STEP_MINUTES
from periop.simulation.sampling import draw_bernoulli

ChartEntries = Iterator[tuple[str, np.ndarray, np.ndarray]]  # item, indices into the state, values

# Readings of an open line, a probe in room air and a loose sensor: item -> (fraction, value)
SENSOR_ARTEFACTS = {
    "art_mbp": (0.026, 6),
    "bt": (0.02, 20.6),
    "etco2": (0.01, 0),
    "cbro2": (0.005, 6468),
}


@dataclass(frozen=True)
class IntraoperativeState:
    """The patient's latent state in each five-minute bin of anaesthesia, concatenated by case."""

    operation_index: np.ndarray
    bin_index: np.ndarray  # 0 at the start of surgery
    is_during_surgery: np.ndarray
    shock: np.ndarray  # at 1, mean pressure is 23 mmHg down and heart rate 18 up
    hypoxia: np.ndarray  # at 1, saturation is 7 points down
    blood_loss_ml: np.ndarray
    pressure_noise_sd: np.ndarray  # shared by all blood pressures, in SD; no effect on risk

    def sum_over_surgery(self, bin_values: np.ndarray) -> np.ndarray:
        """Sum `bin_values`, which has one value per bin, over each operation's bins of surgery."""
        return np.bincount(self.operation_index, bin_values * self.is_during_surgery)


def draw_intraoperative_state(
    operations: pl.DataFrame, rng: np.random.Generator
) -> IntraoperativeState:
    """Draw episodes of shock, hypoxia and haemorrhage for each row of `operations`, using `rng`."""
    case_count = len(operations)
    induction_bins, surgery_bins, emergence_bins = (
        operations[f"{phase}_bins"].to_numpy() for phase in ("induction", "surgery", "emergence")
    )
    total_bins = induction_bins + surgery_bins + emergence_bins
    operation_index = np.repeat(np.arange(case_count), total_bins)
    surgery_start_index = np.cumsum(total_bins) - total_bins + induction_bins
    bin_index = np.arange(total_bins.sum()) - surgery_start_index[operation_index]
    is_during_surgery = (bin_index >= 0) & (bin_index < surgery_bins[operation_index])
    severity = operations["severity"].to_numpy()
    vulnerability = 0.5 * operations["illness"].to_numpy() + 0.6 * operations["acuity"].to_numpy()

    def draw_episode(log_odds: np.ndarray) -> np.ndarray:
        """Draw at most one per operation: a sudden onset, then a decay that illness slows."""
        magnitude = (rng.random(case_count) < expit(log_odds)) * rng.gamma(5, 0.22, case_count)
        elapsed_bins = bin_index - np.floor(rng.random(case_count) * surgery_bins)[operation_index]
        recovery_bins = rng.lognormal(1.5 + 0.4 * vulnerability, 0.6)
        decay = np.exp(-abs(elapsed_bins) / recovery_bins[operation_index])
        return (elapsed_bins >= 0) * magnitude[operation_index] * decay

    haemorrhage = draw_episode(-3.6 + 0.8 * severity + 0.7 * np.log(surgery_bins / 21))
    is_thoracic = (operations["site"] == "respiratory").to_numpy()
    has_copd = operations["J44"].to_numpy()
    baseline_loss_ml = rng.lognormal(1.5 + 0.5 * severity, 0.7)[operation_index]
    return IntraoperativeState(
        operation_index=operation_index,
        bin_index=bin_index,
        is_during_surgery=is_during_surgery,
        shock=draw_episode(-2.0 + vulnerability + 0.5 * severity) + 0.7 * haemorrhage,
        hypoxia=draw_episode(-3.4 + 0.6 * vulnerability + 1.8 * is_thoracic + has_copd),
        blood_loss_ml=is_during_surgery * (baseline_loss_ml + 170 * haemorrhage),
        pressure_noise_sd=_draw_autocorrelated_noise(operation_index, rng),
    )


def draw_chart_entries(
    operations: pl.DataFrame, state: IntraoperativeState, rng: np.random.Generator
) -> pl.DataFrame:
    """Draw the anaesthesia record of `operations` from their latent `state`, using `rng`.

    Returns:
        The columns `operation` (a row index), `minute` (from the start of surgery), `item` and
        `value`.
    """
    entries = [
        *_draw_signal_entries(operations, state, rng),
        *_draw_infusion_entries(state, rng),
        *_draw_dose_entries(operations, state, rng),
        *_draw_blood_loss_entries(state, rng),
    ]
    items, bins, values = zip(*entries, strict=True)
    state_indices = np.concatenate(bins)
    order = np.argsort(state_indices, kind="stable")
    item_indices = np.repeat(np.arange(len(items)), [len(item_bins) for item_bins in bins])
    item_names = pl.Series(items, dtype=pl.Enum(list(INTRAOPERATIVE_ITEMS)))
    return pl.DataFrame(
        {
            "operation": state.operation_index[state_indices[order]],
            "minute": state.bin_index[state_indices[order]] * STEP_MINUTES,
            "item": item_names.gather(item_indices[order]),
            "value": np.concatenate(values)[order] + 0.0,  # no negative zeros
        }
    )


def _draw_autocorrelated_noise(
    operation_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw unit-variance noise: a random intercept per operation, plus an AR(1) drift."""
    drift = lfilter([0.6], [1, -0.8], rng.standard_normal(len(operation_indices)))
    return 0.75 * rng.standard_normal(operation_indices[-1] + 1)[operation_indices] + 0.66 * drift


def _draw_device_usage(operations: pl.DataFrame, rng: np.random.Generator) -> dict[str, np.ndarray]:
    draw_usage = partial(draw_bernoulli, rng, len(operations))
    is_general = (operations["anaesthesia"] == "General").to_numpy()
    is_cardiac = (operations["site"] == "cardiovascular").to_numpy()
    severity, asa = operations["severity"].to_numpy(), operations["asa"].to_numpy()
    monitoring_logit = 1.3 * severity + 0.6 * (asa - 2)
    agent = rng.choice(4, len(operations), p=[0.45, 0.25, 0.02, 0.28])
    return {
        "monitor": draw_usage(1),
        "cuff": draw_usage(1),
        "thermometer": is_general & draw_usage(0.9),
        "arterial": is_cardiac | draw_usage(expit(monitoring_logit - 0.1)),
        "central": is_cardiac | draw_usage(expit(monitoring_logit - 3.2)),
        "pulmonary": is_cardiac & draw_usage(0.8),
        "depth": is_general & draw_usage(0.65),
        "st": draw_usage(0.6),
        "ventilator": is_general,
        "mechanics": is_general & draw_usage(0.85),
        "vapour": is_general & (agent < 3) & draw_usage(0.6),
        "sevoflurane": is_general & (agent == 0),
        "desflurane": is_general & (agent == 1),
        "isoflurane": is_general & (agent == 2),
        "propofol": is_general & (agent == 3),
        "remifentanil": is_general & ((agent == 3) | draw_usage(0.1)),
        "nitrous": is_general & draw_usage(0.01),
    }


def _draw_signal_entries(
    operations: pl.DataFrame, state: IntraoperativeState, rng: np.random.Generator
) -> ChartEntries:
    bin_count = len(state.bin_index)
    is_connected = {
        name: is_used[state.operation_index]
        for name, is_used in _draw_device_usage(operations, rng).items()
    }
    # The cuff cycles less often with an arterial line, and the recorder misses some bins.
    is_connected["cuff"] = rng.random(bin_count) < np.where(is_connected["arterial"], 0.2, 0.9)
    is_recording = rng.random(bin_count) > 0.015
    for name, signal in SIGNAL_SPECS.items():
        is_sampled = rng.random(bin_count) < signal.recorded_bin_fraction
        bins = np.flatnonzero(is_connected[signal.device] & is_recording & is_sampled)
        if signal.device in ("cuff", "arterial"):
            variation = 0.95 * state.pressure_noise_sd[bins] + rng.normal(0, 0.3, len(bins))
        else:
            variation = _draw_autocorrelated_noise(state.operation_index, rng)[bins]
        values = (
            signal.mean
            + signal.standard_deviation * variation
            + signal.shock_coefficient * state.shock[bins]
            + signal.hypoxia_coefficient * state.hypoxia[bins]
        )
        values = values.clip(signal.minimum, signal.maximum).round(signal.decimals)
        if name in SENSOR_ARTEFACTS:
            fraction, reading = SENSOR_ARTEFACTS[name]
            values[rng.random(len(bins)) < fraction] = reading
        yield name, bins, values


def _draw_infusion_entries(state: IntraoperativeState, rng: np.random.Generator) -> ChartEntries:
    """Draw infusion rates, which are recorded only when they change, with a zero at the end."""
    is_unstable = state.sum_over_surgery(state.shock > 0.6) >= 4
    shock_level = np.floor(state.shock / 0.4) * 0.4
    is_first_bin = np.diff(state.operation_index, prepend=-1) > 0
    for name, (_, fraction, rate_per_shock) in INFUSION_SPECS.items():
        is_given = is_unstable & (rng.random(len(is_unstable)) < fraction)
        rate = (is_given[state.operation_index] * shock_level * rate_per_shock).round(3)
        bins = np.flatnonzero(rate != np.where(is_first_bin, 0, np.roll(rate, 1)))
        yield name, bins, rate[bins]


def _draw_dose_entries(
    operations: pl.DataFrame, state: IntraoperativeState, rng: np.random.Generator
) -> ChartEntries:
    induction_bins = operations["induction_bins"].to_numpy()[state.operation_index]
    trigger_intensities = {
        "low_pressure": expit(4 * (2 * state.shock - state.pressure_noise_sd - 1.4)),
        "collapse": state.shock > 1.3,
        "induction": (state.bin_index == 1 - induction_bins) + 0.01 * state.is_during_surgery,
        "upkeep": 1 + 2 * state.shock,
        "bleeding": np.maximum(state.blood_loss_ml - 15, 0) / 100,
        "kidneys": np.exp(-state.shock) * (state.bin_index > 6),
    }
    for name, dose in DOSE_SPECS.items():
        probability = dose.probability_per_bin * trigger_intensities[dose.trigger]
        bins = np.flatnonzero(rng.random(len(state.bin_index)) < probability)
        yield name, bins, rng.choice(np.array(dose.amounts, float), len(bins))


def _draw_blood_loss_entries(state: IntraoperativeState, rng: np.random.Generator) -> ChartEntries:
    """Draw increments of blood loss, rounded to 10 mL, with the remainder recorded at closure."""
    is_closure = state.is_during_surgery & ~np.roll(state.is_during_surgery, -1)
    is_sampled = rng.random(len(state.bin_index)) < state.blood_loss_ml / 250
    is_recorded = state.is_during_surgery & is_sampled
    bins = np.flatnonzero(is_recorded | is_closure)
    amounts = np.diff(np.cumsum(state.blood_loss_ml)[bins], prepend=0).round(-1)
    yield "ebl", bins[amounts >= 30], amounts[amounts >= 30]
