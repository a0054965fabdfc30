"""The results directory of a finished run, and its lookup by name or path."""

import json
import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from periop.core.configuration import flatten_keys, format_suggestion
from periop.core.errors import PeriopError
from periop.core.paths import find_visible_paths, parse_path
from periop.core.run_names import LATEST
from periop.runs.record import RUN_RECORD_FILENAME, RunRecord, SiteRecord
from periop.sources.files import SIMULATED_MARKER_FILE

logger = logging.getLogger(__name__)

USED_PARAMETERS = "parameters.yml"
_METRIC_COLUMNS = ("train_site", "test_site", "model", "metric", "value", "low", "high")
_RUN_ID_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT[\d.]+Z-[0-9a-f]+")


@dataclass(frozen=True)
class RunResults:
    """The results in `directory`: those of a run's first outcome, or of one in `outcomes/`."""

    directory: Path

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The values in parameters.yml, by dotted key."""
        path = self.directory / USED_PARAMETERS
        try:
            return flatten_keys(yaml.safe_load(path.read_bytes()))
        except (OSError, yaml.YAMLError, AttributeError):
            raise _make_damaged_file_error(path) from None

    @property
    def name(self) -> str:
        """The parameter `run_name`; empty if the run has none."""
        return str(self.parameters.get("run_name") or "")

    @cached_property
    def record(self) -> RunRecord:
        """run.json or, for a run of release 0.1.0, what its bundle's manifest holds of it."""
        path = self.directory / RUN_RECORD_FILENAME
        try:
            if path.exists():
                return RunRecord.model_validate_json(path.read_bytes())
            if not (path := self.directory / "bundle" / "manifest.json").exists():
                return RunRecord()
            manifest = json.loads(path.read_bytes())
            return RunRecord(
                software={"periop": manifest["periop_version"]},
                sites=(SiteRecord.model_validate(manifest["site"]),),
                recommended_model=manifest["model"],
            )
        except (OSError, ValueError, LookupError, TypeError):
            raise _make_damaged_file_error(path) from None

    @property
    def outcome(self) -> str:
        """The name of the outcome; empty if the run did not record it."""
        return self.record.sites[0].outcome if self.record.sites else ""

    @property
    def is_simulated(self) -> bool:
        """Whether any site of the run is simulated."""
        has_marker = (self.directory / SIMULATED_MARKER_FILE).exists()
        return has_marker or any(site.simulated for site in self.record.sites)

    def list_outcomes(self) -> list["RunResults"]:
        """Return these results, and then those of each further outcome of the run."""
        paths = find_visible_paths(self.directory, f"outcomes/*/{USED_PARAMETERS}")
        return [self, *(RunResults(path.parent) for path in sorted(paths))]

    def read_table(self, name: str, required_columns: tuple[str, ...]) -> pl.DataFrame | None:
        """Read `<name>.parquet`, which has `required_columns`; None if the run did not write it."""
        if not (path := self.directory / f"{name}.parquet").exists():
            return None
        try:
            table = pl.read_parquet(path, glob=False)
        except (pl.exceptions.PolarsError, OSError):
            raise _make_damaged_file_error(path) from None
        if not set(required_columns) <= set(table.columns):
            raise _make_damaged_file_error(path)
        return table

    def read_metrics(self) -> pl.DataFrame | None:
        """Read metrics.parquet, with its columns in their documented order; None if absent."""
        table = self.read_table("metrics", _METRIC_COLUMNS)
        return None if table is None else table.select(_METRIC_COLUMNS)


def find_runs(output_dir: Path) -> list[RunResults]:
    """Return the runs in `<output_dir>/runs/`, oldest first."""
    paths = find_visible_paths(output_dir, "runs/*")
    return [RunResults(path) for path in sorted(paths) if _RUN_ID_PATTERN.fullmatch(path.name)]


def resolve_run(reference: Path | str, output_dir: Path) -> RunResults:
    """Find the run that `reference` denotes.

    Args:
        reference: The path of a run's results, or of an output directory for its `latest/`. Or,
            under `output_dir`: `latest`, a run's directory name, or a `run_name`, which denotes
            the newest run of that name.
        output_dir: The parameter `output_dir` of the runs.

    Raises:
        PeriopError: If it denotes no run, or both a path and another run.
    """
    path, text = parse_path(reference), str(reference)
    directories = [path, path / LATEST]
    matches = [RunResults(path) for path in directories if _has_results(path)][:1]
    names: list[str] = []
    if isinstance(reference, str) and Path(text).name == text:
        directories = [output_dir / "runs" / text, *[output_dir / LATEST] * (text == LATEST)]
        matches += [RunResults(path) for path in directories if _has_results(path)]
        runs = find_runs(output_dir)
        names = [_read_name(run) for run in runs]
        named_runs = [run for run, name in zip(runs, names, strict=True) if name == text != ""]
        matches += named_runs[-1:]
        if len(named_runs) > 1:
            newest = named_runs[-1].directory.name
            logger.warning("%d runs are named '%s'. Using %s.", len(named_runs), text, newest)
    if len({match.directory.resolve() for match in matches}) > 1:
        paths = " and ".join(str(match.directory) for match in matches)
        raise PeriopError(f"'{text}' denotes both {paths}. Give a path, such as ./{text}.")
    if matches:
        return matches[0]
    if path.exists():
        raise PeriopError(
            f"{path} is not a run's results directory, which has {USED_PARAMETERS} and "
            "cases.parquet. Give one such as data/latest, or a name that `periop runs` lists."
        )
    known_names = sorted(set(names) - {""})
    hint = format_suggestion(text, known_names) if known_names else "`periop runs` lists them."
    raise PeriopError(
        f"There is no run '{text}' in {output_dir}, and no such directory. {hint} For the runs of "
        "another directory, give --output-dir."
    )


def _has_results(directory: Path) -> bool:
    return all((directory / name).is_file() for name in (USED_PARAMETERS, "cases.parquet"))


def _read_name(run: RunResults) -> str:
    try:
        return run.name
    except PeriopError as error:
        logger.warning("%s", error)
        return ""


def _make_damaged_file_error(path: Path) -> PeriopError:
    return PeriopError(
        f"{path} is absent, damaged or from a newer release of periop. Restore it, or repeat "
        "the run."
    )
