"""The nouns that a report uses for cases, patients and the outcome."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from periop.features.predictors import format_prediction_time
from periop.schema.cohort import SiteMetadata
from periop.schema.outcome_terms import DEATH_TERMS, OutcomeTerms, get_outcome_terms

_PERIOD_BY_CASE_NOUN = {"operation": "surgery", "procedure": "the procedure"}
# Does not match inside quotes or file names, which are the user's text.
_OPERATION_NOUN_PATTERN = re.compile(
    r"""(?<!['"/\w])(?:([Aa])n )?([Oo]peration)(?=s?(?!['"\w]|\.\w))"""
)


@dataclass(frozen=True)
class Terminology:
    """Site-specific nouns. `case_noun` is singular, such as "operation" or "stay"."""

    case_noun: str = "operation"
    has_patient_ids: bool = True
    outcome: OutcomeTerms = DEATH_TERMS

    @classmethod
    def from_sites(cls, sites: Iterable[SiteMetadata]) -> Self:
        """Return the terminology that applies to all of `sites`."""
        nouns, has_ids, outcomes = zip(
            *((s.case_noun, s.has_patient_ids, get_outcome_terms(s)) for s in sites), strict=True
        )
        first, *others = dict.fromkeys(outcomes)
        outcome = replace(
            DEATH_TERMS if all(terms.is_death for terms in outcomes) else OutcomeTerms(),
            label=" or ".join([first.label, *(terms.inline_label for terms in others)]),
        )
        return cls(nouns[0] if len(set(nouns)) == 1 else "case", all(has_ids), outcome)

    @property
    def case_plural(self) -> str:
        """The plural of `case_noun`."""
        return f"{self.case_noun}s"

    @property
    def case_count_header(self) -> str:
        """The column header for a count of cases."""
        return self.case_plural.capitalize()

    @property
    def event_count_header(self) -> str:
        """The column header for a count of cases with the outcome."""
        return self.outcome.events.capitalize()

    @property
    def sampling_units(self) -> str:
        """The units of splitting and resampling: patients, or cases if there are no patient IDs."""
        return "patients" if self.has_patient_ids else self.case_plural

    @property
    def period_name(self) -> str:
        """The name of a case's time span, such as "surgery" in "before surgery"."""
        return _PERIOD_BY_CASE_NOUN.get(self.case_noun, "the observation period")

    def replace_case_noun(self, text: str) -> str:
        """Replace "operation" in `text` with `case_noun`, adjusting the article and capital."""

        def replace_match(match: re.Match[str]) -> str:
            article = f"{match[1]}{'n' * (self.case_noun[0] in 'aeiou')} " if match[1] else ""
            return article + (self.case_noun.capitalize() if match[2].istitle() else self.case_noun)

        return _OPERATION_NOUN_PATTERN.sub(replace_match, text)

    def describe_prediction_time(self, prediction_time: str) -> str:
        """Return `prediction_time` as a phrase, such as "at the end of surgery"."""
        return format_prediction_time(prediction_time, self.period_name)
