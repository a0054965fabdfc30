"""The definition of a clinical score, and its access to a site's variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from periop.core.parameters import PredictionTime
from periop.schema.cohort import Cohort, SiteMetadata

# A site that lacks a variable has no label for it. Other names serve as their own labels.
_INPUT_LABELS = {
    "art_mbp": "mean arterial pressure",
    "asa": "ASA class",
    "ccs4_angina": "angina at rest",
    "ebl": "blood loss",
    "high_rdw": "red cell distribution width",
    "hr": "heart rate",
    "insulin_diabetes": "insulin treatment",
    "nyha": "NYHA class",
    "preop_creatinine": "creatinine",
    "preop_hb": "haemoglobin",
    "surgery_risk": "surgical risk grade",
    "surgical_site": "surgical category",
}


class ScoreUnavailableError(Exception):
    """The score cannot be computed for this site. The report shows the message as the reason."""


class ScoreInputs:
    """The variables available to one score, with a record of each approximation."""

    def __init__(self, cohort: Cohort, prediction_time: PredictionTime) -> None:
        known_phases = ("before",) if prediction_time == "before_surgery" else ("before", "during")
        self.cohort, self.prediction_time = cohort, prediction_time
        self.approximations: list[str] = []
        self.requested_names: set[str] = set()
        self.missing_labels: list[str] = []  # of the optional inputs that the site lacks
        self.is_incomplete = pl.lit(False)  # whether a case lacks an input that the site records
        self._available_names = {
            name for name, variable in cohort.variables.items() if variable.known in known_phases
        }

    def has_variable(self, name: str) -> bool:
        """Return whether the site records `name` for any case by the prediction time."""
        if name not in self._available_names:
            return False
        return self.cohort.variables[name].series or self.cohort.cases[name].count() > 0

    def get_required(self, name: str) -> pl.Expr:
        """Return the column `name`. Raise `ScoreUnavailableError` if the site lacks it."""
        if not self.has_variable(name):
            raise ScoreUnavailableError(
                f"The site lacks one of its inputs: {_get_input_label(name)}."
            )
        self.requested_names.add(name)
        return pl.col(name)

    def get_optional(
        self, name: str, to_points: Callable[[pl.Expr], pl.Expr] = lambda value: value
    ) -> pl.Expr:
        """Return `to_points` of the column `name`, or zero if the site does not record it.

        Where the site records it, a case with a missing value gets no score.
        """
        self.requested_names.add(name)
        if not self.has_variable(name):
            self.missing_labels.append(_get_input_label(name))
            return pl.lit(0.0)
        self.is_incomplete |= pl.col(name).is_null()
        return to_points(pl.col(name)).cast(pl.Float64).fill_null(0)

    def aggregate_series(
        self, names: Sequence[str], aggregation: pl.Expr, median_minutes: float | None = None
    ) -> pl.Expr:
        """Apply `aggregation` to the `value` of each case's intraoperative readings of `names`.

        With `median_minutes`, each series is first reduced to its median in periods of that
        length. A case without readings gets null. Raise `ScoreUnavailableError` if the site has
        none of the series.
        """
        available_names = [name for name in names if self.has_variable(name)]
        if not available_names:
            raise ScoreUnavailableError(
                f"The site lacks a time series: {_get_input_label(names[0])}."
            )
        readings = self.cohort.events.filter(
            pl.col("variable").is_in(available_names), pl.col("minute") >= 0
        )
        if median_minutes:
            periods = readings.group_by(
                "case_index", "variable", pl.col("minute") // median_minutes
            )
            readings = periods.agg(pl.col("value").median())
        summaries = (
            readings.group_by("case_index")
            .agg(aggregation.cast(pl.Float64))
            .collect(engine="streaming")
        )
        return pl.col("case_index").replace_strict(
            summaries["case_index"], summaries["value"], default=None, return_dtype=pl.Float64
        )

    def is_thoracic_or_abdominal(self, published_term: str) -> pl.Expr:
        """Return 1 for digestive or respiratory surgery, which approximates `published_term`."""
        if self.has_variable("surgical_site"):
            self.approximations.append(
                f"The digestive and respiratory categories stand for {published_term}."
            )
        return self.get_optional(
            "surgical_site", lambda site: site.is_in(["digestive", "respiratory"])
        )

    def is_outside_categories(self, *surgical_sites: str) -> pl.Expr:
        """Return an expression that is true unless a case is known to be in `surgical_sites`."""
        is_listed = pl.col("surgical_site").cast(pl.String).is_in(surgical_sites).fill_null(False)
        if "cardiovascular" in surgical_sites and self.has_variable("cardiac_procedures"):
            is_listed |= pl.col("cardiac_procedures").is_not_null()
        return ~is_listed


@dataclass(frozen=True)
class ClinicalScore:
    """A score whose `formula` gives each case's published value, or null if it does not apply.

    `outcomes` lists the outcomes with which it is compared: "death" (at any horizon), "any", or
    names under a mapping's `outcomes`. If `formula` gives a probability, `probability_of` names
    the outcome that it was published for: "in_hospital", "30_day" or a name under `outcomes`. Its
    calibration and net benefit are then evaluated too.
    """

    label: str
    formula: Callable[[ScoreInputs], pl.Expr]
    caveat: str = ""
    available_at: PredictionTime = "before_surgery"
    higher_is_worse: bool = True
    outcomes: Sequence[str] = ("death",)
    probability_of: str | None = None

    def applies_to_outcome(self, site: SiteMetadata) -> bool:
        """Test whether `outcomes` includes the outcome of `site`."""
        names = {"any", site.outcome, *["death"] * site.outcome_is_death}
        return not names.isdisjoint(self.outcomes)


def map_bins_to_points(
    value: pl.Expr, edges: Sequence[float], points: Sequence[float], *, right_closed: bool = False
) -> pl.Expr:
    """Map `value` to `points[i]` in the i-th bin between `edges`.

    An edge belongs to the bin above it or, if `right_closed`, to the bin below it.
    """
    is_above_edges = [value > edge if right_closed else value >= edge for edge in edges]
    bin_index = pl.sum_horizontal(is_above_edges, ignore_nulls=False)
    return bin_index.replace_strict(dict(enumerate(map(float, points))), return_dtype=pl.Float64)


def map_categories_to_points(value: pl.Expr, points: dict[str, float]) -> pl.Expr:
    """Map each category in `value` to its `points`, and any other to null."""
    return value.replace_strict(points, default=None, return_dtype=pl.Float64)


def _get_input_label(name: str) -> str:
    return _INPUT_LABELS.get(name, name.replace("_", " "))
