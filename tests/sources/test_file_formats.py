"""Each file format of one cohort gives the same rows, or an error that names the cause."""

import gzip
import re

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from periop.sources import base, delimited
from tests.site_files import (
    get_column_by_case,
    get_event_values,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

MAPPING = """
time: {unit: calendar, zone: Europe/London}
cases:
  file: cases
  case_id: Op Id
  start: Start
  end: End
  columns: {weight: Weight, sex: Sex, asa: ASA, department: Dept}
outcome:
  died_in_hospital: {column: Status, died: Died, survived: Went home}
events:
  chart: {file: chart, case_id: Op Id, time: Time, item: Item, value: Value, same_names: [bt, ebl]}
"""
TABLES = {
    "cases": """Op Id,Start,End,Weight,Sex,ASA,Dept,Status
007,2024-01-15 08:30,2024-01-15 10:00,70.5,female,2,General surgery,Went home
008,2024-02-03 09:00,2024-02-03 12:15,,male,3,Urology,Died
""",
    "chart": """Op Id,Time,Item,Value
007,2024-01-15 08:40,bt,36.4
007,2024-01-15 08:45,bt,
008,2024-02-03 10:00,ebl,1250
""",
}
ISO_DATE_PATTERN = r"(\d{4})-(\d\d)-(\d\d)"


def to_decimal_comma_csv(text):
    return text.replace(",", ";").replace(".", ",")


CSV_VARIANTS = {
    "semicolons and decimal commas": to_decimal_comma_csv,
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "padding": lambda text: text.replace(",", " , ").replace("\n", " \n "),
    "padded values": lambda text: re.sub(r"(?m),(?=[^,]*$)", ", ", text),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: "Theatre export, 2024\n\n" + text,
    "repeated header": lambda text: text + text.splitlines()[0],
    "day first": lambda text: re.sub(ISO_DATE_PATTERN, r"\3/\2/\1", text),
    "month first": lambda text: re.sub(ISO_DATE_PATTERN, r"\2/\3/\1", text),
    "UTC offsets": lambda text: re.sub(r" (\d\d:\d\d)", r"T\1:00Z", text),
    "missing markers": lambda text: text.replace(",,", ",NULL,").replace(",\n", ",n/a\n"),
    "thousands": lambda text: text.replace("1250", '"1,250.0"'),
    "full width": lambda text: text.replace("Urology", "Ｕrology.").replace(".5", ".５"),  # noqa: RUF001
}


@pytest.fixture(scope="module")
def reference_cohort(tmp_path_factory):
    cohort = write_and_load_site(tmp_path_factory.mktemp("clean"), MAPPING, **TABLES)
    assert get_column_by_case(cohort, "weight") == {"007": 70.5, "008": None}
    assert get_event_values(cohort) == pytest.approx(
        {("007", "bt", 10): 36.4, ("008", "ebl", 60): 1250}
    )
    return cohort


def assert_cohorts_equal(cohort, expected):
    assert_frame_equal(cohort.cases, expected.cases)
    assert get_event_values(cohort) == get_event_values(expected)
    assert get_findings(cohort) == get_findings(expected)


@pytest.mark.parametrize("transform", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variant_matches_reference(tmp_path, reference_cohort, transform):
    tables = {name: transform(text).encode() for name, text in TABLES.items()}
    assert_cohorts_equal(write_and_load_site(tmp_path, MAPPING, **tables), reference_cohort)


def parse_typed_table(name):
    id_types = {"Op Id": pl.String}
    return pl.read_csv(TABLES[name].encode(), try_parse_dates=True, schema_overrides=id_types)


def test_parquet_matches_reference(tmp_path, reference_cohort):
    site = write_site(tmp_path, MAPPING)
    for name in TABLES:
        parse_typed_table(name).write_parquet(tmp_path / f"here/{name}.parquet")
    assert_cohorts_equal(load_site_cohort(site, tmp_path), reference_cohort)


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("About").write(0, 0, "Exported on Monday")
        for name, table in sheets.items():
            table.write_excel(workbook, name, position="B3")


@pytest.mark.parametrize("decimal", ["", 'decimal: ","'])
def test_workbook_with_sheet_per_table_matches_reference(tmp_path, reference_cohort, decimal):
    site = write_site(tmp_path, re.sub("file: (cases|chart)", "file: book", MAPPING) + decimal)
    write_workbook(
        tmp_path / "here/book.xlsx",
        Chart=parse_typed_table("chart"),
        Cases=parse_typed_table("cases"),
    )
    assert_cohorts_equal(load_site_cohort(site, tmp_path), reference_cohort)


def test_table_split_across_sheets_is_rejected(tmp_path):
    site = write_site(tmp_path, MAPPING, chart=TABLES["chart"])
    write_workbook(
        tmp_path / "here/cases.xlsx",
        Jan=parse_typed_table("cases")[:1],
        Feb=parse_typed_table("cases")[1:],
    )
    with pytest.raises(PeriopError, match="sheets 'Jan' and 'Feb'"):
        load_site_cohort(site, tmp_path)


def test_result_is_independent_of_batch_size(tmp_path, reference_cohort, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 90)
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    assert_cohorts_equal(write_and_load_site(tmp_path, MAPPING, **TABLES), reference_cohort)


def test_ambiguous_dates_require_date_order(tmp_path):
    tables = {
        name: CSV_VARIANTS["day first"](text.replace("01-15", "01-05"))
        for name, text in TABLES.items()
    }
    with pytest.raises(PeriopError, match="date_order"):
        write_and_load_site(tmp_path, MAPPING, **tables)
    for order, expected in (("dmy", "2024-01-05"), ("mdy", "2024-05-01")):
        cohort = write_and_load_site(
            tmp_path, MAPPING.replace("London", f"London, date_order: {order}")
        )
        assert str(cohort.cases["operation_date"][0]) == expected


@pytest.mark.parametrize(
    ("table", "corrupt", "expected"),
    [
        (
            "cases",
            lambda text: text.replace("Weight", "Wieght"),
            "no column 'Weight'. Did you mean",
        ),
        ("cases", lambda text: text.replace("Dept", "Sex"), "2 columns 'Sex'"),
        (
            "cases",
            lambda text: text.replace("General ", "General, "),
            "more fields than the header",
        ),
        ("cases", lambda text: text.replace("Urology", "Urología").encode("cp1252"), "not UTF-8"),
        ("cases", lambda text: text.replace("2024-02-03 09", "2024-02-30 09"), "not valid times"),
        ("cases", lambda text: text.replace("007", "1.23E+11"), "a spreadsheet has rounded ids"),
        ("cases", lambda text: text.replace("008", ""), "have no id"),
        ("cases", lambda text: text + "Total,,,70.5,,,,\n", "line 4 holds totals"),
        ("cases", lambda text: text.splitlines()[0], "has no rows"),
        ("cases", lambda text: "", "is empty"),
        ("chart", lambda text: text.replace("1250", '"12,5"'), "mixes decimal points and"),
        (
            "chart",
            lambda text: to_decimal_comma_csv(text.replace("36.4", "1.250")),
            "thousands separator",
        ),
    ],
)
def test_unreadable_table_error_names_table_and_cause(tmp_path, table, corrupt, expected):
    with pytest.raises(PeriopError, match=re.escape(expected)) as error:
        write_and_load_site(tmp_path, MAPPING, **TABLES | {table: corrupt(TABLES[table])})
    assert table in str(error.value)


@pytest.mark.parametrize("retained_fraction", [0.01, 0.5, 0.9999])
def test_truncated_gzip_is_rejected(tmp_path, retained_fraction):
    site = write_site(tmp_path, MAPPING, cases=TABLES["cases"])
    rows = "".join(f"007,2024-01-15 08:40,bt,36.{index}\n" for index in range(20_000))
    content = gzip.compress((TABLES["chart"] + rows).encode())
    (tmp_path / "here/chart.csv.gz").write_bytes(content[: int(retained_fraction * len(content))])
    with pytest.raises(PeriopError, match=r"chart\.csv\.gz cannot be read. It is damaged"):
        load_site_cohort(site, tmp_path)


def test_free_text_item_column_is_rejected(tmp_path):
    rows = "".join(f"007,2024-01-15 08:40,note {index},1\n" for index in range(50_001))
    with pytest.raises(PeriopError, match="over 50,000 different items"):
        write_and_load_site(tmp_path, MAPPING, cases=TABLES["cases"], chart=TABLES["chart"] + rows)
