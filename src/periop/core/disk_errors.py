"""One error message for a full, read-only or inaccessible disk, whichever library raises it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from periop.core.errors import PeriopError

# Polars and safetensors put Rust's description of the error into exceptions of their own.
_RUST_OS_ERROR = re.compile(r'([^:"]+) \(os error \d+\)')
_DISK_ERROR_HINT = "Check the free space and the permissions there"


@contextmanager
def translate_disk_errors(output_path: Path | None = None) -> Iterator[None]:
    """Convert a file system error in the block to `PeriopError`.

    The message names `output_path` if it is given, and otherwise the error's own file.
    """
    try:
        yield
    except PeriopError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, PeriopError) and not _describe_os_error(cause):
            cause = cause.__cause__  # Kedro's datasets wrap what they raise
        if cause is None:
            raise
        if isinstance(cause, PeriopError):
            raise cause from None
        reason = _describe_os_error(cause)
        if output_path is not None:
            message = (
                f"Cannot write into {output_path}: {reason}. {_DISK_ERROR_HINT}, "
                "or name another path."
            )
        elif filename := getattr(cause, "filename", None):
            message = f"Cannot access {filename}: {reason}. {_DISK_ERROR_HINT}."
        else:
            message = (
                f"Cannot read or write a file: {reason}. Check the free space and the permissions "
                "of the output directory and of the temporary directory (TMPDIR)."
            )
        raise PeriopError(message) from None


def _describe_os_error(error: BaseException) -> str | None:
    if match := _RUST_OS_ERROR.search(str(error)):
        return match[1].strip(" .")
    if isinstance(error, OSError) and not isinstance(error, ConnectionError | TimeoutError):
        return (error.strerror or str(error)).partition("\n")[0].rstrip(".")
    return None
