"""Results of the additional analyses of the BERT-DNN and cardiac papers, for the report."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class FoldDiagnostics:
    """The variation between folds in performance and variable importance.

    Attributes:
        metric_summary: `model`, `metric`, and its `mean` and `sd` over the `count` folds in which
            it is defined. Alerts follow `alert_rule`. "training_auroc" is on the fold's training
            rows, and "auroc_gap" is that minus "auroc".
        alerts: `case_id`, `outcome` and `alert` of the recommended model in the first repeat.
        explained_model: The model that `importance` describes.
        importance: Over the folds of the first repeat, in descending order: `label`, `mean`,
            `sd`, and `top_share`, the fraction of folds in which it ranks in the top five.
        importance_correlation: The mean correlation between the importances of two folds: "all"
            by rank, and "top_five".
    """

    metric_summary: pl.DataFrame
    alerts: pl.DataFrame
    explained_model: str
    importance: pl.DataFrame
    importance_correlation: dict[str, float]


@dataclass(frozen=True)
class OptimismEstimates:
    """Bootstrap estimates of optimistic bias.

    Attributes:
        refit_count: Number of bootstrap refits.
        estimates: `model`, `metric`, `apparent` (on the training rows) and `optimism`.
    """

    refit_count: int
    estimates: pl.DataFrame


@dataclass(frozen=True)
class TextDiagnostics:
    """Results of a text-only model on the held-out cases of the first repeat.

    Attributes:
        text_only_metrics: `metric`, `value`, `low` and `high`.
        tsne_points: The t-SNE `x` and `y`, mean `risk`, `cases` and `deaths` of each text that
            MIN_PATIENT_COUNT patients share. The text itself is omitted.
        frequent_texts: `text`, `cases`, `deaths`, `predicted`, `observed`, `low` and `high`.
    """

    text_only_metrics: pl.DataFrame
    tsne_points: pl.DataFrame
    frequent_texts: pl.DataFrame
    min_patient_count: int  # that must share a text for it to be quoted


@dataclass(frozen=True)
class Diagnostics:
    """The optional analyses of one training site, with None for those not run."""

    folds: FoldDiagnostics | None = None
    optimism: OptimismEstimates | None = None
    text: TextDiagnostics | None = None
    notes: tuple[str, ...] = ()  # about text that the encoder could not process
