"""Conversion of the arguments `at_minute` and `as_of` to each case's prediction time."""

from datetime import datetime

import numpy as np

from periop.core.errors import PeriopError
from periop.harmonization.kernels import MINUTE_DECIMALS
from periop.harmonization.plan import ParsingOptions
from periop.harmonization.time_reader import TimeColumnReader
from periop.inference.case_batch import CaseBatch
from periop.schema.column_sections import TimeColumn
from periop.schema.mapping import SiteMapping
from periop.sources.frames import FrameTable

TimestampInput = str | float | datetime | None


def resolve_requested_minutes(
    case_batch: CaseBatch,
    mapping: SiteMapping | None,
    at_minute: float | None,
    as_of: TimestampInput,
) -> np.ndarray | None:
    """Convert `at_minute` or `as_of` to minutes from each case's start of surgery.

    Args:
        case_batch: The cases, whose start times are on the site's clock.
        mapping: The site mapping that defines that clock. Required with `as_of`.
        at_minute: Minutes from the start of surgery, the same for every case.
        as_of: A time on the site's clock.

    Returns:
        One value per case: negative before its start, NaN if the elapsed time is unknown. None
        if neither `at_minute` nor `as_of` is given.

    Raises:
        PeriopError: If both are given, if `at_minute` is negative or not finite, or if `as_of`
            is unparsable or has no `mapping`.
    """
    if as_of is None:
        if at_minute is not None and not 0 <= at_minute < np.inf:
            raise PeriopError(f"The minute must be 0 or more, not {at_minute}.")
        return None if at_minute is None else np.full(len(case_batch), float(at_minute))
    if at_minute is not None or mapping is None:
        raise PeriopError(
            "Give either a minute from the start of surgery or, with a site mapping, a time on "
            "that site's clock."
        )
    import pandas as pd  # needed only for `as_of`

    table = FrameTable("as_of", pd.DataFrame({"as_of": [as_of]}))
    column = TimeColumn(
        column="as_of", format=mapping.cases.start.format if mapping.cases.start else ()
    )
    reader = TimeColumnReader(table, ParsingOptions(mapping.time, mapping.decimal))
    batch = next(table.read_batches(["as_of"]))
    as_of_time = reader.read_times(batch, column, mapping.time.unit).times.earliest[0]
    if np.isnan(as_of_time):
        format_hint = "like 2024-01-31 14:30" if mapping.time.unit == "calendar" else "as a number"
        raise PeriopError(
            f"'{as_of}' is not a time on the clock of {mapping.name}. Write it {format_hint}."
        )
    # If the start is only a date and `as_of` falls on that date, the elapsed time is unknown.
    start_times = case_batch.start_times
    minutes = np.where(
        as_of_time < start_times.earliest,
        as_of_time - start_times.earliest,
        as_of_time - start_times.latest,
    )
    is_unknown = (start_times.earliest <= as_of_time) & (as_of_time < start_times.latest)
    return np.where(is_unknown, np.nan, minutes.round(MINUTE_DECIMALS))
