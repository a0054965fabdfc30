"""Progress bars with time remaining, silent when there is no terminal."""

from collections.abc import Iterable, Iterator
from multiprocessing import parent_process
from typing import TypeVar

import rich
from rich.progress import Progress

T = TypeVar("T")


def track_progress(
    items: Iterable[T], description: str, total_count: int | None = None
) -> Iterator[T]:
    """Yield `items` while showing a progress bar labelled `description`.

    `total_count` gives the length of an iterable that has no `len`.
    """
    console = rich.get_console()
    is_shown = console.is_terminal and parent_process() is None  # workers share the terminal
    with Progress(console=console, transient=True, disable=not is_shown) as progress:
        yield from progress.track(items, total=total_count, description=description)
