"""The outputs of a study that the evaluation and the report read."""

from dataclasses import dataclass, field

import polars as pl

from periop.core.configuration import FrozenModel
from periop.core.parameters import ValidationDesign
from periop.evaluation.compact_summary import CompactSummary
from periop.schema.cohort import Cohort


class ModelSummary(FrozenModel):
    """The description, size and computational cost of one final model."""

    name: str
    label: str
    method: str  # a sentence or two for the methods text: inputs, fitting and calibration
    parameter_count: int  # weights, coefficients or tree nodes
    training_seconds: float
    latency_ms: float  # from one case's features to its risk
    sole_member: str | None = None  # set if the final fit of an ensemble has only this member
    is_member_in_all_folds: bool = False  # if so, its held-out risks are those of `sole_member`
    auxiliary_outcomes: tuple[str, ...] = ()  # the other outcomes that the final fit learned from


@dataclass(frozen=True)
class DevelopmentSummary:
    """A summary of how the models of one training site were developed.

    Attributes:
        split_assignment: `case_id` and `part`: "training", "validation", "test", or "fold 1" and
            so on. Study cases that the design excludes are absent; `design_reason` counts them.
        series_density: `variable`, `observed_bins` and `filled_bins`; empty without series.
    """

    site: str
    design: ValidationDesign
    design_reason: str
    repeat_count: int
    inner_fold_count: int  # 1 where calibration and thresholds come from the validation set alone
    split_assignment: pl.DataFrame
    series_density: pl.DataFrame
    candidate_parameter_count: int  # input columns of a regression, for the sample-size check
    models: tuple[ModelSummary, ...]
    excluded_models: dict[str, str]  # name -> which required inputs the site lacks
    recommended_model: str
    compact: CompactSummary | None = None
    group_by: str | None = None  # the grouping variable, under leave-one-group-out

    @property
    def is_cross_validated(self) -> bool:
        """Whether every case was held out in some fold, and the final models used all cases."""
        return self.design in ("cross_validation", "leave_one_group_out")

    def select_development_cases(self, cohort: Cohort) -> pl.DataFrame:
        """Return the study cases of `cohort` on which the final models were developed."""
        assignment = self.split_assignment.filter(pl.col("part") != "test")
        return cohort.study_cases.join(assignment, on="case_id", how="semi")


@dataclass(frozen=True)
class StudyPredictions:
    """Predicted risks for rows that the respective model was not trained on.

    Attributes:
        held_out: `train_site`, `test_site`, `model`, `case_id`, `patient_id`, `outcome`, `risk`,
            `raw_score` (the probability before calibration), `fold`, `repeat` (from 1). Within a
            pair of sites and a repeat, every model has the same cases in the same order. The
            optional `asa_imputed` marks the rows of the model "asa" that have no recorded class,
            which are not evaluated. Under leave-one-group-out, `group` is the held-out group; it
            is null at another site.
        scenarios: The first repeat scored again on modified inputs. The same columns, with
            `scenario` ("lead_time", "without_labs" or "without_series") and `lead_minutes` (null
            except for "lead_time").
        thresholds: Selected without the held-out rows, for the first repeat. `train_site`,
            `model`, `fold`, `rule`, `threshold` (an alert is `risk >= threshold`), `supported`.
    """

    held_out: pl.DataFrame
    scenarios: pl.DataFrame
    thresholds: pl.DataFrame


def drop_imputed_asa(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return `predictions` without the rows marked `asa_imputed`, which are not evaluated."""
    has_column = "asa_imputed" in predictions.columns
    return predictions.filter(~pl.col("asa_imputed")) if has_column else predictions


def join_case_columns(table: pl.DataFrame, cohort: Cohort) -> pl.DataFrame:
    """Return the row of `cohort.cases` for each `case_id` of `table`, in the order of `table`."""
    case_ids = table.select("case_id")
    return case_ids.join(cohort.cases, on="case_id", how="left", maintain_order="left")


@dataclass(frozen=True)
class ModelSpecification:
    """The preprocessing of one training site, and the coefficients of its regressions.

    Attributes:
        columns: For each tabular `column` that varies: its `variable`, `encoding` and `level`, the
            constants `imputed`, `log_unit`, `idf`, `centre` and `scale`, and the `row_count` of
            training rows in which it is not at its median.
        coefficients: `model`, `term` (a function of the scaled column), `column` and `value`.
        constants: `model` (empty if it applies to all), `name` and `value`.
    """

    columns: pl.DataFrame
    coefficients: pl.DataFrame
    constants: pl.DataFrame


@dataclass(frozen=True)
class ModelEffects:
    """How each final model responds to each baseline predictor. A table without results is empty.

    Attributes:
        curves: `model`, `variable`, `value`, `level` (null unless categorical), `log_odds_ratio`
            against the value that `is_reference`, and the training `row_count` and
            `patient_count` of the value.
        direction_checks: `model`, `variable` (null for any directed predictor), the number of
            `cases` and of `affected_cases` whose risk fell as it worsened, `max_risk_fall` and
            `max_log_odds_fall`.
        adjusted_effects: `variable`, and the unconstrained odds ratio of a `worse_value` against
            a `better_value`: `value`, with the simultaneous 95% limits `low` and `high`.
        ineligible_models: Those that could not be recommended, since they violated a direction.
    """

    curves: pl.DataFrame
    direction_checks: pl.DataFrame
    adjusted_effects: pl.DataFrame
    ineligible_models: tuple[str, ...]


@dataclass(frozen=True)
class StudyExplanations:
    """Feature attributions of the models of one training site. A table without results is empty.

    Attributes:
        importance: `model`, `method`, `part` ("static" or "series"), `variable`, `label`,
            `importance` (mean absolute attribution, in calibrated log odds).
        completeness: `model`, `method`, `cases`, `mean_error`, `max_error` (log odds).
        routing_weights: `case_id`, `expert` (from 1) and `weight` of PRIME-MoE's router on the
            held-out cases.
        case_attributions: One patient's heat map, which the report includes only on request:
            `label`, `minute` (null for a baseline predictor), `attribution`.
        case_expert_weights: That patient's `expert` and `weight`, with their `risk`.
        sample_attributions: The recommended model's `method`, and its `attribution` to each
            `variable` (with its `label`) for one case of each sampled patient, without identifiers.
            `value_rank` is the value's group, from 0 (lowest) to 1; null if missing or unordered.
        effects: The effect curves, and the checks of the risk directions.
        specification: The constants that define the preprocessing and the regressions.
    """

    site: str
    importance: pl.DataFrame
    completeness: pl.DataFrame
    routing_weights: pl.DataFrame
    case_attributions: pl.DataFrame
    case_expert_weights: pl.DataFrame
    sample_attributions: pl.DataFrame = field(default_factory=pl.DataFrame)
    effects: ModelEffects | None = None
    specification: ModelSpecification | None = None
