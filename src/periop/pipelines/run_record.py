"""Describes the software and the sites of a run, for its run.json."""

import platform
from collections.abc import Sequence

from periop import __version__
from periop.pipelines.code_fingerprint import compute_code_fingerprint, describe_libraries
from periop.pipelines.stages import STAGES
from periop.runs.record import RunRecord, SiteRecord, summarize_readings
from periop.schema.cohort import Cohort
from periop.schema.mapping import SiteMapping


def build_run_record(
    cohorts: Sequence[Cohort], mappings: Sequence[SiteMapping], recommended_model: str | None
) -> RunRecord:
    """Describe this installation, and `cohorts` with those of their `mappings` that are given."""
    keys_by_site = {
        mapping.name: mapping.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude={"name"}
        )
        for mapping in mappings
    }
    sites = [
        SiteRecord(
            **cohort.site.model_dump(include=set(SiteRecord.model_fields)),
            mapping=keys_by_site.get(cohort.site.name),
            readings=summarize_readings(cohort.events),
        )
        for cohort in cohorts
    ]
    libraries = dict(item.rsplit(" ", 1) for item in describe_libraries(*STAGES).split(", "))
    software = {
        "periop": __version__,
        "Fingerprint of the code and all libraries": compute_code_fingerprint(*STAGES)[:8],
        "Python": platform.python_version(),
    }
    return RunRecord(
        software=software | libraries, sites=tuple(sites), recommended_model=recommended_model
    )
