"""One case with its result, and the explanations that are computed on demand."""

from functools import cached_property

import numpy as np
import pandas as pd

from periop.app.risk_formatting import format_risk, round_threshold
from periop.features.derived_variables import find_derivable_series
from periop.inference.calculator import RiskCalculator
from periop.inference.case_batch import CaseBatch
from periop.inference.explanation import Explanation, explain_snapshot
from periop.inference.refusals import Refusal
from periop.inference.scoring import INTERIM_SCORE_COLUMN


class CaseAssessment:
    """The result that `calculator` gives the only case of `case_batch`."""

    def __init__(self, calculator: RiskCalculator, case_batch: CaseBatch) -> None:
        self.calculator, self.case_batch = calculator, case_batch
        self.manifest = calculator.manifest
        self.snapshot = calculator.scorer.build_snapshot(case_batch)
        self.scores = calculator.scorer.compute_scores(self.snapshot).iloc[0]
        self.has_risk = bool(pd.notna(self.scores["risk"]))
        self.is_refused = self.snapshot.refusal_reasons[0] is not None
        self.value = float(self.scores["risk" if self.has_risk else INTERIM_SCORE_COLUMN])

    @cached_property
    def refusals(self) -> list[Refusal]:
        """Every reason why the case is refused, starting with any exclusion."""
        refusals = self.snapshot.input_refusals.get(0, [])
        if (reason := self.snapshot.exclusion_reasons[0]) is None:
            return refusals
        names = self.snapshot.exclusion_inputs.get(reason, ())
        if any(set(names) & set(refusal.input_names) for refusal in refusals):
            return refusals  # the exclusion follows from an input that already has a message
        is_criterion = reason in self.case_batch.exclusion_inputs
        message = f"The model is not for this case. {reason}" if is_criterion else reason
        return [Refusal(reason, message, names), *refusals]

    @cached_property
    def threshold(self) -> float:
        """The rounded alert threshold that applies to the risk."""
        (threshold,) = self.manifest.alert_rule.compute_thresholds(self.snapshot.features.progress)
        return round_threshold(threshold, self.value)

    @cached_property
    def value_text(self) -> str:
        """The risk or the interim score, as a percentage."""
        cutoffs = [*self.manifest.threshold_settings.tier_boundaries, self.threshold]
        return format_risk(self.value, cutoffs if self.has_risk else ())

    @cached_property
    def explanation(self) -> Explanation:
        """The attributions of a case that is not refused."""
        calculator = self.calculator
        return explain_snapshot(calculator.bundle, self.snapshot, calculator.attribution_tolerance)

    @cached_property
    def trajectory(self) -> pd.DataFrame:
        """The points of `RiskCalculator.trajectory`, for a model that reads series."""
        return self.calculator.scorer.compute_trajectories(self.case_batch, self.snapshot)

    @cached_property
    def readings(self) -> pd.DataFrame:
        """The `variable`, `minute` and `value` of each reading up to the prediction time."""
        if (readings := self.case_batch.readings) is None:
            return pd.DataFrame(columns=["variable", "minute", "value"])
        names = np.array(list(self.manifest.predictors.series))[readings.variable_indices]
        frame = pd.DataFrame(
            {"variable": names, "minute": readings.minutes, "value": readings.values}
        )
        is_known = readings.minutes <= np.float32(self.snapshot.cutoff_minutes[0])
        return frame[is_known].sort_values("minute", kind="stable")

    @cached_property
    def unrecorded_series(self) -> set[str]:
        """The names of the series, recorded or derived, of which the case has no reading."""
        recorded_names = set(self.readings["variable"])
        predictors = self.manifest.predictors
        derived_names = find_derivable_series(recorded_names, predictors.series).keys()
        return predictors.all_series.keys() - recorded_names - derived_names
