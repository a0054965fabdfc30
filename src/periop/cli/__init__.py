"""The `periop` command line."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Kedro requires `<package>.cli.cli`, a group of commands to add to `kedro`. There are none."""
    if name != "cli":
        raise AttributeError(f"module 'periop.cli' has no attribute '{name}'")
    import click

    return click.Group("periop")
