"""What differs between two runs: parameters, software, site mappings, data and splits."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from periop.core.configuration import flatten_keys
from periop.reporting.formatting import MISSING_CELL, format_setting
from periop.reporting.suppression import SmallCellSuppression
from periop.runs.record import RunRecord, SiteRecord
from periop.runs.results import RunResults

NOT_RECORDED = "not recorded"
_IGNORED_PARAMETERS = ("run_name", "output_dir")
# A path can identify a person or a server, and these mapping keys can list patients' ids.
_PRIVATE_KEYS = {"data_root", "folder", "where", "placeholder_ids"}
_CASE_COLUMNS = ("site", "case_id", "outcome")


class Change(NamedTuple):
    """One difference between the runs A and B, as text that holds no patient's value."""

    kind: str
    item: str
    a: str
    b: str


def find_setting_changes(run_a: RunResults, run_b: RunResults) -> list[Change]:
    """Compare the parameters, software and site mappings of `run_a` and `run_b`."""
    parameters = [
        {key: value for key, value in run.parameters.items() if key not in _IGNORED_PARAMETERS}
        for run in (run_a, run_b)
    ]
    changes = list(_compare_values("Parameters", parameters[0], parameters[1], NOT_RECORDED))
    software_a, software_b = run_a.record.software, run_b.record.software
    changes += [
        Change("Software", name, version, software_b[name])
        for name, version in software_a.items()
        if software_b.get(name, version) != version
    ]
    for site_a, site_b in zip(run_a.record.sites, run_b.record.sites, strict=False):
        kind = f"Mapping of {_describe_sites(site_a.name, site_b.name)}"
        if site_a.mapping is not None and site_b.mapping is not None:
            mapping_a, mapping_b = flatten_keys(site_a.mapping), flatten_keys(site_b.mapping)
            changes += _compare_values(kind, mapping_a, mapping_b, "not set")
        changes += _compare_readings(site_a, site_b)
    return changes


def find_data_changes(
    results_a: RunResults, results_b: RunResults, suppression: SmallCellSuppression
) -> list[Change]:
    """Compare the outcome, cases and splits of `results_a` and `results_b`.

    Sites are paired by their position in each run. `suppression` hides small counts.
    """
    outcomes = [_describe_outcome(results.record) for results in (results_a, results_b)]
    suffix = f" ({results_a.outcome})" if results_a.outcome == results_b.outcome != "" else ""
    changes = list(_compare_values(f"Outcome{suffix}", outcomes[0], outcomes[1], NOT_RECORDED))
    for cases_a, cases_b in zip(
        _read_site_cases(results_a), _read_site_cases(results_b), strict=False
    ):
        kind = f"Cases of {_describe_sites(cases_a['site'][0], cases_b['site'][0])}{suffix}"
        changes += [Change(kind, *row) for row in _compare_cases(cases_a, cases_b, suppression)]
    return changes


def _describe_outcome(record: RunRecord) -> dict[str, str]:
    return {
        "Definition": record.sites[0].outcome_definition if record.sites else NOT_RECORDED,
        "Recommended model": record.recommended_model or "none",
    }


def _read_site_cases(results: RunResults) -> list[pl.DataFrame]:
    """Return each site's cases, with their `@part` of the split, and without empty columns."""
    cases = results.read_table("cases", _CASE_COLUMNS)
    assert cases is not None  # `resolve_run` requires it
    if (splits := results.read_table("splits", ("site", "case_id", "part"))) is not None:
        parts = splits.select("site", "case_id", pl.col("part").alias("@part"))
        cases = cases.join(parts, on=["site", "case_id"], how="left", maintain_order="left")
    return [
        rows.select(column for column in rows if column.null_count() < len(rows))
        for rows in cases.partition_by("site")
    ]


def _compare_cases(
    cases_a: pl.DataFrame, cases_b: pl.DataFrame, suppression: SmallCellSuppression
) -> Iterator[tuple[str, str, str]]:
    shared_a, shared_b = (
        cases.join(other, on="case_id", how="semi").sort("case_id")
        for cases, other in ((cases_a, cases_b), (cases_b, cases_a))
    )
    if not len(shared_a) == len(cases_a) == len(cases_b):
        a, b = (
            suppression.format_count(len(cases) - len(shared_a)) for cases in (cases_a, cases_b)
        )
        yield "Cases in this run only", a, b
    for name in dict.fromkeys([*cases_a.columns, *cases_b.columns]):
        if name not in cases_a or name not in cases_b:
            if name != "@part":
                states = ["present" if name in cases else "absent" for cases in (cases_a, cases_b)]
                yield name, states[0], states[1]
        elif name != "site" and (count := _count_differences(shared_a[name], shared_b[name])):
            text = f"differs in {suppression.format_count(count)} of the shared cases"
            yield "Part or fold" if name == "@part" else name, MISSING_CELL, text


def _count_differences(values_a: pl.Series, values_b: pl.Series) -> int:
    if values_a.dtype.is_numeric() and values_b.dtype.is_numeric():
        a, b = (values.cast(pl.Float64).to_numpy() for values in (values_a, values_b))
        return int((~np.isclose(a, b, rtol=1e-9, atol=0, equal_nan=True)).sum())
    return int(values_a.cast(pl.String).ne_missing(values_b.cast(pl.String)).sum())


def _compare_readings(site_a: SiteRecord, site_b: SiteRecord) -> Iterator[Change]:
    if site_a.readings is None or site_b.readings is None:
        return
    kind = f"Series of {_describe_sites(site_a.name, site_b.name)}"
    for name in site_a.readings | site_b.readings:
        a, b = site_a.readings.get(name), site_b.readings.get(name)
        if not (a and b):
            yield Change(kind, name, "present" if a else "absent", "present" if b else "absent")
        elif a != b:
            direction = "more" if b[0] > a[0] else "fewer" if b[0] < a[0] else "changed"
            yield Change(kind, name, MISSING_CELL, f"{direction} readings")


def _compare_values(
    kind: str, values_a: Mapping[str, Any], values_b: Mapping[str, Any], absent_text: str
) -> Iterator[Change]:
    for key in dict.fromkeys([*values_a, *values_b]):
        a, b = (format_setting(values.get(key, absent_text)) for values in (values_a, values_b))
        if a == b:
            continue
        if _PRIVATE_KEYS & set(key.split(".")):
            yield Change(kind, key, MISSING_CELL, "differs")
        else:
            yield Change(kind, key, a, b)


def _describe_sites(name_a: str, name_b: str) -> str:
    return name_a if name_a == name_b else f"{name_a} (A) and {name_b} (B)"
