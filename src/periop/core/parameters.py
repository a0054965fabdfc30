"""The schema of conf/parameters.yml, which alone holds the default values.

docs/parameters.md describes each field.
"""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from omegaconf import OmegaConf
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from periop.core.configuration import CoercedTuple, FrozenModel, format_suggestion
from periop.core.run_names import RunName

OpenUnitInterval = Annotated[float, Field(gt=0, lt=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
PredictionTime = Literal["before_surgery", "during_surgery", "end_of_surgery"]
SplitDesign = Literal["holdout", "cross_validation", "temporal"]  # those that a site may fix
ValidationDesign = Literal[SplitDesign, "leave_one_group_out"]
DeviceName = Literal["auto", "cpu", "cuda"]

T = TypeVar("T")
NonEmptyTuple = Annotated[CoercedTuple[T], Field(min_length=1)]


class EligibilityCriteria(FrozenModel):
    """The cohort's inclusion criteria. An omitted criterion excludes no case."""

    min_age: float | None = None
    anaesthesia: CoercedTuple[str] | None = None
    min_duration_minutes: float | None = None
    max_asa: int | None = None
    valid_times: bool = False
    needs_text: bool = False
    needs_series: bool = False


class CohortSettings(FrozenModel):
    """The `cohort` section: the outcome and the eligibility criteria."""

    outcome: NonEmptyTuple[str]
    eligibility: Literal["site"] | EligibilityCriteria
    optional_rules: CoercedTuple[str]

    @model_validator(mode="after")
    def _validate_optional_rules(self) -> Self:
        for rule in self.optional_rules:
            if rule not in EligibilityCriteria.model_fields:
                suggestion = format_suggestion(rule, EligibilityCriteria.model_fields)
                raise ValueError(f"no rule '{rule}'. {suggestion}")
        return self


class CalibrationSettings(FrozenModel):
    """The `calibration` section: how raw scores are mapped to probabilities."""

    method: Literal["logistic", "histogram"]
    bins: PositiveInt


class ThresholdSettings(FrozenModel):
    """The `thresholds` section: the decision threshold rules and the risk tiers."""

    sensitivities: CoercedTuple[OpenUnitInterval]
    alerts_per_1000: Annotated[float, Field(gt=0, lt=1000)]
    alert_rule: str
    tiers: (
        Literal["auto"]
        | Annotated[CoercedTuple[OpenUnitInterval], Field(min_length=2, max_length=2)]
    )

    @property
    def tier_boundaries(self) -> tuple[float, ...]:
        """The two cutoffs of `tiers`, which `resolve_risk_tiers` must have made explicit."""
        if self.tiers == "auto":
            raise ValueError("tiers is 'auto', and has not been resolved to two cutoffs")
        return self.tiers

    @property
    def sensitivity_rules(self) -> dict[str, float]:
        """Each target sensitivity by its rule name, such as `sensitivity_90`."""
        return {f"sensitivity_{100 * target:g}": target for target in self.sensitivities}

    @property
    def given_threshold(self) -> float | None:
        """The fixed risk of an `alert_rule` such as `given_0.05`, or None for another rule."""
        match = re.fullmatch(r"given_(0\.\d+|1\.0|\d(\.\d+)?e-0*[1-9]\d*)", self.alert_rule)
        return float(match[1]) if match else None

    @model_validator(mode="after")
    def _validate_alert_rule_and_tiers(self) -> Self:
        rules = ["youden", "best_f1", "alert_budget", "recall_precision", *self.sensitivity_rules]
        if self.alert_rule not in rules and self.given_threshold is None:
            suggestion = format_suggestion("", [*rules, "or a fixed risk as in given_0.05"])
            raise ValueError(f"no alert_rule '{self.alert_rule}'. {suggestion}")
        if self.tiers != "auto" and self.tiers[0] >= self.tiers[1]:
            raise ValueError("tiers must be in increasing order")
        return self


class EvaluationSettings(FrozenModel):
    """The `evaluation` section: bootstrap resamples, lead times and subgroups."""

    resamples: Annotated[int, Field(ge=20, le=100_000)]
    lead_minutes: CoercedTuple[PositiveFloat]
    landmark_minutes: Literal["auto"] | NonEmptyTuple[PositiveFloat]
    subgroups: CoercedTuple[str]
    min_deaths: PositiveInt


class DiagnosticSettings(FrozenModel):
    """The `diagnostics` section: per-fold analyses and the bootstrap estimate of optimism."""

    folds: bool
    bootstrap_refits: NonNegativeInt


class ReportSettings(FrozenModel):
    """The `report` section: small-count suppression and individual cases."""

    suppress_below: NonNegativeInt
    show_single_cases: bool


class PredictorSettings(FrozenModel):
    """The `predictors` section: which variables the models may use."""

    include: CoercedTuple[str]
    exclude: CoercedTuple[str]
    only: CoercedTuple[str]
    preferred: CoercedTuple[str]
    clinical_series: bool


class FeatureSettings(FrozenModel):
    """The `features` section: how series are filled and summarized."""

    filling: Literal["by_kind", "paper"]
    summaries: Literal["extended", "paper"]


class PreprocessingSettings(FrozenModel):
    """The `preprocessing` section: the transformations that are fitted on training rows."""

    imputation: Literal["median", "matching"]
    tame_extremes: bool
    max_missing_share: PositiveFraction
    text: Literal["words", "embeddings", "none"]
    keep_importance: PositiveFraction | None
    landmarks_per_case: Literal["auto"] | Annotated[int, Field(ge=1, le=100)]


class EncoderSettings(FrozenModel):
    """The keys of the `text` section that determine a frozen encoder's embeddings."""

    encoder: str
    pooling: Literal["mean", "pooler"]
    cleaning: Literal["keep", "paper"]
    max_tokens: Annotated[int, Field(ge=4)]


class TextSettings(EncoderSettings):
    """The `text` section: the encoder and its fine-tuning."""

    fine_tune: bool
    learning_rate: PositiveFloat


class SplitSettings(FrozenModel):
    """The `split` section: the validation design and its sizes."""

    design: Literal["auto", ValidationDesign, "temporal?"]
    test_share: OpenUnitInterval
    validation_share: OpenUnitInterval
    test_from: date | None
    group_by: Annotated[str, Field(min_length=1)] | None
    folds: Annotated[int, Field(ge=2, le=50)]
    repeats: Literal["auto"] | Annotated[int, Field(ge=1, le=100)]
    inner_folds: Literal["auto"] | Annotated[int, Field(ge=1, le=50)]

    @model_validator(mode="after")
    def _validate_fractions_and_design(self) -> Self:
        if self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share leave no patients for training")
        if self.test_from and self.design in ("holdout", "cross_validation"):
            raise ValueError(f"test_from needs design: temporal or auto, not {self.design}")
        return self

    @model_validator(mode="after")
    def _validate_grouping(self) -> Self:
        if self.group_by is None:
            if self.design == "leave_one_group_out":
                raise ValueError(
                    "design: leave_one_group_out needs group_by, the variable that defines the "
                    "groups, as in split.group_by=hospital"
                )
        elif self.design not in ("auto", "leave_one_group_out"):
            raise ValueError(
                f"group_by needs design: leave_one_group_out or auto, not {self.design}"
            )
        elif self.test_from:
            raise ValueError("group_by and test_from ask for different designs. Remove one")
        elif self.repeats not in ("auto", 1):
            raise ValueError(
                f"repeats: {self.repeats} does not apply to leave_one_group_out, whose folds are "
                "the same every time. Set it to auto or 1"
            )
        return self


class PrimeMoeSettings(FrozenModel):
    """The `networks.prime_moe` section."""

    experts: PositiveInt
    expert_size: PositiveInt
    gating: bool
    embedding_size: PositiveInt | None
    pooling: bool
    forecast_weight: NonNegativeFloat
    balance_weight: NonNegativeFloat
    curve_penalty: PositiveFloat | None


class DnnSettings(FrozenModel):
    """The `networks.dnn` section."""

    hidden_size: PositiveInt
    batch_size: PositiveInt | None


class RecurrentSettings(FrozenModel):
    """The `networks.lstm` and `networks.gru_d` sections."""

    hidden_size: PositiveInt


class NetworkSettings(FrozenModel):
    """The `networks` section: shared training hyperparameters, and each architecture's own."""

    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    optimiser: Literal["adam", "adamw"]
    batch_size: PositiveInt
    max_epochs: PositiveInt
    patience: PositiveInt
    stop_on: Literal["log_loss", "auroc"]
    class_weights: bool
    survivors_per_death: PositiveFloat | None
    dropout: DropoutRate
    variable_dropout: DropoutRate
    weight_averaging: bool
    precision: Literal["float32", "bfloat16"]
    trials: NonNegativeInt
    prime_moe: PrimeMoeSettings
    dnn: DnnSettings
    lstm: RecurrentSettings
    gru_d: RecurrentSettings


class TextNetworkSettings(NetworkSettings):
    """The `networks` and `text` sections together, for a network with a text encoder."""

    text: TextSettings


class LogisticSettings(FrozenModel):
    """The `tabular.logistic` hyperparameter grid."""

    penalty: NonEmptyTuple[PositiveFloat]


class XgboostSettings(FrozenModel):
    """The `tabular.xgboost` hyperparameter grid, monotone constraints and early stopping."""

    learning_rate: NonEmptyTuple[PositiveFraction]
    max_depth: NonEmptyTuple[PositiveInt]
    min_child_weight: NonEmptyTuple[NonNegativeFloat]
    subsample: NonEmptyTuple[PositiveFraction]
    colsample_bytree: NonEmptyTuple[PositiveFraction]
    colsample_bynode: NonEmptyTuple[PositiveFraction]
    reg_lambda: NonEmptyTuple[NonNegativeFloat]
    monotone: bool
    max_rounds: NonEmptyTuple[PositiveInt]
    patience: PositiveInt | None


class RandomForestSettings(FrozenModel):
    """The `tabular.random_forest` hyperparameter grid."""

    trees: NonEmptyTuple[PositiveInt]
    min_leaf_cases: NonEmptyTuple[PositiveInt]
    max_rows_per_tree: NonEmptyTuple[PositiveInt]


class SvmSettings(FrozenModel):
    """The `tabular.svm` hyperparameter grid."""

    cost: NonEmptyTuple[PositiveFloat]
    gamma: NonEmptyTuple[PositiveFloat]


class KnnSettings(FrozenModel):
    """The `tabular.knn` hyperparameter grid."""

    neighbours: NonEmptyTuple[PositiveInt]


class MlpSettings(FrozenModel):
    """The `tabular.mlp` hyperparameter grid."""

    hidden_size: NonEmptyTuple[PositiveInt]
    penalty: NonEmptyTuple[PositiveFloat]


class CatboostSettings(FrozenModel):
    """The `tabular.catboost` hyperparameter grid."""

    rounds: NonEmptyTuple[PositiveInt]
    learning_rate: NonEmptyTuple[PositiveFraction]
    depth: NonEmptyTuple[Annotated[int, Field(ge=1, le=16)]]


class TabularSettings(FrozenModel):
    """The `tabular` section: class imbalance, tuning and each model's hyperparameter grid."""

    imbalance: Literal["none", "class_weights", "smote"]
    objective: Literal["log_loss", "recall_precision"]
    survivors_per_death: Annotated[float, Field(ge=1)] | None
    tree_survivors_per_death: Annotated[float, Field(ge=1)] | None
    trials: NonNegativeInt
    monotone: bool
    logistic: LogisticSettings
    xgboost: XgboostSettings
    random_forest: RandomForestSettings
    svm: SvmSettings
    knn: KnnSettings
    mlp: MlpSettings
    catboost: CatboostSettings


class CompactSettings(FrozenModel):
    """The `compact` section: the size and the penalty grid of the printable model."""

    max_inputs: Annotated[int, Field(ge=1, le=30)]
    penalty: NonEmptyTuple[PositiveFloat]


class AblationSettings(FrozenModel):
    """The `ablation` section: the seeds and variants of the ablation study."""

    seeds: PositiveInt
    experts: CoercedTuple[PositiveInt]
    shares: CoercedTuple[OpenUnitInterval]


class BundleSettings(FrozenModel):
    """The `bundle` section: whether an exported model may contain training cases."""

    include_training_cases: bool


class ExplanationSettings(FrozenModel):
    """The `explanations` section: the sample size and the completeness tolerance."""

    cases: PositiveInt
    tolerance: PositiveFloat


class ComputeSettings(FrozenModel):
    """The `compute` section: the thread limit and the Dask scheduler's address."""

    threads: Literal["auto"] | PositiveInt
    scheduler: str | None


class Parameters(FrozenModel):
    """All parameters of a run."""

    site: str
    external_site: CoercedTuple[str]
    data_root: Path
    output_dir: Path
    run_name: RunName
    seed: NonNegativeInt
    prediction_time: Literal["auto", PredictionTime]
    device: DeviceName
    cohort: CohortSettings
    calibration: CalibrationSettings
    thresholds: ThresholdSettings
    evaluation: EvaluationSettings
    diagnostics: DiagnosticSettings
    report: ReportSettings
    predictors: PredictorSettings
    features: FeatureSettings
    preprocessing: PreprocessingSettings
    text: TextSettings
    split: SplitSettings
    models: NonEmptyTuple[str]
    auxiliary_targets: bool
    networks: NetworkSettings
    tabular: TabularSettings
    compact: CompactSettings
    ablation: AblationSettings
    bundle: BundleSettings
    explanations: ExplanationSettings
    compute: ComputeSettings

    @model_validator(mode="after")
    def _validate_landmark_settings(self) -> Self:
        if self.prediction_time == "during_surgery":
            for key, value in self.features:
                if value == "paper":
                    raise ValueError(
                        f"features.{key}=paper is defined for finished operations only. Remove "
                        "it, or use prediction_time=end_of_surgery"
                    )
            return self
        for key, value in (
            ("evaluation.landmark_minutes", self.evaluation.landmark_minutes),
            ("preprocessing.landmarks_per_case", self.preprocessing.landmarks_per_case),
        ):
            if value != "auto":
                raise ValueError(f"{key} needs prediction_time=during_surgery")
        return self


def get_default_conf_directory() -> Path:
    """Return the repository's conf/, or the copy that a wheel has inside the package."""
    package_directory = Path(__file__).parents[1]
    return (
        package_directory / "conf"
        if (package_directory / "conf").is_dir()
        else package_directory.parents[1] / "conf"
    )


def load_parameters(**overrides: Any) -> Parameters:
    """Return the defaults merged with `overrides`, as in `load_parameters(split={"folds": 3})`."""
    defaults = OmegaConf.load(get_default_conf_directory() / "parameters.yml")
    values = _merge_overrides(OmegaConf.to_container(defaults), overrides)
    return Parameters.parse_config(values, "conf/parameters.yml or --params")


def _merge_overrides(defaults: Any, overrides: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(overrides, dict)):
        return overrides
    return defaults | {
        key: _merge_overrides(defaults.get(key), value) for key, value in overrides.items()
    }
