"""Console output in encodings that lack some characters."""

import codecs
import io
import sys
import unicodedata

_ERROR_HANDLER = "periop.substitute"


def substitute_unencodable_output() -> None:
    """Make standard output substitute the characters that its encoding lacks.

    On Windows, redirected output has the locale's code page, and cp932 and cp949 have no `µ`.
    """
    codecs.register_error(_ERROR_HANDLER, _substitute_character)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def _substitute_character(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    equivalent = unicodedata.normalize("NFKC", character).replace("−", "-").replace("–", "-")
    encoding = "ascii" if error.encoding == "charmap" else error.encoding
    return equivalent.encode(encoding, "backslashreplace"), error.start + 1
