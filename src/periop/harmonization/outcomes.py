"""Selection, description and labelling of a study's outcomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import PredictionTime
from periop.harmonization.findings import Finding, FindingLog
from periop.harmonization.labels import MortalityLabeler
from periop.harmonization.mortality_checks import check_labels
from periop.harmonization.named_outcomes import (
    NamedOutcomeLabeler,
    depends_on_deaths,
    get_early_death_days,
)
from periop.harmonization.records import HarmonizedRecords
from periop.schema.cohort import SiteMetadata
from periop.schema.mapping import SiteMapping
from periop.schema.outcomes import MORTALITY_LABELS, format_days, is_death_label

_REQUIRED_MAPPING_KEYS = {
    "in_hospital": "died_in_hospital, or death_time with cases.discharge",
    "30_day": "died_in_30_days, or death_time with cases.end",
}
_DEATH_TIME_SUBJECTS = ("start_death", "death", "check_death")


class LabelledOutcome(NamedTuple):
    """The labels of one outcome, and all findings that concern its study."""

    values: np.ndarray  # 1, 0, or NaN where the outcome is unknown
    findings: FindingLog


class ResolvedOutcome(NamedTuple):
    """An outcome that a mapping provides, and the one that it substitutes for, if any."""

    name: str
    requested_name: str


def resolve_outcomes(mapping: SiteMapping, requests: Sequence[str]) -> list[ResolvedOutcome]:
    """Resolve `requests`, the values of `cohort.outcome`, to outcomes that `mapping` provides.

    A request is "site" or a name. A definition of death with a trailing "?" falls back to the
    site's own.

    Raises:
        PeriopError: If an outcome is unavailable and has no fallback, or is requested twice.
    """
    outcomes: list[ResolvedOutcome] = []
    for request in requests:
        name = request.removesuffix("?")
        name = mapping.site_outcome if name == "site" else name
        can_fall_back = request.endswith("?") and (name in MORTALITY_LABELS or is_death_label(name))
        outcome = _resolve_outcome(mapping, name, can_fall_back)
        if outcome.name in [other.name for other in outcomes]:
            raise PeriopError(
                f"cohort.outcome={'+'.join(requests)} gives the outcome {outcome.name} twice at "
                f"the site '{mapping.name}'. List each outcome once."
            )
        outcomes.append(outcome)
    return outcomes


def require_matching_outcomes(mappings: Sequence[SiteMapping], requests: Sequence[str]) -> None:
    """Raise `PeriopError` unless each of `requests` is death at all `mappings`, or one outcome."""
    outcomes_by_site = [resolve_outcomes(mapping, requests) for mapping in mappings]
    for request, *outcomes in zip(requests, *outcomes_by_site, strict=True):
        pairs = list(zip(mappings, (outcome.name for outcome in outcomes), strict=True))
        if len({mapping.is_death_outcome(name) or name for mapping, name in pairs}) > 1:
            listing = " and ".join(f"{name} at '{mapping.name}'" for mapping, name in pairs)
            raise PeriopError(
                f"cohort.outcome={request} gives different outcomes: {listing}. Name an outcome "
                "that every mapping defines alike."
            )


def resolve_trained_outcome(mapping: SiteMapping, trained_site: SiteMetadata) -> ResolvedOutcome:
    """Return the outcome of `mapping` for a model that was calibrated at `trained_site`.

    Only a definition of death may substitute for another.

    Raises:
        PeriopError: If `mapping` does not provide the outcome.
    """
    name, is_death = trained_site.outcome, trained_site.outcome_is_death
    if name not in mapping.available_outcomes:  # an imported equation has only a label
        names_by_label = {
            outcome.get_label(key).casefold(): key for key, outcome in mapping.outcomes.items()
        }
        name = names_by_label.get(trained_site.outcome_label.casefold(), name)
    label = f"The bundle predicts '{trained_site.outcome_label}'."
    try:
        outcome = _resolve_outcome(mapping, name, is_death, suggests_others=False)
    except PeriopError as error:
        raise PeriopError(f"{label} {error}") from None
    if mapping.is_death_outcome(outcome.name) != is_death:
        raise PeriopError(
            f"{label} In the mapping of '{mapping.name}', outcomes.{name} is another outcome, "
            f"since its is_death is {str(not is_death).lower()}. Correct that entry."
        )
    return outcome


def _resolve_outcome(
    mapping: SiteMapping, name: str, can_fall_back: bool, suggests_others: bool = True
) -> ResolvedOutcome:
    available_names = mapping.available_outcomes
    if name in available_names:
        return ResolvedOutcome(name, name)
    for fallback in (mapping.site_outcome, *mapping.outcomes) if can_fall_back else ():
        if fallback in available_names and mapping.is_death_outcome(fallback):
            return ResolvedOutcome(fallback, name)
    if name in _REQUIRED_MAPPING_KEYS:
        remedies = [f"Under outcome, name {_REQUIRED_MAPPING_KEYS[name]}."]
        if not available_names:
            remedies.append("Or define another outcome under outcomes.")
        elif suggests_others and name != mapping.site_outcome:
            remedies.append(f"Or set cohort.outcome=site, which is {mapping.site_outcome}.")
    else:
        remedies = [format_suggestion(name, available_names)] if available_names else []
        remedies = [*remedies * suggests_others, f"To define it, add outcomes.{name}."]
    raise PeriopError(
        f"The mapping of '{mapping.name}' does not give the outcome {name}. {' '.join(remedies)}"
    )


def describe_outcome(
    mapping: SiteMapping, name: str, prediction_time: PredictionTime
) -> dict[str, Any]:
    """Return the fields of `SiteMetadata` for the outcome `name` of `mapping`.

    `prediction_time` determines whether a death during surgery is part of the definition.
    """
    is_death, outcome = mapping.is_death_outcome(name), mapping.outcomes.get(name)
    uses_sign_priors = outcome.uses_sign_priors if outcome else None
    return {
        "outcome": name,
        "outcome_label": outcome.get_label(name) if outcome else MORTALITY_LABELS[name],
        "outcome_is_death": is_death,
        "uses_sign_priors": is_death if uses_sign_priors is None else uses_sign_priors,
        "outcome_definition": _define_named_outcome(mapping, name)
        if outcome
        else _define_mortality(mapping, name, prediction_time),
    }


def _define_mortality(mapping: SiteMapping, name: str, prediction_time: PredictionTime) -> str:
    outcome, includes_surgery = mapping.outcome, prediction_time != "end_of_surgery"
    if name == "in_hospital" and not outcome.death_time:
        return "Death before discharge from the same admission, as recorded by the site."
    if name == "in_hospital":
        period = "during or after surgery" if includes_surgery else "after the end of surgery"
        return f"Death {period} and before discharge from the same admission."
    if outcome.died_in_30_days:
        return "Death within 30 days of surgery, as recorded by the site."
    period = "during surgery or " * includes_surgery + "within 30 days of the end of surgery"
    if outcome.deaths_after_discharge:
        return f"Death {period}, in or out of hospital."
    return f"Death in hospital {period}; deaths elsewhere are not seen."


def _define_named_outcome(mapping: SiteMapping, name: str) -> str:
    outcome = mapping.outcomes[name]
    label, horizon = outcome.get_label(name), format_days(outcome.within_days or 0)
    if outcome.definition:
        definition = outcome.definition.strip().removesuffix(".")
    elif outcome.kind == "coded":
        definition = f"{label}, as recorded by the site"
    elif outcome.kind == "threshold":
        key, threshold = outcome.comparison
        definition = f"{label}: {outcome.column} {key.replace('_', ' ')} {threshold:g}"
    elif outcome.kind == "time_to_event":
        definition = f"{label}, from {horizon} of follow-up; a case censored earlier is unknown"
    elif outcome.kind == "event_time":
        definition = f"{label}, timed between the start of surgery and {horizon} after its end"
    elif outcome.kind == "length_of_stay":
        stay = format_days(outcome.above_days or 0)
        definition = f"Discharge from hospital more than {stay} after the end of surgery"
    else:
        definition = (
            "Acute kidney injury by the KDIGO creatinine criteria, in the 7 days after surgery: "
            "at least 1.5 times the last preoperative value, or a rise of at least 0.3 mg/dL "
            "(26.5 µmol/L) within 48 hours"
        )
    if outcome.early_death == "positive":
        definition += f"; or death within {format_days(get_early_death_days(outcome))}"
    return f"{definition}."


class OutcomeLabeler:
    """Labels the cases of `records` for any outcome of `mapping`, at `prediction_time`."""

    def __init__(
        self, records: HarmonizedRecords, mapping: SiteMapping, prediction_time: PredictionTime
    ) -> None:
        self._records, self._mapping = records, mapping
        self._mortality = MortalityLabeler(records, mapping.outcome, prediction_time)
        self._named = NamedOutcomeLabeler(records, mapping, self._mortality)
        # The same under every definition of death.
        self.died_before_prediction = self._mortality.compute_labels(
            mapping.outcome.kind
        ).died_before_prediction

    def find_missing_input(self, name: str) -> str | None:
        """Return what the site lacks for `name`, if that is an entry of `outcomes`; else None."""
        return self._named.find_missing_input(name) if name in self._mapping.outcomes else None

    def label_cases(self, outcome: ResolvedOutcome, is_eligible: np.ndarray) -> LabelledOutcome:
        """Label each case for `outcome`, and check the labels of the cases in `is_eligible`.

        The findings are those of the records so far that concern `outcome`, and its own.
        """
        name, mapping, died_before = outcome.name, self._mapping, self.died_before_prediction
        findings = FindingLog()
        for finding in self._records.findings.to_list():
            if self._is_relevant(finding, name):
                findings.add_finding(*finding)
        findings.add_finding(
            "warning",
            "other_outcome",
            "outcome",
            name != outcome.requested_name,
            f"This site cannot give the outcome {outcome.requested_name}, so its own, {name}, was "
            "used.",
        )
        for kind in mapping.mortality_kinds:
            if kind == name:
                labels = self._mortality.compute_labels(kind)
                check_labels(
                    self._records, mapping, kind, self._mortality, labels, is_eligible, findings
                )
                return LabelledOutcome(labels.values, findings)
        values = self._named.compute_labels(name, is_eligible & ~died_before, findings)
        return LabelledOutcome(np.where(died_before, np.nan, values), findings)

    def _is_relevant(self, finding: Finding, name: str) -> bool:
        """Return whether `finding` concerns the study of the outcome `name`."""
        if finding.check == "absent_outcome_column":
            return False
        if finding.check == "unknown_outcome_code":  # of a column of `outcome`
            outcome = self._mapping.outcomes.get(name)
            return outcome is None or depends_on_deaths(outcome)
        is_death_time = finding.subject in _DEATH_TIME_SUBJECTS
        return not is_death_time or self._mapping.is_death_outcome(name)
