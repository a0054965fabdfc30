"""The inputs that no node produces. Each follows from the project's parameters."""

import platform
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from periop import __version__
from periop.core.checksums import compute_digest
from periop.core.parameters import EncoderSettings
from periop.features.text.encoder import TextEncoder
from periop.pipelines.code_fingerprint import compute_code_fingerprint, describe_libraries
from periop.pipelines.encoder_request import EncoderRequest, build_encoder_request
from periop.pipelines.namespaces import list_site_namespaces
from periop.pipelines.stages import STAGES
from periop.schema.mapping import SiteMapping, load_mapping
from periop.sources.base import SiteSource
from periop.sources.datasets.lookup import use_catalog
from periop.sources.demonstration import prepare_demonstration
from periop.sources.site_source import open_site_source

if TYPE_CHECKING:
    from periop.pipelines.catalog import IndexedCatalog


class InputDataset(AbstractDataset):
    """The base of read-only datasets that depend on the project's settings.

    Args:
        metadata: Read by plugins such as Kedro-Viz.
    """

    catalog: "IndexedCatalog"  # which sets this attribute

    def __init__(self, metadata: dict[str, Any] | None = None) -> None:
        self.metadata = metadata

    @abstractmethod
    def compute_digest(self) -> str:
        """Hash all that determines the loaded value."""

    def list_parameter_keys(self) -> list[str]:
        """Return the dotted keys of the parameters that select the loaded value."""
        return []

    def save(self, data: Any) -> None:
        """Refuse to save `data`."""
        raise DatasetError("This dataset is an input, and cannot be saved.")

    def _exists(self) -> bool:
        return True

    def _describe(self) -> dict[str, Any]:
        return {}


class SiteFilesDataset(InputDataset):
    """A site's mapping and the tables that it names. A demonstration site is simulated on load.

    Args:
        namespace: `site_home` for `site`, or `site_external_N` for the Nth `external_site`.
        metadata: Read by plugins such as Kedro-Viz.
    """

    def __init__(
        self, namespace: str = "site_home", metadata: dict[str, Any] | None = None
    ) -> None:
        super().__init__(metadata)
        self._namespace = namespace
        self._run_source: SiteSource | None = None

    def load(self) -> SiteSource:
        """Locate the site's tables. A run does so once, so that it fetches a dataset once."""
        if not self.catalog.is_running:
            return self._open_source()
        self._run_source = self._run_source or self._open_source()
        return self._run_source

    def _open_source(self) -> SiteSource:
        mapping, settings = self._load_mapping(), self.catalog.settings
        data_root = settings.data_root
        if mapping.demonstration:
            version = compute_digest([mapping, compute_code_fingerprint("ingest")])
            data_root = prepare_demonstration(
                mapping, settings.output_dir / "01_raw" / "simulated" / version
            )
        with use_catalog(self.catalog):
            # A Dask worker has another working directory.
            return open_site_source(mapping, data_root.absolute())

    def compute_digest(self) -> str:
        """Hash the mapping and, unless they are simulated from it, the tables."""
        mapping = self._load_mapping()
        return compute_digest(
            mapping if mapping.demonstration else self.load().compute_fingerprint()
        )

    def list_parameter_keys(self) -> list[str]:
        """Return the parameter that names the site."""
        return ["site" if self._namespace == "site_home" else "external_site"]

    def _load_mapping(self) -> SiteMapping:
        settings = self.catalog.settings
        namespaces = list_site_namespaces(len(settings.external_site))
        site = (settings.site, *settings.external_site)[namespaces.index(self._namespace)]
        return load_mapping(site, Path(self.catalog.conf_directory))


class EncoderRequestDataset(InputDataset):
    """The text encoder that the parameters ask for, if any."""

    def load(self) -> EncoderRequest:
        """Describe the encoder as it is on disk."""
        return build_encoder_request(self.catalog.settings)

    def compute_digest(self) -> str:
        """Hash the request. A run downloads a needed encoder first, since its files count."""
        request, catalog = self.load(), self.catalog
        if (
            request.settings
            and not request.files
            and catalog.is_running
            and catalog.load("predictors").text_variables
        ):
            TextEncoder.from_pretrained(request.settings)
            request = self.load()
        return compute_digest(request)

    def list_parameter_keys(self) -> list[str]:
        """Return the encoder's parameters, if it is used."""
        return (
            [f"text.{key}" for key in EncoderSettings.model_fields] if self.load().settings else []
        )


class ProvenanceDataset(InputDataset):
    """The versions of the software, and the time and peak memory of each stage so far."""

    def load(self) -> dict[str, str]:
        """Return each fact by its label in the report."""
        facts = {
            "periop": f"{__version__} (code {compute_code_fingerprint(*STAGES)[:8]})",
            "Libraries": describe_libraries(*STAGES),
            "Machine": f"Python {platform.python_version()}, {platform.system()} "
            f"{platform.machine()}",
        }
        entries = {entry.key: entry for entry in self.catalog.entries.values()}.values()
        for stage in STAGES:
            if stage_entries := [entry for entry in entries if entry.node.startswith(f"{stage}.")]:
                facts[f"Stage {stage}"] = (
                    f"{sum(entry.seconds for entry in stage_entries):.1f} s, peak memory "
                    f"{max(entry.peak_bytes for entry in stage_entries) / 1e9:.2f} GB, "
                    f"fingerprint {stage_entries[-1].fingerprint}"
                )
        return facts

    def compute_digest(self) -> str:
        """Return a constant, since timings must not cause a node to run again."""
        return ""
