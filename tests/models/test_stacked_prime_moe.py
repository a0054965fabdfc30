"""The stacked forward pass against the mean of the networks that it is built from."""

import pytest
import torch

from periop.models.neural.base import FoldEnsemble
from periop.models.neural.prime_moe import PrimeMoeNetwork
from periop.models.neural.stacked_prime_moe import StackedPrimeMoe

ALL_PARTS = {"embedding_size": 6, "pooling": True, "curve_penalty": 1, "elapsed_time_column": 8}


@pytest.mark.parametrize("options", [{}, {"gating": False}, ALL_PARTS])
@pytest.mark.parametrize("row_cases", [None, [0, 0, 1, 2, 2]])
def test_stacked_pass_equals_the_mean_of_the_members(options, row_cases):
    torch.manual_seed(0)
    members = [PrimeMoeNetwork(9, 5, 3, 4, 0.5, context_width=7, **options) for _ in range(2)]
    ensemble = FoldEnsemble(members).eval().requires_grad_(False)
    for tensor in ensemble.state_dict().values():  # biases and buffers start at zero
        tensor.normal_(0, 0.3)
    lengths = torch.tensor([2, 11, 1, 4, 7] if row_cases else [11, 1, 7])
    batch = [torch.randn(len(lengths), 9), torch.randn(11, 3, 5), lengths]
    batch += [torch.tensor(row_cases)] if row_cases else []
    torch.testing.assert_close(StackedPrimeMoe(ensemble)(*batch), ensemble(*batch))
