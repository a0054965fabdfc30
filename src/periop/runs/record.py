"""run.json: the software, mappings and readings behind a run's results for one outcome."""

from typing import Any, Literal

import polars as pl
from pydantic import BaseModel

RUN_RECORD_FILENAME = "run.json"


class SiteRecord(BaseModel):
    """One site of a run. `mapping` and `readings` are None where the run did not record them.

    Attributes:
        mapping: The keys of the site mapping that differ from their defaults.
        readings: By series, the number of readings, and the sums of their values and of their
            minutes in millionths.
    """

    name: str
    simulated: bool
    outcome: str
    outcome_definition: str
    mapping: dict[str, Any] | None = None
    readings: dict[str, tuple[int, int, int]] | None = None


class RunRecord(BaseModel):
    """The content of run.json. The first of `sites` is the parameter `site`."""

    format_version: Literal[1] = 1
    software: dict[str, str] = {}
    sites: tuple[SiteRecord, ...] = ()
    recommended_model: str | None = None


def summarize_readings(events: pl.LazyFrame) -> dict[str, tuple[int, int, int]]:
    """Return `SiteRecord.readings` for `events`. Unlike a checksum, it ignores the row order."""
    millionths = pl.col("value", "minute").cast(pl.Float64) * 1e6
    sums = millionths.cast(pl.Int64, strict=False).sum()  # a sum of floats depends on the order
    totals = events.group_by(pl.col("variable")).agg(pl.len(), sums).collect(engine="streaming")
    return {name: (count, value, minute) for name, count, value, minute in sorted(totals.rows())}
