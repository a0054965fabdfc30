"""Time the training and explanation of PRIME-MoE, at the paper's size, against plain versions.

Run: python -m benchmarks.networks [--device cuda]
"""

import argparse
from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from torch import nn

from benchmarks.timing import time_call
from periop.core.parallel_execution import exhaust_in_threads
from periop.core.parameters import load_parameters
from periop.explanation.integrated_gradients import compute_integrated_gradients
from periop.features.sequences import compute_offsets
from periop.models.devices import configure_malloc_thresholds, has_bfloat16, resolve_device
from periop.models.neural.base import FoldEnsemble
from periop.models.neural.prime_moe import PrimeMoeModel
from periop.models.neural.trainer import Trainer, predict_logits
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs
from tests.tabular_factories import load_paper_parameters

SEQUENCE_WIDTH, STATIC_WIDTH = 143, 111
TRAINING_CASE_COUNT, TEST_CASE_COUNT, EXPLAINED_CASE_COUNT = 6000, 3000, 300
EPOCH_COUNT = 3
CAPTUM_DEFAULT_POINT_COUNT = 50
SETTINGS = load_paper_parameters("prime_moe_paper").networks


def generate_inputs(case_count, seed=0):
    """Return the inputs and outcome of `case_count` cases, with INSPIRE's sequence lengths.

    The risk rises with the length, one static input and the level of eight series.
    """
    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.lognormal(np.log(21), 0.75, case_count)).clip(3, 288).astype(int)
    tabular = rng.standard_normal((case_count, STATIC_WIDTH), np.float32)
    sequences = rng.standard_normal((lengths.sum(), SEQUENCE_WIDTH), np.float32)
    level = rng.standard_normal(case_count, np.float32)
    sequences[:, :8] += level.repeat(lengths)[:, None]
    outcome = rng.random(case_count) < expit(tabular[:, 0] + 1.5 * level + np.log(lengths / 21) - 3)
    names = [f"series{index}" for index in range(SEQUENCE_WIDTH // 2)]
    feature_schema = FeatureSchema(("static",) * STATIC_WIDTH, (), (), (*names, *names, "time"))
    missing_mask = np.zeros(tabular.shape, bool)
    inputs = ModelInputs(feature_schema, tabular, missing_mask, sequences, compute_offsets(lengths))
    return inputs, outcome.astype(np.int8)


def run_trainer_epoch(trainer):
    """Run all steps of one epoch of `trainer`."""
    exhaust_in_threads([trainer.iterate_steps()])


def build_plain_trainer(network, loader, outcome, row_indices):
    """Return a function that trains `network` for an epoch: four `nn.LSTM`s on random batches."""
    parameters = network.to(loader.device).parameters()
    optimizer = torch.optim.Adam(parameters, SETTINGS.learning_rate, weight_decay=1e-3)
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(1 / outcome.mean() - 1))
    target = torch.tensor(outcome, dtype=torch.float32, device=loader.device)
    rng, batch_count = np.random.default_rng(0), len(row_indices) // SETTINGS.batch_size

    def run_epoch():
        for batch_indices in np.array_split(rng.permutation(row_indices), batch_count):
            tabular, sequences, lengths = loader.get_batch(batch_indices)
            outputs = torch.stack([expert(sequences, lengths) for expert in network.experts], 1)
            mixture = (network.compute_routing_weights(tabular)[:, :, None] * outputs).sum(1)
            logits = network.head(torch.cat([mixture, network.static(tabular)], 1))[:, 0]
            optimizer.zero_grad()
            criterion(logits, target[batch_indices]).backward()
            optimizer.step()

    return run_epoch


def measure_matmul_limit(bins_per_case, dtype, device):
    """Return the cases per second if the experts' passes ran at the speed of one large matmul."""
    square = torch.randn(2048, 2048, device=device).to(dtype)
    # On a CPU, either of PyTorch's two backends can be twice as fast as the other.
    matrices = [square, square.to_mkldnn()] if device == "cpu" else [square]
    seconds = min(
        time_call(nn.functional.linear, matrix, matrix, device=device).wall_seconds
        for matrix in matrices * 6
    )
    size, expert_count = SETTINGS.prime_moe.expert_size, SETTINGS.prime_moe.experts
    multiplications_per_bin = expert_count * 4 * size * (SEQUENCE_WIDTH + size)
    return 2048**3 / seconds / (3 * bins_per_case * multiplications_per_bin)  # forward and backward


def compare_training(device):
    """Print each trainer's speed on `device`. Return the last model, and inputs to explain."""
    inputs, outcome = generate_inputs(TRAINING_CASE_COUNT + TEST_CASE_COUNT)
    train_indices, test_indices = np.split(np.arange(len(inputs)), [TRAINING_CASE_COUNT])
    config = PrimeMoeModel.build_config(inputs.feature_schema, SETTINGS)
    loader = PrimeMoeModel.create_loader(inputs, config, device)
    variants = ("plain", "plain, reusing memory", "float32", *["bfloat16"] * has_bfloat16(device))
    plain_rate = None
    for variant in variants:
        torch.manual_seed(0)
        network = PrimeMoeModel.build_network(config)
        if variant != "plain":  # this cannot be undone, so the plain variant runs first
            configure_malloc_thresholds()
        if variant.startswith("plain"):
            run_epoch = build_plain_trainer(network, loader, outcome, train_indices)
        else:
            settings = SETTINGS.copy_with_overrides({"precision": variant})
            rng = np.random.default_rng(0)
            run_epoch = partial(
                run_trainer_epoch, Trainer(network, loader, outcome, train_indices, settings, rng)
            )
        seconds = min(time_call(run_epoch, device=device).wall_seconds for _ in range(EPOCH_COUNT))
        rate = len(train_indices) / seconds
        plain_rate = plain_rate or rate
        dtype = torch.bfloat16 if variant == "bfloat16" else torch.float32
        limit = measure_matmul_limit(loader.lengths[train_indices].mean(), dtype, device)
        logits = predict_logits(network.eval(), loader, test_indices)
        auroc = roc_auc_score(outcome[test_indices], logits)
        print(
            f"{variant:22}{rate:7,.0f} cases/s  {rate / plain_rate:4.1f} times plain  "
            f"{rate / limit:4.0%} of the multiply limit  AUROC {auroc:.3f}",
            flush=True,
        )
    state = FoldEnsemble([network]).state_dict()
    weights = {name: tensor.cpu().numpy() for name, tensor in state.items()}
    model = PrimeMoeModel(config, 1, weights, EPOCH_COUNT)
    return model, inputs.take_rows(test_indices[:EXPLAINED_CASE_COUNT])


def explain_with_captum(model, inputs, point_count):
    """Explain each case of `inputs` separately, and return the largest completeness error."""

    def compute_logits(tabular, sequences, lengths):
        return model.network(tabular, sequences.transpose(0, 1), lengths)

    loader, errors = model.create_loader(inputs, model.config), []
    explainer = IntegratedGradients(compute_logits)
    for index in range(len(inputs)):
        tabular, sequences, lengths = loader.get_batch(np.array([index]))
        _, error = explainer.attribute(
            (tabular, sequences.transpose(0, 1)),
            additional_forward_args=lengths,
            n_steps=point_count,
            return_convergence_delta=True,
        )
        errors.append(error.abs().item())
    return max(errors)


def compare_explanations(model, inputs, device):
    """Print the time and error of explaining `model` on `inputs`, on `device` and with Captum."""
    tolerance = load_parameters().explanations.tolerance
    (baseline, tabular, sequences), seconds, _ = time_call(
        compute_integrated_gradients, model, inputs, tolerance, device, device=device
    )
    total = baseline + tabular.sum(1) + np.add.reduceat(sequences.sum(1), inputs.offsets[:-1])
    error = np.abs(total - model.predict(inputs)).max()
    print(f"Integrated gradients, {len(inputs)} cases: {seconds:.1f} s, largest error {error:.4f}")
    for point_count in (4, 6, 8, 12, 16, 24, 32):  # find the fewest that meet the tolerance
        tuned = time_call(explain_with_captum, model, inputs, point_count)
        if tuned.value <= tolerance:
            break
    default = time_call(explain_with_captum, model, inputs, CAPTUM_DEFAULT_POINT_COUNT)
    for count, result in ((point_count, tuned), (CAPTUM_DEFAULT_POINT_COUNT, default)):
        print(
            f"  Captum by case, {count} points: "
            f"{result.wall_seconds / seconds:.1f} times as long, error {result.value:.4f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = resolve_device(parser.parse_args().device)
    compare_explanations(*compare_training(device), device)


if __name__ == "__main__":
    main()
