"""The parsers against reference implementations, on fixed examples and seeded random values."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from periop.schema.column_sections import TimeSettings
from periop.sources.parsing.calendar import (
    build_zone_table,
    compute_ages,
    localize_times,
    to_day_number,
)
from periop.sources.parsing.cells import TextCells, factorize_cells
from periop.sources.parsing.numbers import NumberParser
from periop.sources.parsing.times import TIME_OF_DAY, TimeParser


def parse_times(texts, zone="Europe/London", **settings):
    parser = TimeParser("file", TimeSettings(unit="calendar", zone=zone, **settings))
    (times,) = parser.parse_columns([TextCells.from_strings(texts)])
    return localize_times(times.matrix, build_zone_table(zone))[0], times.status


@pytest.mark.parametrize(
    "text",
    [
        *("2024-07-15 14:05", "2024-07-15T13:05:00Z", "2024-07-15 15:05:00.000+02:00"),
        *("15.07.2024 14.05", "7/15/2024 2:05 PM", "7/15/2024, 2:05\u202fPM", "15-Jul-24 14:05"),
        *("Monday, July 15th, 2024 2:05 p.m.", "15JUL2024:14:05:00", "15jul2024 14:05:00"),
        *("20240715 14:05", "20240715140500", "202407151405", "20240715T1405", "7/15/2024 1405"),
        *("20240715090500-0400", "15-JUL-24 02.05.00.000000 PM", " 2024/7/15 14:05 "),
    ],
)
def test_timestamp_formats_parse_to_same_instant(text):
    assert parse_times([text])[0].item() == np.datetime64("2024-07-15T13:05").astype(int)


@pytest.mark.parametrize(
    "text", ["2023-02-29", "2024-07-15 25:00", "45306.35", "0.35", "0202-07-15", "soon"]
)
def test_invalid_time_is_unreadable(text):
    assert parse_times([text])[1].item() > TIME_OF_DAY


@pytest.mark.parametrize(
    "zone", ["Europe/London", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]
)
@pytest.mark.parametrize(
    "time_format", ["%Y-%m-%d %H:%M:%S", "%d%b%Y:%H:%M:%S", "%m/%d/%Y %I:%M:%S %p"]
)
def test_random_times_match_zoneinfo(zone, time_format):
    seconds = np.random.default_rng(0).integers(10**8, 7 * 10**9, 4000).tolist()
    # Every quarter of an hour on the days around four daylight saving time transitions.
    for day in ("2021-03-14", "2021-03-28", "2021-10-31", "2021-11-07"):
        midnight = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
        seconds += range(midnight - 43_200, midnight + 43_200, 900)
    times = [datetime(1970, 1, 1) + timedelta(seconds=second) for second in seconds]
    minutes, status = parse_times([time.strftime(time_format) for time in times], zone)
    expected = np.array([time.replace(tzinfo=ZoneInfo(zone)).timestamp() / 60 for time in times])
    assert (status == 0).mean() > 0.999  # the others fall on a placeholder
    np.testing.assert_allclose(minutes[status == 0], expected[status == 0], rtol=0, atol=1e-6)


def test_completed_years_match_birthday_comparison():
    rng = np.random.default_rng(0)
    births = [date(1920, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 36_000, 3000)]
    days = [
        birth + timedelta(int(365.25 * rng.integers(1, 99) + rng.integers(-2, 3)))
        for birth in births
    ]
    ages = compute_ages(
        *(np.array([to_day_number(day) for day in dates], float) for dates in (births, days))
    )
    expected = [
        day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day))
        for birth, day in zip(births, days, strict=True)
    ]
    assert np.floor(ages).tolist() == expected


@pytest.mark.parametrize("decimal", [".", ","])
def test_parse_array_matches_parse_cell(decimal):
    rng = np.random.default_rng(0)
    symbols = [*"0123456789" * 3, *".,.,-+e _", "inf", "nan"]
    texts = ["".join(rng.choice(symbols, rng.choice([*range(1, 7), 18]))) for _ in range(5000)]
    parser = NumberParser("file", decimal)
    values, unparsed = parser.parse_array(TextCells.from_strings(texts))
    assert np.isnan(values).nonzero()[0].tolist() == unparsed.tolist()
    assert len(unparsed) < 4000
    for text, value in zip(texts, values.tolist(), strict=True):
        assert np.isnan(value) or value == parser.parse_cell(text) == float(text.replace(",", "."))


@pytest.mark.parametrize("as_text", [False, True])
def test_factorize_cells_matches_pandas(as_text):
    values = np.random.default_rng(0).integers(-500, 500, 5000).repeat(2)
    values = np.char.add(values.astype(str), "é") if as_text else values
    indices, distinct = factorize_cells(
        TextCells.from_strings(values.tolist()) if as_text else values
    )
    expected_indices, expected_distinct = pd.factorize(values)
    assert (indices.tolist(), distinct) == (expected_indices.tolist(), expected_distinct.tolist())
