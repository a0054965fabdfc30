"""A site in which one patient, who died, has a unique marker in every column of every table."""

import html
import re
from base64 import b64decode
from dataclasses import dataclass

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from tests.flat_site import FLAT_SITE_MAPPING, FlatSite, generate_flat_site

OPERATION_COUNT = 12
MARKER_WORD = "zqxmarker"
MARKER_NUMBERS = {
    "age": 104.37,
    "impossible": 7777.77,
    "score": 86753.09,
    "rare_score": 53197.21,
    "albumin": 5.9137,
    "platelet": 417.31,
    "hr": 213.77,
    "nepi": 1.73219,
    "dose": 64217.5,
    "unit": 3.91573,
    "time": 91827364,
}
# Each number's first four digits, with a thousands separator or not. The larger numbers also match
# when they are rounded to three digits.
_NUMBER_PATTERN = (
    r"104\.37|7,?77[78]\.[078]|86,?(75\d|800)|8\.6[78]\d*e\+?0?4|53,?(19\d|200)|5\.32\d*e\+?0?4"
    r"|5\.913[67]|417\.3|213\.[78]|1\.7321|64,?2(1\d|00)|3\.9157|91,?8\d\d,?\d\d\d"
)
_MARKER_PATTERN = re.compile(
    rf"{MARKER_WORD}\w*|(?<![\w.+/])(?:{_NUMBER_PATTERN})(?![0-9]*[a-df-z])", re.I
)
_EMBEDDED_SVG_PATTERN = re.compile(r"data:image/svg\+xml;base64,([\w+/=]+)")

MARKER_SITE_MAPPING = (
    FLAT_SITE_MAPPING.replace(
        "asa: asa}",
        "asa: asa, department: department, anaesthesia: anaesthesia, emergency: emergency,\n"
        "    procedure_text: procedure, score: score, rare_score: rare_score}",
    )
    .replace("nepi, eph]", "nepi, eph, dose]")
    .replace("same_names: preop_albumin", "same_names: [preop_albumin, preop_platelet]")
    + """
history:
  diagnoses: {file: diagnoses, patient_id: patient, code: code, all_before_surgery: true}
subgroups: department
variables:
  score: {label: Score, kind: measurement, known: before}
  rare_score: {label: Rare score, kind: measurement, known: before}
  dose: {label: Dose, kind: amount, known: during, series: true}
"""
)


@dataclass(frozen=True)
class MarkerSite(FlatSite):
    """The tables of `FlatSite`, with diagnoses."""

    diagnoses: pl.DataFrame


def build_marker_site():
    """Return the flat site with more columns, and with the marked patient's rows appended."""
    flat_site, rng = generate_flat_site(), np.random.default_rng(0)
    row_count = len(flat_site.cases)
    cases = flat_site.cases.with_columns(
        department=rng.choice(["urology", "vascular"], row_count),
        anaesthesia=rng.choice(["general", "regional"], row_count),
        emergency=rng.choice(["yes", "no"], row_count),
        procedure=rng.choice(["hernia repair", "open colectomy"], row_count),
        score=rng.normal(50, 10, row_count).round(1),
        name=pl.lit("Anonymous"),
    )
    labs = flat_site.labs.with_columns(unit=pl.lit("g/dL"))
    diagnoses = cases.select("patient", time=0, code=pl.lit("I10"))
    marker_rows = [_build_marker_rows(index) for index in range(OPERATION_COUNT)]
    tables = [
        pl.concat(
            [table.cast(pl.String), *(_to_text_table(rows[index]) for rows in marker_rows)],
            how="diagonal",
        )
        for index, table in enumerate((cases, flat_site.chart, labs, diagnoses))
    ]
    return MarkerSite(*tables)


def _to_text_table(rows):
    return pl.DataFrame([{key: str(value) for key, value in row.items()} for row in rows])


def _build_marker_rows(operation_index):
    """Return one operation's rows of each table. Half of the operations have unreadable cells."""
    case_id, patient_id = f"{MARKER_WORD}case{operation_index}", f"{MARKER_WORD}patient"
    start, is_readable = MARKER_NUMBERS["time"] + 500 * operation_index, operation_index % 2 == 0
    case = {
        "case": case_id,
        "patient": patient_id,
        "start": start,
        "end": start + 45,
        "age": MARKER_NUMBERS["age"],
        "sex": f"{MARKER_WORD}sex",
        "asa": f"{MARKER_WORD}asa" if is_readable else MARKER_NUMBERS["impossible"],
        "part": "train",
        "died": "yes",
        "department": f"{MARKER_WORD}department",
        "anaesthesia": f"{MARKER_WORD}anaesthesia",
        "emergency": f"{MARKER_WORD}flag",
        "procedure": f"hernia repair for {MARKER_WORD}name with {MARKER_WORD}diagnosis",
        "score": MARKER_NUMBERS["score"] if is_readable else f"{MARKER_WORD}score",
        "rare_score": MARKER_NUMBERS["rare_score"],
        "name": f"{MARKER_WORD}name",
    }
    readings = [
        *((item, MARKER_NUMBERS[item]) for item in ("hr", "nepi", "dose")),
        ("hr", MARKER_NUMBERS["impossible"]),
        ("hr", f"{MARKER_WORD}reading"),
        (f"{MARKER_WORD}item", MARKER_NUMBERS["hr"]),
    ]
    chart = [
        {"case": case_id, "time": start + minute, "item": item, "value": value}
        for minute, (item, value) in enumerate(readings, 1)
    ]
    chart += [
        chart[0] | {"time": f"{MARKER_WORD}time"},
        chart[0] | {"case": f"{MARKER_WORD}orphan"},
    ]
    results = [
        ("albumin", MARKER_NUMBERS["albumin"], "g/dL"),
        ("albumin", f"haemolysed, phoned {MARKER_WORD}comment", "g/dL"),
        ("albumin", MARKER_NUMBERS["unit"], f"{MARKER_WORD}unit"),
        ("platelet", MARKER_NUMBERS["platelet"], "10^9/L"),
        (f"{MARKER_WORD}test", MARKER_NUMBERS["platelet"], f"{MARKER_WORD}unit"),
    ]
    labs = [
        {"patient": patient_id, "time": start - minute, "item": item, "value": value, "unit": unit}
        for minute, (item, value, unit) in enumerate(results, 50)
    ]
    return (
        [case],
        chart,
        labs,
        [{"patient": patient_id, "time": operation_index, "code": f"{MARKER_WORD}code"}],
    )


def find_markers(path):
    """Return each marker in the file at `path`, with the text around it."""
    if path.suffix == ".safetensors":
        return [
            f"{name} holds {number}"
            for name, array in load_file(path).items()
            for number in MARKER_NUMBERS.values()
            if (array == np.float32(number)).any() or (array == number).any()
        ]
    if path.suffix == ".parquet":
        text = pl.read_parquet(path).write_json()
    else:
        text = path.read_bytes().decode(errors="replace")
    if path.suffix == ".svg":
        text = _extract_svg_text(text)
    text = _EMBEDDED_SVG_PATTERN.sub(
        lambda match: _extract_svg_text(b64decode(match[1]).decode()), text
    )
    return [
        text[max(0, marker.start() - 60) : marker.end() + 30]
        for marker in _MARKER_PATTERN.finditer(text)
    ]


def _extract_svg_text(svg):
    """Drop the coordinates, which are arbitrary numbers."""
    return html.unescape(re.sub(r"<(?!!--)[^>]*>", " ", svg))
