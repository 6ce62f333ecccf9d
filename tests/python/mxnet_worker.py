"""The process that runs MXNet for mxnet_oracle.py: it executes the code that it is sent, among this module's names."""

import contextlib
import os
import sys
import textwrap
import traceback

import mxnet as mx
import numpy as np

from mxnet_messages import receive, send
from mxnet_seeding import is_label, save_parameters, seeded_parameters

sym = mx.sym


def build(source, names):
    """The symbol of a JSON file, or of code whose last line is an expression over the variables `names`."""
    if source.endswith(".json"):
        return sym.load(source)
    *statements, expression = textwrap.dedent(source).strip().splitlines()
    variables = {name: sym.var(name).as_np_ndarray() if mx.is_np_shape() else sym.var(name) for name in names}
    scope = {"mx": mx, "sym": sym, "np": np, **variables}
    with mx.name.NameManager():
        exec("\n".join(statements), scope)
        symbol = eval(expression, scope)
    parts = symbol if isinstance(symbol, list | tuple) else [symbol]
    return sym.Group([part.as_nd_ndarray() for part in parts])


def save(source, shapes, given, seed, symbol_path, params_path):
    symbol = build(source, [*shapes, *given])
    symbol.save(symbol_path, remove_amp_cast=False)
    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    save_parameters(params_path, symbol, {**seeded_parameters(symbol, known, seed), **given})


def load_parameters(path):
    return {name.split(":", 1)[-1]: array for name, array in dict(mx.nd.load(path)).items()}


def forward(symbol, parameters, feeds):
    """The outputs of an inference, as a list. Labels are zeros."""
    arrays = {**parameters, **feeds}
    arrays = {name: mx.nd.array(a, dtype=a.dtype) if isinstance(a, np.ndarray) else a for name, a in arrays.items()}
    arguments = symbol.list_arguments()
    if labels := [name for name in arguments if is_label(name) and name not in arrays]:
        shapes = symbol.infer_shape(**{name: arrays[name].shape for name in arguments if name in arrays})[0]
        arrays |= {name: mx.nd.zeros(shapes[arguments.index(name)]) for name in labels}
    states = [arrays[name] for name in symbol.list_auxiliary_states()]
    executor = symbol.bind(mx.cpu(), [arrays[name] for name in arguments], aux_states=states, grad_req="null")
    return [output.asnumpy() for output in executor.forward(is_train=False)]


def run(symbol_path, params_path, feeds, outputs):
    symbol = sym.load(symbol_path)
    if outputs:
        symbol = sym.Group([symbol.get_internals()[name] for name in outputs])
    return forward(symbol, load_parameters(params_path), feeds)


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever MXNet prints stays out of the replies.
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            code, variables = receive(sys.stdin.buffer)
            scope = {**globals(), **variables}
            try:
                exec(textwrap.dedent(code), scope)
                mx.nd.waitall()
                send(replies, (scope.get("result"), None))
            except Exception:
                send(replies, (None, traceback.format_exc()))


if __name__ == "__main__":
    serve()
