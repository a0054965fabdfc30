"""Inference of column roles and types from a table's headers and first rows."""

import gzip
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import charset_normalizer
import numpy as np
import polars as pl

from periop.core.errors import PeriopError
from periop.core.privacy import find_shared_levels
from periop.schema.spellings import remove_punctuation
from periop.sources.base import (
    CODE_SYSTEM_HEADER_PATTERN,
    UNIT_HEADER_PATTERN,
    ReadOptions,
    find_filler_rows,
)
from periop.sources.files import TEXT_EXTENSIONS, open_table
from periop.sources.parsing import time_layouts
from periop.sources.parsing.cells import TextCells
from periop.sources.typed_columns import convert_to_series

_SAMPLE_ROWS = 200_000
_MIN_ID_DISTINCT_FRACTION = 0.5
_ENCODING_SAMPLE_BYTES = 2**22
_SURGERY_PATTERN = "(op|operation|surgery|surg|procedure)"
_TIME_SUFFIX_PATTERN = "(time|at|date|datetime|dttm|ts|minute|min)?"
# By role, patterns that must match the entire `normalize_source_name` of a header, best first.
_HEADER_PATTERNS = {
    "case_id": (
        f"({_SURGERY_PATTERN}|case|log|record|stay)(id|no|nr|number|key|ref)",
        "case|id|index(no)?",
    ),
    "patient_id": (
        "(patient|subject|person|pat|hospital)(id|no|nr|number|key|ref)|mrn|pid",
        "patient|subject",
    ),
    "start": (
        f"{_SURGERY_PATTERN}(start|begin){_TIME_SUFFIX_PATTERN}|(incision|knifetoskin){_TIME_SUFFIX_PATTERN}",
        f"(case)?start{_TIME_SUFFIX_PATTERN}",
    ),
    "end": (
        f"{_SURGERY_PATTERN}(end|stop|finish){_TIME_SUFFIX_PATTERN}|(skin)?(closure|suture){_TIME_SUFFIX_PATTERN}",
        f"(case)?end{_TIME_SUFFIX_PATTERN}",
    ),
    "entry": (f"(orin|inor|theatrein|in(to)?theatre|inroom|theatreentry){_TIME_SUFFIX_PATTERN}",),
    "admission": (f"(hosp(ital)?)?(adm|admit|admitted|admission|admsn){_TIME_SUFFIX_PATTERN}",),
    "discharge": (f"(hosp(ital)?)?(dis|disch|discharged?){_TIME_SUFFIX_PATTERN}",),
    "birth": ("dob|birthdate|dateofbirth",),
    "date": (f"{_SURGERY_PATTERN}(date|day)|dateof{_SURGERY_PATTERN}", "date|day"),
    "died_in_30_days": (
        ".*(30|thirty)(d|day|days)?(mortality|death)|(mortality|death|died).*30.*",
    ),
    "died_in_hospital": (
        "(in)?hosp(ital)?(death|mortality)|(death|died)inhosp(ital)?|died|death|dead",
        "(hospital)?expired?(flag)?",
        "disch(arge)?d?(status|code|disp|disposition|destination|to|type|outcome|reason|method)|outcome",
    ),
    "death_time": (
        f"inhosp(ital)?death{_TIME_SUFFIX_PATTERN}",
        f"(death|died){_TIME_SUFFIX_PATTERN}|(date|time)ofdeath|dod",
    ),
    "time": (
        f"(chart|event|obs|result|recorded|collected|taken|measured)?{_TIME_SUFFIX_PATTERN}|timestamp|dt",
        f"(infusion)?(start|started|begin){_TIME_SUFFIX_PATTERN}",
    ),
    "item": (
        "(item|parameter|variable|test|analyte|lab|signal|measure|drug)(name|id)?|name|label",
    ),
    "value": ("(numeric|meas|obs)?(value|result|reading)(num)?", "rate|dose"),
    "unit": (UNIT_HEADER_PATTERN,),
    "code_system": (CODE_SYSTEM_HEADER_PATTERN,),
    "infusion_end": (f"(infusion)?(end|stop|stopped|ended|finish){_TIME_SUFFIX_PATTERN}",),
    "code": ("icd(9|10)?(cm)?(codes?)?|(diagnosis|dx)(code)?", "icd(?!version|type|flag).*"),
    "age": ("age(years|y|atsurgery)?",),
    "sex": ("sex|gender",),
    "height": ("(height|ht)(cm|m|in)?",),
    "weight": ("(weight|wt)(kg|lb|lbs)?",),
    "bmi": ("bmi",),
    "asa": ("asa(ps|class|grade|score|status|rating)?", "asa(ps|class|cat|grade).*"),
    "emergency": ("(emergency|emop|urgency|priority)(category)?",),
    "anaesthesia": ("ana?esthe(sia|tic)(type)?|an(e|aes|es)?type(category)?",),
    "department": ("department|speciali?ty",),
}
_NUMBER_PATTERN = r"^[<>]?[+-]?\d*[.,]?\d+$"
_DATE_LIKE_PATTERN = r"^\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|^\d{6,8}[ T_-]\d\d:?\d\d|^\d{4}年"
_TIME_FORMATS = ("%Y-%m-%d-%H.%M.%S.%f", "%Y-%m-%d-%H-%M-%S", "%Y%m%d-%H%M", "%Y年%m月%d日 %H:%M")
_ITEM_SYNONYMS = {
    "hr": "pulse",
    "nepi": "norepinephrine|noradrenaline",
    "bt": "temp|bodytemperature",
    "spo2": "pulseoximetry|oxygensaturation",
    "etco2": "endtidalcarbondioxide",
    "rr": "resprate",
    "art_mbp": "map|arterialmeanpressure",
    "hb": "hemoglobin|hgb",
    "ebl": "estimatedbloodloss",
    "uo": "urine",
    "sodium": "na",
    "potassium": "k",
    "magnesium": "mg",
    "platelet": "plt",
}


@dataclass(frozen=True, eq=False)
class TableSample:
    """The first rows of a file or sheet, from which its mapping is inferred."""

    path: Path
    sheet: str | None  # set only if the workbook has several sheets
    encoding: str | None  # set only if it is not UTF-8
    rows: pl.DataFrame  # the first rows, as text
    # Each column that may identify a row's patient; the row index until `attach_patient_ids` runs.
    patient_ids: tuple[pl.Series, ...]

    def find_column(self, role: str) -> str | None:
        """Return the column whose header best matches `role`; None if none matches."""
        return next(iter(self.find_columns(role)), None)

    def find_columns(self, role: str) -> list[str]:
        """Return the columns whose headers match `role`, most likely first."""
        normalized_names = {name: normalize_source_name(name) for name in self.rows.columns}
        return [
            column
            for pattern in _HEADER_PATTERNS[role]
            for column in normalized_names
            if re.fullmatch(pattern, normalized_names[column])
        ]

    def infer_type(self, column: str) -> Literal["numbers", "dates", "times", "text"]:
        """Return the type of most cells in `column`. "times" are times of day without a date."""
        cells = self.rows[column].drop_nulls().head(2000)
        layout_kinds = self._classify_time_layouts(cells)
        # A number such as 20240131 is a date.
        is_compact_date = cells.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?$")
        number_count = cells.str.contains(_NUMBER_PATTERN).sum()
        if cells.is_empty() or is_compact_date.sum() < 0.9 * len(cells) <= number_count:
            return "numbers"
        if (layout_kinds == time_layouts.TIME_OF_DAY).sum() >= 0.9 * len(cells):
            return "times"
        is_date_like = cells.str.contains(_DATE_LIKE_PATTERN).to_numpy()
        is_date = (layout_kinds != time_layouts.INVALID) | is_date_like
        return "dates" if is_date.sum() >= 0.9 * len(cells) else "text"

    def find_time_format(self, column: str) -> str | None:
        """Return the format that `column` needs: None if it needs none, "TODO" if none matches."""
        cells = self.rows[column].drop_nulls().head(2000)
        if self.infer_type(column) != "dates":
            return None
        for formats in ((), *((candidate,) for candidate in _TIME_FORMATS)):
            if (self._classify_time_layouts(cells, formats) != time_layouts.INVALID).mean() >= 0.9:
                return next(iter(formats), None)
        return "TODO"

    @staticmethod
    def _classify_time_layouts(cells: pl.Series, formats: tuple[str, ...] = ()) -> np.ndarray:
        if cells.is_empty():
            return np.empty(0)
        fields = time_layouts.extract_fields(TextCells.from_strings(cells.to_list()), formats)
        is_valid = (fields[:, time_layouts.MONTH] <= 12) | (
            fields[:, time_layouts.LAYOUT_KIND] == time_layouts.AMBIGUOUS_ORDER
        )
        return np.where(is_valid, fields[:, time_layouts.LAYOUT_KIND], time_layouts.INVALID)

    def list_codes(self, column: str, max_distinct_count: int = 12) -> list[str]:
        """Return the distinct values of `column`; empty if there are over `max_distinct_count`.

        Values shared by too few patients to be disclosed are omitted.
        """
        cells = self.rows[column]
        is_coded = cells.drop_nulls().n_unique() <= max_distinct_count
        return self._find_disclosable_values(cells).to_list() if is_coded else []

    def list_units(self, item_column: str) -> dict[str, list[str]]:
        """Return the units of each item in `item_column`, omitting units of too few patients."""
        unit_column = self.find_column("unit")
        if unit_column is None:
            return {}
        shared_units = self._find_disclosable_values(self.rows[unit_column]).implode()
        pairs = self.rows.select(item_column, unit_column).filter(
            pl.col(unit_column).is_in(shared_units)
        )
        return dict(
            pairs.drop_nulls()
            .unique()
            .sort(unit_column)
            .group_by(item_column)
            .agg(unit_column)
            .rows()
        )

    def _find_disclosable_values(self, cells: pl.Series) -> pl.Series:
        """Return the values that enough patients share under every candidate patient id."""
        shared_values, *other_value_sets = (
            find_shared_levels(cells, patient_ids) for patient_ids in self.patient_ids
        )
        for values in other_value_sets:
            shared_values = shared_values.filter(shared_values.is_in(values.implode()))
        return shared_values

    def find_matching_column(self, header: str) -> str | None:
        """Return the column that matches `header` under `normalize_source_name`, if any."""
        key = normalize_source_name(header)
        matches = (name for name in self.rows.columns if normalize_source_name(name) == key)
        return next(matches, None)


def attach_patient_ids(
    table: TableSample, cases: TableSample, key_columns: dict[str, str]
) -> TableSample:
    """Return `table` with its `patient_ids`. `key_columns` has the ids of `cases`, by role."""
    id_columns = (
        [key_columns["patient_id"]]
        if "patient_id" in key_columns
        else _list_candidate_id_columns(cases)
    )
    case_column = (
        table.find_matching_column(key_columns["case_id"]) if "case_id" in key_columns else None
    )
    candidates = [table.rows[name] for name in table.find_columns("patient_id")]
    for name in id_columns:
        if column := table.find_matching_column(name):
            candidates.append(table.rows[column])
        elif case_column:
            pairs = cases.rows.drop_nulls(key_columns["case_id"]).unique(key_columns["case_id"])
            # The rows of unknown cases may all be one patient's, so they share a null id.
            case_ids = table.rows[case_column]
            patient_ids = case_ids.replace_strict(
                pairs[key_columns["case_id"]], pairs[name], default=None
            )
            candidates.append(patient_ids)
    return replace(table, patient_ids=tuple(candidates) or table.patient_ids)


def _list_candidate_id_columns(cases: TableSample) -> list[str]:
    """Return the columns of mostly distinct codes, any of which may be the patient id."""
    return [
        cells.name
        for cells in cases.rows
        if cells.n_unique() > _MIN_ID_DISTINCT_FRACTION * len(cells)
        and not cells.str.contains(r"^[+-]?\d*[.,]\d+$").any()
    ]


def find_join_column(cases: TableSample, other_tables: list[TableSample]) -> str | None:
    """Return a column that is unique in `cases` and also occurs in one of `other_tables`."""
    other_names = {
        normalize_source_name(name) for table in other_tables for name in table.rows.columns
    }
    for cells in cases.rows:
        is_shared = normalize_source_name(cells.name) in other_names
        is_candidate = is_shared and cells.name != cases.find_column("patient_id")
        if is_candidate and cases.infer_type(cells.name) != "dates" and cells.is_unique().all():
            return cells.name
    return None


def read_sample(path: Path, sheet: str | None) -> TableSample:
    """Read the first rows of the file `path`, or of its `sheet`, as text.

    Columns with an empty or duplicate header are omitted.

    Raises:
        PeriopError: If the file is unreadable or appears to have no header.
    """
    encoding = _detect_encoding(path)
    table = open_table(path, (), ReadOptions(sheet, encoding or "utf-8"))
    names = [name for name in table.header if name and table.header.count(name) == 1]
    batch = next(table.read_batches(names), dict.fromkeys(names, TextCells.from_strings([])))
    arrays = [cells[0:_SAMPLE_ROWS] for cells in batch.values()]
    rows = pl.DataFrame([convert_to_series(*pair) for pair in zip(names, arrays, strict=True)])
    rows = rows.filter(~find_filler_rows(arrays, names))
    sample = TableSample(path, sheet, encoding, rows, (pl.int_range(len(rows), eager=True),))
    if _is_header_missing(sample):
        raise PeriopError(f"{path.name} seems to have no header. Add a first row of column names.")
    return sample


def _is_header_missing(sample: TableSample) -> bool:
    """Return whether the header is a patient's row, which a draft would quote as column names."""
    data_names = {
        cells.name
        for cells in sample.rows
        if re.search(f"{_NUMBER_PATTERN}|{_DATE_LIKE_PATTERN}", cells.name)
        or (cells == cells.name).any()
    }
    known_names = {name for role in _HEADER_PATTERNS for name in sample.find_columns(role)}
    return bool(data_names) and known_names <= data_names


def _detect_encoding(path: Path) -> str | None:
    """Return the likely encoding of a text file; None for UTF-8 and for non-text files."""
    if not path.name.lower().endswith(TEXT_EXTENSIONS):
        return None
    # `open_table` reports a damaged file.
    with (
        suppress(OSError, EOFError),
        (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
    ):
        content = file.read(_ENCODING_SAMPLE_BYTES)
        if len(content) >= _ENCODING_SAMPLE_BYTES:
            content = content[: content.rfind(b"\n")]
        match = charset_normalizer.from_bytes(content).best()
        return match.encoding if match and match.encoding not in ("ascii", "utf_8") else None
    return None


def normalize_source_name(name: str) -> str:
    """Lowercase the header or item `name`, and remove its punctuation and any bracketed unit.

    A draft reads the unit separately, so "Weight (lb)" must match "weight". By contrast,
    `normalize_variable_name` keeps the unit's letters, so that a unit is never silently ignored.
    """
    return remove_punctuation(re.sub(r"[(\[].*[)\]]", "", name).lower())


def find_series_variable(item: str, labels: dict[str, str]) -> str | None:
    """Return the variable that `item` matches among `labels` (variable name to label), if any."""
    for name, label in labels.items():
        if normalize_source_name(item) in (
            normalize_source_name(name),
            normalize_source_name(label),
            *_ITEM_SYNONYMS.get(name, name).split("|"),
        ):
            return name
    return None
