"""A lossy Bloom filter of fitted rows, from which overlap with another set of rows is estimated.

The filter has one hash function, about half of its bits set, and at most one row per patient. Half
of all other rows therefore match too: a match only doubles the odds that one patient was fitted,
and only the match rate over many rows is informative.
"""

import hashlib
import math
from base64 import b64decode, b64encode
from collections.abc import Sequence

import numpy as np
import polars as pl

from periop.bundle.profiles import compute_case_values
from periop.core.configuration import FrozenModel
from periop.schema.variables import Variable

CASE_ID_COLUMN = "case_id"
_TARGET_UNIQUE_FRACTION = (
    0.998  # columns are added to the key until this fraction of rows is unique
)
_MIN_UNIQUE_FRACTION = 0.5  # with fewer unique rows than this, the key includes the case id
# Another population may coincide with the fitted rows this much more often.
_CHANCE_RATE_MULTIPLIER = 2
_MAX_P_VALUE = 1e-4


class RowSketch(FrozenModel):
    """The stored filter, with the rates that an estimate of overlap needs."""

    columns: tuple[str, ...]  # the variables whose values form a row's key, and perhaps `case_id`
    bits: str  # the filter, in Base64
    coverage: float  # the fraction of the fitted rows that were inserted
    chance_rate: float  # the probability that an unrelated row has the key of an inserted row

    def estimate_overlap(
        self, cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
    ) -> int | None:
        """Estimate how many of `cases`, with their `events`, were fitted rows.

        Returns:
            0 if chance explains the matches. None if `variables` lacks a column of the key, or
            if `cases` are too few for even a complete overlap to be detected.
        """
        from scipy.special import bdtrc  # not needed to score

        if not {*self.columns} <= {*variables, CASE_ID_COLUMN}:
            return None
        names = [name for name in self.columns if name != CASE_ID_COLUMN]
        values = compute_case_values(cases, events, {name: variables[name] for name in names})
        keys = np.unique(_hash_rows(values.with_columns(cases[CASE_ID_COLUMN]), self.columns))
        bits = np.unpackbits(np.frombuffer(b64decode(self.bits), np.uint8))
        fill_fraction, hit_count = bits.mean(), int(bits[keys % len(bits)].sum())
        tolerated_rate = min(
            _CHANCE_RATE_MULTIPLIER * self.chance_rate, (self.chance_rate + self.coverage) / 2
        )
        tolerated_fraction = min(1, tolerated_rate * len(cases) / len(keys))
        null_hit_rate = fill_fraction + (1 - fill_fraction) * tolerated_fraction
        if bdtrc(hit_count - 1, len(keys), null_hit_rate) > _MAX_P_VALUE:
            complete_hit_count = round(
                len(keys) * (fill_fraction + (1 - fill_fraction) * self.coverage)
            )
            is_detectable = bdtrc(complete_hit_count - 1, len(keys), null_hit_rate) <= _MAX_P_VALUE
            return 0 if is_detectable else None
        match_count = (hit_count - fill_fraction * len(keys)) / (1 - fill_fraction)
        excess_count = match_count - self.chance_rate * len(keys)
        return min(len(cases), round(excess_count / max(self.coverage - self.chance_rate, 1e-6)))


def build_row_sketch(
    cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
) -> RowSketch:
    """Sketch the fitted `cases` and `events`, keyed by as few `variables` as distinguish them."""
    values = _select_key_columns(cases, events, variables)
    columns, patient_ids = tuple(values.columns), cases["patient_id"]
    pairs = pl.DataFrame({"key": _hash_rows(values, columns), "patient_id": patient_ids}).unique()
    patient_counts = pairs["key"].value_counts()["count"].to_numpy()
    if (patient_counts == 1).sum() >= _MIN_UNIQUE_FRACTION * len(pairs):
        # Good-Turing: the probability that a new row equals a row that was seen once.
        chance_rate = 2 * ((patient_counts == 2).sum() + 1) / len(pairs)
    else:
        # Another site may use the same ids. The row under one id must then have the same values.
        chance_rate = np.square(patient_counts / len(pairs)).sum()
        columns = (*columns, CASE_ID_COLUMN)
        keys = _hash_rows(values.with_columns(cases[CASE_ID_COLUMN]), columns)
        pairs = pl.DataFrame({"key": keys, "patient_id": patient_ids})
    unique = pairs.filter(pl.col("key").is_unique())
    inserted = unique.group_by("patient_id").agg(pl.min("key"))["key"].to_numpy()
    bits = np.zeros(8 * max(1, round(len(inserted) / math.log(2) / 8)), bool)
    bits[inserted % len(bits)] = True
    return RowSketch(
        columns=columns,
        bits=b64encode(np.packbits(bits).tobytes()).decode(),
        coverage=round(len(inserted) / len(cases), 5),
        chance_rate=round(float(chance_rate) * len(inserted) / len(unique), 5),
    )


def _select_key_columns(
    cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
) -> pl.DataFrame:
    """Take static variables, then series, those with the most distinct values first."""
    selected = pl.DataFrame()
    for is_series in (False, True):
        group = {name: v for name, v in variables.items() if v.series == is_series}
        candidates = compute_case_values(
            cases, events if is_series and group else events.clear(), group
        )
        for column in sorted(candidates, key=lambda column: -column.n_unique()):
            selected = pl.DataFrame([*selected, column])
            if selected.is_unique().sum() >= _TARGET_UNIQUE_FRACTION * len(cases):
                return selected
    return selected


def _hash_rows(table: pl.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return a 64-bit key for each row. Bundles depend on this encoding, so never change it."""
    texts = (
        "\x1f".join(f"{cell + 0:.5g}" if isinstance(cell, float) else cell or "" for cell in row)
        for row in table.select(columns).iter_rows()
    )
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
