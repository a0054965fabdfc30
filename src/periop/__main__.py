"""`python -m periop` is `kedro run` for an installed wheel, with or without a Kedro project."""

import os
from pathlib import Path
from typing import Any

from periop.core.parameters import get_default_conf_directory


def main(package_name: str | None = None) -> Any:
    """Run the package `package_name`; by default the surrounding project's, or else periop."""
    if not any(Path("conf").glob("logging.*")):  # Kedro reads the variable when it is imported
        os.environ.setdefault(
            "KEDRO_LOGGING_CONFIG", str(get_default_conf_directory() / "logging.yml")
        )
    from kedro.framework.cli.project import run
    from kedro.framework.project import configure_project
    from kedro.framework.startup import bootstrap_project
    from kedro.utils import find_kedro_project

    if package_name is None and (project_path := find_kedro_project(Path.cwd())):
        bootstrap_project(project_path)
    else:
        configure_project(package_name or "periop")
    return run(prog_name=f"python -m {package_name or 'periop'}")


if __name__ == "__main__":
    main()
