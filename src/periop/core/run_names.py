"""The parameter `run_name`, which is also a command's argument and a file's name."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

LATEST = "latest"
# A leading letter, since YAML would read 1.10 as 1.1 and 007 as 7.
_NAME_PATTERN = re.compile(r"[^\W\d_][\w.-]{0,63}")


def _validate_run_name(name: Any) -> Any:
    if name is None or name == "":
        return None
    if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)) or name == LATEST:
        raise ValueError(
            f"give a name other than '{LATEST}' that starts with a letter, and has at most 64 "
            f"letters, digits, '.', '_' and '-', not {name!r:.80}"
        )
    return name


RunName = Annotated[str | None, BeforeValidator(_validate_run_name)]
