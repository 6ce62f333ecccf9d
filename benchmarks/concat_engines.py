"""A lone concat of two float matrices, from each library's own arrays into a new one."""

from typing import Any

import numpy as np

from engines import Engine, Floats, MxnetEngine


def operands(shape: tuple[int, int]) -> list[Floats]:
    random = np.random.default_rng(0)
    return [random.random(shape, np.float32) for _ in range(2)]


class QfuseConcat(Engine):
    title = "qfuse"

    def __init__(self, shape: tuple[int, int], axis: int, threads: int) -> None:
        from onnx import parser

        import qfuse

        text = f"""<ir_version: 10, opset_import: ["": 21]>
            concat (float[m, n] a, float[m, n] b) => (float[p, q] y) {{ y = Concat<axis = {axis}>(a, b) }}"""
        self.model = qfuse.load(parser.parse_model(text).SerializeToString(), threads=threads)
        self.feeds = dict(zip("ab", operands(shape), strict=True))

    def run(self) -> Any:
        return self.model.run(self.feeds)["y"]


class NumpyConcat(Engine):
    title = "NumPy"

    def __init__(self, shape: tuple[int, int], axis: int, threads: int) -> None:
        self.operands, self.axis = operands(shape), axis

    def run(self) -> Any:
        return np.concatenate(self.operands, self.axis)


class MxnetConcat(MxnetEngine):
    def __init__(self, shape: tuple[int, int], axis: int, threads: int) -> None:
        self.nd = self.import_mxnet(threads).nd
        self.operands, self.axis = [self.nd.array(operand) for operand in operands(shape)], axis

    def run(self) -> Any:
        result = self.nd.concat(*self.operands, dim=self.axis)
        result.wait_to_read()
        return result
