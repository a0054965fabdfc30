"""The files that `periop init` writes, besides the default configuration."""

PACKAGE_NAME = "periop_study"

_PYPROJECT = f"""\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "periop-study"
version = "0.1.0"
dependencies = []  # periop is not on PyPI, so install it first

# Once this package is installed, the `periop` commands find its models too.
[project.entry-points."periop.plugins"]
{PACKAGE_NAME} = "{PACKAGE_NAME}.plugins"

[tool.kedro]
package_name = "{PACKAGE_NAME}"
project_name = "periop study"
kedro_init_version = "1.7.0"
source_dir = "src"

# By default a source archive would hold every file that Git does not ignore.
[tool.hatch.build.targets.sdist]
only-include = ["src"]
"""
_CATALOG = """\
# Your datasets. An entry with the name of one of periop's replaces it.
# `kedro catalog describe-datasets` lists those, and `${output_dir:}` is that parameter.
#
# risk_by_model:
#   type: pandas.CSVDataset
#   filepath: ${output_dir:}/risk_by_model.csv
"""

# data/ and conf/local/ ignore themselves, which holds even where the user has a .gitignore.
PROJECT_FILES = {
    "pyproject.toml": _PYPROJECT,
    ".telemetry": "consent: false\n",
    ".gitignore": (
        "/out*/\n/dist/\n.venv/\n.viz/\n__pycache__/\n.ipynb_checkpoints/\ncredentials.yml\n"
    ),
    "conf/catalog.yml": _CATALOG,
    "conf/local/.gitignore": "*\n!.gitignore\n",
    "data/.gitignore": "# Patient data and run results never belong in a repository.\n*\n",
}
PACKAGE_FILES = {"conf/base/.gitkeep": ""} | {  # `kedro pipeline create` requires conf/base/
    f"src/{PACKAGE_NAME}/{name}": content
    for name, content in {
        "__init__.py": '"""The pipelines, hooks, models and scores of this project."""\n',
        "__main__.py": (
            f'"""`python -m {PACKAGE_NAME}` takes the options of `kedro run`."""\n\n'
            "from periop.__main__ import main\n\n"
            f'if __name__ == "__main__":\n    main("{PACKAGE_NAME}")\n'
        ),
        "settings.py": (
            '"""Kedro\'s project settings."""\n\n'
            "from periop.settings import *  # noqa: F403\n\n"
            "HOOKS = ()  # instances of your hook classes\n"
        ),
        "pipeline_registry.py": (
            '"""Registers periop\'s pipelines, and each package under pipelines/."""\n\n'
            "from periop.pipeline_registry import register_pipelines\n\n"
            '__all__ = ["register_pipelines"]\n'
        ),
        "plugins.py": (
            '"""Call periop.register_classifier, register_model and register_score here."""\n'
        ),
        "pipelines/__init__.py": '"""`kedro pipeline create NAME` adds a package here."""\n',
    }.items()
}
