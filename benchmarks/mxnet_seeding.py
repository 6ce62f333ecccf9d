"""Seeded weights for an MXNet symbol. It runs in MXNet's environment, for the tests and the benchmark.

Each layer is scaled for the mean square that its input is expected to have, so that signals neither die nor explode in
a network of any depth.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Node = dict[str, Any]

SUMS = {"_Plus", "_plus", "elemwise_add", "broadcast_add", "add_n", "ElementWiseSum", "_npi_add"}


def is_layer(node: Node) -> bool:
    return any(word in node["op"].lower().replace("_", "") for word in ("conv", "fullyconnected"))


def is_batch_norm(node: Node) -> bool:
    return "BatchNorm" in node["op"]


def is_label(name: str) -> bool:
    return name.endswith("label")


def draw(
    random: np.random.Generator, node: Node, position: int, name: str, shape: Sequence[int], power: float
) -> Array:
    """The input of `node` at `position`, where the node's first input has the mean square `power`."""
    attributes = node.get("attrs", {})
    if is_batch_norm(node):
        name = ("data", "gamma", "beta", "mean", "var")[position]
    else:
        power = power if position == 1 else 1.0
    if is_layer(node) and position == 1:
        taps = math.prod(shape[1:])
        if node["op"] == "Deconvolution":
            taps = shape[0] // int(attributes.get("num_group", 1)) * math.prod(shape[2:]) // 2 + 1
        return random.standard_normal(shape, np.float32) / math.sqrt(taps * power)
    if node["op"] == "Embedding":
        return random.standard_normal(shape, np.float32)
    if node["op"] == "RNN":
        return random.normal(0, int(attributes["state_size"]) ** -0.5, shape)
    if node["op"] == "LeakyReLU":
        return random.uniform(0.1, 0.4, shape)
    if name.endswith("mean"):
        return random.normal(0, 0.2 * math.sqrt(power), shape)
    if name.endswith("var"):
        return random.uniform(0.5, 1.5, shape) * power
    if name.endswith(("bias", "beta")) or (is_layer(node) and position == 2 and not name.endswith("gamma")):
        return random.normal(0, 0.2, shape)
    return random.uniform(0.6, 1.2, shape)


def output_power(node: Node, nodes: list[Node], powers: list[float]) -> float:
    inputs: list[float] = [powers[entry[0]] for entry in node["inputs"]]
    attributes = node.get("attrs", {})
    if is_layer(node) or "Norm" in node["op"] or not inputs:
        added = inputs[-1] if attributes.get("with_sum") == "true" else 0.0
        return (0.5 if "true" in (attributes.get("with_act"), attributes.get("with_relu")) else 1.0) + added
    if node["op"] in SUMS:
        return sum(inputs)
    rectifies = "relu" in (node["op"], attributes.get("act_type")) or node["op"] in ("LeakyReLU", "clip")
    # A residual sum is mostly positive already.
    return inputs[0] / 2 if rectifies and nodes[node["inputs"][0][0]]["op"] not in SUMS else inputs[0]


def seeded_parameters(symbol: Any, inputs: Mapping[str, Sequence[int]], seed: int = 0) -> dict[str, Array]:
    """A float32 array for each variable but the labels and `inputs`, which gives the shapes of the data."""
    arguments, _, states = symbol.infer_shape_partial(**inputs)
    shapes = dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states, strict=True))
    nodes = json.loads(symbol.tojson())["nodes"]
    random = np.random.default_rng(seed)
    parameters: dict[str, Array] = {}
    powers: list[float] = []
    for node in nodes:
        for position, (source, *_) in enumerate(node["inputs"]):
            name = nodes[source]["name"]
            if nodes[source]["op"] != "null" or name in inputs or name in parameters or is_label(name):
                continue
            if not shapes[name] or min(shapes[name]) <= 0:
                raise ValueError(f"MXNet can't infer the shape of {name}")
            values = draw(random, node, position, name, shapes[name], powers[node["inputs"][0][0]])
            parameters[name] = values.astype(np.float32)
        powers.append(output_power(node, nodes, powers))
    return parameters


def save_parameters(path: str, symbol: Any, parameters: Mapping[str, Array]) -> None:
    states = set(symbol.list_auxiliary_states())
    arrays = {
        f"{'aux' if name in states else 'arg'}:{name}": mx.nd.array(array, dtype=array.dtype)
        for name, array in parameters.items()
    }
    mx.nd.save(path, arrays)
