"""Runs each `kedro` command in a fork of one process that has already imported the libraries.

Unlike the fork server of `multiprocessing`, it has its own environment, so it can import an
installed copy of periop. Each fork bootstraps its project and loads its plugins anew.
"""

import os
import runpy
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection, Pipe

from tests.pipeline_runs import REPOSITORY_ROOT


@contextmanager
def start_kedro_server(project_directory, site_packages):
    """Yield `run_command(arguments, cwd, log_path)`, which returns the exit code.

    Kedro reads the logging configuration of `project_directory` when it is imported.
    """
    connection, server_connection = Pipe()
    descriptor = server_connection.fileno()
    python_path = os.pathsep.join(map(str, (site_packages, REPOSITORY_ROOT)))

    def run_command(arguments, cwd, log_path):
        connection.send((arguments, cwd, log_path))
        return connection.recv()

    with (
        subprocess.Popen(
            [sys.executable, "-m", "tests.kedro_server", str(descriptor)],
            cwd=project_directory,
            env=os.environ | {"PYTHONPATH": python_path},
            pass_fds=[descriptor],
        ),
        connection,  # closing it stops the server
    ):
        server_connection.close()
        assert connection.recv().startswith(str(site_packages))
        yield run_command


def serve_commands(connection):
    import_module("tests.preloading")
    connection.send(sys.modules["periop"].__file__)
    while True:
        try:
            arguments, cwd, log_path = connection.recv()
        except EOFError:
            return
        if process_id := os.fork():
            connection.send(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
            continue
        os.chdir(cwd)
        sys.path[0], sys.argv[1:] = str(cwd), arguments
        with log_path.open("w") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        runpy.run_module("kedro", run_name="__main__", alter_sys=True)
        return


if __name__ == "__main__":
    serve_commands(Connection(int(sys.argv[1])))
