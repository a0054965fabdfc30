"""The inputs of a report, and a view of them for one pair of training and test sites."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from periop.core.parameters import Parameters
from periop.evaluation.diagnostics import Diagnostics
from periop.evaluation.landmarks import LandmarkEvaluation
from periop.evaluation.results import COMMON_EVENT_RATE, SUPPLIED_SITE, Evaluation
from periop.evaluation.study_outputs import DevelopmentSummary, StudyExplanations
from periop.evaluation.subgroup_levels import format_category_label
from periop.features.predictors import Predictors
from periop.models.registry import MODELS
from periop.reporting.formatting import format_inline_label, format_number
from periop.reporting.style import ForestRow, assign_line_styles
from periop.reporting.suppression import SUPPRESSED_CELL, SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.cohort import Cohort
from periop.schema.outcome_terms import DEATH_TERMS, OutcomeTerms
from periop.schema.variables import Variable

ResultRow = dict[str, Any]


@dataclass(frozen=True)
class ReportContext:
    """All inputs of a report. The dictionaries other than `provenance` are keyed by site.

    Supplied predictions have no `predictors`, `cohorts` or `developments`.
    """

    evaluation: Evaluation
    parameters: Parameters
    provenance: dict[str, str]
    predictors: Predictors | None = None
    cohorts: dict[str, Cohort] = field(default_factory=dict)
    developments: dict[str, DevelopmentSummary] = field(default_factory=dict)
    explanations: dict[str, StudyExplanations] = field(default_factory=dict)
    is_marked_simulated: bool = False
    diagnostics: dict[str, Diagnostics] = field(default_factory=dict)
    has_patient_ids: bool = True  # for supplied predictions; a cohort has its own flag
    supplied_outcome: OutcomeTerms = DEATH_TERMS  # likewise
    landmarks: LandmarkEvaluation = field(default_factory=LandmarkEvaluation)
    existing_model_labels: dict[str, str] = field(default_factory=dict)  # by model name

    @property
    def is_simulated(self) -> bool:
        """Whether any of the data are simulated."""
        return self.is_marked_simulated or any(
            cohort.site.simulated for cohort in self.cohorts.values()
        )

    @property
    def predicts_during_surgery(self) -> bool:
        """Whether the risk is valid at any minute, and is evaluated at landmarks too."""
        return self.predictors is not None and self.predictors.prediction_time == "during_surgery"

    @property
    def suppression(self) -> SmallCellSuppression:
        """The small-cell rule that `report.suppress_below` sets."""
        return SmallCellSuppression(self.parameters.report.suppress_below)

    def get_site_title(self, site: str) -> str:
        """Return a short, unique title for `site`: its full title without the parenthesis."""
        titles = {
            name: cohort.site.title.partition(" (")[0] for name, cohort in self.cohorts.items()
        }
        title = titles.get(site, site)
        return f"{title} ({site})" if list(titles.values()).count(title) > 1 else title

    def get_terminology(self, *sites: str) -> Terminology:
        """Return the terminology for `sites`, or for all sites if none is given."""
        if not self.cohorts:
            return Terminology(has_patient_ids=self.has_patient_ids, outcome=self.supplied_outcome)
        return Terminology.from_sites(self.cohorts[site].site for site in sites or self.cohorts)

    @cached_property
    def terms(self) -> Terminology:
        """The terminology that applies to all sites."""
        return self.get_terminology()

    @property
    def bootstrap_units(self) -> str:
        """The plural noun for the units that the bootstrap resamples."""
        if len({cohort.site.has_patient_ids for cohort in self.cohorts.values()}) > 1:
            return f"patients, or {self.terms.case_plural} at a site with no patient identifier"
        return self.terms.sampling_units

    @property
    def confidence_interval_note(self) -> str:
        """The table note that explains the confidence intervals."""
        return (
            "In parentheses, 95% confidence intervals (CI) from bootstrap resamples of "
            f"{self.bootstrap_units}."
        )

    @property
    def coverage_note(self) -> str:
        """The concatenated `describe_coverage` sentences of all reportable pairs."""
        return "".join(pair.describe_coverage() for pair in self.reportable_pairs)

    def add_site_suffix(self, name: str, site: str) -> str:
        """Append `site` to the file `name` if the report has several sites."""
        return f"{name}_{site}" if len(self.cohorts) > 1 else name

    def get_model_label(self, model: str) -> str:
        """Return the display label for the name `model`."""
        if self.predictors is None:
            return "Supplied model" if model == "model" else model
        labels = self.existing_model_labels | {
            summary.name: summary.label
            for development in self.developments.values()
            for summary in development.models
        }
        return labels.get(model) or (
            MODELS[model].label if model in MODELS else format_category_label(model)
        )

    def name_model(self, model: str) -> str:
        """Return a noun phrase for the name `model`, such as "the random forest model"."""
        label = self.get_model_label(model)
        if model in MODELS and label == MODELS[model].label:
            label = format_inline_label(label)
        has_noun = model in ("asa", "ensemble") or "model" in label.lower() or " with " in label
        return f"the {label}" if has_noun else f"the {label} model"

    @cached_property
    def line_styles(self) -> dict[str, tuple[str, str]]:
        """The color and dash pattern of each model."""
        fitted_models = [
            model.name for development in self.developments.values() for model in development.models
        ]
        return assign_line_styles([*self.evaluation.sizes["model"], *fitted_models])

    @cached_property
    def site_pairs(self) -> list["SitePairResults"]:
        """All pairs, by training site in cohort order, with internal validation first."""
        pairs = self.evaluation.sizes.select("train_site", "test_site").unique(maintain_order=True)
        order = {site: index for index, site in enumerate(self.cohorts)}
        sites = sorted(pairs.rows(), key=lambda pair: (order.get(pair[0], 0), pair[0] != pair[1]))
        return [SitePairResults(self, *pair) for pair in sites]

    @property
    def reportable_pairs(self) -> list["SitePairResults"]:
        """The pairs without a small outcome count, which almost any result would disclose."""
        return [pair for pair in self.site_pairs if not pair.is_suppressed]

    @property
    def internal_diagnostics(self) -> list[tuple["SitePairResults", Diagnostics]]:
        """Each reportable internal-validation pair that has diagnostics, with those diagnostics."""
        internal_pairs = [
            pair
            for pair in self.reportable_pairs
            if not pair.is_external and pair.train_site in self.diagnostics
        ]
        return [(pair, self.diagnostics[pair.train_site]) for pair in internal_pairs]


@dataclass(frozen=True)
class SitePairResults:
    """The results of the models trained at `train_site` and evaluated at `test_site`."""

    context: ReportContext
    train_site: str
    test_site: str

    @property
    def has_supplied_predictions(self) -> bool:
        """Whether the predictions came from the user rather than from a study."""
        return self.context.predictors is None

    @property
    def is_external(self) -> bool:
        """Whether the test site differs from the training site."""
        return self.train_site != self.test_site

    @property
    def is_in_sample(self) -> bool:
        """Whether the test site is another site that shares patients with the training site."""
        cohorts = self.context.cohorts
        return self.is_external and any(
            site in cohorts and other in cohorts[site].site.overlaps
            for site, other in (
                (self.train_site, self.test_site),
                (self.test_site, self.train_site),
            )
        )

    @property
    def is_cross_validated(self) -> bool:
        """Whether the results come from cross-validation at the training site."""
        development = None if self.is_external else self.context.developments.get(self.train_site)
        return development is not None and development.is_cross_validated

    @property
    def grouping_variable(self) -> Variable | None:
        """The variable whose groups were held out in turn for these results, if there is one."""
        development = None if self.is_external else self.context.developments.get(self.train_site)
        if development is None or development.group_by is None:
            return None
        return self.context.cohorts[self.train_site].variables[development.group_by]

    @cached_property
    def terms(self) -> Terminology:
        """The terminology of the test site."""
        return self.context.get_terminology(self.test_site)

    @property
    def title(self) -> str:
        """A caption that names the sites and marks in-sample results."""
        train, test = map(self.context.get_site_title, (self.train_site, self.test_site))
        if self.has_supplied_predictions and SUPPLIED_SITE in (self.train_site, self.test_site):
            return (
                f"Tested at {test}" if self.train_site == SUPPLIED_SITE else f"Trained at {train}"
            )
        if self.is_external:
            caveat = " (apparent or partly in-sample)" * self.is_in_sample
            return f"Trained at {train}, tested at {test}{caveat}"
        return f"Trained and tested at {train}"

    def add_pair_suffix(self, name: str) -> str:
        """Append both sites to the file `name` if the report has several pairs."""
        return (
            f"{name}_{self.train_site}_at_{self.test_site}"
            if len(self.context.site_pairs) > 1
            else name
        )

    def add_pair_title(self, title: str) -> str:
        """Append this pair's caption to `title` if the report has several pairs."""
        return f"{title}. {self.title}" if len(self.context.site_pairs) > 1 else title

    def get_table(self, table_name: str, **filters: Any) -> pl.DataFrame:
        """Return this pair's rows of the `Evaluation` field `table_name` that equal `filters`."""
        table: pl.DataFrame = getattr(self.context.evaluation, table_name)
        return table.filter(train_site=self.train_site, test_site=self.test_site, **filters)

    def get_rows(self, table_name: str, **filters: Any) -> list[ResultRow]:
        """Return `get_table(table_name, **filters)` as dictionaries."""
        return self.get_table(table_name, **filters).to_dicts()

    def get_rows_by_metric(self, table_name: str, **filters: Any) -> dict[str, ResultRow]:
        """Return `get_rows(table_name, **filters)`, keyed by metric."""
        return {row["metric"]: row for row in self.get_rows(table_name, **filters)}

    def iter_groups(
        self, table_name: str, *keys: str, **filters: Any
    ) -> Iterator[tuple[ResultRow, dict[str, ResultRow]]]:
        """Group `get_table(table_name, **filters)` by `keys`.

        Yields:
            The first row of each group, and the group's rows keyed by metric.
        """
        for group in self.get_table(table_name, **filters).partition_by(*keys):
            rows = group.to_dicts()
            yield rows[0], {row["metric"]: row for row in rows}

    @property
    def is_suppressed(self) -> bool:
        """Whether any model was evaluated on a small count of events or of non-events."""
        is_small = self.context.suppression.has_small_partition
        return any(is_small(counts["deaths"], counts["cases"]) for counts in self.get_rows("sizes"))

    def is_small_subset(self, subset_counts: ResultRow) -> bool:
        """Test whether a subset or its complement has a small count of events or non-events.

        Args:
            subset_counts: A row with the subset's `cases` and `deaths`.
        """
        is_small, totals = self.context.suppression.has_small_partition, self.largest_sample_counts
        return is_small(subset_counts["deaths"], subset_counts["cases"]) or is_small(
            totals["deaths"] - subset_counts["deaths"], totals["cases"] - subset_counts["cases"]
        )

    @cached_property
    def primary_model(self) -> str:
        """The model that the text describes: the recommended one, else the highest in AUROC."""
        models = self.get_table("sizes")["model"].to_list()
        development = self.context.developments.get(self.train_site)
        if development and development.recommended_model in models:
            return development.recommended_model
        aurocs = {row["model"]: row["value"] for row in self.get_rows("metrics", metric="auroc")}
        return str(max(models, key=lambda model: aurocs.get(model) or 0))

    @property
    def primary_model_label(self) -> str:
        """The display label of the primary model."""
        return self.context.get_model_label(self.primary_model)

    @cached_property
    def model_labels(self) -> dict[str, str]:
        """Labels by model name, primary model first, without ensembles equal to one member."""
        development = self.context.developments.get(self.train_site)
        duplicates = [
            model.name
            for model in (development.models if development else ())
            if model.is_member_in_all_folds or (model.sole_member and self.is_external)
        ]
        names = [
            self.primary_model,
            *(name for name in self.get_table("sizes")["model"] if name not in duplicates),
        ]
        return {model: self.context.get_model_label(model) for model in names}

    def format_case_count(self, subset_counts: ResultRow) -> str:
        """Format the `cases` of `subset_counts`, or suppress them if `is_small_subset`."""
        return (
            SUPPRESSED_CELL
            if self.is_small_subset(subset_counts)
            else format_number(subset_counts["cases"])
        )

    def describe_coverage(self) -> str:
        """Return a sentence for each model that scores fewer cases than another.

        Each sentence has a leading space, so the result can be appended to a note.
        """
        text, max_case_count = "", self.largest_sample_counts["cases"]
        site_suffix = f" ({self.title})" if len(self.context.site_pairs) > 1 else ""
        for counts in self.get_rows("sizes"):
            if counts["cases"] < max_case_count and counts["model"] in self.model_labels:
                subset = self.terms.case_plural
                if not self.is_small_subset(counts):
                    case_count, total = map(format_number, (counts["cases"], max_case_count))
                    subset = f"{case_count} of the {total} {subset}"
                is_asa = counts["model"] == "asa" and not self.has_supplied_predictions
                condition = "have a recorded class" if is_asa else "it scores"
                label = self.model_labels[counts["model"]]
                text += f" {label} is evaluated only on the {subset} that {condition}{site_suffix}."
        return text

    @cached_property
    def largest_sample_counts(self) -> ResultRow:
        """The `sizes` row of the model that scores the most cases."""
        return max(self.get_rows("sizes"), key=lambda counts: counts["cases"])

    @property
    def sample_counts(self) -> ResultRow:
        """The `sizes` row of the primary model."""
        return self.get_rows("sizes", model=self.primary_model)[0]

    @property
    def event_rate(self) -> float:
        """The observed event rate among the cases that the primary model scores."""
        counts = self.sample_counts
        return float(counts["deaths"] / counts["cases"])

    @property
    def is_outcome_common(self) -> bool:
        """Whether the event rate is high enough for linear axes of risk."""
        return self.event_rate >= COMMON_EVENT_RATE

    def get_model_color(self, model: str) -> str:
        """Return the color of `model` in all figures."""
        return self.context.line_styles[model][0]

    def build_forest_rows(self) -> list[ForestRow]:
        """Return a forest plot row with the metrics of each model."""
        return [
            ForestRow(
                label, self.get_rows_by_metric("metrics", model=model), self.get_model_color(model)
            )
            for model, label in self.model_labels.items()
        ]

    def get_line_style(self, model: str) -> dict[str, Any]:
        """Return Matplotlib line options for `model`, which is emphasized if it is primary."""
        is_primary = model == self.primary_model
        return {
            "color": self.get_model_color(model),
            "linestyle": self.context.line_styles[model][1],
            "linewidth": 1.9 if is_primary else 1.05,
            "zorder": 3 if is_primary else 2,
        }
