"""The source files and libraries that a stage depends on, found by following its imports.

A package counts as a whole, with its data files and whatever it imports by name at run time.
`pipelines` holds every stage, so its modules and packages count one by one, as a plugin's do.
"""

import ast
import platform
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions, packages_distributions
from importlib.util import resolve_name
from pathlib import Path

from periop.core.checksums import compute_checksum, compute_digest
from periop.core.paths import find_visible_paths
from periop.core.plugins import list_plugin_modules, list_registrations

_PACKAGE = Path(__file__).parents[1]
_DEFINITION_PATTERN = re.compile(rb"^(@|def |class )", re.MULTILINE)


@cache
def compute_code_fingerprint(*stages: str) -> str:
    """Hash the code that `stages` can reach, and the versions of all the libraries under it."""
    imports = _find_imports(stages)
    checksums = [compute_checksum(path) for name in imports for path in _list_source_files(name)]
    libraries = _find_closure(_find_libraries(imports), _list_requirements)
    return compute_digest([platform.python_version(), checksums, _format_versions(libraries)])


def compute_plugin_fingerprint() -> str:
    """Hash the registrations, the modules that they import from their packages, and libraries."""
    modules = list_plugin_modules()
    packages = {module.partition(".")[0] for module in modules}

    def find_file(module: str) -> Path | None:
        package, *parts = module.split(".")
        if package not in packages or not (file := getattr(sys.modules[package], "__file__", None)):
            return None
        path = Path(file).parent.joinpath(*parts)
        candidates = [path / "__init__.py", path.with_suffix(".py")] if parts else [Path(file)]
        return next((candidate for candidate in candidates if candidate.is_file()), None)

    def list_imports(module: str) -> list[str]:
        parent, path = module.rpartition(".")[0], find_file(module)
        package = module if path and path.stem == "__init__" else parent
        return [parent or module, *(_parse_imports(path, package) if path else ())]

    imports = _find_closure(modules, list_imports)
    checksums = [compute_checksum(path) for path in map(find_file, imports) if path]
    libraries = _find_closure(_find_libraries(set(imports) - {"periop"}), _list_requirements)
    return compute_digest([list_registrations(), checksums, _format_versions(libraries)])


def describe_libraries(*stages: str) -> str:
    """List the installed libraries that `stages` import directly, with their versions."""
    return _format_versions(_find_libraries(_find_imports(stages)))


def _find_imports(stages: Iterable[str]) -> list[str]:
    modules = [f"periop.pipelines.{name}" for name in ("datasets", *stages)]
    return _find_closure(modules, _list_imports)


def _find_closure(names: Iterable[str], list_next: Callable[[str], Iterable[str]]) -> list[str]:
    visited, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in visited:
            visited.add(name)
            pending += list_next(name)
    return sorted(visited)


def _list_source_files(name: str) -> list[Path]:
    """Return the files of a module or package of periop, and none for any other `name`."""
    if not name.startswith("periop."):
        return []
    path = _PACKAGE.joinpath(*name.split(".")[1:])
    paths = find_visible_paths(path, "**/*") if path.is_dir() else [path.with_suffix(".py")]
    return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]


@cache
def _list_imports(name: str) -> set[str]:
    """Return what `name` imports anywhere, as `library`, `periop.x` or `periop.pipelines.x`."""
    modules = []
    for path in (path for path in _list_source_files(name) if path.suffix == ".py"):
        package = ".".join(("periop", *path.relative_to(_PACKAGE).parent.parts))
        modules += _parse_imports(path, package)
    matches = (re.match(r"(periop\.(pipelines\.)?)?\w+", module) for module in modules)
    return {match[0] for match in matches if match} - {"periop"}


def _parse_imports(path: Path, package: str) -> list[str]:
    """Return the absolute dotted name of everything that `path`, a module of `package`, imports."""
    names = []
    pending: list[ast.AST] = [_parse_up_to_last_import(path)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{parent}.{alias.name}" for alias in node.names]
        else:  # most nodes are expressions, which cannot contain an import statement
            pending += [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]
    return names


def _parse_up_to_last_import(path: Path) -> ast.Module:
    """Parse `path`, without the definitions that follow the last occurrence of "import"."""
    source = path.read_bytes()
    if definition := _DEFINITION_PATTERN.search(source, max(source.rfind(b"import"), 0)):
        with suppress(SyntaxError):  # as when the match is inside a string
            return ast.parse(source[: definition.start()], path)
    return ast.parse(source, path)


_map_distributions = cache(packages_distributions)


def _find_libraries(imports: Iterable[str]) -> set[str]:
    return {
        _normalize_name(library)
        for name in imports
        for library in _map_distributions().get(name, ())
    }


@cache
def _list_requirements(library: str) -> list[str]:
    lines = [line for d in distributions(name=library) for line in d.requires or ()]
    return [
        _normalize_name(re.split(r"[^\w.-]", line)[0]) for line in lines if "extra ==" not in line
    ]


@cache
def _list_versions(library: str) -> list[str]:
    return list(dict.fromkeys(d.version for d in distributions(name=library)))


def _format_versions(libraries: Iterable[str]) -> str:
    return ", ".join(f"{name} {v}" for name in sorted(libraries) for v in _list_versions(name))


def _normalize_name(library: str) -> str:
    return re.sub(r"[_.]", "-", library.lower())
