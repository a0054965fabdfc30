"""Detection of a site's cases that were used to train or recalibrate a bundle."""

from dataclasses import dataclass

from periop.bundle.manifest import Manifest
from periop.bundle.row_sketch import RowSketch
from periop.schema.cohort import Cohort, SiteMetadata


@dataclass(frozen=True)
class OverlapResult:
    """Whether a site's cases overlap a bundle's fitted rows, with warnings for the report."""

    has_overlap: bool
    warnings: tuple[str, ...]


def find_overlap(manifest: Manifest, cohort: Cohort) -> OverlapResult:
    """Compare the study cases of `cohort` with the rows that `manifest` was fitted on."""
    results = [_estimate_row_overlap(cohort, "trained", manifest.site, manifest.row_sketch)]
    results += [
        _estimate_row_overlap(cohort, "recalibrated", record.site, record.row_sketch)
        for record in manifest.recalibrations
    ]
    unique_warnings = dict.fromkeys(warning for result in results for warning in result.warnings)
    return OverlapResult(any(result.has_overlap for result in results), tuple(unique_warnings))


def _estimate_row_overlap(
    cohort: Cohort, stage_label: str, source_site: SiteMetadata, sketch: RowSketch | None
) -> OverlapResult:
    """Estimate the overlap from `sketch`, falling back on site names and declared overlaps."""
    site, cases = cohort.site, cohort.study_cases
    overlap_count = (
        sketch.estimate_overlap(cases, cohort.events, cohort.variables) if sketch else None
    )
    if overlap_count:
        rounded_count = min(len(cases), round(float(f"{overlap_count:.2g}")))
        warning = (
            f"The bundle was {stage_label} on an estimated {rounded_count:,} of these "
            f"{len(cases):,} cases, at {source_site.title}. Its results here are "
            "optimistically biased, and are not an external validation."
        )
        return OverlapResult(True, (warning,))
    is_same_site = site.name == source_site.name
    is_declared = site.name in source_site.overlaps or source_site.name in site.overlaps
    if is_declared or (is_same_site and overlap_count is None):
        warning = (
            f"The bundle was {stage_label} on patients of {site.title}, or of a site that shares "
            "them. If any are in these files, its results here are optimistically biased."
        )
        return OverlapResult(True, (warning,))
    if is_same_site:
        warning = (
            f"The bundle was {stage_label} at this site. None of those cases was detected in these "
            "files, but a few of them, or other operations of the same patients, would be missed."
        )
        return OverlapResult(False, (warning,))
    if overlap_count is None:
        warning = (
            f"Whether the bundle was {stage_label} on any of these cases could not be checked."
        )
        return OverlapResult(False, (warning,))
    return OverlapResult(False, ())
