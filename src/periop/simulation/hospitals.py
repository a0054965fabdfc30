"""The simulated hospitals, and writing their files without modifying any others."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from filelock import FileLock

from periop.core.checksums import compute_checksums, find_unchanged_files, is_inside_directory
from periop.core.configuration import format_suggestion
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.owned_files import OwnedFiles
from periop.core.paths import find_visible_paths, parse_path
from periop.core.scratch import open_scratch_directory
from periop.simulation.cardiac import write_cardiac_registry
from periop.simulation.layouts.assessments import write_assessments
from periop.simulation.layouts.inspire import write_inspire_tables
from periop.simulation.layouts.meds import write_meds_dataset
from periop.simulation.layouts.omop import write_omop_tables
from periop.simulation.layouts.wide_export import RARELY_EXPORTED_ITEMS, write_wide_export
from periop.simulation.procedures import (
    DISTRICT_HOSPITAL_CASE_MIX,
    GENERAL_HOSPITAL_CASE_MIX,
    REFERRAL_CENTRE_CASE_MIX,
    CaseMix,
)
from periop.simulation.records import SimulatedRecords, draw_records

SIMULATION_MARKER_FILENAME = "SIMULATED.txt"
MAX_SIMULATED_CASE_COUNT = 2_000_000
_MARKER_HEADER = """\
These records are simulated. No row is a real patient, and no result says anything
about patients.

periop simulate --hospital {} --cases {} --seed {}

"""
_CHECKSUM_LINE_PATTERN = r"([0-9a-f]{64})  (.+)\n"

HospitalWriter = Callable[[Path, int, int], None]  # output_directory, case_count, seed


def _build_hospital_writer(
    case_mix: CaseMix, write_layout: Callable[[Iterable[SimulatedRecords], Path], None]
) -> HospitalWriter:
    def write_records(output_directory: Path, case_count: int, seed: int) -> None:
        write_layout(draw_records(case_mix, case_count, seed), output_directory)

    return write_records


HOSPITAL_WRITERS: dict[str, HospitalWriter] = {
    "inspire": _build_hospital_writer(GENERAL_HOSPITAL_CASE_MIX, write_inspire_tables),
    "demo_wide": _build_hospital_writer(GENERAL_HOSPITAL_CASE_MIX, write_wide_export),
    "demo_meds": _build_hospital_writer(GENERAL_HOSPITAL_CASE_MIX, write_meds_dataset),
    "demo_omop": _build_hospital_writer(GENERAL_HOSPITAL_CASE_MIX, write_omop_tables),
    "demo_external": _build_hospital_writer(
        REFERRAL_CENTRE_CASE_MIX, partial(write_wide_export, excluded_items=RARELY_EXPORTED_ITEMS)
    ),
    "demo_text": _build_hospital_writer(DISTRICT_HOSPITAL_CASE_MIX, write_assessments),
    "demo_cardiac": write_cardiac_registry,
}


def write_hospital(hospital_name: str, output_directory: Path, case_count: int, seed: int) -> None:
    """Simulate a hospital, and write its files with a marker file that lists their checksums.

    An unmodified earlier simulation is replaced, and files that were added to it are kept.

    Args:
        hospital_name: A key of `HOSPITAL_WRITERS`.
        output_directory: Receives the files directly. Unless it holds an earlier simulation, it may
            hold only hidden files, since the marker would label any records as simulated.
        case_count: The number of operations, up to `MAX_SIMULATED_CASE_COUNT`.
        seed: A non-negative integer. The same arguments give the same bytes.
    """
    if hospital_name not in HOSPITAL_WRITERS:
        suggestion = format_suggestion(hospital_name, HOSPITAL_WRITERS)
        raise PeriopError(f"No simulated hospital '{hospital_name}'. {suggestion}")
    if not 1 <= case_count <= MAX_SIMULATED_CASE_COUNT:
        raise PeriopError(
            f"Simulate from 1 to {MAX_SIMULATED_CASE_COUNT:,} cases, not {case_count:,}."
        )
    if seed < 0:
        raise PeriopError(f"The seed must be 0 or more, not {seed}.")
    output_directory = parse_path(output_directory).resolve()
    with translate_disk_errors(output_directory):
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(output_directory.with_name(f".{output_directory.name}.lock")):
            owned_files = _read_simulation_marker(output_directory)
            visible_names = [path.name for path in find_visible_paths(output_directory, "*")]
            owned_files.require_replaceable(() if owned_files.checksums else visible_names)
            with open_scratch_directory(output_directory) as scratch:
                HOSPITAL_WRITERS[hospital_name](scratch, case_count, seed)
                checksums = compute_checksums(scratch)
                lines = [f"{checksum}  {name}\n" for name, checksum in checksums.items()]
                text = _MARKER_HEADER.format(hospital_name, case_count, seed) + "".join(lines)
                (scratch / SIMULATION_MARKER_FILENAME).write_bytes(text.encode())
                if not output_directory.exists():
                    scratch.rename(output_directory)
                elif checksums != owned_files.checksums or not is_intact_simulation(
                    output_directory
                ):
                    owned_files.replace_files(scratch)


def is_intact_simulation(directory: Path) -> bool:
    """Test whether `directory` has a marker, and every file that it lists is unchanged."""
    checksums = _read_simulation_marker(directory).checksums
    return bool(checksums) and find_unchanged_files(directory, checksums) == checksums.keys()


def _read_simulation_marker(directory: Path) -> OwnedFiles:
    """Read the marker's checksums. A marker that the simulator did not write lists no files."""
    marker = directory / SIMULATION_MARKER_FILENAME
    text = marker.read_text("utf-8", "replace") if marker.is_file() else ""
    header = re.escape(_MARKER_HEADER).replace(r"\{\}", r"\w+")
    is_valid = re.fullmatch(f"{header}({_CHECKSUM_LINE_PATTERN})+", text)
    lines = re.findall(_CHECKSUM_LINE_PATTERN, text) if is_valid else []
    checksums = {name: checksum for checksum, name in lines if is_inside_directory(name)}
    return OwnedFiles(directory, SIMULATION_MARKER_FILENAME, checksums)
