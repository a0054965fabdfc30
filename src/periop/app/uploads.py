"""Reading of uploaded files, with messages for clinicians, and conversion of downloads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pandas as pd
import polars as pl
from streamlit.runtime.uploaded_file_manager import UploadedFile

from periop.core.errors import PeriopError
from periop.inference.batch import SIMULATED_RECORDS_WARNING, read_site_files, write_table
from periop.inference.calculator import RiskCalculator
from periop.inference.case_batch import CaseBatch
from periop.inference.ingestion_plans import (
    CASES_TABLE,
    EVENTS_TABLE,
    LONG_FORMAT_COLUMNS,
    compile_site_plan,
)
from periop.schema.column_sections import MappingSection
from periop.schema.mapping import SiteMapping, load_mapping
from periop.schema.sections import TableSection
from periop.sources.files import SIMULATED_MARKER_FILE, get_read_options, locate_files, open_table

SectionT = TypeVar("SectionT", bound=MappingSection)
UPLOAD_EXTENSIONS = ["csv", "tsv", "txt", "gz", "xlsx", "parquet"]
_MAX_FILENAME_CHARACTERS = 60  # of up to 4 bytes each, within a file system's 255
# Each case that these checks affect has its own reason or warning.
_CASE_LEVEL_CHECKS = (
    *("unreadable", "out_of_range", "unknown_unit", "wrong_unit", "no_weight", "contradiction"),
    *("conflicting_ids", "repeated_amounts"),
)
# A remedy for the author of a site mapping: a final clause, or a whole sentence.
_MAPPING_TERMS = r"(?:mapping|`|quoted: |_ids\b|_spellings)"
_MAPPING_CLAUSE_PATTERN = re.compile(rf",? or (?:(?!\. | or ).)*{_MAPPING_TERMS}.*?(?=\.(?: |$))")
_MAPPING_SENTENCE_PATTERN = re.compile(rf"(?<=\.) (?:(?!\. ).)*{_MAPPING_TERMS}.*?\.(?= |$)")


@contextmanager
def spool_uploads(uploads: Sequence[UploadedFile]) -> Iterator[list[Path]]:
    """Yield private temporary copies of `uploads` in one directory, under their own names.

    The readers take paths, and quote the file's name. The directory is deleted on exit.

    Raises:
        PeriopError: If two of `uploads` have the same name.
    """
    with TemporaryDirectory() as directory:
        paths = []
        for upload in uploads:
            name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", PureWindowsPath(upload.name).name)
            path = Path(directory) / name[-_MAX_FILENAME_CHARACTERS:]
            if path.exists():
                raise PeriopError(f"Two files are named {upload.name}. Remove one.")
            path.write_bytes(upload.getvalue())
            paths.append(path)
        yield paths


@cache
def find_site_mapping(calculator: RiskCalculator) -> SiteMapping | None:
    """Return the mapping of the site for which `calculator` is calibrated, if it is available.

    Each dataset becomes a file of the same name, since the app reads only what is uploaded.
    """
    with suppress(PeriopError):
        mapping = load_mapping(calculator.manifest.calibration_site.name)
        return _replace_datasets(mapping) if mapping.format == "tables" else None
    return None


def _replace_datasets(section: SectionT) -> SectionT:
    """Return `section` with `file` in place of `dataset`, in it and in every table under it."""
    update: dict[str, Any] = {}
    if isinstance(section, TableSection) and section.dataset:
        update = {"file": section.dataset, "dataset": None}
    for key, value in section:
        if isinstance(value, TableSection):
            update[key] = _replace_datasets(value)
        elif key in ("events", "history", "joins"):
            update[key] = {name: _replace_datasets(table) for name, table in value.items()}
    return section.model_copy(update=update)


def read_list_files(calculator: RiskCalculator, paths: list[Path]) -> tuple[CaseBatch, list[str]]:
    """Read `paths`: a list of cases with any record, or the export of the model's own site.

    Returns:
        The cases, and notes on how they were read.

    Raises:
        PeriopError: If a file is unreadable, or `paths` are neither of those.
    """
    mapping, manifest = find_site_mapping(calculator), calculator.manifest
    if mapping and _is_site_export(calculator, mapping, paths[0].parent):
        file_source = locate_files(mapping.model_copy(update={"folder": "."}), paths[0].parent)
        case_batch = read_site_files(file_source, manifest)
        names = {path.name for files in file_source.files.values() for path in files}
        names.add(SIMULATED_MARKER_FILE)
        notes = [f"These files were read as an export of {mapping.title}."]
        notes += [SIMULATED_RECORDS_WARNING] * file_source.is_simulated
        notes += [f"{path.name} was not read." for path in paths if path.name not in names]
        return case_batch, notes + describe_findings(calculator, case_batch, {})
    record_paths = [
        path
        for path in paths
        if (manifest.reads_series or len(paths) > 1)
        and open_table(path, LONG_FORMAT_COLUMNS).has_column("minute")
    ]
    case_paths = [path for path in paths if path not in record_paths]
    if len(case_paths) != 1 or len(record_paths) > 1:
        expected = "one list of cases"
        expected += ", and one file of records with a column minute" * manifest.reads_series
        raise PeriopError(f"Give {expected}. You gave {', '.join(path.name for path in paths)}.")
    tables = dict(zip((CASES_TABLE, EVENTS_TABLE), case_paths + record_paths, strict=False))
    notes = []
    if record_paths and not manifest.reads_series:
        notes.append(f"{tables.pop(EVENTS_TABLE).name} was not read: this model needs no record.")
    try:
        case_batch, _ = calculator.read_cases(tables[CASES_TABLE], tables.get(EVENTS_TABLE))
    except PeriopError as error:
        raise PeriopError(reword_message(str(error), tables)) from None
    return case_batch, notes + describe_findings(calculator, case_batch, tables)


def _is_site_export(calculator: RiskCalculator, mapping: SiteMapping, directory: Path) -> bool:
    """Return whether `directory` has the cases table of `mapping`, by its name and its columns."""
    with suppress(PeriopError):
        files = locate_files(mapping.model_copy(update={"folder": "."}), directory).files
        plan = compile_site_plan(mapping, calculator.manifest).cases
        options = get_read_options(mapping, mapping.cases)
        table = open_table(files[mapping.cases.source_name][0], plan.columns, options)
        has_join = any(files[join.source_name] for join in mapping.cases.joins.values())
        return has_join or all(map(table.has_column, plan.select_columns(table)))
    return False


def describe_findings(
    calculator: RiskCalculator, case_batch: CaseBatch, paths_by_table: Mapping[str, Path]
) -> list[str]:
    """Describe the findings of `case_batch` that no case's reason or warning already gives.

    They name inputs by the labels of `calculator`, and tables by their file in `paths_by_table`.
    """
    subjects = calculator.manifest.predictors.labels | {"columns": "Columns"}
    subjects |= {table: path.name for table, path in paths_by_table.items()}
    return [
        f"{subjects.get(finding.subject, finding.subject)} ({finding.count:,}): "
        f"{reword_message(finding.message, paths_by_table)}"
        for finding in case_batch.findings
        if finding.check not in _CASE_LEVEL_CHECKS
        # Scoring keeps a repeated row of the cases table.
        if finding.check != "repeated_rows" or finding.subject == EVENTS_TABLE
    ]


def reword_message(message: str, paths_by_table: Mapping[str, Path]) -> str:
    """Remove the remedies in `message` that need a site mapping, and name the user's files.

    `paths_by_table` gives the file of each table that `message` may quote by its internal name.
    """
    message = _MAPPING_SENTENCE_PATTERN.sub("", _MAPPING_CLAUSE_PATTERN.sub("", message))
    for table, path in paths_by_table.items():
        message = message.replace(f"'{table}'", f"'{path.name}'")
    return message.replace("as the model card does", "as the template does")


def to_csv_bytes(frame: pd.DataFrame) -> bytes:
    """Serialize `frame` as `periop score` writes CSV, with spreadsheet formulas escaped."""
    with TemporaryDirectory() as directory:
        write_table(pl.from_pandas(frame), Path(directory) / "table.csv")
        return (Path(directory) / "table.csv").read_bytes()
