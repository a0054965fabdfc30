"""Paired differences between two runs' metrics, on the cases that both held out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.bootstrap import (
    BootstrapSample,
    compute_difference_interval,
    compute_p_value,
)
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.study_outputs import drop_imputed_asa
from periop.reporting.suppression import SmallCellSuppression
from periop.runs.results import RunResults

COMPARED_METRICS = ("auroc", "auprc", "brier", "calibration_slope", "observed_expected")
# More conflicting labels than this fraction of the events suggest that equal ids are other cases.
MAX_CONFLICT_FRACTION = 0.1
_PREDICTION_COLUMNS = (
    *("train_site", "test_site", "model", "case_id", "patient_id", "outcome", "risk"),
)
_SCHEMA = {
    **dict.fromkeys(("outcome", "train_site", "test_site", "model_a", "model_b"), pl.String),
    "recommended": pl.Boolean,
    "metric": pl.String,
    **dict.fromkeys(("cases", "events"), pl.Int64),
    **dict.fromkeys(("value_a", "value_b", "difference", "low", "high", "p_value"), pl.Float64),
}


@dataclass
class PairedDifferences:
    """Collects differences, B minus A, and the `cautions` about what was left out and why."""

    resample_count: int
    seed: int
    suppression: SmallCellSuppression
    cautions: list[str] = field(default_factory=list)
    _rows: list[dict[str, Any]] = field(default_factory=list)

    def build_table(self) -> pl.DataFrame:
        """Return the table of differences.parquet."""
        return pl.DataFrame(self._rows, schema=_SCHEMA).fill_nan(None)

    def add_outcome(self, results_a: RunResults, results_b: RunResults) -> None:
        """Compare the models of `results_a` and `results_b`, which have the same outcome."""
        pairs_a, pairs_b = _read_site_pairs(results_a), _read_site_pairs(results_b)
        if not (pairs_a and pairs_b):
            label = "A" if pairs_b else "B" if pairs_a else "A and B"
            self.cautions.append(f"No paired differences: {label} made no predictions.")
            return
        is_single_site = len(pairs_a) == len(pairs_b) == 1
        if is_single_site:  # a variant of a mapping has another name
            pairs_b = dict(zip(pairs_a, pairs_b.values(), strict=True))
        records = (results_a.record, results_b.record)
        home_sites = {site.name for record in records for site in record.sites[:1]}
        for sites in pairs_a | pairs_b:
            subject = describe_study(results_a.outcome, *sites)
            if sites not in pairs_a or sites not in pairs_b:
                self.cautions.append(f"Only {'A' if sites in pairs_a else 'B'} has {subject}.")
                continue
            recommended = None  # a run records it for its first site only
            if is_single_site or home_sites == {sites[0]}:
                recommended = (records[0].recommended_model, records[1].recommended_model)
            keys = {"outcome": results_a.outcome, "train_site": sites[0], "test_site": sites[1]}
            self._add_site_pair(pairs_a[sites], pairs_b[sites], recommended, keys, subject)

    def _add_site_pair(
        self,
        predictions_a: pl.DataFrame,
        predictions_b: pl.DataFrame,
        recommended: tuple[str | None, str | None] | None,
        keys: dict[str, str],
        subject: str,
    ) -> None:
        cases = self._select_shared_cases(predictions_a, predictions_b, subject)
        if cases is None:
            return
        risks_a, risks_b = (
            {
                name: rows.select("case_id", "risk")
                for (name,), rows in table.group_by("model", maintain_order=True)
            }
            for table in (predictions_a, predictions_b)
        )
        # The ASA baseline is a comparator, whose pooled AUROC varies with the folds alone.
        shared_names = [name for name in risks_a if name in risks_b and name != "asa"]
        model_pairs = [*filter(None, [recommended]), *((name, name) for name in shared_names)]
        samples: dict[int, BootstrapSample] = {}
        for name_a, name_b in dict.fromkeys(model_pairs):
            if name_a not in risks_a or name_b not in risks_b:
                continue
            rows = (
                cases.join(risks_a[name_a], on="case_id")
                .join(risks_b[name_b], on="case_id", suffix="_b")
                .sort("patient_id", "case_id")
            )
            sample = BootstrapSample.from_outcomes(
                rows["outcome"].to_numpy(),
                rows["patient_id"].rle_id().to_numpy(),
                self.resample_count,
                self.seed,
            )
            if len(rows) == len(cases):
                sample = samples.setdefault(len(rows), sample)  # draws the resamples once
            if not sample.has_min_class_size(max(MIN_PATIENT_COUNT, self.suppression.min_count)):
                self.cautions.append(
                    f"No paired differences for {subject}: too few of the patients that both runs "
                    "held out have the outcome, or lack it. Give both runs the same seed and split."
                )
                return
            columns = keys | {"model_a": name_a, "model_b": name_b}
            columns |= {"recommended": (name_a, name_b) == recommended}
            self._rows += [columns | row for row in _compute_differences(sample, rows)]

    def _select_shared_cases(
        self, predictions_a: pl.DataFrame, predictions_b: pl.DataFrame, subject: str
    ) -> pl.DataFrame | None:
        """Return the cases that both sides have with one label; None if they cannot be paired."""
        cases_a, cases_b = (
            table.select("case_id", "patient_id", "outcome").unique("case_id")
            for table in (predictions_a, predictions_b)
        )
        shared = cases_a.join(cases_b, on="case_id", suffix="_b")
        cases = shared.filter(pl.col("outcome") == pl.col("outcome_b"))
        conflict_count, format_count = len(shared) - len(cases), self.suppression.format_count
        if shared.is_empty():
            self.cautions.append(
                f"No paired differences for {subject}: no case is held out in both runs."
            )
            return None
        if conflict_count > MAX_CONFLICT_FRACTION * len(cases.filter(outcome=1)):
            self.cautions.append(
                f"No paired differences for {subject}: the runs disagree on the outcome of "
                f"{format_count(conflict_count)} of the cases with the same case_id. Either they "
                "are other cases, as when rows without an id are renumbered, or the outcome is "
                "defined differently."
            )
            return None
        if conflict_count:
            self.cautions.append(
                f"For {subject}, the runs disagree on the outcome of "
                f"{format_count(conflict_count)} of the shared cases, which are left out."
            )
        if len(shared) < max(len(cases_a), len(cases_b)):
            self.cautions.append(
                f"For {subject}, A held out {len(cases_a):,} cases and B {len(cases_b):,}. Only "
                "those in both are compared, so the values differ from each run's own report."
            )
        # If only one mapping has patient ids, the other counts each case as a patient.
        column = min(("patient_id", "patient_id_b"), key=lambda name: cases[name].n_unique())
        return cases.select("case_id", "outcome", patient_id=column)


def describe_study(outcome: str, train_site: str, test_site: str) -> str:
    """Name the models of `outcome` that were trained at `train_site` and tested at `test_site`."""
    if train_site == test_site:
        return f"{outcome} at {test_site}"
    return f"{outcome} (trained at {train_site}, tested at {test_site})"


def _read_site_pairs(results: RunResults) -> dict[tuple[Any, ...], pl.DataFrame]:
    predictions = results.read_table("predictions", _PREDICTION_COLUMNS)
    if predictions is None:
        return {}
    return drop_imputed_asa(predictions).partition_by("train_site", "test_site", as_dict=True)


def _compute_differences(sample: BootstrapSample, rows: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield a row for each metric, from the columns `risk` and `risk_b` of `rows`."""
    replicates_a, replicates_b = (
        _compute_replicates(BootstrapMetrics(sample, rows[column].to_numpy()))
        for column in ("risk", "risk_b")
    )
    for metric in COMPARED_METRICS:
        difference = replicates_b[metric] - replicates_a[metric]
        value, low, high = compute_difference_interval(difference)
        yield {
            "metric": metric,
            "cases": len(sample),
            "events": int(sample.is_event.sum()),
            "value_a": float(replicates_a[metric][0]),
            "value_b": float(replicates_b[metric][0]),
            "difference": value,
            "low": float(low),
            "high": float(high),
            "p_value": float(compute_p_value(difference)),
        }


def _compute_replicates(metrics: BootstrapMetrics) -> dict[str, np.ndarray]:
    return metrics.primary_metrics | metrics.calibration.compute_slope_and_intercept()
