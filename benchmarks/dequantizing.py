"""The float model inside a QDQ file that was converted from TFLite."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def dequantize(source: Path, output: Path) -> None:
    """Its input and outputs become float too. Every scale must be a scalar."""
    model = onnx.load(source)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    operators = {node.output[0]: node.op_type for node in graph.node}
    same: dict[str, str] = {}
    nodes = []
    for node in graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(node)
            continue
        (value, scale, zero), result = node.input, node.output[0]
        if value in constants:
            levels = constants[value].astype(np.int64) - constants[zero]
            constants[result] = np.asarray(levels * constants[scale], np.float32)
        elif operators.get(value) == "Conv" and constants[zero] == np.iinfo(constants[zero].dtype).min:
            # TFLite leaves a Relu6 to the rounding's range.
            limits = {f"{result}.min": np.zeros((), np.float32), f"{result}.max": np.float32(255) * constants[scale]}
            constants |= {name: np.asarray(limit).reshape(()) for name, limit in limits.items()}
            nodes.append(helper.make_node("Clip", [value, *limits], [result], f"{result}.clip"))
        else:
            same[result] = value
    for port in (*graph.input, *graph.output):
        port.name = same.get(port.name, port.name)
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    used = dict.fromkeys(name for node in nodes for name in node.input if name in constants)
    weights = [numpy_helper.from_array(constants[name], name) for name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    onnx.save(model, output)
