"""The registry of clinical scores, and their computation for a site."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.parameters import PredictionTime
from periop.core.plugins import check_label, check_name, describe_value, record_registration
from periop.evaluation.clinical_scores.base import ClinicalScore, ScoreInputs, ScoreUnavailableError
from periop.evaluation.clinical_scores.cares import CARES
from periop.evaluation.clinical_scores.euroscore2 import EUROSCORE_2
from periop.evaluation.clinical_scores.rcri import RCRI
from periop.evaluation.clinical_scores.s_mpm import S_MPM
from periop.evaluation.clinical_scores.sort import SORT
from periop.evaluation.clinical_scores.surgical_apgar import SURGICAL_APGAR
from periop.schema.cohort import Cohort, SiteMetadata
from periop.schema.outcome_terms import OutcomeTerms, get_outcome_terms
from periop.schema.outcomes import MORTALITY_LABELS

SCORES = {
    "sort": SORT,
    "surgical_apgar": SURGICAL_APGAR,
    "s_mpm": S_MPM,
    "rcri": RCRI,
    "euroscore_2": EUROSCORE_2,
    "cares": CARES,
}
MIN_ADULT_AGE_YEARS = 18

_BUILT_IN_NAMES = frozenset(SCORES)
_COMPARATOR_PREFIX = "comparator_"
_AVAILABILITY_TIMES = ("before_surgery", "end_of_surgery")


@dataclass(frozen=True)
class ComputedScore:
    """A score with a value for each row of `cases`: higher is worse, and NaN is unavailable."""

    name: str
    label: str
    values: np.ndarray
    is_approximated: bool = False
    note: str = ""
    is_probability: bool = False
    calibration_caveat: str = ""  # why a probability may appear miscalibrated at this site


def register_score(name: str, score: ClinicalScore) -> None:
    """Register a clinical score, which every evaluation then compares with the models.

    Args:
        name: Lower-case letters, digits and underscores.
        score: The score's label and formula, and the outcomes that it is for.

    Raises:
        PeriopError: If an argument is invalid, or `name` already has another definition.
    """
    check_name("score", name, _BUILT_IN_NAMES)
    if name.startswith(_COMPARATOR_PREFIX):
        raise PeriopError(
            f"The score name '{name}' is invalid: '{_COMPARATOR_PREFIX}' starts the names of the "
            "comparators in site mappings."
        )
    if not isinstance(score, ClinicalScore) or not callable(score.formula):
        raise PeriopError(
            f"The score '{name}' must be a periop.ClinicalScore(label, formula), where formula is "
            "a function that returns a Polars expression."
        )
    if score.available_at not in _AVAILABILITY_TIMES:
        raise PeriopError(
            f"The score '{name}' has available_at={score.available_at!r}. "
            f"Use {' or '.join(_AVAILABILITY_TIMES)}."
        )
    if not (
        isinstance(score.outcomes, list | tuple)
        and score.outcomes
        and all(isinstance(outcome, str) for outcome in score.outcomes)
    ):
        raise PeriopError(
            f"The score '{name}' has outcomes={score.outcomes!r}. Use a list of outcome names, "
            "such as ['death'], ['any'] or ['kidney_injury']."
        )
    if score.probability_of is not None and not (
        isinstance(score.probability_of, str) and score.probability_of and score.higher_is_worse
    ):
        raise PeriopError(
            f"The score '{name}' has probability_of={score.probability_of!r} and higher_is_worse="
            f"{score.higher_is_worse!r}. For a probability, name its outcome, such as '30_day' or "
            "'kidney_injury', and leave higher_is_worse=True."
        )
    check_label("score", name, score.label, {key: other.label for key, other in SCORES.items()})
    module_name = getattr(score.formula, "__module__", None)
    record_registration(f"score:{name}", describe_value(score), module_name)
    SCORES[name] = score


def compute_site_scores(
    cohort: Cohort, prediction_time: PredictionTime
) -> tuple[list[ComputedScore], dict[str, str]]:
    """Compute each score that `cohort` supports at `prediction_time`.

    Returns:
        The computed scores followed by the site's comparators, and the reason for each
        unavailable score by its label.
    """
    scores, skip_reasons = [], {}
    for name, score in SCORES.items():
        try:
            scores.append(_compute_score(name, score, ScoreInputs(cohort, prediction_time)))
        except ScoreUnavailableError as reason:
            skip_reasons[score.label] = str(reason)
    for name, label in cohort.site.comparators.items():
        column = _COMPARATOR_PREFIX + name
        scores.append(
            ComputedScore(column, label, cohort.cases[column].cast(pl.Float64).to_numpy())
        )
    return scores, skip_reasons


def _compute_score(name: str, score: ClinicalScore, inputs: ScoreInputs) -> ComputedScore:
    if not score.applies_to_outcome(inputs.cohort.site):
        raise ScoreUnavailableError("It is a score for another outcome.")
    if score.available_at == "end_of_surgery" and inputs.prediction_time == "before_surgery":
        raise ScoreUnavailableError("It is not known until the end of surgery.")
    formula = score.formula(inputs)
    missing_labels = ", ".join(inputs.missing_labels)
    # With more than a third of its inputs missing, it would no longer be the published score.
    if len(inputs.missing_labels) > len(inputs.requested_names) // 3:
        raise ScoreUnavailableError(f"The site lacks too many of its inputs: {missing_labels}.")
    formula = pl.when(~inputs.is_incomplete).then(formula)
    if inputs.has_variable("age"):
        is_adult = pl.col("age").fill_null(MIN_ADULT_AGE_YEARS) >= MIN_ADULT_AGE_YEARS
        formula = pl.when(is_adult).then(formula)
    values = inputs.cohort.cases.select(formula.cast(pl.Float64)).to_series().to_numpy()
    if np.isnan(values).all():
        raise ScoreUnavailableError("No case both suits it and has its inputs.")
    if score.probability_of and not 0 <= np.nanmin(values) <= np.nanmax(values) <= 1:
        raise ScoreUnavailableError("It is declared as a probability, but is outside 0 to 1.")
    notes = list(dict.fromkeys(inputs.approximations))
    if missing_labels:
        notes.append(f"Not recorded here, so scoring nothing: {missing_labels}.")
    return ComputedScore(
        name,
        score.label,
        values if score.higher_is_worse else -values,
        is_approximated=bool(notes),
        note=" ".join([*notes, score.caveat]).strip(),
        is_probability=bool(score.probability_of),
        calibration_caveat=_describe_calibration_caveat(score, inputs.cohort.site, bool(notes)),
    )


def _describe_calibration_caveat(
    score: ClinicalScore, site: SiteMetadata, is_approximated: bool
) -> str:
    """Return the reasons, other than the score itself, for which it may be miscalibrated."""
    if not score.probability_of:
        return ""
    reasons = ["is approximated from the available inputs"] * is_approximated
    if score.probability_of != site.outcome:
        label = MORTALITY_LABELS.get(score.probability_of, score.probability_of.replace("_", " "))
        published, observed = OutcomeTerms(label), get_outcome_terms(site)
        reasons.append(f"was published for {published.inline_label}, not {observed.inline_label}")
    if not reasons:
        return ""
    return f"{score.label} {' and '.join(reasons)}, which may account for any miscalibration."
