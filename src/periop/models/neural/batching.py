"""Batch construction for the neural models."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from periop.features.sequences import SequencePrefixes, select_bin_indices
from periop.preprocessing.preprocessor import ModelInputs

# Sorting by length within buckets of this many batches needs little padding, yet still changes the
# batches every epoch. That matters because sequence length is correlated with the outcome.
_BATCHES_PER_BUCKET = 40
_INFERENCE_BATCH_BIN_COUNT = 8192


class BatchLoader:
    """Keeps `ModelInputs` on a device and gathers batches of cases from them.

    A case has one row, unless it has a row for each of several prefixes of its sequence.
    """

    def __init__(
        self, inputs: ModelInputs, table_width: int, uses_sequences: bool, device: str
    ) -> None:
        self.device, self.feature_schema = device, inputs.feature_schema
        self.tabular = torch.from_numpy(inputs.tabular[:, :table_width]).to(device)
        self.lengths = np.ones(len(inputs), np.int64)
        self.sequences = None
        self.prefixes: SequencePrefixes | None = inputs.prefixes if uses_sequences else None
        self.row_offsets = np.arange(len(inputs) + 1)  # each case's first row
        if self.prefixes:
            case_indices = self.prefixes.sequence_indices
            self.row_offsets = np.searchsorted(case_indices, np.arange(case_indices[-1] + 2))
        columns = [inputs.feature_schema.tabular_variables[:table_width]]
        if uses_sequences:
            assert inputs.sequences is not None
            assert inputs.offsets is not None
            self.sequences = torch.from_numpy(inputs.sequences).to(device)
            self.start_offsets, self.lengths = inputs.offsets[:-1], np.diff(inputs.offsets)
            columns.append(inputs.feature_schema.sequence_variables)
        self._column_variables = columns

    def get_row_indices(self, case_indices: np.ndarray) -> np.ndarray:
        """Return the rows of the cases at `case_indices`, in the order of their batch."""
        return select_bin_indices(self.row_offsets, case_indices)[0]

    def get_batch(self, case_indices: np.ndarray) -> tuple[Tensor, ...]:
        """Return the batch of the cases at `case_indices`.

        Returns:
            The tabular columns of each row. If sequences are used, also the padded sequences
            (bins × cases × columns) and each row's length. With `prefixes`, also each row's case.
        """
        row_indices, row_offsets = select_bin_indices(self.row_offsets, case_indices)
        tabular = self.tabular.index_select(0, self._to_device_tensor(row_indices))
        if self.sequences is None:
            return (tabular,)
        # Padding repeats the last bin. It follows the last state that is used, so has no effect.
        lengths = self.lengths[case_indices]
        time_indices = np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
        bin_indices = self.start_offsets[case_indices] + time_indices
        sequences = self.sequences.index_select(0, self._to_device_tensor(bin_indices.ravel()))
        row_arrays = [lengths]
        if self.prefixes:
            row_cases = np.arange(len(case_indices)).repeat(np.diff(row_offsets))
            row_arrays = [self.prefixes.bin_counts[row_indices], row_cases]
        sequences = sequences.view(*bin_indices.shape, -1)
        return tabular, sequences, *map(self._to_device_tensor, row_arrays)

    def apply_variable_dropout(
        self, batch: tuple[Tensor, ...], probability: float, generator: torch.Generator
    ) -> tuple[Tensor, ...]:
        """Drop each variable of each case in `batch` with `probability`, drawn from `generator`.

        All columns of a dropped variable are set to zero, which is their training mean.
        """
        if not probability:
            return batch
        variable_count, variable_indices = self._variable_codes
        case_count = batch[1].shape[1] if self.prefixes else len(batch[0])
        draws = torch.rand(case_count, variable_count, generator=generator, device=self.device)
        keep_mask = (draws >= probability).float()
        masks = [keep_mask.index_select(1, indices) for indices in variable_indices]
        if self.prefixes:
            masks[0] = masks[0][batch[3]]
        masked = [values * mask for values, mask in zip(batch, masks, strict=False)]
        return (*masked, *batch[len(masked) :])

    @cached_property
    def _variable_codes(self) -> tuple[int, tuple[Tensor, ...]]:
        """The number of variables, and the variable of each tabular and each sequence column."""
        names, codes = np.unique(np.concatenate(self._column_variables), return_inverse=True)
        column_counts = [len(columns) for columns in self._column_variables]
        return len(names), self._to_device_tensor(codes).split(column_counts)

    def _to_device_tensor(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices).to(self.device)


def build_training_batches(
    row_indices: np.ndarray, lengths: np.ndarray, batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Partition the rows into batches of similar sequence length, in random order.

    Args:
        row_indices: The rows of one epoch.
        lengths: The sequence length of every row in the loader.
        batch_size: The maximum number of rows in a batch.
        rng: Shuffles the rows and the batches.
    """
    shuffled = rng.permutation(row_indices)
    bucket_count = -(-len(row_indices) // (batch_size * _BATCHES_PER_BUCKET))
    batches = []
    for bucket in np.array_split(shuffled, bucket_count):
        ordered = bucket[np.argsort(lengths[bucket], kind="stable")]
        batches += np.array_split(ordered, -(-len(bucket) // batch_size))
    return [batches[i] for i in rng.permutation(len(batches))]


def build_inference_batches(
    lengths: np.ndarray, max_bin_count: int = _INFERENCE_BATCH_BIN_COUNT
) -> list[np.ndarray]:
    """Batch the indices of `lengths`, longest first, to about `max_bin_count` padded bins each."""
    order = np.argsort(-lengths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        batch_size = max(1, max_bin_count // lengths[order[start]])
        batches.append(order[start : start + batch_size])
        start += batch_size
    return batches
