"""Dropout with its own random generator, so that networks can train in concurrent threads."""

import torch
from torch import Tensor, nn


class SeededDropout(nn.Dropout):
    """Draws its masks from `generator`, or from PyTorch's global generator if that is None."""

    generator: torch.Generator | None = None

    def forward(self, input: Tensor) -> Tensor:
        """In training, zero each element of `input` with probability `p`, and rescale the rest."""
        if not self.training or not self.p:
            return input
        keep_mask = torch.empty_like(input).bernoulli_(1 - self.p, generator=self.generator)
        return input * keep_mask.div_(1 - self.p)
