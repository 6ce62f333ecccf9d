"""The slow path for inputs that the native module cannot read where they are."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qfuse._core import Error


def plain_copy(value: ArrayLike, name: str) -> NDArray[Any]:
    """The same numbers, contiguous, aligned and in this machine's byte order."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"the input {name!r} is not an array: {error}") from error
    if array.dtype.kind not in "fiub":
        raise Error(f"the input {name!r} must be an array of real numbers, not {type(value).__name__} of {array.dtype}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
