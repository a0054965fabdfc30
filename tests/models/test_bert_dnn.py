"""Tests of BERT-DNN, frozen and fine-tuned, and of text embeddings as tabular columns."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from torch import nn

from periop.core import serialization
from periop.core.discrimination import compute_auroc
from periop.core.parameters import EncoderSettings, TextNetworkSettings, load_parameters
from periop.explanation.attribution import compute_attribution
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.features.text.embeddings import EMPTY_EMBEDDING_CACHE, EmbeddingCache
from periop.features.text.encoder import TextEncoder
from periop.models.base import FitResult, TrainingData
from periop.models.neural.bert_dnn import BertDnnHeadNetwork, BertDnnModel
from periop.models.neural.dnn import DnnModel
from periop.models.neural.prime_moe import PrimeMoeModel
from periop.models.risk_model import RiskModel
from periop.preprocessing.preprocessor import Preprocessor
from periop.schema.variables import Variable
from periop.training.cross_validation import FittedFold, FittedFolds, fit_model
from periop.training.fold_preparation import PreparedFold
from periop.training.splits import Fold
from periop.training.text_diagnostics import compute_text_diagnostics
from tests.models.cohort_factories import requires_gpu

TRAIN_INDICES, TEST_INDICES = np.arange(240), np.arange(240, 320)
VARIABLE_KINDS = {"age": "measurement", "diagnosis_text": "text", "procedure_text": "text"}
PREDICTORS = Predictors(
    prediction_time="before_surgery",
    step_minutes=5,
    variables={
        name: Variable(label=name, kind=k, known="before") for name, k in VARIABLE_KINDS.items()
    },
    left_out={},
)


@pytest.fixture(scope="module")
def text_dataset(tiny_encoder):
    """Return features and an outcome that depends only on the diagnosis text."""
    rng = np.random.default_rng(0)
    diagnosis = rng.choice(["sepsis", "hernia", "cyst of the jaw"], 320)
    outcome = (rng.random(320) < np.where(diagnosis == "sepsis", 0.8, 0.03)).astype(np.int8)
    procedure = rng.choice(np.array(["repair", "drainage", None]), 320).tolist()
    string_columns = pl.DataFrame({"diagnosis_text": diagnosis, "procedure_text": procedure})
    settings = EncoderSettings(
        encoder=str(tiny_encoder), pooling="pooler", cleaning="keep", max_tokens=32
    )
    embeddings = EmbeddingCache.from_texts(
        TextEncoder.from_pretrained(settings), diagnosis.tolist(), "cpu"
    )
    age = rng.normal(60, 10, (320, 1)).astype(np.float32)
    summaries = np.empty((320, 0, 0), np.float32)
    return Features(age, string_columns, None, summaries, embeddings, np.arange(320)), outcome


def train_risk_model(
    text_dataset, model_name="bert_dnn", text="none", device="cpu", **text_overrides
):
    features, outcome = text_dataset
    networks = {"max_epochs": 8, "batch_size": 32, "learning_rate": 0.01, "variable_dropout": 0.05}
    parameters = load_parameters(
        networks=networks, preprocessing={"text": text}, text=text_overrides
    )
    preprocessor = Preprocessor.fit(features, TRAIN_INDICES, PREDICTORS, parameters.preprocessing)
    settings = TextNetworkSettings(**dict(parameters.networks), text=parameters.text)
    inputs = preprocessor.transform_rows(features, TRAIN_INDICES, include_sequences=False)
    settings = parameters.tabular if model_name == "logistic" else settings
    training_data = TrainingData(
        inputs, outcome[TRAIN_INDICES], TRAIN_INDICES % 2, settings, 1, device
    )
    fit = fit_model(model_name, training_data)
    return RiskModel(preprocessor, fit.model, fit.calibration).attach_encoder(
        features.embeddings.encoder
    )


def compute_max_weight_change(encoder, weights):
    return max(np.abs(encoder.weights[name] - value).max() for name, value in weights.items())


def test_encoder_weights_change_only_with_fine_tuning(text_dataset):
    pretrained = text_dataset[0].embeddings.encoder
    initial_weights = {name: value.copy() for name, value in pretrained.weights.items()}
    frozen = train_risk_model(text_dataset)
    tuned = train_risk_model(text_dataset, fine_tune=True, learning_rate=1e-5)
    assert frozen.model.fine_tuned_encoders == ()
    assert compute_max_weight_change(frozen.encoder, initial_weights) == 0
    assert tuned.encoder is None  # the bundle does not need the pretrained weights
    assert len(tuned.model.fine_tuned_encoders) == 2
    for encoder in tuned.model.fine_tuned_encoders:
        # Each Adam step changes a weight by about the learning rate, for at most 32 steps.
        assert 1e-5 < compute_max_weight_change(encoder, initial_weights) < 1e-3


@pytest.mark.parametrize(
    "options", [{}, {"fine_tune": True}, {"model_name": "logistic", "text": "embeddings"}], ids=str
)
def test_reloaded_text_model_is_batch_invariant(text_dataset, tmp_path, options):
    features, outcome = text_dataset
    model, test_features = (
        train_risk_model(text_dataset, **options),
        features.take_rows(TEST_INDICES),
    )
    risk = model.predict_risk(test_features)
    assert compute_auroc(outcome[TEST_INDICES], risk) > 0.7
    serialization.save_record(model, tmp_path)
    assert not any(b"cyst" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    loaded = serialization.load_record(RiskModel, tmp_path)
    uncached = replace(test_features, embeddings=EMPTY_EMBEDDING_CACHE)
    reversed_indices = np.arange(len(TEST_INDICES))[::-1]
    np.testing.assert_allclose(
        loaded.predict_risk(uncached.take_rows(reversed_indices)), risk[::-1], atol=1e-5
    )
    single_risks = [loaded.predict_risk(uncached.take_rows(np.array([row])))[0] for row in range(4)]
    np.testing.assert_allclose(single_risks, risk[:4], atol=1e-5)

    inputs = loaded.transform_features(uncached.take_rows(np.arange(8)))
    attribution = compute_attribution(loaded.model, inputs, 0.002)
    names, values = attribution.aggregate_by_variable(inputs)
    total = attribution.baseline + values.sum(axis=1)
    np.testing.assert_allclose(total, loaded.model.predict(inputs), atol=0.02)
    assert names[np.abs(values).mean(axis=0).argmax()] != "age"


def test_stored_fine_tuned_networks_reproduce_oof_logits(text_dataset):
    features, outcome = text_dataset
    parameters = load_parameters(
        networks={"max_epochs": 2}, text={"fine_tune": True, "learning_rate": 0.01}
    )
    preprocessor = Preprocessor.fit(features, TRAIN_INDICES, PREDICTORS, parameters.preprocessing)
    settings = TextNetworkSettings(**dict(parameters.networks), text=parameters.text)
    inputs = preprocessor.transform(features.take_rows(TRAIN_INDICES))
    model, oof_logits = BertDnnModel.fit(
        TrainingData(inputs, outcome[TRAIN_INDICES], TRAIN_INDICES % 2, settings, 1)
    )
    scores = [
        head.predict(head_inputs)[fold_index::2]
        for fold_index, (head, head_inputs) in enumerate(model.iterate_head_inputs(inputs))
    ]
    np.testing.assert_allclose(np.concatenate(scores), oof_logits, atol=1e-4)


def test_dnn_ignores_text_and_stores_no_encoder(text_dataset):
    features, model = text_dataset[0], train_risk_model(text_dataset, "dnn", text="words")
    permuted = replace(features, string_columns=features.string_columns.reverse())
    np.testing.assert_array_equal(model.predict_risk(permuted), model.predict_risk(features))
    assert model.encoder is None


def test_embeddings_are_centred_on_training_rows_and_used_by_prime_moe(text_dataset):
    features, parameters = text_dataset[0], load_parameters(preprocessing={"text": "embeddings"})
    preprocessor = Preprocessor.fit(features, TRAIN_INDICES, PREDICTORS, parameters.preprocessing)
    tabular = preprocessor.transform(features).tabular
    assert np.abs(tabular[TRAIN_INDICES].mean(axis=0)).max() < 1e-4
    assert np.abs(tabular[TEST_INDICES, 1:].mean(axis=0)).max() > 1e-4
    config = PrimeMoeModel.build_config(preprocessor.feature_schema, parameters.networks)
    assert config["table_width"] >= 1 + 2 * 8


def test_text_diagnostics_use_test_rows_and_suppress_rare_texts(text_dataset):
    features, outcome = text_dataset
    model, test_indices = train_risk_model(text_dataset), np.arange(100, 320)
    fold = Fold(1, 0, np.arange(100), test_indices, np.arange(100) % 2)
    fit = FitResult(model.model, model.calibration, np.empty(0), 0, np.empty(0), np.empty(0))
    fitted_fold = FittedFold(
        PreparedFold(fold, model.preprocessor, outcome[:100]), {"bert_dnn": fit}
    )
    # A text of a single patient is rare, however many cases that patient has.
    cases = features.string_columns.with_row_index().with_columns(
        outcome=outcome,
        patient_id=pl.when(pl.col("diagnosis_text") != "cyst of the jaw")
        .then("index")
        .otherwise(0),
    )
    diagnostics = compute_text_diagnostics(
        FittedFolds((fitted_fold,)), features, cases, load_parameters().tabular, 20, 1
    )
    by_text = cases[test_indices].group_by("diagnosis_text", pl.col("procedure_text").fill_null(""))
    shared = by_text.agg(pl.len(), pl.col("patient_id").n_unique()).filter(
        pl.col("patient_id") >= 5
    )
    assert diagnostics.tsne_points["cases"].sum() == shared["len"].sum() < len(test_indices)
    assert not diagnostics.frequent_texts["text"].str.contains("cyst").any()
    first_row = diagnostics.frequent_texts.row(0, named=True)
    diagnosis, _, procedure = first_row["text"].partition("; ")
    matching_cases = cases[test_indices].filter(
        pl.col("procedure_text").fill_null("") == procedure, diagnosis_text=diagnosis
    )
    assert diagnosis == "sepsis"
    assert (first_row["cases"], first_row["deaths"]) == (
        len(matching_cases),
        matching_cases["outcome"].sum(),
    )


def test_layer_sizes_match_the_paper():
    def get_input_sizes(network):
        return [layer.in_features for layer in network.modules() if isinstance(layer, nn.Linear)]

    dnn = DnnModel.build_network({"table_width": 9, "hidden_size": 5, "dropout": 0})
    assert get_input_sizes(dnn) == [9, 5, 5, 5]
    assert get_input_sizes(BertDnnHeadNetwork(9 + 768, 768, 5)) == [768, 5, 9 + 5, 5, 5]


@requires_gpu
def test_gpu_embeddings_match_cpu(text_dataset):
    encoder = text_dataset[0].embeddings.encoder
    texts = ["sepsis", "", "hernia repair", "cyst of the jaw"]
    np.testing.assert_allclose(
        encoder.embed_texts(texts, "cuda"), encoder.embed_texts(texts), atol=1e-4
    )


@requires_gpu
@pytest.mark.parametrize("fine_tune", [False, True])
def test_gpu_text_training_is_deterministic_and_scores_on_cpu(text_dataset, fine_tune):
    features, outcome = text_dataset
    models = [train_risk_model(text_dataset, device="cuda", fine_tune=fine_tune) for _ in range(2)]
    first, second = (model.predict_risk(features.take_rows(TEST_INDICES)) for model in models)
    assert compute_auroc(outcome[TEST_INDICES], first) > 0.7
    np.testing.assert_array_equal(first, second)
