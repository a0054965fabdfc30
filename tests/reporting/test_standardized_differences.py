import numpy as np
import polars as pl
import pytest
from statsmodels.stats.meta_analysis import effectsize_smd

from periop.reporting.characteristics import build_characteristics_rows
from periop.reporting.suppression import SUPPRESSED_CELL, SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.variables import Variable

VARIABLES = {
    "age": Variable(label="Age", kind="measurement", known="before"),
    "smoker": Variable(label="Smoker", kind="flag", known="before"),
    "ward": Variable(label="Ward", kind="category", known="before", categories=tuple("abc")),
}


def build_rows(groups, min_count=0):
    columns = dict(zip(("First", "Second"), groups, strict=True))
    suppression = SmallCellSuppression(min_count)
    rows = build_characteristics_rows(
        columns, [], VARIABLES, suppression, Terminology(), [("First", "Second")]
    )
    return {row[1]: row[2:] for row in rows}


def simulate_groups(seed, case_count):
    rng = np.random.default_rng(seed)
    outcome = np.arange(2 * case_count) % 2
    cases = pl.DataFrame(
        {
            "outcome": outcome,
            "age": rng.normal(50 + 8 * outcome, 10 + 5 * outcome),
            "smoker": 1.0 * (rng.random(len(outcome)) < 0.4 - 0.2 * outcome),
            "ward": rng.choice(list("abc"), len(outcome), p=[0.6, 0.3, 0.1]),
        }
    )
    cases = cases.with_columns(cases["smoker"].scatter([0, 1, 2], None))
    return cases.with_row_index("patient_id").partition_by("outcome")


def parse_cell(cell):
    return pytest.approx(float(cell.replace("−", "-")), abs=0.0051)


def test_differences_match_references():
    first, second = simulate_groups(0, 2000)
    rows = build_rows([first, second])
    moments = [(g["age"].mean(), g["age"].std(), len(g)) for g in (second, first)]
    assert effectsize_smd(*moments[0], *moments[1])[0] == parse_cell(rows["Age"][-1])
    for label, indicator in (("Smoker", pl.col("smoker")), ("A", pl.col("ward") == "a")):
        p, q = (group.select(indicator.mean()).item() for group in (first, second))
        assert (q - p) / np.sqrt((p * (1 - p) + q * (1 - q)) / 2) == parse_cell(rows[label][-1])


@pytest.mark.parametrize("seed", range(10))
def test_difference_is_hidden_unless_both_cells_are_complete(seed):
    _, _, *rows = build_rows(simulate_groups(seed, 40), min_count=6).values()
    assert any(row[-1] == SUPPRESSED_CELL for row in rows)
    for *cells, difference in rows:
        assert (difference == SUPPRESSED_CELL) == any("(" not in cell for cell in cells)
