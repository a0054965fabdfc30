"""Kedro's configuration loader, with periop's defaults and `conf/parameters.yml` as layers."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kedro.config import MissingConfigException, OmegaConfigLoader
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from periop.core.errors import PeriopError
from periop.core.parameters import get_default_conf_directory
from periop.core.paths import parse_path
from periop.pipelines.outcome_catalog import derive_outcome_entries

_LAYERED_KEYS = ("parameters", "catalog", "credentials", "globals")
LOADER_ARGUMENTS: dict[str, Any] = {
    "base_env": "base",
    "default_run_env": "local",
    "merge_strategy": {"parameters": "soft"},
}


class LayeredConfigLoader(OmegaConfigLoader):
    """Reads these layers, of which a later one wins. Only an explicit `--env` has to exist.

    1. periop's own `parameters.yml` and `catalog.yml`.
    2. `conf/parameters.yml` and `conf/catalog.yml`.
    3. Other files directly in `conf/`, such as `parameters_mine.yml`.
    4. `conf/base/`.
    5. `conf/local/`, or the directory that `--env` names.

    Parameters are merged key by key, and a catalog entry is replaced whole.
    """

    _sites_copy: TemporaryDirectory | None = None

    def __getitem__(self, key: str) -> dict[str, Any]:
        if key == "parameters" and key not in self.data:
            self[key] = super().__getitem__(key)  # parsing the layers takes 0.1 s
        if key == "credentials":
            return self._load_credentials()
        if key != "catalog":
            return super().__getitem__(key)
        output_dir = parse_path(str(self["parameters"]["output_dir"])).as_posix()
        OmegaConf.register_new_resolver("output_dir", lambda: output_dir, replace=True)
        entries = {name: _disable_preview(e) for name, e in super().__getitem__(key).items()}
        return derive_outcome_entries(entries) | entries

    def list_project_parameters(self) -> set[str]:
        """Return the top-level keys in the project's `parameters_*` files."""
        base_configs, env_configs, *_ = self._read_raw_config("parameters")
        configs = (base_configs | env_configs).items()
        return {str(k) for path, config in configs if path.stem != "parameters" for k in config}

    def get_local_directory(self) -> Path:
        """Return `conf/`, or for an archive or a URL a temporary directory with its `sites/`."""
        if self._protocol == "file":
            return Path(self.conf_source)
        if self._sites_copy is None:
            self._sites_copy = TemporaryDirectory()
            if self._fs.isdir(sites := Path(self._get_conf_env_path("sites")).as_posix()):
                self._fs.get(sites, str(Path(self._sites_copy.name, "sites")), recursive=True)
        return Path(self._sites_copy.name)

    def _load_credentials(self) -> dict[str, Any]:
        """Return the credentials. A parser's message is not repeated, since it may quote one."""
        try:
            return super().__getitem__("credentials")
        except (YAMLError, OmegaConfBaseException, ValueError, AttributeError, TypeError) as error:
            detail = re.search(r"line \d+|Environment variable '\w+' not found", str(error))
            raise PeriopError(
                f"Cannot read credentials.yml ({detail[0] if detail else type(error).__name__}). "
                "It needs `name: {key: value}` entries. Put each value in single quotation marks, "
                "and write a literal ${ as \\${."
            ) from None

    def _read_raw_config(self, key: str) -> tuple[dict, dict, str, str, set[Path]]:
        patterns, root = self.config_patterns[key], self._get_conf_env_path(".")
        base_path = self._get_conf_env_path(self.base_env)
        env_path = self._get_conf_env_path(self.env or self.default_run_env)
        if self.env and not self._fs.isdir(Path(env_path).as_posix()):
            raise PeriopError(f"--env {self.env}: there is no directory {env_path}.")
        files: set[Path] = set()

        def read_layer(directory: str, patterns: list[str]) -> dict[Path, DictConfig]:
            try:
                return self._read_dir_configs(directory, patterns, key, files, key == "credentials")
            except MissingConfigException:
                return {}

        layers: list[dict[Path, Any]] = []
        if key in ("parameters", "catalog"):
            files.add(defaults := get_default_conf_directory() / f"{key}.yml")
            layers.append({Path("defaults", defaults.name): OmegaConf.load(defaults)})
        if key in _LAYERED_KEYS:
            layers.append(read_layer(root, [f"{key}.yml"]))
            layers.append(
                read_layer(root, [f"{key}.yaml", f"{key}.json", f"{key}[_-]*", f"{key}/**"])
            )
        layers.append(read_layer(base_path, patterns))
        configs: dict[Path, Any] = {}
        for layer in layers:
            if key == "catalog":
                for name in {name for config in layer.values() for name in config}:
                    for earlier_config in configs.values():
                        earlier_config.pop(name, None)
            configs |= layer
        return configs, read_layer(env_path, patterns), base_path, env_path, files


def _disable_preview(entry: Any) -> Any:
    """Stop Kedro-Viz from serving patients' rows, unless `entry` asks for a preview."""
    if not isinstance(entry, dict):
        return entry
    metadata = entry.get("metadata") or {}
    viz_options = {"preview": False} | (metadata.get("kedro-viz") or {})
    return entry | {"metadata": metadata | {"kedro-viz": viz_options}}
