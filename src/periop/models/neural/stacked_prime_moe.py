"""The forward pass of all of a bundle's PRIME-MoE networks at once, for prediction.

For one case, the cost of a layer is its call and not its arithmetic. Five networks of four experts
make twenty LSTM calls, which become one recurrence here. Tensors are members × features × rows.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from periop.models.neural.base import FoldEnsemble, pool_hidden_states

# Beyond any of these, arithmetic dominates, and PyTorch's own LSTM kernel is faster.
MAX_STACKED_EXPERT_SIZE = 32
_MAX_BIN_COUNT = 120
_MAX_BATCH_BIN_COUNT = 1024


class _StackedLinear:
    """The affine maps with `weights` and `biases`, each applied to its own slice of the input."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        self._weights, self._biases = torch.stack([*weights]), torch.stack([*biases])[:, :, None]

    @classmethod
    def from_layers(cls, layers: Sequence[nn.Linear]) -> "_StackedLinear":
        """Stack `layers`, which have equal shapes."""
        biases = [torch.zeros(x.out_features) if x.bias is None else x.bias for x in layers]
        return cls([layer.weight for layer in layers], biases)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Apply the maps to `inputs`. A matrix is the input of every map."""
        return torch.baddbmm(self._biases, self._weights, inputs.expand(len(self._weights), -1, -1))


class _StackedMlp:
    """The `blocks`, each an `MlpBlock` without its dropout."""

    def __init__(self, blocks: Sequence[Any]) -> None:
        self._hidden = _StackedLinear.from_layers([block[0] for block in blocks])
        self._output = _StackedLinear.from_layers([block[-1] for block in blocks])

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._output(self._hidden(inputs).tanh_())


class StackedPrimeMoe(nn.Module):
    """Equals `ensemble`, whose members are `PrimeMoeNetwork`s in evaluation mode."""

    def __init__(self, ensemble: FoldEnsemble) -> None:
        super().__init__()
        members: list[Any] = list(ensemble.members)
        self._ensemble = ensemble
        self._first, self._member_count = members[0], len(members)
        self._embeddings = self._router = self._additive_terms = None
        if self._first.bin_embedding:
            self._embeddings = (
                _StackedLinear.from_layers([member.bin_embedding for member in members]),
                _StackedLinear.from_layers([member.context_embedding for member in members]),
            )
        lstms = [[expert.lstm for expert in member.experts] for member in members]
        self._input_gates = _StackedLinear(
            [torch.cat([lstm.weight_ih_l0 for lstm in row]) for row in lstms],
            [torch.cat([lstm.bias_ih_l0 + lstm.bias_hh_l0 for lstm in row]) for row in lstms],
        )
        self._recurrent_weights = torch.stack([lstm.weight_hh_l0 for row in lstms for lstm in row])
        self._projection = _StackedLinear.from_layers(
            [expert.projection for member in members for expert in member.experts]
        )
        if self._first.router:
            self._router = _StackedMlp([member.router for member in members])
        self._static = _StackedMlp([member.static for member in members])
        self._head = _StackedMlp([member.head for member in members])
        if self._first.additive_branch:  # whose mean is linear in a basis that all members share
            terms = [member.additive_branch.compute_linear_terms() for member in members]
            coefficients, intercepts = (torch.stack(parts) for parts in zip(*terms, strict=True))
            intercepts += torch.cat([member.head[-1].bias for member in members])
            self._additive_terms = coefficients.mean(0), intercepts.mean()

    def forward(
        self, tabular: Tensor, sequences: Tensor, lengths: Tensor, row_cases: Tensor | None = None
    ) -> Tensor:
        """Return the log odds for a batch's `tabular`, `sequences`, `lengths` and `row_cases`."""
        bin_count, case_count, _ = sequences.shape
        if bin_count > _MAX_BIN_COUNT or bin_count * case_count > _MAX_BATCH_BIN_COUNT:
            return self._ensemble(tabular, sequences, lengths, row_cases)
        first, row_count = self._first, len(tabular)
        context = tabular[:, : first.context_width].T
        case_context = context if row_cases is None else context[:, find_last_rows(row_cases)]
        states = self._compute_states(case_context, sequences)
        pooled = pool_hidden_states(states, lengths, first.pooling, row_cases, first.peak_sharpness)
        expert_count = len(self._recurrent_weights)  # of all members
        pooled = pooled.unflatten(2, (expert_count, -1)).permute(2, 1, 3, 0).flatten(1, 2)
        outputs = self._projection(pooled).unflatten(0, (self._member_count, -1))
        if self._router is None:
            mixture = outputs.mean(1)
        else:
            mixture = (self._router(context).softmax(1)[:, :, None] * outputs).sum(1)
        head_inputs = torch.cat([mixture, self._static(context)], 1)
        log_odds = self._head(head_inputs).view(-1, row_count).mean(0)
        if self._additive_terms is None:
            return log_odds
        coefficients, intercept = self._additive_terms
        return (
            log_odds + first.additive_branch.expand_basis(tabular) @ coefficients + intercept
        ) / 2

    def _compute_states(self, context: Tensor, sequences: Tensor) -> Tensor:
        """Return the hidden states, as bins × cases × the units of all members' experts."""
        bin_count, case_count, _ = sequences.shape
        inputs = sequences.flatten(0, 1).T
        if self._embeddings:
            embed_bins, embed_context = self._embeddings
            inputs = embed_bins(inputs).unflatten(2, (bin_count, case_count))
            inputs = gelu(inputs + embed_context(context)[:, :, None]).flatten(2)
        weights = self._recurrent_weights
        expert_count, gate_size, hidden_size = weights.shape
        input_gates = self._input_gates(inputs).view(expert_count, gate_size, bin_count, case_count)
        states = torch.empty(bin_count, expert_count, hidden_size, case_count)
        hidden, cell = torch.zeros(2, *states.shape[1:])
        gates = torch.empty(expert_count, gate_size, case_count)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        for bin_gates, state in zip(input_gates.unbind(2), states, strict=True):
            torch.baddbmm(bin_gates, weights, hidden, out=gates)
            update = candidate.contiguous().tanh()
            gates.sigmoid_()
            cell.mul_(forget_gate).addcmul_(input_gate, update)
            hidden = torch.mul(output_gate, cell.tanh(), out=state)
        return states.flatten(1, 2).transpose(1, 2)


def find_last_rows(row_cases: Tensor) -> Tensor:
    """Return the index in the sorted `row_cases` of each case's last row, of its whole sequence."""
    return row_cases.bincount().cumsum(0) - 1
