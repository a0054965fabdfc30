"""Batch scoring of a site's files."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from periop.bundle.bundle import Bundle
from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.core.outputs import check_output, open_output_file
from periop.core.paths import parse_path
from periop.core.spreadsheet import write_csv
from periop.inference.case_batch import CaseBatch, build_case_batch, read_records
from periop.inference.ingestion_plans import compile_site_plan
from periop.inference.requested_minutes import TimestampInput, resolve_requested_minutes
from periop.inference.score_tables import ScoreColumns, build_score_frame, build_score_table
from periop.inference.scoring import Scorer, count_reasons
from periop.schema.mapping import load_mapping
from periop.sources.base import SiteSource
from periop.sources.site_source import open_site_source

if TYPE_CHECKING:
    import pandas as pd

SIMULATED_RECORDS_WARNING = "These records are SIMULATED: no row is a real patient."


class SiteScores(NamedTuple):
    """The columns and the `attrs` of the frame that `score` returns."""

    columns: ScoreColumns
    reason_counts: dict[str, int]
    findings: list[str]
    cautions: list[str]


def score(
    bundle: Path | str,
    site: Path | str,
    data_root: Path | str,
    out: Path | str | None = None,
    *,
    at_minute: float | None = None,
    as_of: TimestampInput = None,
    trajectory: Path | str | None = None,
) -> "pd.DataFrame":
    """Score every case in a site's files.

    This is the Python form of `periop score`. The outcome and split columns are not read.

    Args:
        bundle: Path of a bundle directory or zip archive.
        site: Name of a site mapping, or path of its YAML file.
        data_root: Directory that contains the site's data directory.
        out: Path of a `.csv` or `.parquet` file to write the scores to.
        at_minute: Score each case with the data recorded up to this many minutes after its
            start of surgery. Cannot be combined with `as_of`.
        as_of: Score each case with the data recorded up to this time on the site's clock.
        trajectory: Path of a `.csv` or `.parquet` file to write each case's trajectory to, with
            the columns of `RiskCalculator.trajectory`.

    Returns:
        One row per case, with the columns and `attrs` of `RiskCalculator.predict`. In addition,
        `attrs["cautions"]` lists the full text of the bundle's warnings, and says whether the
        records are simulated.

    Raises:
        PeriopError: If the bundle, the mapping or the site's files cannot be read, if
            `at_minute` or `as_of` is invalid, or if `trajectory` is given for a model without
            series. Also if an output path has another suffix, is an input file, or would
            replace a file that periop did not write.
    """
    scores = score_site_files(bundle, site, data_root, out, at_minute, as_of, trajectory)
    frame = build_score_frame(scores.columns)
    frame.attrs.update(
        reason_counts=scores.reason_counts, findings=scores.findings, cautions=scores.cautions
    )
    return frame


def score_site_files(
    bundle: Path | str,
    site: Path | str,
    data_root: Path | str,
    out: Path | str | None,
    at_minute: float | None,
    as_of: TimestampInput,
    trajectory: Path | str | None,
) -> SiteScores:
    """Do the work of `score`, with the same arguments, and return its result without pandas."""
    file_source = locate_site_files(site, data_root)
    mapping = file_source.mapping
    input_paths = file_source.local_paths
    output_paths = [parse_path(path) for path in (out, trajectory) if path is not None]
    for output_path in output_paths:
        if output_path.suffix.lower() not in (".csv", ".parquet") or output_path.is_dir():
            raise PeriopError(
                f"Cannot write {output_path}. Name a file that ends in .csv or .parquet."
            )
        check_output(output_path, input_paths)
    if len({output_path.resolve() for output_path in output_paths}) < len(output_paths):
        raise PeriopError(f"{out} is also the other output. Name a new file.")
    loaded_bundle = Bundle.load(Path(bundle))
    manifest = loaded_bundle.manifest
    scorer, case_batch = Scorer(loaded_bundle), read_site_files(file_source, manifest)
    requested_minutes = resolve_requested_minutes(case_batch, mapping, at_minute, as_of)
    snapshot = scorer.build_snapshot(case_batch, requested_minutes)
    columns = scorer.compute_score_columns(snapshot)
    if trajectory is not None:
        write_table(pl.from_pandas(scorer.compute_trajectories(case_batch, snapshot)), trajectory)
    if out is not None:
        write_table(build_score_table(columns), out)
    cautions = [*manifest.warnings.values()]
    cautions += [SIMULATED_RECORDS_WARNING] * file_source.is_simulated
    reason_counts = count_reasons(columns, snapshot)
    return SiteScores(columns, reason_counts, case_batch.format_findings(), cautions)


def read_site_files(file_source: SiteSource, manifest: Manifest) -> CaseBatch:
    """Read the inputs of `manifest` from the files of `file_source`, through its site mapping."""
    records = read_records(compile_site_plan(file_source.mapping, manifest), file_source)
    return build_case_batch(records, manifest, file_source.mapping)


def locate_site_files(site: Path | str, data_root: Path | str) -> SiteSource:
    """Load the mapping with the name or path `site`, and find its files under `data_root`."""
    return open_site_source(load_mapping(str(site)), Path(data_root))


def write_table(table: pl.DataFrame, path: Path | str) -> None:
    """Write `table` as Parquet or CSV, according to the suffix of `path`."""
    with open_output_file(path) as temporary_path:
        if temporary_path.suffix.lower() == ".parquet":
            table.write_parquet(temporary_path)
        else:
            write_csv(table, temporary_path)
