"""The patients of all outcomes of a run, who are assigned to splits together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from periop.core.stratification import draw_stratified_quantiles
from periop.schema.outcome_pooling import RANK_COLUMN


@dataclass(frozen=True)
class PatientPool:
    """The study cases of `pool_cohorts`. The rarest outcome known for a patient decides their part.

    The rarest outcome of all is therefore split exactly as it is in a run of its own.

    Attributes:
        cases: The columns that `make_splits` reads, and `RANK_COLUMN`.
        rarest_outcome: The name of the outcome of rank 0.
    """

    cases: pl.DataFrame
    rarest_outcome: str

    @classmethod
    def from_cases(cls, cases: pl.DataFrame, outcome_name: str) -> Self:
        """Create the pool of a run whose only outcome is `outcome_name`, with the study `cases`."""
        return cls(cases.with_columns(pl.lit(0).alias(RANK_COLUMN)), outcome_name)

    @cached_property
    def rarest_cases(self) -> pl.DataFrame:
        """The study cases of the rarest outcome."""
        return self.cases.filter(pl.col(RANK_COLUMN) == 0)

    def count_events(self, row_mask: np.ndarray) -> int:
        """Count the events of the rarest outcome among the rows in `row_mask`."""
        return int(self.cases["outcome"].to_numpy()[row_mask & (self._ranks == 0)].sum())

    def draw_quantiles(self, seed: list[int], row_mask: np.ndarray) -> np.ndarray:
        """Apply `draw_stratified_quantiles` with `seed` to the rows in `row_mask`, rank by rank.

        Returns:
            The quantile of each row's patient, or NaN for a row outside `row_mask`.
        """
        keys, outcome = self._patient_keys, self.cases["outcome"].to_numpy()
        is_deciding = self._find_deciding_rows(row_mask)
        quantiles = np.full(keys.max() + 1, np.nan)
        for rank in np.unique(self._ranks[is_deciding]):
            rows = is_deciding & (self._ranks == rank)
            rank_seed = [*seed, 0, int(rank)] if rank else seed
            quantiles[keys[rows]] = draw_stratified_quantiles(keys[rows], outcome[rows], rank_seed)
        return np.where(row_mask, quantiles[keys], np.nan)

    def separate_patients(self, is_test: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the training and test rows, which share no patient.

        `is_test` is null for a row in neither set. A patient with rows in both stays in the
        training set if their rarest outcome has a row there, and otherwise in the test set.
        """
        train = is_test.not_().fill_null(False).to_numpy()
        test = is_test.fill_null(False).to_numpy()
        training_keys = self._patient_keys[train & self._find_deciding_rows(train | test)]
        is_training_patient = np.isin(self._patient_keys, training_keys)
        return train & is_training_patient, test & ~is_training_patient

    @cached_property
    def _patient_keys(self) -> np.ndarray:
        return self.cases["patient_id"].rank("dense").to_numpy()

    @cached_property
    def _ranks(self) -> np.ndarray:
        return self.cases[RANK_COLUMN].to_numpy()

    def _find_deciding_rows(self, row_mask: np.ndarray) -> np.ndarray:
        """Return a mask of the rows in `row_mask` that have their patient's lowest rank there."""
        keys, ranks = self._patient_keys, self._ranks
        lowest_ranks = np.full(keys.max() + 1, ranks.max())
        np.minimum.at(lowest_ranks, keys[row_mask], ranks[row_mask])
        return row_mask & (ranks == lowest_ranks[keys])
