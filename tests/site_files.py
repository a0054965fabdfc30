"""Helpers that write site files and mappings, and load them as a pipeline run does."""

from textwrap import dedent

from periop.core.parameters import load_parameters
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files


def load_site_cohort(
    site, data_root, outcome="site", prediction_time="auto", conf_directory=None, **settings
):
    source = locate_files(load_mapping(str(site), conf_directory), data_root)
    cohort_settings = load_parameters(cohort={"outcome": outcome, **settings}).cohort
    return read_cohort(source, prediction_time, cohort_settings)


def write_site(data_root, mapping, **tables):
    """Write `here.yml`, and each table (text, bytes or a frame) as here/<name>.csv."""
    (data_root / "here").mkdir(parents=True, exist_ok=True)
    (data_root / "here.yml").write_text(dedent(mapping), encoding="utf-8")
    for name, table in tables.items():
        path = data_root / "here" / f"{name}.csv"
        if isinstance(table, str):
            table = dedent(table).lstrip("\n").encode()
        path.write_bytes(table if isinstance(table, bytes) else table.write_csv().encode())
    return data_root / "here.yml"


def write_and_load_site(data_root, mapping, **tables):
    return load_site_cohort(write_site(data_root, mapping, **tables), data_root)


def get_column_by_case(cohort, name):
    return dict(cohort.cases.select("case_id", name).rows())


def get_event_values(cohort):
    """Return {(case_id, variable, minute): value}."""
    rows = cohort.events.collect().join(cohort.cases["case_index", "case_id"], on="case_index")
    return {row[:3]: row[3] for row in rows["case_id", "variable", "minute", "value"].rows()}


def get_findings(cohort):
    """Return {"check:subject": (severity, count)}."""
    return {
        f"{check}:{subject}": (severity, count)
        for severity, check, subject, count, _ in cohort.findings.rows()
    }


def get_prediction_time(cohort):
    has_series = any(variable.series for variable in cohort.variables.values())
    return "end_of_surgery" if has_series else "before_surgery"
