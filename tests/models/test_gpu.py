from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from periop.core.errors import PeriopError
from periop.explanation.attribution import compute_attribution
from periop.models.devices import resolve_device, translate_gpu_memory_errors
from periop.models.registry import get_model_class
from periop.training.cross_validation import fit_model
from tests.models.cohort_factories import (
    build_cohort_training_data,
    build_train_test_inputs,
    requires_gpu,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NETWORK_NAMES = ["prime_moe", "lstm", "gru_d", "dnn"]
GPU_CONFIGURATIONS = [
    *((name, {"precision": dtype}) for name in NETWORK_NAMES for dtype in ("float32", "bfloat16")),
    ("xgboost", {}),
]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA GPU")
def test_unavailable_cuda_device_raises():
    assert resolve_device("auto") == "cpu"
    with pytest.raises(PeriopError, match="no CUDA GPU"):
        resolve_device("cuda")


def test_out_of_memory_error_is_translated():
    with pytest.raises(PeriopError, match="batch_size"), translate_gpu_memory_errors("Training"):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    with pytest.raises(RuntimeError, match="shapes"), translate_gpu_memory_errors("Training"):
        raise RuntimeError("shapes differ")


@requires_gpu
def test_gpu_out_of_memory_in_training_raises():
    training_data = build_cohort_training_data("lstm", {"lstm.hidden_size": 2048}, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with pytest.raises(PeriopError, match="Training lstm ran out of GPU memory"):
            fit_model("lstm", training_data)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@requires_gpu
@pytest.mark.parametrize(("name", "overrides"), GPU_CONFIGURATIONS, ids=str)
def test_gpu_model_scores_on_cpu_and_attributions_match(name, overrides):
    model, _ = get_model_class(name).fit(build_cohort_training_data(name, overrides, device="cuda"))
    inputs, outcome = build_train_test_inputs()[1]
    assert roc_auc_score(outcome, model.predict(inputs)) > 0.65
    sample = inputs.take_rows(np.arange(4))
    on_cpu, on_gpu = (
        compute_attribution(model, sample, 0.002, device=device) for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(
        on_gpu.aggregate_by_variable(sample)[1], on_cpu.aggregate_by_variable(sample)[1], atol=1e-3
    )


@requires_gpu
@pytest.mark.parametrize(("name", "overrides"), GPU_CONFIGURATIONS, ids=str)
def test_gpu_training_is_deterministic(name, overrides):
    training_data = build_cohort_training_data(name, overrides, device="cuda")
    first, second = (get_model_class(name).fit(training_data)[1] for _ in range(2))
    np.testing.assert_array_equal(first, second)


@requires_gpu
@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_gpu_oof_logits_match_cpu_predictions(name):
    training_data = build_cohort_training_data(name, device="cuda")
    # A single inner fold, so that the model is the one network that produced the logits.
    inner_fold_ids = np.where(training_data.inner_fold_ids == 0, 0, -1)
    training_data = replace(training_data, inner_fold_ids=inner_fold_ids)
    model, oof_logits = get_model_class(name).fit(training_data)
    validation_inputs = training_data.inputs.take_rows(training_data.validation_indices)
    np.testing.assert_allclose(oof_logits, model.predict(validation_inputs), atol=1e-4)


def test_auto_device_trains_small_xgboost_on_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # XGBoost warns if it finds none
    auto, cpu = (
        get_model_class("xgboost").fit(build_cohort_training_data("xgboost", device=device))[1]
        for device in ("auto", "cpu")
    )
    np.testing.assert_array_equal(auto, cpu)
