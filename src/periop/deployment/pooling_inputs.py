"""Finds the files that `periop pool` reads, and checks that they belong in one meta-analysis."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths, parse_path
from periop.deployment.aggregates import AGGREGATES_FILENAME, ValidationAggregates
from periop.evaluation.meta_analysis import MIN_POOLED_COUNT
from periop.features.grouping import POOLED_GROUP
from periop.schema.outcomes import MORTALITY_LABELS

MAX_SITE_COUNT = 200


def find_aggregate_files(paths: Sequence[Path | str]) -> list[Path]:
    """Return the files that `paths` name. A directory gives its aggregates.json, or every *.json.

    Raises:
        PeriopError: If a path gives none, or there are too few or too many for a meta-analysis.
    """
    files = [file for path in paths for file in _list_files(parse_path(path))]
    if not MIN_POOLED_COUNT <= len(files) <= MAX_SITE_COUNT:
        raise PeriopError(
            f"A meta-analysis needs the results of {MIN_POOLED_COUNT} to {MAX_SITE_COUNT} sites, "
            f"and the arguments give {len(files):,}. Name each site's directory or "
            f"{AGGREGATES_FILENAME}."
        )
    return files


def _list_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise PeriopError(f"There is no file or directory {path}. Check the path.")
    if not (files := [file for file in find_visible_paths(path, "*.json") if file.is_file()]):
        if any((path / name).exists() for name in ("metrics.parquet", "predictions.parquet")):
            raise PeriopError(
                f"{path} has results but no {AGGREGATES_FILENAME}, which earlier releases of "
                "`periop validate` did not write. Ask the site to run `periop validate` again with "
                "this release and the same bundle, and to send that file."
            )
        raise PeriopError(
            f"{path} has no {AGGREGATES_FILENAME}. Name the --out directory of `periop validate`, "
            "or the file that a site sent."
        )
    has_own_report = (path / "report.html").exists() and path / AGGREGATES_FILENAME in files
    return [path / AGGREGATES_FILENAME] if has_own_report else files


def require_poolable(files: Sequence[Path], results: Sequence[ValidationAggregates]) -> None:
    """Raise `PeriopError` if any two `results`, read from `files`, cannot be pooled."""
    for (first_file, first), (second_file, second) in combinations(
        zip(files, results, strict=True), 2
    ):
        for describe_conflict in _CONFLICT_RULES:
            if conflict := describe_conflict(first, second):
                raise PeriopError(f"{first_file} and {second_file} {conflict}")


def _describe_bundle_conflict(first: ValidationAggregates, second: ValidationAggregates) -> str:
    bundles = first.bundle, second.bundle
    if first.bundle.fingerprint == second.bundle.fingerprint:
        return ""
    if len({bundle.recalibrated_from or bundle.fingerprint for bundle in bundles}) == 1:
        return (
            "validate different recalibrations of one bundle, which give different risks. Ask each "
            "site to validate the bundle as it was distributed, before `periop recalibrate`."
        )
    names = " and ".join(f"{bundle.label} {bundle.fingerprint[:12]}" for bundle in bundles)
    return f"validate different bundles: {names}. Send every site a copy of the same bundle."


def _describe_outcome_conflict(first: ValidationAggregates, second: ValidationAggregates) -> str:
    outcomes = first.outcome, second.outcome
    is_built_in = all(outcome.name in MORTALITY_LABELS for outcome in outcomes)
    has_same_label = first.outcome.label.casefold() == second.outcome.label.casefold()
    if first.outcome.name == second.outcome.name or (has_same_label and not is_built_in):
        return ""
    names = " and ".join(f"{outcome.name} ({outcome.label})" for outcome in outcomes)
    return (
        f"have different outcomes: {names}. Define the bundle's outcome in each site's mapping, or "
        "pool the sites of each outcome separately."
    )


def _describe_data_conflict(first: ValidationAggregates, second: ValidationAggregates) -> str:
    if first.site.is_simulated != second.site.is_simulated:
        return "mix SIMULATED and real patients. Leave out the simulated sites."
    if first.statistics == second.statistics and (
        first.statistics.case_count or first.site == second.site
    ):
        return "hold the same results, so those patients would count twice. Name each site once."
    if first.site.name != second.site.name and (
        first.site.name in second.site.shares_patients_with
        or second.site.name in first.site.shares_patients_with
    ):
        return "are from sites that share patients, by `overlaps` in a mapping. Leave one out."
    return ""


_CONFLICT_RULES: tuple[Callable[[ValidationAggregates, ValidationAggregates], str], ...] = (
    _describe_bundle_conflict,
    _describe_outcome_conflict,
    _describe_data_conflict,
)


def assign_site_labels(
    files: Sequence[Path], results: Sequence[ValidationAggregates], labels: Sequence[str]
) -> list[str]:
    """Return a distinct `group` for the `results` of each of `files`.

    It is the given one of `labels`, or else the mapping's name. A name that is not distinct is
    followed by that of its file or directory.

    Raises:
        PeriopError: If `labels` is not empty, and does not give each file a distinct label.
    """
    if labels:
        labels = [str(label).strip() for label in labels]
        if len(labels) != len(files):
            raise PeriopError(
                f"{len(labels)} labels were given for {len(files)} sites. Give one --label for "
                f"each, in this order: {', '.join(map(str, files))}."
            )
        if not all(labels) or any(_find_ambiguous_labels(labels)):
            raise PeriopError(f"Each --label must be distinct, and not empty or '{POOLED_GROUP}'.")
        return labels
    names = [result.site.name for result in results]
    sources = [
        file.resolve().parent.name if file.name == AGGREGATES_FILENAME else file.stem
        for file in files
    ]
    for suffixes in (sources, range(1, len(files) + 1)):
        names = [
            f"{name} ({suffix})" if is_ambiguous else name
            for name, suffix, is_ambiguous in zip(
                names, suffixes, _find_ambiguous_labels(names), strict=True
            )
        ]
    return assign_site_labels(files, results, names)


def _find_ambiguous_labels(labels: Sequence[str]) -> list[bool]:
    counts = Counter([POOLED_GROUP, *(label.casefold() for label in labels)])
    return [counts[label.casefold()] > 1 for label in labels]
