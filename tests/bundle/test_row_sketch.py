"""The sketch of fitted rows estimates overlap, and says little about any one patient."""

from base64 import b64decode

import numpy as np
import polars as pl
import pytest

from periop.bundle.row_sketch import _hash_rows, build_row_sketch
from periop.schema.variables import Variable

NO_EVENTS = pl.LazyFrame(
    schema={"case_index": pl.UInt32, "variable": pl.Enum([]), "value": pl.Float32}
)
VARIABLE_KINDS = {"age": "measurement", "asa": "ordinal", "sex": "category", "hb": "measurement"}
VARIABLE_KINDS |= {"weight": "measurement"}
HIGH_CARDINALITY_VARIABLES = {
    name: Variable(label=name, kind=kind, known="before") for name, kind in VARIABLE_KINDS.items()
}
MEDIUM_CARDINALITY_VARIABLES = {
    name: HIGH_CARDINALITY_VARIABLES[name] for name in ("age", "asa", "sex", "hb")
}
LOW_CARDINALITY_VARIABLES = {
    name: HIGH_CARDINALITY_VARIABLES[name] for name in ("age", "asa", "sex")
}


def draw_cases(seed, row_count=2000, operations_per_patient=1):
    """Every site numbers its cases from 0."""
    rng, indices = np.random.default_rng(seed), np.arange(row_count)
    return pl.DataFrame(
        {
            "case_index": pl.Series(indices, dtype=pl.UInt32),
            "case_id": indices.astype(str),
            "patient_id": (indices // operations_per_patient).astype(str),
            "age": rng.normal(60, 12, row_count).round(),
            "asa": rng.integers(1, 4, row_count).astype(float),
            "sex": rng.choice(["female", "male"], row_count),
            "hb": rng.normal(13, 1.5, row_count).round(1),
            "weight": rng.normal(75, 15, row_count).round(1),
        }
    )


def estimate_overlap(training_cases, cases, variables):
    sketch = build_row_sketch(training_cases, NO_EVENTS, variables)
    return sketch.estimate_overlap(cases, NO_EVENTS, variables)


@pytest.mark.parametrize(
    "variables",
    [HIGH_CARDINALITY_VARIABLES, MEDIUM_CARDINALITY_VARIABLES, LOW_CARDINALITY_VARIABLES],
)
@pytest.mark.parametrize(("shared_count", "new_count"), [(2000, 0), (150, 0), (800, 1200)])
def test_estimate_is_near_the_true_overlap(variables, shared_count, new_count):
    training = draw_cases(0)
    cases = pl.concat([training[:shared_count], draw_cases(1)[shared_count:][:new_count]])
    if variables is not LOW_CARDINALITY_VARIABLES:
        cases = cases.with_columns(case_id="renamed " + pl.col("case_id"), patient_id=pl.lit("x"))
    actual = estimate_overlap(training, cases.reverse(), variables)
    assert actual == pytest.approx(shared_count, rel=0.2)


@pytest.mark.parametrize(
    "variables",
    [
        HIGH_CARDINALITY_VARIABLES,
        MEDIUM_CARDINALITY_VARIABLES,
        LOW_CARDINALITY_VARIABLES,
        {"sex": HIGH_CARDINALITY_VARIABLES["sex"]},
    ],
)
@pytest.mark.parametrize("row_count", [200, 2000, 10_000])
def test_unrelated_sites_with_equal_ids_do_not_overlap(variables, row_count):
    training = draw_cases(0)
    assert not any(
        estimate_overlap(training, draw_cases(seed, row_count), variables) for seed in (1, 2, 3)
    )


def test_overlap_is_unknown_for_one_case_or_without_a_key_column():
    training = draw_cases(0)
    sketch = build_row_sketch(training, NO_EVENTS, HIGH_CARDINALITY_VARIABLES)
    assert sketch.estimate_overlap(training[:1], NO_EVENTS, HIGH_CARDINALITY_VARIABLES) is None
    assert sketch.estimate_overlap(training, NO_EVENTS, LOW_CARDINALITY_VARIABLES) is None


def test_membership_inference_is_bounded_for_repeat_patients():
    training, others = (draw_cases(seed, 12_000, operations_per_patient=6) for seed in (0, 1))
    sketch = build_row_sketch(training, NO_EVENTS, HIGH_CARDINALITY_VARIABLES)
    bits = np.unpackbits(np.frombuffer(b64decode(sketch.bits), np.uint8))
    member_hits, other_hits = (
        bits[_hash_rows(cases, sketch.columns) % len(bits)].reshape(-1, 6).sum(axis=1)
        for cases in (training, others)
    )
    for hit_count in range(1, 6):
        assert (member_hits >= hit_count).mean() < 2.2 * (other_hits >= hit_count).mean()


def test_key_encoding_is_stable():
    """The expected value is `printf '61.235\\x1f\\x1fmale' | b2sum --length 64`."""
    table = pl.DataFrame({"age": [61.23456], "hb": pl.Series([None], dtype=float), "sex": "male"})
    assert _hash_rows(table, table.columns).tobytes().hex() == "67ac43a1e4f63fe7"
