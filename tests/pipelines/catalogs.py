"""A run's catalog, opened as in a notebook."""

from contextlib import chdir

from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project
from omegaconf import OmegaConf

from tests.pipeline_runs import REPOSITORY_ROOT


def create_session(run, overrides=None):
    """Kedro's plain session, with `output_dir` and the dotted `overrides` as runtime parameters."""
    values = {"output_dir": run.output_dir} | (overrides or {})
    parameters = OmegaConf.from_dotlist([f"{key}={value}" for key, value in values.items()])
    with chdir(REPOSITORY_ROOT):
        bootstrap_project(REPOSITORY_ROOT)
        return KedroSession.create(
            REPOSITORY_ROOT,
            conf_source=str(run.conf_directory),
            runtime_params=OmegaConf.to_container(parameters),
        )


def open_catalog(run, overrides=None):
    return create_session(run, overrides).load_context().catalog


def get_last_version(run, dataset_name):
    return open_catalog(run).entries[dataset_name].version
