"""Fold numbering, which models, training and evaluation share."""

import numpy as np

FINAL_FOLD = 0  # the number of the fold whose models are exported as bundles
TRAIN_ONLY = -1  # the inner fold ID of a row that is never used for validation

MIN_TEST_DEATHS = 100  # in a holdout test set


def get_validation_indices(inner_fold_ids: np.ndarray) -> np.ndarray:
    """Return the rows whose `inner_fold_ids` is not `TRAIN_ONLY`, ordered by inner fold."""
    return np.argsort(inner_fold_ids, kind="stable")[(inner_fold_ids == TRAIN_ONLY).sum() :]
