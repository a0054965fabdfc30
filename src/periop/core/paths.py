"""Parsing of user-supplied paths, and filtering of hidden and system files."""

import os
import re
from pathlib import Path, PurePath

from periop.core.errors import PeriopError

# `Path` reduces "://" to ":/". A single letter is a Windows drive.
_URL_PREFIX_PATTERN = re.compile(r"[A-Za-z][\w+.:-]+:([/\\]|$)")
_SYSTEM_FILENAMES = ("__macosx", "thumbs.db", "desktop.ini")


def parse_path(path: Path | str) -> Path:
    """Expand `~` in `path`, and raise `PeriopError` if it is a URL."""
    if match := _URL_PREFIX_PATTERN.match(str(path)):
        scheme = match[0].rstrip(":/\\")
        raise PeriopError(
            f"{scheme}:// is a URL, and periop reads and writes only local or mounted file "
            "systems. Give a path."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~nobody")


def is_hidden(relative_path: PurePath) -> bool:
    """Test whether a part of `relative_path` is a dotfile (such as `._*`) or a system file."""
    parts = relative_path.parts
    return any(part.startswith(".") or part.lower() in _SYSTEM_FILENAMES for part in parts)


def find_visible_paths(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted matches of the glob `pattern` in `directory`, without hidden ones."""
    matches = directory.glob(pattern)
    return sorted(path for path in matches if not is_hidden(path.relative_to(directory)))
