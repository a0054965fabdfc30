"""Selection of the source that reads a site, by the format of its mapping."""

from pathlib import Path

from periop.schema.mapping import SiteMapping
from periop.sources.base import SiteSource
from periop.sources.files import locate_files
from periop.sources.omop.source import OmopSource


def open_site_source(mapping: SiteMapping, data_root: Path) -> SiteSource:
    """Locate the tables of `mapping`, with its files under `data_root`. No row is read."""
    if mapping.format == "omop":
        return OmopSource(mapping, data_root)
    return locate_files(mapping, data_root)
