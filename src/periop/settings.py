"""Kedro's project settings. A project made by `periop init` imports them into its own."""

import logging
import os
import warnings

from periop.core.console import substitute_unencodable_output
from periop.core.garbage_collection import reduce_collection_overhead
from periop.pipelines.catalog import IndexedCatalog
from periop.pipelines.config_loader import LOADER_ARGUMENTS, LayeredConfigLoader
from periop.pipelines.context import PeriopContext
from periop.pipelines.session import PeriopSession
from periop.pipelines.tracking import disable_mlflow_telemetry

__all__ = [
    "CONFIG_LOADER_ARGS",
    "CONFIG_LOADER_CLASS",
    "CONTEXT_CLASS",
    "DATA_CATALOG_CLASS",
    "SESSION_CLASS",
]

# The .telemetry file is not in a wheel, and disabling the plugin's hooks is not enough.
os.environ["KEDRO_DISABLE_TELEMETRY"] = "true"
# The supported versions of Kedro accept both spellings.
warnings.filterwarnings("ignore", message="Option '--pipeline' is deprecated")
# Kedro-Viz's hooks warn on every partial run, and outside a project, that they record no status.
for module in ("hooks", "run_hooks", "hooks_utils"):
    logging.getLogger(f"kedro_viz.integrations.kedro.{module}").setLevel(logging.ERROR)
substitute_unencodable_output()
reduce_collection_overhead()
disable_mlflow_telemetry()

SESSION_CLASS = PeriopSession
CONTEXT_CLASS = PeriopContext
DATA_CATALOG_CLASS = IndexedCatalog
CONFIG_LOADER_CLASS = LayeredConfigLoader
CONFIG_LOADER_ARGS = LOADER_ARGUMENTS
