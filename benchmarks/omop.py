"""Time and peak memory of reading an OMOP CDM whose MEASUREMENT table grows tenfold.

    python benchmarks/omop.py [--rows 2000000]

The baseline only parses the same CSV file, with PyArrow's streaming reader on one thread.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pyarrow.csv

from periop.core.parameters import load_parameters
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.site_source import open_site_source

OPERATION_COUNT, PERSON_COUNT, CHUNK_ROW_COUNT = 20_000, 40_000, 500_000
# Sodium, potassium, chloride and bicarbonate, and four concepts that the mapping does not read.
MEANS_BY_CONCEPT = {3019550: 140.0, 3023103: 4.2, 3014576: 104, 3016293: 25}
MEANS_BY_CONCEPT |= dict.fromkeys(range(1, 5), 10)


def write_cdm(directory, row_count):
    directory.mkdir()
    (directory.parent / f"{directory.name}.yml").write_text("{format: omop, omop: {procedures: 7}}")
    operations = pl.DataFrame({"person_id": range(OPERATION_COUNT)})
    tables = {
        "person": {"gender_concept_id": 8532, "year_of_birth": 1960},
        "procedure_occurrence": {"procedure_concept_id": 7, "procedure_date": "2024-12-01"},
        "visit_occurrence": {"visit_concept_id": 9201, "visit_start_date": "2024-11-30"}
        | {"visit_end_date": "2024-12-09"},
    }
    for name, values in tables.items():
        columns = {column: pl.lit(value) for column, value in values.items()}
        table = operations.with_columns(**columns | {f"{name}_id": "person_id"})
        table.write_csv(directory / f"{name}.csv")
    (directory / "death.csv").write_text("person_id,death_date\n0,2024-12-09\n")
    rng = np.random.default_rng(0)
    with (directory / "measurement.csv").open("wb") as file:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            size = min(CHUNK_ROW_COUNT, row_count - start)
            concepts = pl.Series(rng.choice(list(MEANS_BY_CONCEPT), size))
            minutes = pl.Series(rng.integers(0, 365 * 1440, size))
            times = pl.datetime(2024, 1, 1) + pl.duration(minutes=minutes)
            values = concepts.replace_strict(MEANS_BY_CONCEPT, return_dtype=pl.Float64)
            pl.select(
                measurement_id=pl.int_range(start, start + size),
                person_id=pl.Series(rng.integers(0, PERSON_COUNT, size)),
                measurement_concept_id=concepts,
                measurement_date=times.dt.date(),
                measurement_datetime=times.dt.to_string("%F %T"),
                measurement_type_concept_id=32817,
                value_as_number=(values * pl.Series(rng.normal(1, 0.03, size))).round(1),
                unit_concept_id=8753,
                unit_source_value=pl.lit("mmol/L"),
            ).write_csv(file, include_header=not start)


def read_site(directory):
    mapping = load_mapping(f"{directory}.yml")
    cohort = read_cohort(
        open_site_source(mapping, directory.parent), "auto", load_parameters().cohort
    )
    assert cohort.cases["preop_sodium"].count()


def measure_reading(directory):
    """Return the CPU seconds of periop and of the baseline, and periop's peak memory in MB."""
    read_site(directory.with_name("warm_up"))
    start = time.process_time()
    read_site(directory)
    seconds = time.process_time() - start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    start = time.process_time()
    options = pyarrow.csv.ReadOptions(use_threads=False)
    for _ in pyarrow.csv.open_csv(directory / "measurement.csv", options):
        pass
    return seconds, time.process_time() - start, peak_megabytes


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    row_count = parser.parse_args().rows
    print("rows | CPU seconds | baseline | ratio | peak MB")
    with TemporaryDirectory() as root:
        run_in_new_process(write_cdm, Path(root, "warm_up"), 1000)
        for count in (row_count, 10 * row_count):
            directory = Path(root, f"rows_{count}")
            run_in_new_process(write_cdm, directory, count)
            seconds, baseline, megabytes = run_in_new_process(measure_reading, directory)
            ratio = seconds / baseline
            print(f"{count:,} | {seconds:.1f} | {baseline:.1f} | {ratio:.1f} | {megabytes:.0f}")


if __name__ == "__main__":
    main()
