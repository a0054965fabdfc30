"""Time scoring from raw rows, against the forward pass alone, and the start-up of `periop score`.

Run: python -m benchmarks.scoring [--baseline REVISION] [--tabular-only]
PRIME-MoE has its default layers, but is trained for one epoch, which does not change its speed.
A bundle has a network for each inner fold.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import periop
from benchmarks.baseline import (
    PERIOP_COMMAND,
    REPOSITORY_ROOT,
    build_periop_command,
    export_revision,
    get_process_options,
)
from benchmarks.prepare import measure_process
from benchmarks.single_case import WARM_UP_COUNT, load_long_operations, train_bundle
from benchmarks.timing import time_call
from periop.simulation.hospitals import write_hospital
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT

# After surgery, the ensemble would include a network.
TABULAR_STUDIES = (
    ("ensemble", "before_surgery"),
    ("logistic", "before_surgery"),
    ("logistic", "end_of_surgery"),
    ("xgboost", "end_of_surgery"),
)


def measure_milliseconds(function, *arguments):
    """Return the wall time of `function(*arguments)`."""
    return 1000 * time_call(function, *arguments).wall_seconds


def measure_best_seconds(function, *arguments):
    """Return the shorter wall time of two calls of `function(*arguments)`."""
    return min(time_call(function, *arguments).wall_seconds for _ in range(2))


def build_forward_pass(calculator, operation):
    """Return a function that runs the network of `calculator` on the tensors of `operation`."""
    risk_model = calculator.bundle.risk_model
    case_batch, _ = calculator.read_cases(*operation)
    inputs = risk_model.transform_features(calculator.scorer.build_snapshot(case_batch).features)
    model = risk_model.model
    batch = model.create_loader(inputs, model.config).get_batch(np.array([0]))
    return torch.inference_mode()(lambda: model.prediction_network(*batch))


def measure_latency(bundle_path, operations):
    """Print the time that the bundle at `bundle_path` takes for one of `operations`."""
    # Each operation is new to the timed calculator, so that no cached result is measured.
    calculator, reference = (periop.load_bundle(bundle_path, "inspire") for _ in range(2))
    timings = []
    for operation in operations:
        forward_pass = build_forward_pass(reference, operation)
        forward_pass()
        forward_ms = measure_milliseconds(forward_pass)
        timings.append((forward_ms, measure_milliseconds(calculator.predict, *operation)))
    timings = timings[WARM_UP_COUNT:]
    forward_ms, total_ms = np.median(timings, axis=0)
    p95_ms = np.quantile(timings, 0.95, axis=0)[1]
    row_count = np.median([sum(map(len, tables.values())) for _, tables in operations])
    network_count = calculator.bundle.risk_model.model.member_count
    ratio = total_ms / forward_ms
    print(f"{len(timings)} operations of two hours, with a median of {row_count:.0f} rows")
    print(f"Bare forward pass of {network_count} network(s): {forward_ms:.2f} ms")
    print(f"Raw rows to risk: {total_ms:.2f} ms (95th percentile {p95_ms:.2f}), {ratio:.2f} times")
    for method in (calculator.explain, calculator.trajectory):
        median_ms = np.median([measure_milliseconds(method, *args) for args in operations[:10]])
        print(f"{method.__name__}: {median_ms:.1f} ms, {median_ms / forward_ms:.0f} times")


def measure_throughput(bundle_path, data_root, case_count):
    """Print the rate at which the bundle scores the `case_count` operations in `data_root`."""
    seconds = measure_best_seconds(periop.score, bundle_path, "inspire", data_root)
    print(f"Files to risks: {case_count / seconds:,.0f} operations a second")


def write_operation(data_root, operation):
    """Write `operation` into the new directory `data_root`."""
    case, tables = operation
    (data_root / "inspire").mkdir(parents=True)
    for name, table in ({"operations": case} | tables).items():
        table.to_csv(data_root / "inspire" / f"{name}.csv", index=False)


def build_score_command(bundle_path, data_root, tree=REPOSITORY_ROOT):
    """Return the command of `tree` that scores `data_root` with the bundle at `bundle_path`."""
    output_path = data_root / f"scores_{tree.name}.csv"
    options = ["--site", "inspire", "--data-root", data_root, "--out", output_path]
    return [*build_periop_command(tree), "score", bundle_path, *options]


def measure_start_up(bundle_path, data_root):
    """Time commands in new processes, one of which scores the operation in `data_root`."""
    commands = {
        "Python importing torch": [sys.executable, "-c", "import torch"],
        "periop --help": [*PERIOP_COMMAND, "--help"],
        "periop score, one operation": build_score_command(bundle_path, data_root),
    }
    for label, command in commands.items():
        print(f"{label}: {measure_best_seconds(subprocess.check_output, command):.2f} s")


def measure_tabular_start_up(data_root, single_root, trees):
    """Time `periop score` on `single_root`, with bundles that each of `trees` fits to `data_root`.

    `trees` maps a label to a directory. Each ratio is the first tree's time over another's.
    """
    for model, prediction_time in TABULAR_STUDIES:
        params, commands = f"models={model},prediction_time={prediction_time}", {}
        for label, tree in trees.items():
            options, name = get_process_options(tree), f"out_{tree.name}"
            path = train_bundle(data_root, PIPELINES_WITHOUT_REPORT, params, name, **options)
            bundle_path = path.with_name("bundles") / "inspire" / model
            commands[label] = partial(
                measure_process, build_score_command(bundle_path, single_root, tree), tree
            )
        # The trees alternate, so that both see the same load. The first round fills the caches.
        rounds = [[run_command() for run_command in commands.values()] for _ in range(6)][1:]
        seconds = np.median([[(u.wall_seconds, u.cpu_seconds) for u in row] for row in rounds], 0)
        print(f"periop score, one operation, {model}, {prediction_time}")
        for index, (label, (wall, cpu)) in enumerate(zip(trees, seconds, strict=True)):
            ratios = "; ratio {:.2f} ({:.2f} by CPU time)".format(*seconds[0] / seconds[index])
            print(f"  {label}: {wall:.2f} s, {cpu:.2f} s CPU{ratios if index else ''}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--baseline", metavar="REVISION", help="a commit to compare with")
    parser.add_argument("--tabular-only", action="store_true", help="omit PRIME-MoE")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        data_root = Path(temporary_directory)
        write_hospital("inspire", data_root / "inspire", options.cases, 0)
        operations, single_root = load_long_operations(data_root / "inspire"), data_root / "single"
        write_operation(single_root, operations[0])
        if not options.tabular_only:
            params = "models=prime_moe,networks.max_epochs=1"
            bundle_path = train_bundle(data_root, PIPELINES_WITHOUT_REPORT, params)
            measure_latency(bundle_path, operations)
            measure_throughput(bundle_path, data_root, options.cases)
            measure_start_up(bundle_path, single_root)
        trees = {"This tree": REPOSITORY_ROOT}
        if options.baseline:
            trees[options.baseline] = export_revision(options.baseline, data_root / "baseline")
        measure_tabular_start_up(data_root, single_root, trees)


if __name__ == "__main__":
    main()
