"""The slow path for inputs that the native module cannot read where they are."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse._core import Error


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            import_module("ml_dtypes")  # It teaches NumPy the name.
        except ImportError:
            raise Error("NumPy has no type for bfloat16: install ml_dtypes") from None
    return np.dtype(name)


def plain_copy(value: ArrayLike, name: str) -> NDArray[Any]:
    """The same numbers, contiguous, aligned and in this machine's byte order."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"the input {name!r} is not an array: {error}") from error
    if array.dtype.name == "bfloat16" and hasattr(value, "dtype"):
        array = array.view(np.uint16)
    if array.dtype.kind not in "fiub":
        raise Error(f"the input {name!r} must be an array of real numbers, not {type(value).__name__} of {array.dtype}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
