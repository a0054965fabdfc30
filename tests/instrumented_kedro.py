"""`kedro`, with a record of its sockets and its libraries' threads."""

import json
import os
import signal
import sys
from fnmatch import fnmatch
from pathlib import Path

NETWORK_AUDIT_EVENTS = (
    "socket.connect",
    "socket.sendto",
    "socket.getaddrinfo",
    "socket.gethostbyname",
)


def main(arguments, record_path, kill_path_pattern=None):
    """Block all connections, and kill the process on writing a path like `kill_path_pattern`."""
    audit_record = {"network": []}

    def audit_event(event, details):
        if event in NETWORK_AUDIT_EVENTS:
            audit_record["network"].append(f"{event} {details}")
            raise OSError("a run must not use the network")
        is_write = event == "open" and details[2] & os.O_WRONLY
        if kill_path_pattern and is_write and fnmatch(str(details[0]), kill_path_pattern):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit_event)
    from kedro.framework.cli import main as kedro
    from kedro.runner import SequentialRunner

    run_nodes = SequentialRunner.run

    def run_and_count_threads(*positional, **options):
        result = run_nodes(*positional, **options)
        audit_record["threads"] = count_threads()
        return result

    SequentialRunner.run = run_and_count_threads
    sys.argv = ["kedro", *arguments]
    try:
        kedro()
    finally:
        Path(record_path).write_text(json.dumps(audit_record), encoding="utf-8")


def count_threads():
    """The threads that each loaded library would use now."""
    from threadpoolctl import threadpool_info

    getters = {
        "torch": lambda torch: torch.get_num_threads(),
        "polars": lambda polars: polars.thread_pool_size(),
        "numba": lambda numba: numba.config.NUMBA_NUM_THREADS,
        "joblib": lambda joblib: joblib.effective_n_jobs(-1),  # scikit-learn's forests
        "pyarrow": lambda pyarrow: pyarrow.cpu_count(),
    }
    # XGBoost and NumPy have no pools but those of OpenMP and BLAS.
    pools = {Path(pool["filepath"]).name: pool["num_threads"] for pool in threadpool_info()}
    return pools | {
        name: get_count(sys.modules[name])
        for name, get_count in getters.items()
        if name in sys.modules
    }


def run_with_log_file(working_directory, log_path, *arguments):
    os.chdir(working_directory)
    with Path(log_path).open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    main(*arguments)


if __name__ == "__main__":
    main(sys.argv[2:], sys.argv[1])
