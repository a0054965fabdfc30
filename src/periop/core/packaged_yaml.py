"""Reading of the YAML files that are part of this package."""

from pathlib import Path
from typing import Any

import yaml


def read_packaged_yaml(path: Path) -> Any:
    """Return the content of `path`, parsed by LibYAML if PyYAML has it: ten times as fast."""
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
