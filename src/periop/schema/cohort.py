"""The canonical tables: the only representation of a site that later stages use."""

from dataclasses import dataclass, field

import polars as pl
from pydantic import Field

from periop.core.configuration import FrozenModel
from periop.core.parameters import EligibilityCriteria, SplitDesign
from periop.schema.outcomes import MORTALITY_LABELS
from periop.schema.variables import Variable

# The fields of `SiteMetadata` that describe its outcome.
OUTCOME_FIELDS = (
    *("outcome", "outcome_label", "outcome_is_death", "uses_sign_priors", "outcome_definition"),
)


class SiteMetadata(FrozenModel):
    """The provenance of a cohort, as the report and the bundle state it."""

    name: str
    title: str
    credit: str = ""
    simulated: bool = False
    outcome: str  # its name: in_hospital, 30_day or a key of the mapping's `outcomes`
    outcome_label: str = "Death"  # capitalized as a heading
    outcome_is_death: bool = True
    uses_sign_priors: bool = True  # whether each variable's `worse` applies to this outcome
    outcome_definition: str  # one sentence, for the methods text
    eligibility: EligibilityCriteria = EligibilityCriteria()  # the rules that were applied
    step_minutes: float = 5
    design: SplitDesign | None = None  # set if the site prescribes its validation design
    subgroups: tuple[str, ...] = ()  # site-specific variables that stratify the report
    comparators: dict[str, str] = Field(default_factory=dict)  # label of each `comparator_<name>`
    overlaps: tuple[str, ...] = ()  # sites known to share patients with this one
    notes: tuple[str, ...] = ()  # caveats that must accompany the results
    has_patient_ids: bool = True  # if not, each case counts as a different patient
    listed_units: tuple[str, ...] = ()  # the variables converted by the site's `unit_list`
    case_noun: str = "operation"  # the singular noun for one case

    def has_same_outcome(self, other: "SiteMetadata") -> bool:
        """Return whether `other` has this outcome. Each mapping defines its own named outcomes."""
        if self.outcome in MORTALITY_LABELS and other.outcome in MORTALITY_LABELS:
            return self.outcome == other.outcome
        # An imported equation's outcome may have no definition beyond its label.
        if any(site.outcome_definition == f"{site.outcome_label}." for site in (self, other)):
            return self.outcome_label.casefold() == other.outcome_label.casefold()
        return (self.outcome, self.outcome_definition) == (other.outcome, other.outcome_definition)


@dataclass(frozen=True)
class Cohort:
    """One site's data in canonical names, units and minutes.

    Attributes:
        site: The provenance of the data.
        variables: The variables that the site supplies, in dictionary order.
        cases: One row per operation in the site's files, eligible or not, sorted by `case_id`.
            `case_index` (UInt32, the row index); `site`, `case_id`, `patient_id` (String);
            `outcome` (Int8; null if unknown); `exclusion` (the reason as text; null if eligible);
            `duration_minutes`; `operation_date` (Date); `assigned_split` ("train" or "test");
            `surgical_site`. The last four are null where the site has none. Then one column per
            variable that is not a series (Float64, or String for a category or text), and
            `comparator_<name>` (Float64, higher is worse) for each of `site.comparators`.
        events: `case_index` (UInt32), `minute` (Float32, from the start of surgery), `variable`
            (Enum of the series variables), `value` (Float32; for a category, its index in
            `categories`). Unsorted. Rows lie within the operation, except that a rate or a
            setting may have a negative minute, since it still applies at the start.
        flow: `step`, `excluded`, `remaining`; the first row counts all operations.
        findings: Everything that was dropped, altered or flagged. `severity` ("note", "warning"
            or "error"), `check`, `subject` (a table, item or variable), `count`, `message`.
            Contains no patient rows.
        rejections: One row per unusable value, with the columns of `Rejections`.
    """

    site: SiteMetadata
    variables: dict[str, Variable]
    cases: pl.DataFrame
    events: pl.LazyFrame
    flow: pl.DataFrame
    findings: pl.DataFrame
    rejections: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def study_cases(self) -> pl.DataFrame:
        """The cases used for fitting and evaluation: eligible, with a known outcome."""
        return self.cases.filter(pl.col("exclusion").is_null(), pl.col("outcome").is_not_null())
