"""Selection of the variables that are available at the prediction time at every site of a study."""

import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

from pydantic import Field

from periop.core.configuration import FrozenModel, format_suggestion
from periop.core.errors import PeriopError
from periop.core.parameters import PredictionTime, PredictorSettings
from periop.features.constants import DEFAULT_FEATURE_CONSTANTS, FeatureConstants
from periop.features.derived_variables import find_derivable_series
from periop.features.grouping import find_group_proxies, validate_grouping
from periop.features.identifier_detection import reject_identifier_predictors
from periop.schema.cohort import Cohort, SiteMetadata
from periop.schema.variables import RiskDirection, Variable

logger = logging.getLogger(__name__)

ELAPSED_TIME_VARIABLE = "elapsed_time"
MAX_UNMATCHED_FRACTION = 0.02  # of cases, with a category level that another site lacks
_OPPOSITE_DIRECTIONS: dict[RiskDirection | None, RiskDirection] = {"high": "low", "low": "high"}
_AVAILABILITY_LABELS = {"during": "during surgery", "after": "after surgery"}
_PREPOSITION_BY_PREDICTION_TIME = {
    "before_surgery": "before",
    "during_surgery": "at any minute of",
    "end_of_surgery": "at the end of",
}
_PREDICTION_TIME_LABELS = {
    "before_surgery": "before surgery",
    "during_surgery": "by its end",
    "end_of_surgery": "at its end",
}


class Predictors(FrozenModel):
    """The input variables of a study, which are the same at each of its sites."""

    prediction_time: PredictionTime
    step_minutes: float
    variables: dict[str, Variable]
    left_out: dict[str, str]  # a variable's label -> why it is not a predictor
    derived: dict[str, Variable] = Field(default_factory=dict)  # computed from the recorded series
    notes: tuple[str, ...] = ()  # warnings for the reader, such as outcomes that differ by site
    feature_constants: FeatureConstants = DEFAULT_FEATURE_CONSTANTS

    @cached_property
    def series(self) -> dict[str, Variable]:
        """The recorded series variables."""
        return {name: v for name, v in self.variables.items() if v.series}

    @cached_property
    def all_series(self) -> dict[str, Variable]:
        """The recorded series and then the derived series, in column order."""
        return self.series | self.derived

    @cached_property
    def labels(self) -> dict[str, str]:
        """The label of every variable that an attribution can refer to."""
        labels = {name: v.label for name, v in (self.variables | self.derived).items()}
        return labels | {ELAPSED_TIME_VARIABLE: "Time elapsed"}

    @cached_property
    def numeric_variables(self) -> dict[str, Variable]:
        """The static numeric variables."""
        return {name: v for name, v in self.variables.items() if v.is_numeric and not v.series}

    @cached_property
    def categorical_variables(self) -> dict[str, Variable]:
        """The static categorical variables."""
        return {n: v for n, v in self.variables.items() if v.kind == "category" and not v.series}

    @cached_property
    def preoperative_variables(self) -> dict[str, Variable]:
        """The static numeric and categorical variables that are known before surgery."""
        variables = self.numeric_variables | self.categorical_variables
        return {name: v for name, v in variables.items() if v.known == "before"}

    @cached_property
    def text_variables(self) -> dict[str, Variable]:
        """The free-text variables."""
        return {name: v for name, v in self.variables.items() if v.kind == "text"}


def format_prediction_time(prediction_time: str, period_name: str = "surgery") -> str:
    """Return `prediction_time` as a phrase about `period_name`, such as "before surgery"."""
    return f"{_PREPOSITION_BY_PREDICTION_TIME[prediction_time]} {period_name}"


def resolve_predictors(
    cohorts: Sequence[Cohort],
    prediction_time: PredictionTime,
    settings: PredictorSettings,
    group_by: str | None = None,
) -> Predictors:
    """Select the predictors from the sites' variables and category levels, never from outcomes.

    The variables have no risk direction (`worse`) unless every site uses sign priors.

    Args:
        cohorts: One cohort for each site. The first definition of a variable takes precedence.
        prediction_time: Variables that become known after it are excluded.
        settings: The variables to include, exclude or prefer.
        group_by: The variable of a leave-one-group-out design, which is never a predictor. A
            variable that stands in for it is one only if `settings` names it.

    Raises:
        PeriopError: If a named variable is unknown or unusable, a predictor looks like an
            identifier, or no predictor remains.
    """
    candidates = {name: v for cohort in reversed(cohorts) for name, v in cohort.variables.items()}
    requested = (*settings.include, *settings.only)
    for name in (*requested, *settings.exclude):
        if name not in candidates:
            raise PeriopError(
                f"predictors: the site has no variable '{name}'. "
                f"{format_suggestion(name, candidates)}"
            )

    proxy_reasons = {}
    if group_by:
        for cohort in cohorts:
            validate_grouping(cohort, group_by)
        proxy_reasons = find_group_proxies(cohorts, group_by)

    missing_preferred = [
        n for n in settings.preferred if any(n not in c.variables for c in cohorts)
    ]
    preferred_names = () if missing_preferred else settings.preferred
    selected, exclusion_reasons = {}, {}
    for name, variable in candidates.items():
        leakage_reason = _describe_temporal_leakage(variable, prediction_time)
        unusable_reason = leakage_reason or _describe_site_mismatch(name, variable, cohorts)
        if name == group_by:
            unusable_reason = "it defines the held-out groups (split.group_by)"
        elif name not in requested:
            unusable_reason = unusable_reason or proxy_reasons.get(name)
        if unusable_reason and name in requested:
            raise PeriopError(
                f"'{name}' cannot be a predictor: {unusable_reason}. Remove it from `predictors`."
            )
        if reason := unusable_reason or _describe_configured_exclusion(
            name, variable, settings, preferred_names
        ):
            exclusion_reasons[variable.label] = reason
        else:
            selected[name] = variable
    if not selected:
        raise PeriopError("No predictor is left. Check `predictors` and `prediction_time`.")
    for cohort in cohorts:
        reject_identifier_predictors(cohort.study_cases, selected)

    notes = [
        note
        for pair in combinations(cohorts, 2)
        for note in _build_site_pair_warnings(*(c.site for c in pair))
    ]
    if missing_preferred and not settings.only:
        notes.append(
            f"The site lacks {len(missing_preferred)} of the {len(settings.preferred)} "
            f"preferred predictors ({', '.join(missing_preferred)}), so its own were used."
        )
    for note in notes:
        logger.warning(note)
    logger.info("%d predictors, %s.", len(selected), prediction_time.replace("_", " "))
    for reason in dict.fromkeys(exclusion_reasons.values()):
        labels = [label for label in exclusion_reasons if exclusion_reasons[label] == reason]
        logger.info("Left out, as %s: %s.", reason, "; ".join(labels))
    series_names = [name for name, variable in selected.items() if variable.series]
    if prediction_time == "during_surgery" and not series_names:
        raise PeriopError(
            "prediction_time=during_surgery needs intraoperative series, and none is among the "
            "predictors. Map them under events, or use prediction_time=before_surgery."
        )
    derived = find_derivable_series(series_names, reserved_names=selected)
    selected = {name: _inherit_risk_direction(v, candidates) for name, v in selected.items()}
    if not all(cohort.site.uses_sign_priors for cohort in cohorts):
        selected, derived = map(_clear_risk_directions, (selected, derived))
    return Predictors(
        prediction_time=prediction_time,
        step_minutes=max(cohort.site.step_minutes for cohort in cohorts),
        variables=selected,
        left_out=exclusion_reasons,
        derived=derived if settings.clinical_series else {},
        notes=tuple(notes),
        feature_constants=DEFAULT_FEATURE_CONSTANTS,
    )


def _inherit_risk_direction(variable: Variable, variables: dict[str, Variable]) -> Variable:
    """Give a grade or a sum without a direction that of its sources among `variables`.

    Otherwise a source could lower the risk through `variable`.
    """
    if variable.worse or (rule := variable.derived) is None or rule.formula:
        return variable
    directions = {variables[name].worse for name in rule.source_variables if name in variables}
    if rule.below and not (rule.at_least or rule.above):  # the grade rises as its source falls
        directions = {_OPPOSITE_DIRECTIONS.get(direction) for direction in directions}
    elif rule.below:
        return variable
    directions &= _OPPOSITE_DIRECTIONS.keys()
    return (
        variable.model_copy(update={"worse": directions.pop()})
        if len(directions) == 1
        else variable
    )


def _clear_risk_directions(variables: dict[str, Variable]) -> dict[str, Variable]:
    return {name: v.model_copy(update={"worse": None}) for name, v in variables.items()}


def _describe_temporal_leakage(variable: Variable, prediction_time: PredictionTime) -> str | None:
    """Return why `variable` is unavailable at `prediction_time`, or None if it is available."""
    is_preoperative = prediction_time == "before_surgery"
    availability = "during" if variable.series and variable.known == "before" else variable.known
    if prediction_time == "during_surgery" and availability == "during" and not variable.series:
        return "it is final only at the end of surgery and the prediction is made at any minute"
    if availability == "after" or (availability == "during" and is_preoperative):
        time_label = _PREDICTION_TIME_LABELS[prediction_time]
        return (
            f"it becomes known {_AVAILABILITY_LABELS[availability]} and the prediction is made "
            f"{time_label}"
        )
    return None


def _describe_site_mismatch(name: str, variable: Variable, cohorts: Sequence[Cohort]) -> str | None:
    """Return why the variable is not comparable across `cohorts`, or None if it is."""
    if missing_sites := [cohort.site.name for cohort in cohorts if name not in cohort.variables]:
        return f"it is not recorded at {' or '.join(missing_sites)}"
    compared_fields = {"kind", "known", "series", "unit", "categories"}
    definition = variable.model_dump(include=compared_fields)
    if any(
        cohort.variables[name].model_dump(include=compared_fields) != definition
        for cohort in cohorts
    ):
        return "the sites define it differently"
    if variable.kind == "category" and not variable.categories:
        for first, second in combinations(cohorts, 2):
            # A subset of the other site's levels is accepted; unmatched levels at both are not.
            fractions = (
                _compute_unmatched_fraction(name, first, second),
                _compute_unmatched_fraction(name, second, first),
            )
            if min(fractions) > MAX_UNMATCHED_FRACTION:
                return "its levels differ between the sites (recode them alike with `codes`)"
    return None


def _compute_unmatched_fraction(name: str, cohort: Cohort, other_cohort: Cohort) -> float:
    """Return the fraction of the values of `name` in `cohort` that `other_cohort` never has."""
    levels = cohort.cases[name].drop_nulls()
    is_unmatched = ~levels.is_in(other_cohort.cases[name].unique().implode())
    return int(is_unmatched.sum()) / max(len(levels), 1)


def _describe_configured_exclusion(
    name: str, variable: Variable, settings: PredictorSettings, preferred_names: tuple[str, ...]
) -> str | None:
    allowed_names = settings.only or preferred_names
    is_requested = name in allowed_names or name in settings.include
    if name in settings.exclude or (allowed_names and not is_requested):
        return "the parameters exclude it"
    return "it is a predictor only on request" if variable.on_request and not is_requested else None


def _build_site_pair_warnings(first_site: SiteMetadata, second_site: SiteMetadata) -> list[str]:
    notes = []
    if not first_site.has_same_outcome(second_site):
        notes.append(
            f"The outcomes are defined differently, so calibration is not expected to carry over. "
            f"{first_site.name}: {first_site.outcome_definition} "
            f"{second_site.name}: {second_site.outcome_definition}"
        )
    if first_site.name in second_site.overlaps or second_site.name in first_site.overlaps:
        notes.append(
            f"{first_site.name} and {second_site.name} share patients, so neither is an "
            "independent test of the other."
        )
    return notes
