"""Garbage collector settings for a process that periop owns."""

import atexit
import gc

_ALLOCATIONS_PER_COLLECTION = 100_000  # Python's default is 700 to 2,000


def reduce_collection_overhead() -> None:
    """Collect reference cycles less often, and not at exit.

    Importing the libraries creates hundreds of thousands of objects that are never garbage, and
    each full collection traverses all of them.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *gc.get_threshold()[1:])
    atexit.register(gc.freeze)
