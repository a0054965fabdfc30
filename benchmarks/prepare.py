"""Measure the time and memory of `prepare`, against Polars only reading the same files.

Run: python -m benchmarks.prepare DIRECTORY [SIZE ...] [--baseline REVISION]
Simulated hospitals are cached in DIRECTORY/<size>/.
"""

# A child process inherits its parent's peak memory, so this module imports no numerical library.
import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.baseline import (
    PERIOP_COMMAND,
    REPOSITORY_ROOT,
    export_revision,
    get_process_options,
)
from periop.pipelines.resource_monitor import ResourceMonitor

WARM_UP_CASE_COUNT = 1300
POLARS_READ_SCRIPT = """
import sys, pathlib, polars
for path in pathlib.Path(sys.argv[1]).glob("*.csv*"):
    polars.read_csv(path, infer_schema_length=10_000)
"""


@dataclass(frozen=True)
class ResourceUsage:
    """The time and peak memory of one process."""

    wall_seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self):
        return f"{self.wall_seconds:7.1f} s {self.cpu_seconds:7.1f} s CPU {self.peak_gb:6.2f} GB"


def measure_process(command, tree=REPOSITORY_ROOT):
    """Run `command` with the periop in `tree`, and return its resource usage."""
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, **get_process_options(tree))
        monitor = ResourceMonitor(process.pid)  # which adds the memory of its workers
        _, status, usage = os.wait4(process.pid, 0)
        _, sampled_peak_bytes = monitor.stop_sampling()
        wall_seconds = time.perf_counter() - start_time
        if status:
            log.seek(0)
            sys.exit(log.read())
    peak_gb = max(usage.ru_maxrss * 1024, sampled_peak_bytes) / 1e9  # Linux counts KiB
    return ResourceUsage(wall_seconds, usage.ru_utime + usage.ru_stime, peak_gb)


def simulate_hospital(directory, case_count):
    """Simulate `case_count` operations in `directory`, unless cached. Return their data root."""
    data_root = directory / str(case_count)
    if not (data_root / "inspire").exists():
        options = ["--cases", str(case_count), "--out", data_root]
        measure_process([*PERIOP_COMMAND, "simulate", *options])
    return data_root


def measure_pipeline(data_root, pipeline, tree=REPOSITORY_ROOT):
    """Run `pipeline` on `data_root` with an empty cache, using the periop in `tree`.

    Returns:
        The resource usage, and the cache index's entries by stage (none for release 0.1.0).
    """
    with tempfile.TemporaryDirectory(dir=data_root) as output_directory:
        params = f"site=inspire,data_root={data_root},output_dir={output_directory}"
        command = [sys.executable, "-m", "kedro", "run", "--pipeline", pipeline, "--params", params]
        return measure_process(command, tree), read_index_entries(output_directory)


def read_index_entries(output_directory):
    """Return the cache index's entries in `output_directory`, by stage."""
    entries_by_stage = defaultdict(list)
    for path in sorted(Path(output_directory).glob("index/*/*.json"), key=os.path.getmtime):
        entry = json.loads(path.read_bytes())
        entries_by_stage[entry["node"].partition(".")[0]].append(entry)
    return entries_by_stage


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).absolute())
    parser.add_argument("sizes", type=int, nargs="*", default=[1300, 13_000, 130_000])
    parser.add_argument("--pipeline", default="prepare", help="cohort times the first two stages")
    parser.add_argument("--baseline", metavar="REVISION", help="a commit to compare with")
    options = parser.parse_args()
    trees = [REPOSITORY_ROOT]
    if options.baseline:
        trees.append(export_revision(options.baseline, options.directory / options.baseline))
    warm_up_root = simulate_hospital(options.directory, WARM_UP_CASE_COUNT)
    for tree in trees:
        measure_pipeline(warm_up_root, options.pipeline, tree)  # compiles the kernels
    previous_usage = None
    for case_count in options.sizes:
        data_root = simulate_hospital(options.directory, case_count)
        read_command = [sys.executable, "-c", POLARS_READ_SCRIPT, data_root / "inspire"]
        polars_usage = measure_process(read_command)
        usage, entries_by_stage = measure_pipeline(data_root, options.pipeline)
        print(f"{case_count:,} operations\n  {'Polars, reading only':24}{polars_usage}")
        print(f"  {options.pipeline:24}{usage}")
        for stage, entries in entries_by_stage.items():
            seconds = sum(entry["seconds"] for entry in entries)
            peak_gb = max(entry["peak_bytes"] for entry in entries) / 1e9
            print(f"    {stage:22}{seconds:7.1f} s {'':13} {peak_gb:6.2f} GB")
        references = {"Polars": polars_usage, "the previous size": previous_usage}
        if options.baseline:
            baseline_usage, _ = measure_pipeline(data_root, options.pipeline, trees[1])
            references[options.baseline] = baseline_usage
            print(f"  {options.baseline:24}{baseline_usage}")
        for label, reference in references.items():
            if reference:
                print(
                    f"  Against {label}: "
                    f"{usage.wall_seconds / reference.wall_seconds:.2f} times the time, "
                    f"{usage.cpu_seconds / reference.cpu_seconds:.2f} times the CPU time, "
                    f"{usage.peak_gb / reference.peak_gb:.2f} times the memory",
                    flush=True,
                )
        previous_usage = usage


if __name__ == "__main__":
    main()
