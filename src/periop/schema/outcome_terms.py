"""The words that messages and pages use for an outcome."""

from dataclasses import dataclass, replace

from periop.schema.cohort import SiteMetadata


@dataclass(frozen=True)
class OutcomeTerms:
    """The words for one outcome, in lower case. The defaults suit any outcome.

    Only `label` and `inline_label` hold a user's text, which must be escaped for markup.
    """

    label: str = "Outcome"  # capitalized as a heading
    is_death: bool = False
    event: str = "event"
    events: str = "events"
    non_events: str = "non-events"
    rate: str = "event rate"  # as in "observed event rate"
    observed_rate: str = "the observed event rate"  # as in "agrees with the observed event rate"
    noun: str = "the outcome"  # as in "alerts that are followed by the outcome"
    had_event: str = "had the outcome"  # as in "patients who had the outcome"
    had_no_event: str = "did not have the outcome"
    with_event: str = "with the outcome"  # as in "5,968 operations, 1,165 with the outcome"

    @property
    def inline_label(self) -> str:
        """`label` for the middle of a sentence. An initial acronym keeps its capitals."""
        first_word = self.label.partition(" ")[0]
        if first_word[1:] != first_word[1:].lower():
            return self.label
        return self.label[0].lower() + self.label[1:]

    def format_event_count(self, event_count: int) -> str:
        """Return `event_count` with its noun, such as "1 death" or "1,165 events"."""
        return f"{event_count:,} {self.event if event_count == 1 else self.events}"


DEATH_TERMS = OutcomeTerms(
    label="Death",
    is_death=True,
    event="death",
    events="deaths",
    non_events="survivors",
    rate="mortality",
    observed_rate="observed mortality",
    noun="death",
    had_event="died",
    had_no_event="survived",
    with_event="fatal",
)


def get_outcome_terms(site: SiteMetadata) -> OutcomeTerms:
    """Return the words for the outcome of `site`."""
    return replace(
        DEATH_TERMS if site.outcome_is_death else OutcomeTerms(), label=site.outcome_label
    )
