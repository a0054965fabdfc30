"""Measure `periop serve` on loopback: latency, request rate, and answers and memory under load.

Run: python -m benchmarks.service [--run DIRECTORY] [--baseline REVISION]
Without --run, the demonstration is trained first. The clients and the server share the machine.
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import periop
from benchmarks.baseline import (
    PERIOP_COMMAND,
    REPOSITORY_ROOT,
    export_revision,
    get_process_options,
)
from benchmarks.single_case import load_long_operations
from periop.inference.batch import locate_site_files, read_site_files
from periop.simulation.hospitals import write_hospital
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT

CASE_COUNT, CLIENT_COUNT, ROUND_COUNT = 3000, 32, 5
START_TIMEOUT_SECONDS = 120
# The handler that a user would write. FastAPI runs `def` in a thread, and `async def` in its loop.
HANDLER_KEYWORDS = ("def", "async def")
BASELINE_SERVER = """
import json, sys, pandas as pd, periop, uvicorn
from fastapi import FastAPI
app, model = FastAPI(), periop.load_bundle(sys.argv[1])
@app.post("/v1/predict")
{keyword} predict(body: dict):
    scores = model.predict(pd.DataFrame(body["cases"]))
    return dict(predictions=json.loads(scores.to_json(orient="records")))
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[3]), log_level="warning")
"""


@contextmanager
def start_server(command, tree=REPOSITORY_ROOT):
    """Run `command` with a free --port and the periop of `tree`. Yield the port and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(arguments, stdout=sys.stderr, **get_process_options(tree)) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("The server did not start.")
                time.sleep(0.1)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def is_listening(port):
    """Return whether the loopback `port` accepts connections."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def send_requests(port, bodies, operation="predict"):
    """Post `bodies` on one connection. Return the seconds and the first prediction of each."""
    results, headers = [], {"Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for body in bodies:
            start_seconds = time.perf_counter()
            connection.request("POST", f"/v1/{operation}", body, headers)
            prediction = json.load(connection.getresponse())["predictions"][0]
            results.append((time.perf_counter() - start_seconds, prediction))
    return results


def send_concurrently(port, bodies, client_count):
    """Divide `bodies` among `client_count` clients. Return the request rate and the predictions."""
    shares = np.array_split(np.array(bodies, object), client_count)
    start_seconds = time.perf_counter()
    with ThreadPoolExecutor(client_count) as executor:
        results = list(executor.map(lambda share: send_requests(port, share), shares))
    rate = len(bodies) / (time.perf_counter() - start_seconds)
    return rate, [prediction for share in results for _, prediction in share]


def build_requests(calculator, data_root):
    """Return a request in the layout of `calculator` for each case in `data_root` with a risk."""
    predictors = calculator.manifest.predictors
    batch = read_site_files(locate_site_files("inspire", data_root), calculator.manifest)
    cases = pd.DataFrame(batch.numeric_values, columns=list(predictors.numeric_variables))
    cases = cases.astype(float).round(4).join(batch.string_columns.to_pandas())
    requests = [{"cases": [row.dropna().to_dict()]} for _, row in cases.iterrows()]
    if readings := batch.readings:
        events = pd.DataFrame(
            {
                "case_id": cases["case_id"].to_numpy()[readings.case_indices],
                "minute": readings.minutes.astype(float).round(2),
                "variable": np.array(list(predictors.series))[readings.variable_indices],
                "value": readings.values.astype(float).round(3),
            }
        )
        for index, rows in events.groupby(readings.case_indices):
            if 110 <= batch.duration_minutes[index] <= 130:
                requests[index]["events"] = rows.to_dict("records")
    snapshot = calculator.scorer.build_snapshot(batch)
    scored = (requests[index] for index in snapshot.get_scored_indices())
    return [request for request in scored if "events" in request or not readings]


def encode_requests(requests):
    """Return `requests` as JSON bodies."""
    return [json.dumps(request).encode() for request in requests]


def report_latency(label, port, requests, operation="predict"):
    """Print the latency of `operation` for `requests`, sent one at a time."""
    results = send_requests(port, encode_requests(requests), operation)
    milliseconds = [1000 * seconds for seconds, row in results if row["risk"] is not None]
    median_ms, p95_ms = np.quantile(milliseconds, [0.5, 0.95])
    print(
        f"{label}, {operation}: median {median_ms:.1f} ms, 95th percentile {p95_ms:.1f} ms, "
        f"first {milliseconds[0]:.1f} ms ({len(milliseconds)} operations)"
    )


def report_load(port, process, calculator, requests):
    """Compare the answers to concurrent clients with the Python API, and print the memory."""
    frames = ([pd.DataFrame(rows) for rows in request.values()] for request in requests)
    expected = pd.concat([calculator.predict(*tables) for tables in frames])
    indices = np.arange(20 * CLIENT_COUNT) % len(requests)
    bodies = np.array(encode_requests(requests), object)[indices]
    expected, correct_count, rates, megabytes = expected.iloc[indices], 0, [], []
    for _ in range(2 * ROUND_COUNT):
        rate, predictions = send_concurrently(port, bodies, CLIENT_COUNT)
        actual = pd.DataFrame(predictions)
        is_correct = np.abs(actual["risk"].to_numpy(float) - expected["risk"].to_numpy()) <= 1e-6
        correct_count += (is_correct & (actual["case_id"] == expected["case_id"].to_numpy())).sum()
        rates.append(rate)
        megabytes.append(round(process.memory_info().rss / 1e6))
    print(
        f"{CLIENT_COUNT} clients: {correct_count:,} of {len(rates) * len(bodies):,} answers equal "
        f"the Python API's, {np.median(rates):.0f} a second. MB after each round: {megabytes}"
    )


def measure_operations(latest_directory, data_root):
    """Print the results for two-hour operations, with the bundles in `latest_directory`."""
    recommended_path = latest_directory / "bundle"
    for bundle_path in (recommended_path, latest_directory / "bundles" / "demo" / "prime_moe"):
        calculator = periop.load_bundle(bundle_path)
        requests, label = build_requests(calculator, data_root), calculator.manifest.label
        event_count = np.median([len(request["events"]) for request in requests])
        print(f"{label}: a median of {event_count:.0f} events an operation")
        with start_server([*PERIOP_COMMAND, "serve", bundle_path]) as (port, process):
            report_latency(label, port, requests)
            for operation in ("explain", "trajectory"):
                report_latency(label, port, requests[:20], operation)
            if bundle_path == recommended_path:
                report_load(port, process, calculator, requests)

    def convert_frame(frame):
        return json.loads(frame.to_json(orient="records"))

    requests = [
        {"cases": convert_frame(case), "events": {n: convert_frame(t) for n, t in tables.items()}}
        for case, tables in load_long_operations(data_root / "inspire")
    ]
    command = [*PERIOP_COMMAND, "serve", recommended_path, "--site", "inspire"]
    with start_server(command) as (port, _):
        report_latency("Recommended bundle, INSPIRE's raw rows", port, requests)


def train_tabular_bundle(tree, data_root):
    """Train a preoperative model on `data_root` with the periop of `tree`. Return its path."""
    output_directory = data_root / "tabular"
    params = f"site=inspire,data_root={data_root},output_dir={output_directory},models=logistic"
    run_pipelines(f"{params},prediction_time=before_surgery,split.design=holdout", tree)
    return output_directory / "latest" / "bundle"


def measure_tabular_rate(bundle_path, tree, data_root):
    """Print the request rates for `bundle_path`, of this tree and of a plain handler in `tree`."""
    requests = build_requests(periop.load_bundle(bundle_path), data_root)
    # Every request has every key, so that the baseline's frame always has the same columns.
    blank_case = {key: None for request in requests for key in request["cases"][0]}
    bodies = encode_requests({"cases": [blank_case | r["cases"][0]]} for r in requests[:256])

    def start_baseline(keyword):
        code = BASELINE_SERVER.format(keyword=keyword)
        return start_server([sys.executable, "-c", code, bundle_path], tree)

    with (
        start_server([*PERIOP_COMMAND, "serve", bundle_path]) as server,
        start_baseline(HANDLER_KEYWORDS[0]) as threaded_server,
        start_baseline(HANDLER_KEYWORDS[1]) as async_server,
    ):
        servers = server, threaded_server, async_server
        risks = [[row["risk"] for _, row in send_requests(port, bodies)] for port, _ in servers]
        np.testing.assert_allclose(risks[0], risks[1], atol=1e-6)
        for client_count in (1, CLIENT_COUNT):
            rounds = [
                [measure_rate(*server, bodies, client_count) for server in servers]
                for _ in range(ROUND_COUNT)
            ]
            (rate, cpu_ms), *baselines = np.median(rounds, axis=0).tolist()
            print(
                f"Tabular, {len(blank_case)} fields, {client_count} client(s): {rate:.0f} requests "
                f"a second, {cpu_ms:.1f} ms of CPU each"
            )
            for keyword, (other_rate, other_cpu_ms) in zip(
                HANDLER_KEYWORDS, baselines, strict=True
            ):
                print(
                    f"  `{keyword}` baseline: {other_rate:.0f} a second, {other_cpu_ms:.1f} ms of "
                    f"CPU each. Ratio of rates: {rate / other_rate:.1f}"
                )


def measure_rate(port, process, bodies, client_count):
    """Return the request rate for `bodies`, and the CPU milliseconds of `process` for each."""
    start_seconds = sum(process.cpu_times()[:2])
    rate, _ = send_concurrently(port, bodies, client_count)
    return rate, 1000 * (sum(process.cpu_times()[:2]) - start_seconds) / len(bodies)


def run_pipelines(params, tree=REPOSITORY_ROOT):
    """Train with `params` and the periop of `tree`."""
    options = ["--pipelines", PIPELINES_WITHOUT_REPORT, "--params", params]
    command = [sys.executable, "-m", "kedro", "run", *options]
    subprocess.run(command, check=True, stdout=sys.stderr, **get_process_options(tree))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, help="the output_dir of a demonstration run")
    parser.add_argument("--baseline", metavar="REVISION", default="ead4285")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        data_root = Path(directory)
        run_directory = options.run.resolve() if options.run else data_root / "demonstration"
        if not options.run:
            run_pipelines(f"output_dir={run_directory},data_root={data_root / 'raw'}")
        write_hospital("inspire", data_root / "inspire", CASE_COUNT, 1)
        measure_operations(run_directory / "latest", data_root)
        tree = export_revision(options.baseline, data_root / "tree")
        measure_tabular_rate(train_tabular_bundle(tree, data_root), tree, data_root)


if __name__ == "__main__":
    main()
