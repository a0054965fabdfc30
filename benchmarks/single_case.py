"""Time one two-hour operation with calendar times, from raw rows in pandas frames to features.

Run: python -m benchmarks.single_case [--baseline REVISION]
Each operation is new to the calculator that is timed. The risk is that of a logistic regression.
"""

# `measure_layouts` also runs with the baseline's periop and tests, so imports of both are local.
import argparse
import json
import subprocess
import sys
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.baseline import REPOSITORY_ROOT, export_revision, get_process_options
from benchmarks.timing import time_call

CASE_COUNT, WARM_UP_COUNT, MAX_SECONDS = 2000, 5, 20
CALENDAR_MAPPING = "extends: inspire\ntime: {unit: calendar, zone: Europe/London}\n"
# The column that joins each table to the cases.
LONG_KEYS = {"vitals": "op_id", **dict.fromkeys(("labs", "ward_vitals", "diagnosis"), "subject_id")}
WIDE_KEYS = {"anaesthetic_chart": "Episode"} | dict.fromkeys(
    ("blood_results", "ward_observations", "problem_list"), "Hospital number"
)


def split_operations(cases, tables, keys):
    """Return each row of `cases` with its rows of `tables`, matched on the columns `keys`."""

    def select_rows(name, case):
        return tables[name][tables[name][keys[name]] == case[keys[name]].item()]

    single_cases = (cases.iloc[[index]] for index in range(len(cases)))
    return [(case, {name: select_rows(name, case) for name in tables}) for case in single_cases]


def convert_to_calendar(table, as_text):
    """Return `table` with INSPIRE's minutes as timestamps, which are strings if `as_text`."""
    table = table.copy()
    for name in (name for name in table if name.endswith("_time")):
        timestamps = pd.Timestamp("2023-01-09") + pd.to_timedelta(table[name], "min")
        table[name] = timestamps.dt.strftime("%Y-%m-%d %H:%M:%S") if as_text else timestamps
    return table


def load_long_operations(directory, transform=lambda table: table):
    """Read the two-hour operations in INSPIRE's layout, applying `transform` to each table."""
    cases = pd.read_csv(directory / "operations.csv.gz")
    cases = cases.query("antype == 'General' and 110 <= opend_time - opstart_time <= 130")
    tables = {}
    for name, key in LONG_KEYS.items():
        table = pd.read_csv(directory / f"{name}.csv.gz")
        tables[name] = transform(table[table[key].isin(cases[key])])
    return split_operations(transform(cases), tables, LONG_KEYS)


def load_wide_operations(directory):
    """Read the two-hour operations of the hospital `demo_wide` in `directory`."""

    def read_table(name):
        return pd.read_csv(next(directory.glob(f"{name}.*")), dtype={"Hospital number": str})

    cases = read_table("theatre_register")
    start, end = (
        pd.to_datetime(cases[name], dayfirst=True) for name in ("Knife to skin", "Closure")
    )
    cases = cases[(end - start).dt.total_seconds().between(6600, 7800)]
    return split_operations(cases, {name: read_table(name) for name in WIDE_KEYS}, WIDE_KEYS)


def train_bundle(data_root, pipelines, params, output_name="out", **process_options):
    """Run `pipelines` with `params` on the hospital in `data_root`; return the bundle's path."""
    output_directory = data_root / output_name
    params += f",site=inspire,data_root={data_root},output_dir={output_directory}"
    options = ["--pipelines", pipelines, "--params", f"{params},split.design=holdout"]
    command = [sys.executable, "-m", "kedro", "run", *options]
    subprocess.run(command, check=True, stdout=sys.stderr, **process_options)
    return output_directory / "latest" / "bundle"


def build_features(calculator, operation):
    """Return the features of `operation`, by the private methods of `calculator` in any release."""
    if hasattr(calculator, "read_cases"):
        cases, _ = calculator.read_cases(*operation)
        return calculator.scorer._build_features(
            cases, cases.duration_minutes, cases.is_in_progress
        )
    cases, _ = calculator.read(*operation)  # release 0.1.0
    return calculator.scorer._features(cases, cases.duration, cases.under_way)


def time_operations(calculator, operations):
    """Return milliseconds to features (median and 95th percentile) and to a risk (median)."""
    timings, deadline = [], time.perf_counter() + MAX_SECONDS
    for operation in operations:
        feature_seconds = time_call(build_features, calculator, operation).wall_seconds
        timings.append((feature_seconds, time_call(calculator.predict, *operation).wall_seconds))
        if time.perf_counter() > deadline and len(timings) > 3 * WARM_UP_COUNT:
            break
    feature_ms, risk_ms = 1000 * np.array(timings[WARM_UP_COUNT:]).T
    return np.median(feature_ms), np.quantile(feature_ms, 0.95), np.median(risk_ms)


def measure_layouts(directory, pipelines):
    """Train `pipelines` in `directory` with the periop of this process. Print its times as JSON."""
    import periop
    from periop.simulation.hospitals import write_hospital

    for hospital in ("inspire", "demo_wide"):
        write_hospital(hospital, directory / hospital, CASE_COUNT, 0)
    bundle_path = train_bundle(directory, pipelines, "models=logistic")
    (calendar_site := directory / "calendar.yml").write_text(CALENDAR_MAPPING)
    timestamp_operations, text_operations = (
        load_long_operations(directory / "inspire", partial(convert_to_calendar, as_text=as_text))
        for as_text in (False, True)
    )
    layouts = {
        "Long tables, timestamps": (calendar_site, timestamp_operations),
        "Long tables, times as text": (calendar_site, text_operations),
        "Wide tables, times as text": ("demo_wide", load_wide_operations(directory / "demo_wide")),
    }
    results = {
        label: time_operations(periop.load_bundle(bundle_path, site), operations)
        for label, (site, operations) in layouts.items()
    }
    print(json.dumps(results))


def run_in_tree(tree):
    """Return the results of `measure_layouts` for the periop in `tree`."""
    from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT

    benchmarks_directory = str(REPOSITORY_ROOT / "benchmarks")
    with TemporaryDirectory() as directory:
        code = (
            f"import benchmarks, pathlib; benchmarks.__path__ = [{benchmarks_directory!r}];"
            "from benchmarks.single_case import measure_layouts;"
            f"measure_layouts(pathlib.Path({directory!r}), {PIPELINES_WITHOUT_REPORT!r})"
        )
        output = subprocess.check_output([sys.executable, "-c", code], **get_process_options(tree))
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="REVISION", help="a commit to compare with")
    options = parser.parse_args()
    results, baseline_results = run_in_tree(REPOSITORY_ROOT), {}
    if options.baseline:
        with TemporaryDirectory() as directory:
            baseline_results = run_in_tree(export_revision(options.baseline, directory))
    for label, (median_ms, p95_ms, risk_ms) in results.items():
        line = f"{label}: {median_ms:.2f} ms (95th percentile {p95_ms:.2f})"
        line += f"; {risk_ms:.2f} ms to a risk"
        if label in baseline_results:
            baseline_ms = baseline_results[label][0]
            ratio = baseline_ms / median_ms
            line += f". {options.baseline}: {baseline_ms:.3g} ms, {ratio:.3g} times as long"
        print(line)


if __name__ == "__main__":
    main()
