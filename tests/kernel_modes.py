"""Compares the interpreted and the compiled result of each call of a kernel."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from periop.core.jit import LazyKernel, is_interpreting


def copy_arrays(value):
    if isinstance(value, tuple):
        return tuple(map(copy_arrays, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def restore_arrays(value, original):
    if isinstance(value, tuple):
        for pair in zip(value, original, strict=True):
            restore_arrays(*pair)
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = original


def assert_identical(actual, expected, kernel_name):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair, kernel_name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=kernel_name, strict=True)


@contextmanager
def compare_kernel_modes():
    """Run each kernel in both modes and assert equal results. Yield the names of those called."""
    kernel_names = set()

    def run_in_both_modes(kernel, *arguments):
        if is_interpreting.get():
            return kernel.py_func(*arguments)
        kernel_names.add(kernel.__name__)
        # Arguments may share memory, so both modes get the same arrays rather than copies.
        originals = copy_arrays(arguments)
        interpreted = copy_arrays((kernel.interpret(*arguments), arguments))
        restore_arrays(arguments, originals)
        compiled = kernel.dispatcher(*arguments)
        assert_identical(interpreted, (compiled, arguments), kernel.__name__)
        return compiled

    with patch.object(LazyKernel, "__call__", run_in_both_modes):
        yield kernel_names
