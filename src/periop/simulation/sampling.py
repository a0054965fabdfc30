"""Bernoulli draws. Each consumes exactly `size` uniform numbers, whatever the probability."""

import numpy as np
import polars as pl


def draw_bernoulli(
    rng: np.random.Generator, size: int, probability: float | np.ndarray
) -> np.ndarray:
    """Draw `size` booleans from `rng`, each true with `probability`."""
    return rng.random(size) < probability


def draw_bernoulli_expression(
    rng: np.random.Generator, size: int, probability: float | pl.Expr
) -> pl.Expr:
    """Draw from `rng` now, and compare with `probability` when a frame of `size` rows is given."""
    return pl.lit(rng.random(size)) < probability
