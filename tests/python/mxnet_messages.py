"""Messages between the tests and the MXNet worker, whose NumPy can't read the pickles of a current one."""

import os
import pickle
from pathlib import PurePath

import numpy as np


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        if hasattr(value, "asnumpy") and not isinstance(value, type):
            value = value.asnumpy()
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, PurePath):
            return str, (os.fspath(value),)
        return NotImplemented


def send(stream, message):
    _Pickler(stream).dump(message)
    stream.flush()


receive = pickle.load
