"""Counts of cases with no value or no reading."""

import polars as pl

from periop.harmonization.missingness import count_missing_cases
from periop.schema.dictionary import load_dictionary

CASES = pl.DataFrame({"case_index": [0, 1, 3], "age": [50.0, None, 70.0]})
EVENTS = pl.LazyFrame({"case_index": [0, 0, 2, 2], "variable": ["hr", "hr", "hr", "bt"]})


def select_variables(*names):
    return {name: load_dictionary()[name] for name in names}


def test_counts_cover_only_the_given_cases_in_variable_order():
    counts = count_missing_cases(CASES, EVENTS, select_variables("hr", "age", "bt"))
    assert list(counts.items()) == [("hr", 2), ("age", 1), ("bt", 3)]


def test_static_variable_without_column_is_omitted():
    variables = select_variables("age", "weight")
    assert count_missing_cases(CASES, pl.LazyFrame(), variables) == {"age": 1}


def test_empty_case_table_has_zero_counts():
    variables = select_variables("age", "hr")
    assert count_missing_cases(CASES.clear(), EVENTS, variables) == {"age": 0, "hr": 0}
