"""Runs a scenario, which is an MXNet symbol in a line or two, in float, INT8 or bfloat16, and spells out its plan."""

import json
import math

import numpy as np

import qfuse
from mxnet_oracle import assert_matches_mxnet
from plans import moving

WORDS = """
import json

def new(op, inputs, formula, **attributes):
    # An operator that only MXNet 2 has. The oracle computes its formula.
    note = [op, [each.name for each in inputs], {key: str(value) for key, value in attributes.items()}]
    return sym.BlockGrad(formula, attr={"__new__": json.dumps(note)})

def conv(x, n=CHANNELS, k=3, rank=2, **rest):
    return sym.Convolution(x, kernel=(k,) * rank, pad=(k // 2,) * rank, num_filter=n, no_bias=not BIAS, **rest)

fc = lambda x, n=24, **rest: sym.FullyConnected(x, num_hidden=n, no_bias=not BIAS, **rest)
norm = lambda x, **rest: sym.BatchNorm(x, fix_gamma=False, **rest)
pool = lambda x, kind="avg": sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type=kind)
np_add = lambda a, b: new("_npi_add", [a, b], sym.broadcast_add(a, b))

relu, sigmoid, tanh, softrelu = (
    lambda x, kind=kind: sym.Activation(x, kind) for kind in ("relu", "sigmoid", "tanh", "softrelu")
)
relu6 = lambda x: sym.clip(x, 0, 6)
leaky = lambda x: sym.LeakyReLU(x)
elu = lambda x: sym.LeakyReLU(x, act_type="elu")
log_sigmoid = lambda x: new("Activation", [x], -softrelu(-x), act_type="log_sigmoid")
mish = lambda x: new("Activation", [x], x * tanh(softrelu(x)), act_type="mish")
gelu_erf = lambda x: new("LeakyReLU", [x], sym.LeakyReLU(x, act_type="gelu"), act_type="gelu_erf")
gelu_tanh = lambda x: new(
    "LeakyReLU", [x], x * (1 + tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2, act_type="gelu_tanh"
)
square, sqrt, exp, absolute = sym.square, sym.sqrt, sym.exp, sym.abs
"""


def whole_numbers(shape, low, high, seed=0):
    """Whole numbers that reach both ends in every row, so that rounding to 8 bits can be exact."""
    array = np.random.default_rng(seed).integers(low, high, shape, endpoint=True).reshape(shape[0], -1)
    array[:, :2] = low, high
    return np.float32(array).reshape(shape)


def with_new_operators(symbol):
    nodes = symbol["nodes"]
    places = {node["name"]: place for place, node in enumerate(nodes)}
    for node in nodes:
        if note := node.get("attrs", {}).get("__new__"):
            node["op"], inputs, node["attrs"] = json.loads(note)
            symbol["attrs"]["mxnet_version"] = ["int", 20000]
            node["inputs"] = [[places[name], 0, 0] for name in inputs]
    return symbol


def spell(steps):
    """Such as "quantize conv:int8 softmax": the steps that do work, but for changes of layout."""
    plain = ("quantize", "dequantize", "requantize")
    return " ".join(
        step.op if step.dtype == "f32" or step.op in plain else f"{step.op}:{step.dtype}"
        for step in moving(steps)
        if step.op != "reorder"
    )


class Scenario:
    """`code` has statements between semicolons, and may use WORDS. `conv` keeps the number of channels of `x`."""

    def __init__(self, mxnet, code, bias=True, params=None, **inputs):
        shape = getattr(inputs.get("x"), "shape", inputs.get("x", ()))
        settings = f"BIAS, CHANNELS = {bias}, {shape[1] if len(shape) > 1 else 0}"
        self.net = mxnet.checkpoint("\n".join([settings, WORDS, *code.split("; ")]), params=params, **inputs)
        self.feeds = self.net.feeds()
        self.expected = self.net.run(self.feeds)
        assert all(output.size == 1 or len({*output.flat[:1000]}) > 1 for output in self.expected)
        self.net.path.write_text(json.dumps(with_new_operators(json.loads(self.net.path.read_text()))))

    def check(self, model, at_least):
        """Compares with MXNet's float result, and returns the plan."""
        feeds = {name: array.copy() for name, array in self.feeds.items()}
        assert_matches_mxnet(model.run(feeds), self.expected, at_least)
        assert all((feeds[name] == array).all() for name, array in self.feeds.items()), "a run wrote into its input"
        return model.plan(feeds)

    def in_float(self):
        self.check(self.net.load(disable="all"), 100)
        return self.check(self.net.load(), 100)

    def quantized(self, **options):
        """With MXNet's settings for its own tests, and without the guard, which could leave layers in float."""
        options = {"calibration": "minmax", "mode": "full", "tolerance": math.inf, "validate": [self.feeds], **options}
        return qfuse.quantize(self.net.load(), [self.feeds], **options)

    def in_int8(self, at_least=30, **options):
        return self.check(self.quantized(**options), at_least)

    def in_bf16(self, **options):
        return self.check(self.net.load(precision="bf16", **options), 40)
