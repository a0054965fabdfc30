"""Monitoring of a deployed bundle by period: alerts, missed events, calibration and drift."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import polars as pl
from scipy.stats import chi2

from periop.bundle.bundle import Bundle
from periop.bundle.manifest import Manifest
from periop.bundle.profiles import InputProfile, compute_case_values, refit_profiles
from periop.core.errors import PeriopError
from periop.core.outputs import check_output, open_output_directory
from periop.core.parameters import Parameters, load_parameters
from periop.core.privacy import MIN_PATIENT_COUNT, find_shared_levels
from periop.core.spreadsheet import write_csv
from periop.deployment.monitoring_data import read_monitored_cases
from periop.deployment.monitoring_report import write_monitoring_report
from periop.evaluation.bootstrap import BootstrapSample, Estimate, compute_percentile_interval
from periop.evaluation.decision_analysis import compute_operating_point
from periop.evaluation.metrics import BootstrapMetrics
from periop.inference.batch import SIMULATED_RECORDS_WARNING, locate_site_files
from periop.inference.refusal_summary import format_top_reasons
from periop.inference.scoring import Scorer
from periop.schema.cohort import SiteMetadata
from periop.schema.outcome_terms import get_outcome_terms
from periop.schema.variables import Variable

MonitoringPeriod = Literal["month", "quarter", "year"]

UNDATED_PERIOD_LABEL = "No date"
POOLED_PERIOD_LABEL = "Other periods"
# The conventional threshold of the population stability index (PSI) for a large shift. A small
# period can reach it by chance, so a significance test is required as well.
DRIFT_PSI_THRESHOLD = 0.25
DRIFT_P_VALUE_THRESHOLD = 0.001
_MIN_BIN_FRACTION = 0.005  # an empty bin would make the index infinite
_OUTCOME_METRICS = ("ppv", "sensitivity", "false_alerts_per_1000", "observed_expected")


@dataclass(frozen=True)
class Monitoring:
    """The results of `monitor`.

    Periods with fewer than 5 patients are pooled as `Other periods`, and a result that would
    still be based on fewer is missing.

    Attributes:
        periods: One row per `period`, with `cases`, `scored`, `alerts`, `alerts_per_1000`,
            `mean_risk` and the number of `drifted_inputs`. The other columns cover the scored
            cases with a known outcome, which `with_outcome` counts: `deaths`,
            `expected_deaths`, `missed_deaths`, `ppv`, `sensitivity`, `false_alerts_per_1000`
            and `observed_expected`. The last four have the bounds of a 95% confidence interval
            in columns with the suffixes `_low` and `_high`. For an outcome other than death, the
            three counts are named `events`, `expected_events` and `missed_events`.
        drift: One row per `period` and input, with `variable`, `label`, `missing_share`,
            `reference_missing_share`, the population `stability_index`, and whether the input
            has `drifted`: an index of at least 0.25 with a p-value below 0.001. The reference
            is the training data, or the data of the latest recalibration. A published equation
            has neither at first, so its reference is the first period.
        cautions: The bundle's warnings, and the limitations of these results.
    """

    periods: pd.DataFrame
    drift: pd.DataFrame
    cautions: list[str]


def monitor(
    bundle: Path | str,
    site: Path | str,
    data_root: Path | str,
    out: Path | str | None = None,
    *,
    period: MonitoringPeriod = "quarter",
) -> Monitoring:
    """Score a site's files, and summarize alerts, outcomes and input drift by period.

    This is the Python form of `periop monitor`. A case without a known outcome counts towards
    alerts and drift only.

    Args:
        bundle: Path of a bundle directory or zip archive.
        site: Name of a site mapping, or path of its YAML file.
        data_root: Directory that contains the site's data directory.
        out: Directory to write `periods.csv`, `drift.csv` and `report.html` to. By default,
            nothing is written.
        period: `"month"`, `"quarter"` or `"year"`. Cases are grouped by their date of surgery.

    Returns:
        The metrics and the input drift of each period, with cautions.

    Raises:
        PeriopError: If `period` is invalid, if the bundle, the mapping or the site's files
            cannot be read, if the records would give wrong outcomes, or if no period has 5
            patients with a risk. Also if `out` has result files that periop did not write.
    """
    if period not in ("month", "quarter", "year"):
        raise PeriopError(f"There is no period '{period}'. Choose month, quarter or year.")
    if out is not None:
        check_output(out)
    file_source = locate_site_files(site, data_root)
    loaded_bundle, parameters = Bundle.load(Path(bundle)), load_parameters()
    manifest, scorer = loaded_bundle.manifest, Scorer(loaded_bundle)
    case_batch, site_metadata, cases, events = read_monitored_cases(file_source, manifest)
    scores = scorer.compute_scores(scorer.build_snapshot(case_batch))
    risk = scores["risk"].to_numpy()
    period_labels = cases.select(_build_period_expression(period)).to_series()
    is_large_period = period_labels.is_in(
        find_shared_levels(period_labels, cases["patient_id"]).implode()
    )
    cases = cases.with_columns(
        pl.Series("@risk", risk, nan_to_null=True),
        pl.Series("@alert", scores["alert"].to_numpy(bool, na_value=False)),
        period_labels.set(~is_large_period, POOLED_PERIOD_LABEL).alias("@period"),
    )
    variables = {name: manifest.predictors.variables[name] for name in manifest.inputs}
    input_values = compute_case_values(cases, events, variables)

    events_noun = get_outcome_terms(site_metadata).events
    reference_count = (manifest.recalibrations[-1] if manifest.recalibrations else manifest).cases
    profiles, reference_label = manifest.inputs, f"at {manifest.calibration_site.title}"
    period_rows: list[dict[str, Any]] = []
    drift_rows = []
    for name in cases["@period"].unique().sort():
        is_in_period = cases["@period"] == name
        is_scored = is_in_period & cases["@risk"].is_not_null()
        scored_cases = cases.filter(is_scored)
        is_reportable = _has_enough_patients(scored_cases)
        if is_reportable and not reference_count:  # a published equation has no training data
            profiles = refit_profiles(profiles, scored_cases, events, variables)
            reference_count, reference_label = len(scored_cases), f"in the first period, {name}"
        input_drifts = (
            _compute_input_drift(
                input_values.filter(is_scored), profiles, reference_count, variables
            )
            if is_reportable
            else []
        )
        drift_rows += [{"period": name} | row for row in input_drifts]
        metrics = _compute_period_metrics(scored_cases, parameters, events_noun)
        drifted_count = sum(row["drifted"] for row in input_drifts) if input_drifts else None
        period_rows.append(
            {
                "period": name,
                "cases": is_in_period.sum(),
                **metrics,
                "drifted_inputs": drifted_count,
            }
        )
    if cases["@risk"].is_null().all():
        raise PeriopError("No case has a risk. `periop score` gives the reason for each.")
    if not drift_rows:
        raise PeriopError(
            f"No {period} has {MIN_PATIENT_COUNT} patients with a risk, and results are not "
            "shown for fewer. Supply more cases, or choose a longer period."
        )
    cautions = _list_cautions(manifest, site_metadata, cases, scores.attrs["reason_counts"])
    result = Monitoring(pd.DataFrame(period_rows), pd.DataFrame(drift_rows), cautions)
    if out is not None:
        with open_output_directory(out) as directory:
            write_csv(pl.from_pandas(result.periods), directory / "periods.csv")
            write_csv(pl.from_pandas(result.drift), directory / "drift.csv")
            write_monitoring_report(
                directory,
                result.periods,
                result.drift,
                cautions,
                manifest,
                site_metadata,
                reference_label,
            )
    return result


def compute_stability_index(bin_fractions: np.ndarray, reference_fractions: np.ndarray) -> float:
    """Compute the population stability index of `bin_fractions` against `reference_fractions`.

    It is the symmetrized Kullback–Leibler divergence, with a floor on each bin's fraction.
    """
    actual = np.maximum(bin_fractions, _MIN_BIN_FRACTION)
    expected = np.maximum(reference_fractions, _MIN_BIN_FRACTION)
    return float(np.sum((actual - expected) * np.log(actual / expected)))


def _list_cautions(
    manifest: Manifest, site: SiteMetadata, cases: pl.DataFrame, reason_counts: dict[str, int]
) -> list[str]:
    cautions = [*manifest.warnings.values(), *[SIMULATED_RECORDS_WARNING] * site.simulated]
    if manifest.predicts_during_surgery:
        cautions.append(
            "Each operation is scored once: at its end or, if it is under way, at its last "
            "reading. Earlier alerts are not counted; `periop validate` evaluates them."
        )
    if reason_counts:
        cautions.append(
            f"{sum(reason_counts.values()):,} cases have no risk, and count towards no result."
            f"{format_top_reasons(reason_counts)}"
        )
    if cases["operation_date"].is_null().all():
        cautions.append("The site has no calendar dates, so there is one period. Map cases.date.")
    if not site.has_same_outcome(manifest.calibration_site):
        cautions.append(f"The outcome is not the bundle's. {site.outcome_definition}")
    if unlabelled_count := cases.drop_nulls("@risk")["outcome"].null_count():
        cautions.append(
            f"{unlabelled_count:,} scored {site.case_noun}s have no known outcome. They count "
            "towards alerts and drift alone. Those still in hospital are often the sicker ones."
        )
    return cautions


def _build_period_expression(period: MonitoringPeriod) -> pl.Expr:
    date = pl.col("operation_date").dt
    label_expressions = {
        "month": date.to_string("%Y-%m"),
        "quarter": pl.format("{} Q{}", date.year(), date.quarter()),
        "year": date.to_string("%Y"),
    }
    return label_expressions[period].fill_null(UNDATED_PERIOD_LABEL)


def _has_enough_patients(cases: pl.DataFrame) -> bool:
    return cases["patient_id"].n_unique() >= MIN_PATIENT_COUNT


def _compute_period_metrics(
    scored_cases: pl.DataFrame, parameters: Parameters, events_noun: str
) -> dict[str, Any]:
    """Compute one row of `Monitoring.periods`, suppressing results from too few patients."""
    labelled_cases = scored_cases.drop_nulls("outcome")
    row: dict[str, Any] = {"scored": len(scored_cases)}
    row |= dict.fromkeys(("alerts", "alerts_per_1000", "mean_risk"), np.nan)
    row |= {"with_outcome": len(labelled_cases)}
    count_columns = (events_noun, f"expected_{events_noun}", f"missed_{events_noun}")
    row |= dict.fromkeys(count_columns, np.nan if len(labelled_cases) else 0)
    if _has_enough_patients(scored_cases):
        alert_count = int(scored_cases["@alert"].sum())
        row |= {"alerts": alert_count, "alerts_per_1000": 1000 * alert_count / len(scored_cases)}
        row |= {"mean_risk": scored_cases["@risk"].mean()}
    estimates = {}
    if _has_enough_patients(labelled_cases):
        risk, y_true = labelled_cases["@risk"].to_numpy(), labelled_cases["outcome"].to_numpy()
        has_alert = labelled_cases["@alert"].to_numpy()
        counts = int(y_true.sum()), risk.sum(), int(y_true[~has_alert].sum())
        row |= dict(zip(count_columns, counts, strict=True))
        patient_keys = labelled_cases["patient_id"].rank("dense").to_numpy()
        sample = BootstrapSample.from_outcomes(
            y_true, patient_keys, parameters.evaluation.resamples, parameters.seed
        )
        estimates = compute_operating_point(sample, has_alert)
        estimates["observed_expected"] = compute_percentile_interval(
            BootstrapMetrics(sample, risk).observed_expected_ratio
        )
    for metric in _OUTCOME_METRICS:
        column_names = (metric, f"{metric}_low", f"{metric}_high")
        row |= dict(zip(column_names, estimates.get(metric, Estimate()), strict=True))
    return row


def _compute_input_drift(
    input_values: pl.DataFrame,
    profiles: dict[str, InputProfile],
    reference_count: int,
    variables: dict[str, Variable],
) -> list[dict[str, Any]]:
    """Compute one period's rows of `Monitoring.drift`, one per input."""
    effective_count = 1 / (1 / len(input_values) + 1 / reference_count)
    rows = []
    for name, profile in profiles.items():
        fractions = np.array(profile.recompute_bin_fractions(input_values[name]).shares)
        reference = np.array(profile.shares)
        psi = compute_stability_index(fractions, reference)
        # Without drift, the weighted index is approximately chi-squared.
        degrees_of_freedom = max(np.count_nonzero(fractions + reference) - 1, 1)
        p_value = chi2.sf(effective_count * psi, degrees_of_freedom)
        rows.append(
            {
                "variable": name,
                "label": variables[name].label,
                "missing_share": fractions[-1],
                "reference_missing_share": reference[-1],
                "stability_index": psi,
                "drifted": bool(psi >= DRIFT_PSI_THRESHOLD and p_value < DRIFT_P_VALUE_THRESHOLD),
            }
        )
    return rows
