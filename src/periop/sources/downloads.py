"""Downloads of the public cohorts. No other module reads them from the network."""

import gzip
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from periop.core.checksums import compute_checksum
from periop.core.configuration import format_suggestion
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.outputs import commit_output, load_owned_files
from periop.core.owned_files import OwnedFiles
from periop.core.progress import track_progress
from periop.core.scratch import open_scratch_directory
from periop.sources.transfer import download_bytes, download_file

PHYSIONET_URL = "https://physionet.org/files"

VITALDB_TABLES = (
    "LICENSE.txt",
    "clinical_data.csv",
    "clinical_parameters.csv",
    "lab_data.csv",
    "lab_parameters.csv",
    "track_names.csv",
)
CHALLENGE_SHA256 = {
    "set-a.tar.gz": "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
    "set-b.tar.gz": "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
    "Outcomes-a.txt": "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    "Outcomes-b.txt": "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
}
_CHALLENGE_TABLES = ("stays.csv", "events.csv.gz")
CHALLENGE_DESCRIPTORS = ("Age", "Gender", "Height", "ICUType", "Weight")


@dataclass(frozen=True)
class PublicCohort:
    """A downloadable cohort: its URL, license notice and download function."""

    base_url: str
    license_notice: str  # shown before anything is downloaded
    download_files: Callable[[str, Path, int | None], None]  # (URL, directory, case count)


def get_public_cohort(name: str) -> PublicCohort:
    """Return the public cohort `name`, or raise a `PeriopError` that suggests a valid name."""
    if name not in PUBLIC_COHORTS:
        raise PeriopError(
            f"There is no open cohort '{name}'. {format_suggestion(name, PUBLIC_COHORTS)}"
        )
    return PUBLIC_COHORTS[name]


def download_cohort(
    name: str, output_directory: Path, case_count: int | None, mirror_url: str | None
) -> None:
    """Download a public cohort, resuming any interrupted download.

    Args:
        name: A key of `PUBLIC_COHORTS`.
        output_directory: The directory for the cohort's files, created if necessary.
        case_count: The maximum number of VitalDB recordings, or of stays in each Challenge set.
            None downloads all.
        mirror_url: An HTTP or HTTPS URL that replaces the cohort's `base_url`.
    """
    cohort = get_public_cohort(name)
    base_url = (cohort.base_url if mirror_url is None else mirror_url).rstrip("/")
    if not base_url.startswith(("https://", "http://")):
        raise PeriopError(f"The mirror must begin with https:// or http://; got '{base_url}'.")
    with translate_disk_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(output_directory / ".fetch.lock"):
            cohort.download_files(base_url, output_directory, case_count)


def _download_vitaldb(base_url: str, output_directory: Path, case_count: int | None) -> None:
    manifest = download_bytes(f"{base_url}/SHA256SUMS.txt").decode("ascii", "replace")
    entries = re.findall(r"(?m)^([0-9a-f]{64}) +(\S+)", manifest)
    checksums = {name: sha256 for sha256, name in entries}
    if missing_names := [name for name in VITALDB_TABLES if name not in checksums]:
        raise PeriopError(
            f"{base_url}/SHA256SUMS.txt is not VitalDB's: it lacks {missing_names[0]}."
        )
    # Only file names of the expected form are used, so the server cannot choose a target path.
    recordings = sorted(name for name in checksums if re.fullmatch(r"vital_files/\d+\.vital", name))
    for name in track_progress([*VITALDB_TABLES, *recordings[:case_count]], "Downloading VitalDB"):
        download_file(f"{base_url}/{name}", output_directory / name, checksums[name])


def _download_challenge(base_url: str, output_directory: Path, case_count: int | None) -> None:
    if case_count == 0:
        raise PeriopError("physionet2012 needs --cases of 1 or more.")
    originals_directory = output_directory / "originals"
    _load_owned_challenge_files(output_directory).require_replaceable(_CHALLENGE_TABLES)
    for name, sha256 in CHALLENGE_SHA256.items():
        download_file(f"{base_url}/{name}", originals_directory / name, sha256)
    stays, events = zip(
        *(_read_challenge_set(originals_directory, name, case_count) for name in "ab"), strict=True
    )
    contents = (
        pl.concat(stays).write_csv().encode(),
        gzip.compress(pl.concat(events).write_csv().encode(), 6, mtime=0),
    )
    with open_scratch_directory(output_directory) as scratch_directory:
        for name, content in zip(_CHALLENGE_TABLES, contents, strict=True):
            (scratch_directory / name).write_bytes(content)
        commit_output(scratch_directory, _load_owned_challenge_files(output_directory))


def _read_challenge_set(
    directory: Path, set_name: str, case_count: int | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Convert one set's per-stay files to tables of stays and events, keeping values as text."""
    outcomes = pl.read_csv(directory / f"Outcomes-{set_name}.txt", infer_schema=False)[:case_count]
    stay_ids_by_file = {f"{stay_id}.txt": stay_id for stay_id in outcomes["RecordID"]}
    tables_by_stay = {}
    with tarfile.open(directory / f"set-{set_name}.tar.gz") as archive:
        for member in archive:
            stay_id = stay_ids_by_file.get(Path(member.name).name)
            if stay_id and (file := archive.extractfile(member)):
                table = pl.read_csv(file.read(), infer_schema=False)
                tables_by_stay[stay_id] = table.with_columns(RecordID=pl.lit(stay_id))
    time_parts = pl.col("Time").str.split(":").cast(pl.List(pl.Int32))
    rows = pl.concat(tables_by_stay[stay_id] for stay_id in stay_ids_by_file.values()).select(
        "RecordID",
        (time_parts.list.first() * 60 + time_parts.list.last()).alias("Minute"),
        "Parameter",
        "Value",
    )
    # Each file begins with its descriptors; a later Weight is a measurement.
    is_descriptor = pl.col("Parameter").is_in(["RecordID", *CHALLENGE_DESCRIPTORS]).fill_null(False)
    is_descriptor &= pl.struct("RecordID", "Parameter").is_first_distinct() & (
        pl.col("Minute") == 0
    )
    descriptors = rows.filter(is_descriptor).pivot(
        "Parameter", CHALLENGE_DESCRIPTORS, index="RecordID", values="Value"
    )
    stays = outcomes.with_columns(Set=pl.lit(set_name), StartMinute=0, EndMinute=48 * 60)
    stays = stays.join(descriptors, on="RecordID", how="left", maintain_order="left")
    return stays, rows.filter(~is_descriptor)


def _load_owned_challenge_files(directory: Path) -> OwnedFiles:
    """Return the tables that an earlier call wrote. No other file may be replaced."""
    owned_files = load_owned_files(directory, "tables")
    # Release 0.1.0 recorded the checksums in this file.
    legacy_index = directory / "originals" / "tables.sha256"
    if owned_files.checksums or not legacy_index.exists():
        return owned_files
    recorded_checksums = legacy_index.read_text("ascii", "replace").split()
    checksums = {
        name: compute_checksum(directory / name)
        for name in _CHALLENGE_TABLES
        if (directory / name).exists()
    }
    return replace(
        owned_files,
        checksums={
            name: sha256 for name, sha256 in checksums.items() if sha256 in recorded_checksums
        },
    )


PUBLIC_COHORTS = {
    "vitaldb": PublicCohort(
        f"{PHYSIONET_URL}/vitaldb/1.0.0",
        "VitalDB, from PhysioNet. Licence: CC BY 4.0 (see LICENSE.txt in the download).\n"
        "Cite Lee et al., Sci Data 2022;9:279; doi:10.13026/czw8-9p62.\n"
        "All 6,388 recordings take about 95 GB; --cases N takes only the first N.",
        _download_vitaldb,
    ),
    "physionet2012": PublicCohort(
        f"{PHYSIONET_URL}/challenge-2012/1.0.0",
        "PhysioNet Challenge 2012, sets A and B. Licence: ODC-By 1.0.\n"
        "Cite Silva et al., Computing in Cardiology 2012;39:245.",
        _download_challenge,
    ),
}
