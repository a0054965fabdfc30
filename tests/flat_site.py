"""A small site with a high event rate, whose tables a test can modify before a run."""

import shutil
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from tests import site_files
from tests.pipeline_runs import REPOSITORY_ROOT, PipelineRun

START_MINUTE = 1000
FLAT_SITE_MAPPING = """
format_version: 1
cases:
  file: cases
  case_id: case
  patient_id: patient
  start: start
  end: end
  columns: {age: age, sex: sex, asa: asa}
  split: part
outcome:
  died_in_hospital: {column: died, unknown: still in}
eligibility: {min_age: 18}
events:
  chart:
    {file: chart, case_id: case, time: time, item: item, value: value, same_names: [hr, nepi, eph]}
  labs:
    {file: labs, patient_id: patient, time: time, item: item, value: value,
     same_names: preop_albumin}
"""


@dataclass(frozen=True)
class FlatSite:
    """The site's raw tables. Each is written as `<field name>.csv`."""

    cases: pl.DataFrame
    chart: pl.DataFrame
    labs: pl.DataFrame

    def write_files(self, directory, site="north", mapping=FLAT_SITE_MAPPING):
        """Write the tables and `mapping` of `site` under `directory`, and return a run for them."""
        run = create_run(directory, site)
        if not run.conf_directory.exists():
            shutil.copytree(
                REPOSITORY_ROOT / "conf", run.conf_directory, ignore=shutil.ignore_patterns("local")
            )
            (run.conf_directory / "local").mkdir()
        (run.conf_directory / "sites" / f"{site}.yml").write_text(mapping, encoding="utf-8")
        (run.data_root / site).mkdir(parents=True, exist_ok=True)
        for name, table in vars(self).items():
            table.write_csv(run.data_root / site / f"{name}.csv")
        return run


def create_run(directory, site="north"):
    """Return the run of `site` whose data, configuration and outputs are under `directory`."""
    return PipelineRun(directory / "raw", directory / "out", site, directory / "conf")


def load_run_cohort(run):
    """Read the cohort of `run` from its raw files, bypassing the cache."""
    return site_files.load_site_cohort(run.site, run.data_root, conf_directory=run.conf_directory)


def generate_flat_site(seed=0, case_count=300):
    """Draw `case_count` operations from `seed`. A fifth of the patients have two.

    Every id begins with CASE or PATIENT, and the column `part` fixes the test set.
    """
    rng = np.random.default_rng(seed)
    patient_indices = np.arange(case_count) % (case_count * 5 // 6)
    illness = rng.normal(size=case_count)
    start = START_MINUTE + 5000 * (np.arange(case_count) > patient_indices)
    duration = rng.integers(20, 70, case_count)
    cases = pl.DataFrame(
        {
            "case": [f"CASE{seed}{index:04}" for index in range(case_count)],
            "patient": [f"PATIENT{seed}{index:04}" for index in patient_indices],
            "start": start,
            "end": start + duration,
            "age": (60 + 6 * illness + rng.normal(0, 8, case_count)).round(),
            "sex": rng.choice(["female", "male"], case_count),
            "asa": (2.5 + 0.5 * illness + rng.normal(0, 0.7, case_count)).round().clip(1, 5),
            "part": np.where(patient_indices % 3 == 0, "test", "train"),
            "died": np.where(rng.random(case_count) < expit(1.8 * illness - 2), "yes", "no"),
        }
    )
    case_indices = rng.integers(case_count, size=20 * case_count)
    item = rng.choice(["hr", "nepi", "eph"], len(case_indices), p=[0.8, 0.1, 0.1])
    baseline = np.select([item == "hr", item == "nepi"], [80, 0.1], 5)
    chart = pl.DataFrame(
        {
            "case": cases["case"].gather(case_indices),
            "time": start[case_indices]
            + (rng.random(len(case_indices)) * duration[case_indices]).round(1),
            "item": item,
            "value": (
                baseline
                * np.exp(0.1 * illness[case_indices] + rng.normal(0, 0.15, len(case_indices)))
            ),
        }
    )
    labs = cases.select(
        "patient",
        time=pl.col("start") - 100,
        item=pl.lit("albumin"),
        value=4 - 0.2 * illness + rng.normal(0, 0.3, case_count),
    ).filter(rng.random(case_count) < 0.8)
    return FlatSite(cases, chart, labs)
