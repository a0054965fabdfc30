"""Error messages for datasets, which quote neither credentials nor the content of a table.

A library's message may contain either. It is matched against known causes, and never repeated.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from periop.core.errors import PeriopError
from periop.core.optional_dependencies import require_optional_dependency

_CHECK_CREDENTIALS = "Check its entry in credentials.yml."
# Patterns for "<exception type>: <message>". The first match wins.
_DESCRIPTIONS_BY_PATTERN = {
    r"DataValidationError": "Its validator rejected it. To see why, load it in `kedro ipython`.",
    r"NoSuchModuleError|SQL dialect in your connection": (
        "SQLAlchemy has no dialect for the scheme of `con`. Correct it, or install the dialect."
    ),
    r"Could not parse .*URL|invalid literal for int|Invalid SQLite URL": (
        "`con` is not a URL such as postgresql+psycopg://USER:PASSWORD@HOST:PORT/DATABASE. "
        "Percent-encode any of @ : / % in the password."
    ),
    r"authentication failed|no password supplied|Access denied for|Login failed|ORA-01017"
    r"|role \S+ does not exist|pg_hba": (
        f"The server rejected the user name or the password. {_CHECK_CREDENTIALS}"
    ),
    r"database \S+ does not exist|Unknown database": (
        f"The server has no such database. {_CHECK_CREDENTIALS}"
    ),
    r"resolve host|translate host name|gaierror|Name or service not known": (
        f"The host name is unknown. {_CHECK_CREDENTIALS} Percent-encode any @ in a password."
    ),
    r"time(d )?out": "The connection or the query timed out.",
    r"Connection refused|server running|Could not connect|Can't connect": (
        f"No server accepts connections at that address. {_CHECK_CREDENTIALS}"
    ),
    r"server closed the connection|terminating connection": "The connection was lost. Run again.",
    r"\bSSL|certificate": f"The TLS connection failed. {_CHECK_CREDENTIALS}",
    r"read-?only": "Its query writes to the database, and periop only reads.",
    r"not a database|malformed": "The file is not an SQLite database, or it is damaged.",
    r"database is locked": "Another program has locked the database. Run again when it has ended.",
    r"PermissionError|Forbidden|NoCredentials": f"Access was denied. {_CHECK_CREDENTIALS}",
    r"FileNotFoundError": "A file that it names does not exist.",
    r"UnicodeDecodeError": "It is not UTF-8 text. Give its `encoding` in load_args.",
}
# These messages quote only a name from the entry or its query.
_QUOTABLE_PATTERN = re.compile(
    r"^(?:TypeError: .*(unexpected keyword argument '\w+')"
    r"|ModuleNotFoundError: (No module named '[\w.]+')"
    r"|DatasetError: (?:.*\n)?((?:Class|Dataset) '[\w.]+' not found|'type' is missing"
    r"|'\w+' argument cannot be empty)"
    r"|ImportError: ((?:Install|\w+ requires) \w+)"
    r"|OperationalError: ((?:no such \w+|ambiguous column name): [\w.]+|near \"\w+\": syntax error)"
    r"|(?:Undefined(?:Table|Column|Function)|AmbiguousColumn|InsufficientPrivilege): (.*)"
    r"|SyntaxError: (syntax error at (?:or near \"\w+\"|end of input)))"
)
_MISSING_MODULE_PATTERN = re.compile(r"No module named '(\w+)")


@contextmanager
def translate_dataset_errors(name: str) -> Iterator[None]:
    """Replace any exception but `PeriopError` with one that names the dataset `name`."""
    try:
        yield
    except PeriopError:
        raise
    except Exception as error:
        # Kedro reports a class whose import fails as not found.
        if re.search(r"SQL\w+Dataset", str(error)):
            require_optional_dependency("sqlalchemy", f"The dataset '{name}'")
        description = _describe_causes(_list_causes(error))
        raise PeriopError(f"The dataset '{name}' cannot be read. {description}") from None


def _list_causes(error: BaseException) -> list[BaseException]:
    """Return `error` and the exceptions that led to it, innermost first."""
    causes = [error]
    while (cause := causes[0].__cause__ or causes[0].__context__) and cause not in causes:
        causes.insert(0, cause)
    return causes


def _describe_causes(causes: list[BaseException]) -> str:
    messages = [f"{type(cause).__name__}: {cause}" for cause in causes]
    for message in messages:
        if match := _MISSING_MODULE_PATTERN.search(message):
            return f"It needs the Python package '{match[1]}', which is not installed."
        if match := _QUOTABLE_PATTERN.match(message):
            detail = "".join(match.groups(""))
            return f"Check its catalog entry, and that its packages are installed: {detail}."
    text = "\n".join(message.partition("[SQL:")[0] for message in messages)
    for pattern, description in _DESCRIPTIONS_BY_PATTERN.items():
        if re.search(pattern, text, re.IGNORECASE):
            return description
    return (
        f"It raised {type(causes[0]).__name__}, whose message is omitted because it may contain "
        "credentials or patient data. To see it, call catalog.load in `kedro ipython`."
    )
