"""ONNX's own test cases, from the two releases that the build installs anyway."""

import functools
import sys
import sysconfig
import warnings
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

# The toolchain's pinned release ships its cases as files. Later ones compute theirs, and lack the converted models.
FILES = Path(sysconfig.get_path("purelib", vars={"base": sys.base_prefix})) / "onnx/backend/test/data"
NEWEST_OPSET = 29


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list
    """Pairs of a list of inputs and a list of outputs."""
    rtol: float = 1e-3
    atol: float = 1e-7


def read_values(folder, role, declared):
    readers = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }
    values = []
    for index in range(len(list(folder.glob(f"{role}_*.pb")))):
        message, convert = readers[declared[index].type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{role}_{index}.pb").read_bytes())))
    return values


def stored_cases(suite):
    for folder in sorted((FILES / suite).glob("test_*")):
        model = onnx.load(folder / "model.onnx")
        data_sets = [
            (read_values(each, "input", model.graph.input), read_values(each, "output", model.graph.output))
            for each in folder.glob("test_data_set_*")
        ]
        yield Case(folder.name, model, data_sets)


@functools.cache
def newest_node_cases():
    from onnx.backend.test.case.node import collect_testcases

    def arrays(values):
        return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]

    with warnings.catch_warnings(action="ignore"):
        return [
            Case(each.name, each.model, [tuple(map(arrays, pair)) for pair in each.data_sets], each.rtol, each.atol)
            for each in collect_testcases()
        ]
