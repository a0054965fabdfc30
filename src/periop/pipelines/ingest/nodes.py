from periop.harmonization.cohort import RawTables, ingest_source
from periop.sources.base import SiteSource


def read_site_files(source: SiteSource) -> RawTables:
    """Read each file of `source` once, through the site mapping."""
    return ingest_source(source)
