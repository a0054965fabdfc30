"""The disclosure rule: nothing is shown or stored that under `MIN_PATIENT_COUNT` patients share.

Each function takes `values` and `patient_ids` with one entry per row. A patient with many rows
counts once. Null and NaN values are ignored.
"""

import polars as pl

MIN_PATIENT_COUNT = 5
# Above this fraction, a quartile can be one patient's value regardless of the other values.
_MAX_SINGLE_PATIENT_FRACTION = 0.25
_MIN_TEXT_ID_FRACTION = 0.5
_MIN_NUMERIC_ID_FRACTION = 0.98
_MIN_NUMERIC_ID_COUNT = 30  # fewer integer measurements can all differ by chance


def count_patients(values: pl.Series, patient_ids: pl.Series) -> int:
    """Count the distinct `patient_ids` that have an entry in `values`."""
    return _pair_with_patients(values, patient_ids)["patient_id"].n_unique()


def find_shared_levels(values: pl.Series, patient_ids: pl.Series) -> pl.Series:
    """Return the sorted distinct `values` shared by at least `MIN_PATIENT_COUNT` `patient_ids`."""
    counts = _pair_with_patients(values, patient_ids).group_by("value").len()
    return counts.filter(pl.col("len") >= MIN_PATIENT_COUNT)["value"].sort().rename(values.name)


def can_summarize(values: pl.Series, patient_ids: pl.Series) -> bool:
    """Test whether the mean or the quartiles of `values` may be shown.

    This needs `MIN_PATIENT_COUNT` distinct `patient_ids`, none with over a quarter of the values.
    Non-zero values, if any, need as many patients, since the mean of a rare dose discloses it.
    """
    rows = pl.DataFrame({"value": values.cast(pl.Float64).fill_nan(None), "patient": patient_ids})
    counts = rows.drop_nulls("value").group_by("patient").len()["len"].to_numpy()
    max_count = _MAX_SINGLE_PATIENT_FRACTION * counts.sum()
    if len(counts) < MIN_PATIENT_COUNT or counts.max() > max_count:
        return False
    return not 0 < rows.filter(pl.col("value") != 0)["patient"].n_unique() < MIN_PATIENT_COUNT


def has_rare_level(values: pl.Series, patient_ids: pl.Series) -> bool:
    """Test whether fewer than `MIN_PATIENT_COUNT` `patient_ids` share any one of `values`."""
    return len(find_shared_levels(values, patient_ids)) < values.drop_nulls().n_unique()


def is_id_like(values: pl.Series, patient_ids: pl.Series) -> bool:
    """Test whether `values` identify patients or cases, as a record number or a name does.

    Text is id-like if at least half of the `patient_ids` have a value that no other patient has.
    Numbers are id-like if they are integers and nearly all patients have such a value.
    """
    pairs = _pair_with_patients(values, patient_ids)
    patient_count = pairs["patient_id"].n_unique()
    if patient_count < MIN_PATIENT_COUNT:
        return False
    unique_count = pairs.filter(pl.col("value").is_unique())["patient_id"].n_unique()
    if not values.dtype.is_numeric():
        return unique_count >= max(MIN_PATIENT_COUNT, _MIN_TEXT_ID_FRACTION * patient_count)
    is_integer = (pairs["value"].cast(pl.Float64) % 1 == 0).all()
    min_count = max(_MIN_NUMERIC_ID_COUNT, _MIN_NUMERIC_ID_FRACTION * patient_count)
    return is_integer and unique_count >= min_count


def _pair_with_patients(values: pl.Series, patient_ids: pl.Series) -> pl.DataFrame:
    """Return the distinct pairs of `value` and `patient_id`, without missing values."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
    return pl.DataFrame({"value": values, "patient_id": patient_ids}).drop_nulls("value").unique()
