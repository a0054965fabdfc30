"""A bundle's metadata: its model's origin, inputs, thresholds, performance and warnings."""

from functools import cached_property
from typing import Literal, Self

import polars as pl
from pydantic import field_validator

from periop.bundle.input_rules import InputRules
from periop.bundle.profiles import InputProfile
from periop.bundle.row_sketch import RowSketch
from periop.core.configuration import FrozenModel
from periop.core.parameters import FeatureSettings, ThresholdSettings
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.results import Evaluation
from periop.features.predictors import Predictors
from periop.models.landmark_calibration import AlertRule, LandmarkThresholds
from periop.models.thresholds import Threshold, get_threshold
from periop.schema.cohort import SiteMetadata
from periop.schema.outcome_terms import OutcomeTerms, get_outcome_terms

FORMAT_VERSION = 4

ModelWarningCode = Literal["simulated", "sample_size", "asa", "few_local_deaths", "imported"]
MODEL_WARNING_LABELS: dict[ModelWarningCode, str] = {
    "simulated": "Fitted to SIMULATED data",
    "sample_size": "Fails the sample-size check",
    "asa": "Not shown to do better than ASA",
    "few_local_deaths": "Recalibrated on few {events}",
    "imported": "Imported, and not recalibrated here",
}
SIMULATED_TRAINING_WARNING = (
    "It was fitted to SIMULATED data, so its risks say nothing about real patients."
)
_SUBGROUP_KEYS = ("variable", "level", "cases", "deaths")
_SUBGROUP_METRICS = ("auroc", "observed_expected", "sensitivity", "missed_deaths")


class MetricEstimate(FrozenModel):
    """A value with its 95% confidence interval. Each field is None if it is not estimable."""

    value: float | None
    low: float | None
    high: float | None


class CalibrationBand(FrozenModel):
    """The smoothed event rate `observed` at each `predicted` risk, with its 95% confidence band."""

    predicted: tuple[float, ...]
    observed: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


class SubgroupPerformance(FrozenModel):
    """A model's held-out metrics at one `level` of `variable`, both of which are labels."""

    variable: str
    level: str
    cases: int
    deaths: int
    metrics: dict[str, MetricEstimate]


class PerformanceSummary(FrozenModel):
    """A model's held-out metrics and calibration curve."""

    source: str  # on which patients it was measured, in a sentence
    cases: int
    deaths: int
    metrics: dict[str, MetricEstimate]
    at_alert: dict[str, MetricEstimate]
    band: CalibrationBand
    subgroups: tuple[SubgroupPerformance, ...]  # those with enough events; none before format 4

    @classmethod
    def from_evaluation(
        cls, evaluation: Evaluation, source: str, alert_rule: str, **keys: str
    ) -> Self:
        """Summarize the rows of `evaluation` that `keys` select: one model and one pair of sites.

        `source` describes the evaluated cases, and `alert_rule` selects the operating point.
        """

        def collect_estimates(table: pl.DataFrame) -> dict[str, MetricEstimate]:
            rows = table.filter(**keys).select("metric", "value", "low", "high").to_dicts()
            return {row.pop("metric"): MetricEstimate(**row) for row in rows}

        size = evaluation.sizes.filter(**keys).row(0, named=True)
        curve = evaluation.calibration_curve.filter(scale="risk", **keys).drop_nulls()
        subgroups = evaluation.subgroups.filter(
            pl.min_horizontal("deaths", pl.col("cases") - pl.col("deaths")) >= MIN_PATIENT_COUNT,
            pl.col("metric").is_in(_SUBGROUP_METRICS),
            estimable=True,
            **keys,
        ).partition_by(*_SUBGROUP_KEYS)
        return cls(
            source=source,
            cases=size["cases"],
            deaths=size["deaths"],
            metrics=collect_estimates(evaluation.metrics),
            at_alert=collect_estimates(evaluation.operating_points.filter(rule=alert_rule)),
            band=CalibrationBand(
                **{name: tuple(curve[name]) for name in CalibrationBand.model_fields}
            ),
            subgroups=tuple(
                SubgroupPerformance(
                    **rows.select(_SUBGROUP_KEYS).row(0, named=True),
                    metrics=collect_estimates(rows),
                )
                for rows in subgroups
            ),
        )


class RecalibrationRecord(FrozenModel):
    """The log odds of the bundle `parent` became `intercept + slope × log odds`."""

    parent: str  # its fingerprint
    site: SiteMetadata
    cases: int
    deaths: int
    intercept: float
    slope: float
    row_sketch: RowSketch | None  # of the cases that it was fitted on; None in format 1


class Manifest(FrozenModel):
    """The content of manifest.json."""

    format_version: int = FORMAT_VERSION
    periop_version: str
    model: str
    label: str
    method: str
    site: SiteMetadata
    training: str  # which rows it was fitted on, in a sentence; empty for an imported equation
    cases: int  # 0 if unknown, as for a published equation
    deaths: int
    exclusions: tuple[str, ...]  # the exclusion criteria of the training cohort
    holds_training_cases: bool
    row_sketch: RowSketch | None  # of the training cases; None in format 1
    warnings: dict[ModelWarningCode, str]  # shown wherever a risk is
    recalibrations: tuple[RecalibrationRecord, ...] = ()  # the latest last
    thresholds: tuple[Threshold, ...]
    # For `during_surgery`: the thresholds while an operation is under way, and the latest minute
    # that enough training operations reached.
    landmark_thresholds: tuple[LandmarkThresholds, ...] = ()
    max_elapsed_minutes: float | None = None
    threshold_settings: ThresholdSettings
    performance: PerformanceSummary | None  # None for an imported equation until it is recalibrated
    required: tuple[str, ...]  # inputs that a case must have to be scored
    input_rules: InputRules | None  # None if the bundle was trained in format 1
    inputs: dict[str, InputProfile]  # static inputs by decreasing importance, then series
    predictors: Predictors
    features: FeatureSettings

    @field_validator("threshold_settings")
    @classmethod
    def _require_explicit_tiers(cls, settings: ThresholdSettings) -> ThresholdSettings:
        if settings.tiers == "auto":
            raise ValueError("tiers must be two cutoffs in a bundle, not 'auto'")
        return settings

    @property
    def calibration_site(self) -> SiteMetadata:
        """The site to whose outcome and event rate the risks are calibrated."""
        return self.recalibrations[-1].site if self.recalibrations else self.site

    @property
    def outcome_terms(self) -> OutcomeTerms:
        """The words for the outcome to which the risks are calibrated."""
        return get_outcome_terms(self.calibration_site)

    @property
    def warning_labels(self) -> list[str]:
        """The short label of each of `warnings`."""
        events = self.outcome_terms.events
        return [MODEL_WARNING_LABELS[code].format(events=events) for code in self.warnings]

    @property
    def alert_threshold(self) -> Threshold:
        """The threshold of the alert rule."""
        return get_threshold(self.thresholds, self.threshold_settings.alert_rule)

    @property
    def alert_rule(self) -> AlertRule:
        """The alert rule, with its thresholds at the end and by elapsed time."""
        name = self.threshold_settings.alert_rule
        return AlertRule(name, self.thresholds, self.landmark_thresholds)

    @property
    def effective_input_rules(self) -> InputRules:
        """`input_rules` or, for a bundle that was trained in format 1, the fixed fallbacks."""
        return self.input_rules or InputRules.from_profiles(
            self.inputs, self.predictors, self.cases
        )

    @cached_property
    def has_intraoperative_inputs(self) -> bool:
        """Whether the model reads anything that becomes known during surgery."""
        return self.predicts_during_surgery or any(
            self.predictors.variables[name].known == "during" for name in self.inputs
        )

    @property
    def is_equation(self) -> bool:
        """Whether the model is the compact one, or an imported equation."""
        return self.model in ("compact", "equation")

    @property
    def predicts_during_surgery(self) -> bool:
        """Whether the risk is calibrated at any minute of an operation."""
        return self.predictors.prediction_time == "during_surgery"

    @cached_property
    def reads_series(self) -> bool:
        """Whether the model reads any time series."""
        return any(self.predictors.variables[name].series for name in self.inputs)
