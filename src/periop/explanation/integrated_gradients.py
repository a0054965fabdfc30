"""Batched integrated gradients through Captum, with the training mean as the baseline."""

from copy import deepcopy

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor, nn

from periop.features.sequences import select_bin_indices
from periop.models.devices import configure_malloc_thresholds, use_deterministic_cudnn
from periop.models.neural.base import NetworkModel
from periop.models.neural.batching import build_inference_batches
from periop.preprocessing.preprocessor import ModelInputs

# Gauss-Legendre points. The networks are smooth, so few cases need more than the first.
_QUADRATURE_POINT_COUNTS = (5, 8, 16, 32, 64, 128, 256)
_MAX_BINS_PER_BATCH = {"cpu": 2**12, "cuda": 2**17}


def compute_integrated_gradients(
    model: NetworkModel, inputs: ModelInputs, tolerance: float, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Attribute the log odds of `model` to `inputs`, computing on `device`.

    Each case gets more quadrature points, up to 256, until its completeness error is within
    `tolerance`.

    Returns:
        The baseline's log odds, the tabular attributions, and the sequence attributions or None.
    """
    configure_malloc_thresholds()
    loader = model.create_loader(inputs, model.config, device)
    network = model.network if device == "cpu" else _copy_to_gpu(model.network)
    baseline, tabular = np.empty(len(inputs)), np.zeros(inputs.tabular.shape)
    sequences = None if loader.sequences is None else np.zeros(loader.sequences.shape)
    change = np.empty(len(inputs))
    for row_indices in build_inference_batches(loader.lengths):
        batch = loader.get_batch(row_indices)
        baseline_batch = [
            torch.zeros_like(tensor) if tensor.is_floating_point() else tensor for tensor in batch
        ]
        with torch.no_grad(), use_deterministic_cudnn():
            baseline[row_indices] = network(*baseline_batch).cpu().numpy()
            change[row_indices] = network(*batch).cpu().numpy() - baseline[row_indices]

    pending_indices = np.arange(len(inputs))
    for point_count in _QUADRATURE_POINT_COUNTS:
        attribution_sums = np.empty(len(pending_indices))
        for batch_indices in build_inference_batches(
            loader.lengths[pending_indices], _MAX_BINS_PER_BATCH[device] // point_count
        ):
            row_indices = pending_indices[batch_indices]
            parts = _attribute_batch(network, loader.get_batch(row_indices), point_count)
            attribution_sums[batch_indices] = sum(
                part.reshape(len(row_indices), -1).sum(axis=1) for part in parts
            )
            tabular[row_indices, : parts[0].shape[1]] = parts[0]
            if sequences is not None and inputs.offsets is not None:
                is_valid_bin = np.arange(parts[1].shape[1]) < loader.lengths[row_indices, None]
                bin_indices = select_bin_indices(inputs.offsets, row_indices)[0]
                sequences[bin_indices] = parts[1][is_valid_bin]
        errors = np.abs(attribution_sums - change[pending_indices])
        pending_indices = pending_indices[errors > tolerance]
    return baseline, tabular, sequences


def _copy_to_gpu(network: nn.Module) -> nn.Module:
    """Copy `network` with its LSTMs in training mode, which cuDNN needs for their gradients.

    They have no dropout, so the output is unchanged.
    """
    copy = deepcopy(network).cuda()
    for layer in copy.modules():
        if isinstance(layer, nn.LSTM):
            layer.train()
    return copy


def _attribute_batch(
    network: nn.Module, batch: tuple[Tensor, ...], point_count: int
) -> list[np.ndarray]:
    if len(batch) == 1:
        parts = IntegratedGradients(network).attribute(batch, n_steps=point_count)
    else:
        tabular, sequences, lengths = batch

        def forward(tabular: Tensor, batch_first_sequences: Tensor, lengths: Tensor) -> Tensor:
            return network(tabular, batch_first_sequences.transpose(0, 1).contiguous(), lengths)

        with use_deterministic_cudnn():
            parts = IntegratedGradients(forward).attribute(
                (tabular, sequences.transpose(0, 1)),
                additional_forward_args=lengths,
                n_steps=point_count,
            )
    return [part.detach().cpu().numpy() for part in parts]
