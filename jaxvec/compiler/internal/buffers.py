"""Reaches the memory in which XLA keeps an array on a CPU."""

import ctypes
from typing import Any

import jax
import numpy as np


def address_of(array: jax.Array) -> int:
    return array.block_until_ready().unsafe_buffer_pointer()


def memory_of(array: jax.Array) -> np.ndarray:
    """Return a view that can be written to, and that is good only while `array` is alive."""
    memory: Any = (ctypes.c_char * array.nbytes).from_address(address_of(array))
    return np.frombuffer(memory, array.dtype)
