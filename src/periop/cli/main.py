"""The `periop` command. Each module imports its heavy libraries only when it runs."""

import sys
from importlib import import_module

import typer

from periop.core.console import substitute_unencodable_output
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.garbage_collection import reduce_collection_overhead

# Each name is a module of this package, with the function `run_<name>_command`.
COMMANDS = (
    *("init", "simulate", "fetch", "draft", "check", "evaluate"),
    *("import-model", "score", "validate", "recalibrate", "monitor", "app"),
    *("serve", "pool", "runs", "compare"),
)

app = typer.Typer(
    help="From perioperative records to a validated risk model of a postoperative outcome.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    module_name = name.replace("-", "_")
    module = import_module(f"periop.cli.{module_name}")
    app.command(name)(getattr(module, f"run_{module_name}_command"))


def main() -> None:
    """Run the command line, and print a `PeriopError` as one message without a traceback."""
    reduce_collection_overhead()
    substitute_unencodable_output()
    try:
        with translate_disk_errors():
            app()
    except PeriopError as error:
        sys.exit(f"Error: {error}")
