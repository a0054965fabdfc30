import numpy as np

from periop.core.jit import interpret_small_inputs, njit


@njit(inline="always")
def add_one(value):
    return value + 1


@njit()
def increment_first(values):
    return add_one(values[0])


def is_interpreted(element_count):
    """Numba returns a Python number, where the interpreter returns a NumPy scalar."""
    result = increment_first(np.ones(element_count, np.int64))
    assert result == 2
    return isinstance(result, np.generic)


def test_kernels_are_interpreted_only_within_the_element_limit():
    assert not is_interpreted(1)
    with interpret_small_inputs(10):
        assert [is_interpreted(count) for count in (4, 4, 4, 1)] == [True, True, False, False]
    with interpret_small_inputs(10):
        assert is_interpreted(1)
    assert not is_interpreted(1)
