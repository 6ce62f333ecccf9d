"""Builds small INT8 models, as Q/DQ pairs around float operators."""

import math

import numpy as np

from onnx_builder import Builder, assert_matches

STEP = 1 / 32


class QdqBuilder(Builder):
    """By default each scale is a power of two and each bias a short binary fraction. Float arithmetic is then exact,
    so every engine must round alike, however many layers there are. `exact=False` takes any real numbers.
    """

    def __init__(self, exact=True, **options):
        super().__init__(**options)
        self.exact = exact

    def quantize(self, x, scale=STEP, zero_point=None, dtype=np.uint8, **options):
        return self.QuantizeLinear(x, *_parameters(scale, zero_point, dtype), **options)

    def dequantize(self, x, scale=STEP, zero_point=None, dtype=np.uint8):
        return self.DequantizeLinear(x, *_parameters(scale, zero_point, dtype))

    def rounded(self, x, scale=STEP, zero_point=None, dtype=np.uint8):
        return self.dequantize(self.quantize(x, scale, zero_point, dtype), scale, zero_point, dtype)

    def rounded_to_its_range(self, x):
        return self.DequantizeLinear(*self.DynamicQuantizeLinear(x, outputs=3))

    def fractions(self, *shape, scale=0.25):
        values = self.array(shape) * scale
        return np.asarray(np.round(values * 64) / 64 if self.exact else values, np.float32)

    def int8_weights(self, *shape, axis=0, per_channel=True, dtype=np.int8):
        """Dequantized weights, with output channels along `axis`, that about keep the magnitude of the data."""
        count = (shape[axis],) if per_channel else ()
        scale = self.random.uniform(0.5, 1.5, count) / (74 * math.sqrt(math.prod(shape) / shape[axis]))
        scale = np.asarray(2 ** np.round(np.log2(scale)) if self.exact else scale, np.float32)
        zero_point = np.full(count, 128 if dtype == np.uint8 else 0, dtype)
        return self.DequantizeLinear(self.array(shape, dtype), scale, zero_point, axis=axis)

    def bias(self, filters, dtype):
        if dtype == np.int32:
            return self.DequantizeLinear(self.array([filters], np.int32), np.float32(1 / 256))
        return self.fractions(filters) if dtype else None

    def int8_conv(self, x, channels, filters, kernel=1, group=1, bias=np.float32, per_channel=True, **attributes):
        """A 2-D convolution that pads to keep its size, unless told otherwise."""
        attributes.setdefault("pads", [kernel // 2] * 4)
        weights = self.int8_weights(filters, channels // group, kernel, kernel, per_channel=per_channel)
        return self.Conv(x, weights, self.bias(filters, bias), group=group, **attributes)

    def int8_linear(self, x, features, outputs):
        return self.Gemm(x, self.int8_weights(outputs, features), self.fractions(outputs), transB=1)


def _parameters(scale, zero_point, dtype):
    if zero_point is None:
        zero_point = 121 if dtype == np.uint8 else -5
    return np.float32(scale), np.asarray(zero_point, dtype)


def assert_same(actual, expected):
    assert_matches(actual, expected, at_least=math.inf)


def within_a_step(step):
    """Compares outputs that were rounded last to `step`: the rare value next to a tie may go either way."""

    def compare(actual, expected):
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
            levels = np.round(np.abs(actual[name].astype(np.float64) - wanted) / step, 2)
            assert levels.max() <= 1, name
            assert np.count_nonzero(levels) <= 1 + levels.size // 500, name

    return compare
