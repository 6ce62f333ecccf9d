"""Branches and loop bodies for `onnx_builder`'s graphs."""

import numpy as np
from onnx import helper


def body(g, inputs, build):
    """A subgraph with inputs: each is a shape of floats, or a pair of a shape and a type."""

    def with_inputs(inner):
        pairs = [each if isinstance(each, tuple) else (each, np.float32) for each in inputs]
        return build(inner, *(inner.input(*pair, name=f"in{inner.random.integers(1 << 32)}") for pair in pairs))

    return g.branch(with_inputs)


def loop_body(g, carried, build):
    return body(g, [([], np.int64), ([], np.bool_), *carried], build)


def choose(g, condition, first, second, **attributes):
    return g.If(condition, then_branch=g.branch(first), else_branch=g.branch(second), **attributes)


def unchecked(g, output):
    """The serialized model, without the shapes that ONNX's inference would add, or its objections."""
    opsets = [helper.make_opsetid("", g.opset)]
    return helper.make_model(g.graph(output), opset_imports=opsets, ir_version=10).SerializeToString()
