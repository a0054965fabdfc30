"""The project's catalog outside a run, for the commands that read a site's datasets."""

import os
from pathlib import Path

from kedro.config import MissingConfigException
from kedro.framework.context.context import _convert_paths_to_absolute_posix
from kedro.io import DataCatalog, DatasetError
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from periop.core.errors import PeriopError
from periop.core.parameters import get_default_conf_directory
from periop.pipelines.config_loader import LOADER_ARGUMENTS, LayeredConfigLoader


class ProjectCatalog(DataCatalog):
    """A catalog that, like a run's, lists the names of periop's own entries."""

    indexed_names: frozenset[str] = frozenset()


def load_project_catalog(environment: str | None = None) -> DataCatalog:
    """Read the catalog and the credentials in ./conf as a run does. No hook is called.

    Args:
        environment: The directory of conf/ to use in place of local/; by default, KEDRO_ENV.
    """
    environment = environment or os.environ.get("KEDRO_ENV")
    loader = LayeredConfigLoader(str(Path("conf").absolute()), environment, **LOADER_ARGUMENTS)
    try:
        entries = _convert_paths_to_absolute_posix(Path.cwd(), loader["catalog"])
        try:
            credentials = loader["credentials"]
        except MissingConfigException:
            credentials = {}
        catalog = ProjectCatalog.from_config(entries, credentials)
    except (YAMLError, OmegaConfBaseException, DatasetError, ValueError, KeyError) as error:
        raise PeriopError(f"Cannot read the catalog: {error}") from None
    assert isinstance(catalog, ProjectCatalog)
    default_entries = OmegaConf.load(get_default_conf_directory() / "catalog.yml")
    catalog.indexed_names = frozenset(map(str, default_entries))
    return catalog
