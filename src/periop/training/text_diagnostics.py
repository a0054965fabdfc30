"""Performance of a text-only model, and a t-SNE projection of BERT-DNN's text embeddings."""

from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from periop.core.parameters import TabularSettings
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.bootstrap import BootstrapSample, GroupCounts, compute_percentile_interval
from periop.evaluation.diagnostics import TextDiagnostics
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.performance import summarize_group
from periop.features.extraction import Features
from periop.features.text.embeddings import EmbeddingScaler, join_text_fields
from periop.models.base import TrainingData
from periop.models.calibration import fit_calibration
from periop.models.tabular.logistic import LogisticModel
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs
from periop.training.cross_validation import FittedFolds
from periop.training.fold_preparation import PreparedFold

if TYPE_CHECKING:
    from periop.models.neural.bert_dnn import BertDnnModel

MIN_PATIENTS_PER_QUOTED_TEXT = 20  # a rarer text could identify a patient, so it is never quoted
_QUOTED_TEXT_COUNT = 10
_MAX_TSNE_POINTS = 3000


def compute_text_diagnostics(
    fitted_folds: FittedFolds,
    features: Features,
    cases: pl.DataFrame,
    settings: TabularSettings,
    resample_count: int,
    seed: int,
) -> TextDiagnostics:
    """Evaluate a text-only model on the first repeat, and summarize the frequent texts.

    Args:
        fitted_folds: Must include "bert_dnn".
        features: The features of `cases`, with the text and its embeddings.
        cases: The study cases, with `patient_id` and `outcome`.
        settings: Used to tune the text-only logistic regression.
        resample_count: Number of bootstrap resamples.
        seed: Seed of the bootstrap and of t-SNE.
    """
    texts = join_text_fields(
        features.string_columns,
        fitted_folds.final_fold.prepared_fold.preprocessor.raw_text_variables,
    )
    embeddings = features.embeddings.embed_texts(texts.to_list())
    risk = np.full(len(cases), np.nan)
    for fitted_fold in fitted_folds.folds:
        if (fold := fitted_fold.prepared_fold.fold).is_first_repeat_test_fold:
            risk[fold.test_indices] = _predict_text_only_risk(
                fitted_fold.prepared_fold, embeddings, settings
            )
    held_out = (
        cases.select("patient_id", "outcome", text=texts, risk=risk)
        .drop_nans("risk")
        .sort("patient_id", maintain_order=True)
    )
    patient_keys = held_out["patient_id"].rle_id().to_numpy()
    sample = BootstrapSample.from_outcomes(
        held_out["outcome"].to_numpy(), patient_keys, resample_count, seed
    )
    metrics = BootstrapMetrics(sample, held_out["risk"].to_numpy())
    by_text = held_out.group_by("text", maintain_order=True).agg(
        pl.col("risk").mean(),
        cases=pl.len(),
        deaths=pl.col("outcome").sum(),
        patients=pl.col("patient_id").n_unique(),
    )

    shared_texts = by_text.filter(pl.col("patients") >= MIN_PATIENT_COUNT)
    projected_texts = shared_texts.sample(min(len(shared_texts), _MAX_TSNE_POINTS), seed=seed)
    encoders = cast(
        "BertDnnModel", fitted_folds.final_fold.fit_results["bert_dnn"].model
    ).fine_tuned_encoders
    embed_texts = encoders[0].embed_texts if encoders else features.embeddings.embed_texts
    return TextDiagnostics(
        pl.DataFrame(
            {"metric": metric, **compute_percentile_interval(values)._asdict()}
            for metric, values in metrics.discrimination.items()
        ).fill_nan(None),
        _compute_tsne_points(projected_texts, embed_texts(projected_texts["text"].to_list()), seed)
        if len(projected_texts)
        else pl.DataFrame(),
        _summarize_frequent_texts(by_text, held_out["text"], metrics),
        MIN_PATIENTS_PER_QUOTED_TEXT,
    )


def _predict_text_only_risk(
    prepared_fold: PreparedFold, embeddings: np.ndarray, settings: TabularSettings
) -> np.ndarray:
    """Fit a calibrated ridge regression on the frozen embeddings, tuned as `logistic` is."""
    fold = prepared_fold.fold
    scaled = EmbeddingScaler.fit(embeddings[fold.train_indices]).transform(embeddings)
    column_count = scaled.shape[1]
    schema = FeatureSchema((), ("text",) * column_count, (), (), (None,) * column_count)
    inputs = ModelInputs(schema, scaled, np.zeros(scaled.shape, bool), None, None)
    training_data = TrainingData(
        inputs.take_rows(fold.train_indices),
        prepared_fold.outcome,
        fold.inner_fold_ids,
        settings,
        0,
    )
    model, oof_logits = LogisticModel.fit(training_data)
    return fit_calibration(training_data.validation_outcome, oof_logits).compute_risk(
        model.predict(inputs.take_rows(fold.test_indices))
    )


def _compute_tsne_points(
    text_summary: pl.DataFrame, embeddings: np.ndarray, seed: int
) -> pl.DataFrame:
    from sklearn.manifold import TSNE

    if len(np.unique(embeddings, axis=0)) < 5:
        return pl.DataFrame()
    perplexity = min(30, (len(embeddings) - 1) / 3)
    x, y = TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(embeddings).T
    return text_summary.select("risk", "cases", "deaths", x=x, y=y)


def _summarize_frequent_texts(
    text_summary: pl.DataFrame, texts: pl.Series, metrics: BootstrapMetrics
) -> pl.DataFrame:
    """Summarize the most frequent and the highest-risk common texts, chosen without outcomes."""
    common = text_summary.filter(
        pl.col("patients") >= MIN_PATIENTS_PER_QUOTED_TEXT, pl.col("text") != ""
    )
    ranked = [
        common.sort(key, "text", descending=True)[:_QUOTED_TEXT_COUNT] for key in ("cases", "risk")
    ]
    quoted = pl.concat(ranked).unique("text").sort("risk", "text", descending=True)["text"]
    index_by_text = {text: index for index, text in enumerate(quoted)}
    case_groups = np.array([index_by_text.get(text, len(index_by_text)) for text in texts])
    group_counts = GroupCounts(metrics.sample, case_groups, len(index_by_text) + 1)
    return pl.DataFrame(
        [
            {"text": text, **summarize_group(metrics, group_counts, case_groups, group_index)}
            for text, group_index in index_by_text.items()
        ]
    )
