"""The outer folds of leave-one-group-out cross-validation."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.privacy import MIN_PATIENT_COUNT
from periop.features.grouping import RARE_GROUP, assign_groups


@dataclass(frozen=True)
class GroupFold:
    """The rows of one held-out `group`, and those of the patients who have no row in it."""

    number: int
    group: str
    train_mask: np.ndarray
    test_mask: np.ndarray


def build_group_folds(
    pooled_cases: pl.DataFrame, row_indices: np.ndarray, group_by: str, site_name: str
) -> tuple[list[GroupFold], list[str]]:
    """Hold out each group in turn, so that every case is tested once.

    Args:
        pooled_cases: The study cases of all the run's outcomes, to which the masks apply.
        row_indices: The rows of this outcome. A group that has none gets no fold.
        group_by: The name of the grouping variable.
        site_name: For error messages.

    Returns:
        The folds, and sentences for the report on merged levels and shared patients.
    """
    groups = assign_groups(pooled_cases, group_by, site_name)
    patient_keys = pooled_cases["patient_id"].rank("dense").to_numpy()
    folds, is_shared = [], np.zeros(len(groups), bool)
    for index, group in enumerate(groups.unique().sort()):
        test_mask = (groups == group).to_numpy()
        if test_mask[row_indices].any():
            train_mask = ~np.isin(patient_keys, patient_keys[test_mask])
            folds.append(GroupFold(index + 1, group, train_mask, test_mask))
            is_shared |= ~train_mask & ~test_mask
    if len(folds) < 2:
        raise PeriopError(
            f"split.group_by: an outcome at {site_name} is known in only one group of "
            f"'{group_by}'. Remove that outcome from cohort.outcome, or use another design."
        )
    notes = []
    if folds[-1].group == RARE_GROUP:
        notes.append(
            f"Levels of fewer than {MIN_PATIENT_COUNT} patients form one group, “{RARE_GROUP}”."
        )
    if shared_count := len(np.unique(patient_keys[row_indices][is_shared[row_indices]])):
        notes.append(
            f"{shared_count:,} {'patients have' if shared_count > 1 else 'patient has'} "
            "operations in several groups. While a group is held out, its patients’ other "
            "operations are excluded from training."
        )
    return folds, notes
