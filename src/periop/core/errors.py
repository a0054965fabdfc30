"""The error that users see without a traceback."""


class PeriopError(Exception):
    """An error in the user's files or settings. The message gives its location and the remedy."""
