"""A site with two cases, whose tables a test replaces or extends."""

from textwrap import dedent

from tests.site_files import load_site_cohort, write_site

CASES_CSV = """
op,pt,age,admitted,start,end,left,died
a,p1,50,2021-04-05 08:00,2021-04-06 09:00,2021-04-06 10:00,2021-04-09 12:00,
b,p2,80,2021-07-01 08:00,2021-07-02 09:00,2021-07-02 11:00,2021-07-08 04:20,2021-07-08 04:20
"""
SITE_MAPPING = """
time: {unit: calendar, zone: Europe/London}
cases:
  file: cases
  case_id: op
  patient_id: pt
  admission: admitted
  start: start
  end: end
  discharge: left
  columns: {age: age}
outcome: {death_time: died}
"""


def format_events_section(items, table_name="labs", extra_keys=""):
    """Format the mapping section of a long table with the columns pt, time, item and value."""
    columns = "patient_id: pt, time: time, item: item, value: value"
    return f"  {table_name}: {{file: {table_name}, {columns}, {extra_keys} items: {{{items}}}}}\n"


def load_two_case_cohort(data_root, mapping=SITE_MAPPING, prediction_time="auto", **tables):
    site = write_site(data_root, dedent(mapping), **{"cases": CASES_CSV} | tables)
    return load_site_cohort(site, data_root, prediction_time=prediction_time)


def load_cohort_with_labs(
    data_root, items, rows, extra_keys="", header="pt,time,item,value", extra_mapping="", **tables
):
    events_section = format_events_section(items, extra_keys=extra_keys)
    mapping = f"{SITE_MAPPING}{extra_mapping}\nevents:\n{events_section}"
    return load_two_case_cohort(
        data_root, mapping, labs="\n".join([header, *rows]) + "\n", **tables
    )
