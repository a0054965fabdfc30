"""Checks for the libraries that only an extra installs."""

from importlib.util import find_spec

from periop.core.errors import PeriopError

_EXTRA_BY_MODULE = {
    "transformers": "text",
    "imblearn": "papers",
    "catboost": "papers",
    "optuna": "tune",
    "sqlalchemy": "sql",
    "fastapi": "serve",
    "uvicorn": "serve",
}


def require_optional_dependency(module_name: str, required_by: str) -> None:
    """Raise `PeriopError`, with the install command, if a library is absent. Nothing is imported.

    Args:
        module_name: The library's top-level module, a key of `_EXTRA_BY_MODULE`.
        required_by: The model or parameter that needs it, which begins the message.
    """
    if find_spec(module_name) is None:
        extra = _EXTRA_BY_MODULE[module_name]
        message = f'{required_by} needs the {extra} extra: pip install ".[{extra}]"'
        raise PeriopError(message) from None  # an exception in progress may quote credentials
