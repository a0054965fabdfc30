"""Import of a published equation, or of a built-in score, as a bundle."""

from pathlib import Path

from periop.bundle.bundle import Bundle, require_unused_path
from periop.bundle.equation_file import EquationFile, convert_equation_file
from periop.core.disk_errors import translate_disk_errors
from periop.core.errors import PeriopError
from periop.core.paths import parse_path
from periop.evaluation.clinical_scores.equations import EQUATION_PATHS
from periop.evaluation.clinical_scores.registry import SCORES


def import_model(source: Path | str, out: Path | str) -> None:
    """Write a bundle that applies a logistic equation unchanged.

    This is the Python form of `periop import-model`. The bundle can be scored, validated,
    recalibrated, monitored and served like a trained one.

    Args:
        source: Path of an equation file, or the name of a built-in score that gives a
            probability: `"sort"` or `"euroscore_2"`.
        out: Path of the new bundle, a directory or a .zip file. An existing one is never replaced.

    Raises:
        PeriopError: If `source` is missing or invalid, or `out` is in use.
    """
    require_unused_path(Path(out))
    with translate_disk_errors():
        file = EquationFile.read_file(_find_equation_file(str(source)))
    Bundle(*convert_equation_file(file)).save(Path(out))


def _find_equation_file(source: str) -> Path:
    if (path := parse_path(source)).is_file():
        return path
    names = ", ".join(EQUATION_PATHS)
    for name, score in SCORES.items():
        if _normalize_score_name(source) not in map(_normalize_score_name, (name, score.label)):
            continue
        if name not in EQUATION_PATHS:
            raise PeriopError(
                f"{score.label} is not a built-in equation of a probability, so it cannot be "
                f"imported. Choose from {names}, or write an equation file."
            )
        return EQUATION_PATHS[name]
    raise PeriopError(
        f"There is no file {source}. Name an equation file, such as the equation.yml in a compact "
        f"model's bundle, or a built-in score: {names}."
    )


def _normalize_score_name(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
