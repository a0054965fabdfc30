"""Scoring of a batch of cases: a risk or a refusal for each, and their trajectories."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from periop.bundle.bundle import Bundle
from periop.core.errors import PeriopError
from periop.features.extraction import Features, build_features
from periop.features.landmarks import iterate_trajectories
from periop.harmonization.values import MIN_VALUE_COUNT_FOR_UNIT_CHECK
from periop.inference.case_batch import CaseBatch
from periop.inference.equation_checks import find_equation_exclusions
from periop.inference.input_validation import InputValidator
from periop.inference.refusals import Refusal, join_refusals
from periop.inference.score_tables import SKIPPED_ROW_REASON, ScoreColumns, build_score_frame
from periop.inference.trajectory_checks import find_rejection_reasons
from periop.inference.truncation import iterate_truncated_copies
from periop.models.thresholds import assign_risk_tiers

if TYPE_CHECKING:
    import pandas as pd

INTERIM_SCORE_COLUMN = "score_if_ended_now"
IN_PROGRESS_REASON = "Surgery is under way, and only a finished operation has a calibrated risk"
NO_TRAJECTORY_MESSAGE = "This model reads no intraoperative series, so it has no trajectory."
_UNKNOWN_DURATION_REASON = "The duration of surgery is unknown"
_MAX_LABELS_IN_WARNING = 5


@dataclass(frozen=True)
class FeatureSnapshot:
    """The features and validation results of a batch of cases at their prediction times."""

    features: Features
    cutoff_minutes: np.ndarray  # from the start of surgery
    is_in_progress: np.ndarray
    refusal_reasons: list[str | None]  # None for a case that passed validation
    warnings: list[str | None]
    reason_counts: Counter[str]  # by the summary of each case's first refusal
    is_duplicate: np.ndarray
    exclusion_reasons: list[str | None]
    exclusion_inputs: Mapping[str, tuple[str, ...]]  # by reason, if it concerns certain inputs
    # By case index. Unlike `refusal_reasons`, it retains those that an exclusion supersedes.
    input_refusals: Mapping[int, list[Refusal]]
    refusals: list[list[Refusal]]  # the parts of each of `refusal_reasons`

    def get_scored_indices(self) -> np.ndarray:
        """Return the indices of the cases that passed validation, without duplicate ids."""
        return np.flatnonzero(np.equal(self.refusal_reasons, None) & ~self.is_duplicate)  # type: ignore[call-overload]


class Cutoffs(NamedTuple):
    """The prediction time of each case, in minutes from the start of surgery."""

    minutes: np.ndarray
    is_in_progress: np.ndarray
    exclusion_reasons: list[str | None]  # those of the batch, and of cases without a valid time


class Scorer:
    """Validates cases and applies a bundle's model to them.

    With `use_labels`, a warning names inputs by their labels and lists only the first few.
    """

    def __init__(self, bundle: Bundle, *, use_labels: bool = False) -> None:
        self.bundle, manifest = bundle, bundle.manifest
        self._predictors, self._validator = manifest.predictors, InputValidator(manifest)
        self._labels = manifest.predictors.labels if use_labels else {}
        self._max_names_per_warning = _MAX_LABELS_IN_WARNING if use_labels else None
        self._model_warnings = "; ".join(manifest.warning_labels) or None

    def build_snapshot(
        self, case_batch: CaseBatch, requested_minutes: np.ndarray | None = None
    ) -> FeatureSnapshot:
        """Extract and validate the features of each case at its prediction time.

        Args:
            case_batch: The harmonized inputs.
            requested_minutes: Per case, the prediction time in minutes from the start of
                surgery. By default, the end of surgery, or the last reading of an operation in
                progress.

        Raises:
            PeriopError: If a whole column is misread, so that none of many cases can be scored.
        """
        cutoff_minutes, is_in_progress, exclusions = self.find_cutoffs(
            case_batch, requested_minutes
        )
        features = self._build_features(case_batch, cutoff_minutes, is_in_progress)
        exclusion_inputs = dict(case_batch.exclusion_inputs)
        for mask, reason, input_names in find_equation_exclusions(self.bundle, features):
            _exclude_rows(exclusions, mask, reason)
            exclusion_inputs[reason] = input_names
        result = self._validator.validate_inputs(
            case_batch, features, cutoff_minutes, is_in_progress
        )
        refusals = result.list_refusals(exclusions)
        if (
            case_batch.column_errors
            and len(refusals) >= MIN_VALUE_COUNT_FOR_UNIT_CHECK
            and all(refusals)
        ):
            heading = "These records would be misread, so none is scored."
            raise PeriopError("\n  ".join([heading, *case_batch.column_errors]))
        reasons = [
            join_refusals(case_refusals) if case_refusals else None for case_refusals in refusals
        ]
        reason_counts = Counter(
            case_refusals[0].summary for case_refusals in refusals if case_refusals
        )
        warnings = result.format_warnings(
            len(case_batch), self._labels, self._max_names_per_warning
        )
        return FeatureSnapshot(
            features,
            cutoff_minutes,
            is_in_progress,
            reasons,
            warnings,
            reason_counts,
            case_batch.is_duplicate,
            exclusions,
            exclusion_inputs,
            dict(result.refusals),
            refusals,
        )

    def find_cutoffs(self, case_batch: CaseBatch, requested_minutes: np.ndarray | None) -> Cutoffs:
        """Return the prediction times of `case_batch`, for `requested_minutes` or the default."""
        manifest, durations = self.bundle.manifest, case_batch.duration_minutes
        exclusions = list(case_batch.exclusion_reasons)
        is_in_progress = case_batch.is_in_progress & manifest.has_intraoperative_inputs
        cutoff_minutes = np.where(np.isnan(durations), 0, durations)
        exclude_rows = partial(_exclude_rows, exclusions)
        if requested_minutes is not None:
            exclude_rows(np.isnan(requested_minutes), "The start of surgery is unknown")
            exclude_rows(requested_minutes < 0, "Surgery had not started by then")
            is_in_progress |= (requested_minutes < durations) & manifest.has_intraoperative_inputs
            is_too_long = is_in_progress & (requested_minutes > case_batch.max_duration_minutes)
            exclude_rows(is_too_long, "The end of surgery is unknown")
            clipped_minutes = np.nan_to_num(requested_minutes * ~is_too_long).clip(0)
            cutoff_minutes = np.where(is_in_progress, clipped_minutes, cutoff_minutes)
        elif is_in_progress.any():
            if (readings := case_batch.readings) is not None:
                last_reading_minutes = np.zeros(len(case_batch), np.float32)
                np.maximum.at(last_reading_minutes, readings.case_indices, readings.minutes)
                cutoff_minutes = np.where(is_in_progress, last_reading_minutes, cutoff_minutes)
            exclude_rows(is_in_progress & (cutoff_minutes == 0), _UNKNOWN_DURATION_REASON)
        if manifest.reads_series:  # without a duration, the readings have no cutoff
            exclude_rows(np.isnan(durations) & ~is_in_progress, _UNKNOWN_DURATION_REASON)
        return Cutoffs(cutoff_minutes, is_in_progress, exclusions)

    def compute_scores(self, snapshot: FeatureSnapshot) -> "pd.DataFrame":
        """Apply the model to `snapshot`, and return the frame of `RiskCalculator.predict`."""
        return summarize_scores(self.compute_score_columns(snapshot), snapshot)

    def compute_score_columns(self, snapshot: FeatureSnapshot) -> ScoreColumns:
        """Apply the model to `snapshot`, and return the columns of `RiskCalculator.predict`."""
        manifest = self.bundle.manifest
        is_valid = np.array([reason is None for reason in snapshot.refusal_reasons])
        risks = self.bundle.risk_model.predict_risk(snapshot.features)
        alerts = manifest.alert_rule.flag_alerts(risks, snapshot.features.progress)
        is_under_way = is_valid & snapshot.is_in_progress
        is_interim = is_under_way & (not manifest.predicts_during_surgery)
        reasons = [
            IN_PROGRESS_REASON if has_interim_score else reason
            for has_interim_score, reason in zip(is_interim, snapshot.refusal_reasons, strict=True)
        ]
        case_ids = snapshot.features.string_columns.get_column("case_id").to_list()
        return {
            "case_id": [case_id or None for case_id in case_ids],
            **self._build_risk_columns(risks, alerts, is_valid & ~is_interim, reasons),
            "warnings": snapshot.warnings,
            "minute": np.where(is_under_way, snapshot.cutoff_minutes, np.nan),
            INTERIM_SCORE_COLUMN: np.where(is_interim, risks, np.nan),
            "model_warnings": [self._model_warnings] * len(risks),
        }

    def compute_trajectories(
        self, case_batch: CaseBatch, snapshot: FeatureSnapshot
    ) -> "pd.DataFrame":
        """Score each valid case of `case_batch` at grid steps up to its cutoff in `snapshot`.

        Each point uses only the data recorded by its minute.

        Raises:
            PeriopError: If the model reads no intraoperative series.
        """
        manifest = self.bundle.manifest
        if case_batch.readings is None or not manifest.reads_series:
            raise PeriopError(NO_TRAJECTORY_MESSAGE)
        score_points = (
            self._compute_point_risks
            if manifest.predicts_during_surgery
            else self._compute_interim_scores
        )
        case_indices, columns = score_points(case_batch, snapshot)
        case_ids = case_batch.string_columns["case_id"].gather(case_indices)
        table = build_score_frame(
            {
                "case_id": case_ids.to_list(),
                **columns,
                "model_warnings": [self._model_warnings] * len(case_ids),
            }
        )
        return table.take(np.argsort(case_indices, kind="stable")).reset_index(drop=True)

    def _compute_point_risks(
        self, case_batch: CaseBatch, snapshot: FeatureSnapshot
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the case index and the columns of each point, for a `during_surgery` model."""
        case_indices, minutes, risks = [np.empty(0, int)], [np.empty(0)], [np.empty(0)]
        alerts, reasons = [np.empty(0, bool)], []
        for rows, points in self._iterate_points(case_batch, snapshot):
            assert points.progress is not None
            cutoffs, rounded = snapshot.cutoff_minutes[rows], points.progress.minutes
            case_indices.append(rows)
            minutes.append(np.where(rounded == cutoffs.astype(np.float32), cutoffs, rounded))
            risks.append(self.bundle.risk_model.predict_risk(points))
            alerts.append(self.bundle.manifest.alert_rule.flag_alerts(risks[-1], points.progress))
            reasons += self._validator.find_coverage_reasons(points)
        point_cases, point_minutes = np.concatenate(case_indices), np.concatenate(minutes)
        rejection_reasons = find_rejection_reasons(
            self._predictors.series, case_batch, point_cases, point_minutes.astype(np.float32)
        )
        reasons = [rejection_reasons.get(point, reason) for point, reason in enumerate(reasons)]
        has_risk = np.array([reason is None for reason in reasons], bool)
        columns = self._build_risk_columns(
            np.concatenate(risks), np.concatenate(alerts), has_risk, reasons
        )
        return point_cases, {"minute": point_minutes, **columns}

    def _iterate_points(
        self, case_batch: CaseBatch, snapshot: FeatureSnapshot
    ) -> Iterator[tuple[np.ndarray, Features]]:
        """Yield chunks of case indices and features. Each case's points come in order of time."""
        rows, cutoffs = snapshot.get_scored_indices(), snapshot.cutoff_minutes
        step_minutes, constants = self._predictors.step_minutes, self._predictors.feature_constants
        grid_minutes = cutoffs // step_minutes * step_minutes
        is_shifted = (snapshot.is_in_progress & (grid_minutes < cutoffs))[rows]
        yield from iterate_trajectories(snapshot.features, rows[~is_shifted], constants)
        # These cases' bins end at the cutoff, so the grid minutes need the unshifted bins.
        if len(rows := rows[is_shifted]):
            features = self._build_features(case_batch, grid_minutes, snapshot.is_in_progress)
            yield from iterate_trajectories(features, rows[grid_minutes[rows] > 0], constants)
            yield rows, snapshot.features.take_rows(rows)

    def _compute_interim_scores(
        self, case_batch: CaseBatch, snapshot: FeatureSnapshot
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the case index and the columns of each point, for a model of the end."""
        case_indices, minutes, scores = [np.empty(0, int)], [np.empty(0)], [np.empty(0)]
        cutoffs, step_minutes = snapshot.cutoff_minutes, self._predictors.step_minutes
        for row, point_minutes, point_batch in iterate_truncated_copies(
            case_batch, snapshot.get_scored_indices(), cutoffs, step_minutes
        ):
            is_in_progress = snapshot.is_in_progress[row] | (point_minutes < cutoffs[row])
            features = self._build_features(point_batch, point_minutes, is_in_progress)
            scores.append(self.bundle.risk_model.predict_risk(features))
            case_indices.append(np.full(len(point_minutes), row))
            minutes.append(point_minutes)
        columns = {"minute": np.concatenate(minutes), INTERIM_SCORE_COLUMN: np.concatenate(scores)}
        return np.concatenate(case_indices), columns

    def _build_risk_columns(
        self, risks: np.ndarray, alerts: np.ndarray, has_risk: np.ndarray, reasons: list[str | None]
    ) -> dict[str, Any]:
        """Return `risk`, `tier`, `alert` and `reason`, with the first three only if `has_risk`."""
        tiers = assign_risk_tiers(risks, self.bundle.manifest.threshold_settings.tier_boundaries)
        pairs = zip(tiers.tolist(), has_risk, strict=True)
        return {
            "risk": np.where(has_risk, risks, np.nan),
            "tier": [tier if is_shown else None for tier, is_shown in pairs],
            "alert": np.where(has_risk, alerts, np.nan),
            "reason": reasons,
        }

    def _build_features(
        self, case_batch: CaseBatch, cutoff_minutes: np.ndarray, is_in_progress: np.ndarray
    ) -> Features:
        return build_features(
            case_batch.numeric_values,
            case_batch.string_columns,
            case_batch.duration_minutes,
            case_batch.readings,
            np.where(is_in_progress, cutoff_minutes, np.nan),
            self._predictors,
            self.bundle.manifest.features,
        )


def _exclude_rows(reasons: list[str | None], mask: np.ndarray, reason: str) -> None:
    for row in mask.nonzero()[0]:
        reasons[row] = reasons[row] or reason


def summarize_scores(columns: ScoreColumns, snapshot: FeatureSnapshot) -> "pd.DataFrame":
    """Return the `columns` of `snapshot` as a frame, with `attrs["reason_counts"]`."""
    scores = build_score_frame(columns)
    scores.attrs["reason_counts"] = count_reasons(columns, snapshot)
    return scores


def count_reasons(columns: ScoreColumns, snapshot: FeatureSnapshot) -> dict[str, int]:
    """Count the rows of `snapshot`'s `columns` without a risk by reason, most frequent first."""
    other_counts = Counter(
        reason for reason in columns["reason"] if reason in (IN_PROGRESS_REASON, SKIPPED_ROW_REASON)
    )
    return dict((snapshot.reason_counts + other_counts).most_common())
