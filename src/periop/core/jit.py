"""Numba kernels that import Numba on their first call, and can be interpreted for small inputs.

Importing Numba and loading cached machine code takes about a second, which is longer than Python
needs to run the kernels on one case. A kernel must give the same result in both modes. NumPy keeps
the type of a narrow scalar, such as int16 or float32, in arithmetic with a Python number, whereas
Numba widens it: convert one operand with `np.int64` or `np.float64`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, update_wrapper
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

P = ParamSpec("P")
ResultT = TypeVar("ResultT")

# Interpreting kernels on this many array elements takes about half as long as loading Numba.
MAX_INTERPRETED_ELEMENT_COUNT = 500_000
_remaining_element_count = 0  # of the whole process, since readers call kernels in threads
is_interpreting = ContextVar("is_interpreting", default=False)  # true within an interpreted kernel


class LazyKernel:
    """A function with its options for `numba.njit`. Other kernels can call and inline it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options  # the names that Numba inlines by

    @cached_property
    def dispatcher(self) -> Any:
        """The compiled function."""
        import numba

        return numba.njit(**self.targetoptions)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        """Run the kernel on `arguments`: compiled, unless `interpret_small_inputs` applies."""
        if is_interpreting.get():
            return self.py_func(*arguments)
        if _remaining_element_count and _reserve_elements(arguments):
            return self.interpret(*arguments)
        return self.dispatcher(*arguments)

    def interpret(self, *arguments: Any) -> Any:
        """Run the kernel on `arguments` in Python, as well as each kernel that it calls."""
        widened = [np.float64(value) if type(value) is float else value for value in arguments]
        token = is_interpreting.set(True)
        try:
            with np.errstate(all="ignore"):
                return self.py_func(*widened)
        finally:
            is_interpreting.reset(token)


def njit(**options: Any) -> Callable[[Callable[P, ResultT]], Callable[P, ResultT]]:
    """Return a decorator like `numba.njit(**options)`, for a kernel with positional arguments."""
    return lambda function: cast(Any, LazyKernel(function, options))


@contextmanager
def interpret_small_inputs(
    max_element_count: int = MAX_INTERPRETED_ELEMENT_COUNT,
) -> Iterator[None]:
    """Interpret kernels until their array arguments total `max_element_count` elements.

    This suits a process that scores once and exits.
    """
    global _remaining_element_count
    _remaining_element_count = max_element_count
    try:
        yield
    finally:
        _remaining_element_count = 0


def _reserve_elements(arguments: tuple[Any, ...]) -> bool:
    global _remaining_element_count
    _remaining_element_count = max(_remaining_element_count - _count_elements(arguments), 0)
    return _remaining_element_count > 0


def _count_elements(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_count_elements, value))
    return value.size if isinstance(value, np.ndarray) else 1
