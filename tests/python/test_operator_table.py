"""The table in docs/operators.md, which is made by asking qfuse. UPDATE_DOCS=1 rewrites it."""

import os
import re
from collections import defaultdict
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import defs, helper

import qfuse
from onnx_builder import Builder
from onnx_suites import NEWEST_OPSET, newest_node_cases
from qfuse import onnx_backend

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
GROUPS = {
    "floats": [np.float32, np.float64, np.float16, ml_dtypes.bfloat16],
    "integers": [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64],
    "bool": [np.bool_],
}
DTYPES = [np.dtype(each) for group in GROUPS.values() for each in group]


def missing_operators(names):
    """One model with all of them, since the refusal lists what the registry lacks."""
    g = Builder(NEWEST_OPSET)
    model = helper.make_model(g.graph(*map(g.node, names)))
    with pytest.raises(qfuse.Error, match="operators that are not supported") as error:
        qfuse.load(model.SerializeToString())
    return str(error.value).rpartition(": ")[2].split(", ")


def run(case, arrays):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, array in zip(model.graph.input, arrays, strict=True):
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx_backend.run_model(model, arrays, threads=1)


def types_that_run(schema, case):
    """Those that ONNX allows for the operator's data. In each type of float it must give the same numbers."""
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    kinds = [each.type_str for each in schema.inputs]
    data = next((kind for kind in kinds if len(allowed.get(kind, ())) > 1), kinds[0])
    names = list(case.model.graph.node[0].input)
    roles = [kinds[min(names.index(port.name), len(kinds) - 1)] for port in case.model.graph.input]
    given = [np.asarray(array) for array in case.data_sets[0][0]]
    for dtype in DTYPES if data in roles else ():
        name = f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"
        if name not in allowed.get(data, [data]):
            continue
        # Other floats, such as a scale, follow the data where they may.
        is_float = dtype in GROUPS["floats"]
        arrays = [
            array.astype(dtype)
            if role == data or (is_float and array.dtype == np.float32 and name in allowed.get(role, ()))
            else array
            for array, role in zip(given, roles, strict=True)
        ]
        if schema.name in ("Div", "Mod"):
            arrays[1] = np.where(arrays[1] == 0, dtype.type(1), arrays[1])
        try:
            outputs = run(case, arrays)
        except qfuse.Error:
            continue
        yield dtype
        if is_float and given[roles.index(data)].dtype == np.float32 and schema.name != "Bernoulli":
            expected = run(case, [array.astype(old.dtype) for array, old in zip(arrays, given, strict=True)])
            for actual, wanted in zip(outputs, expected, strict=True):
                assert actual.dtype in (dtype, wanted.dtype), case.name
                tolerance = max(1e-4, float(ml_dtypes.finfo(dtype).eps))
                np.testing.assert_allclose(
                    *map(np.float64, (actual, wanted.astype(actual.dtype))), tolerance, 1e-4, err_msg=case.name
                )


def describe(dtypes):
    words = []
    for group, members in GROUPS.items():
        names = [np.dtype(each).name for each in members if each in dtypes]
        words += [group] if len(names) == len(members) else names
    return ", ".join(words)


def table():
    schemas = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda each: (each.name, each.since_version)):
        if not schema.domain and schema.since_version <= NEWEST_OPSET:
            schemas[schema.name] = schema
    missing = missing_operators(schemas)
    cases = defaultdict(list)
    for case in sorted(newest_node_cases(), key=lambda each: (len(each.name), each.name)):
        node, *others = case.model.graph.node
        tensors = all(port.type.HasField("tensor_type") for port in case.model.graph.input)
        if (
            not others
            and node.input
            and tensors
            and all(np.asarray(each).dtype in DTYPES for each in case.data_sets[0][0])
        ):
            cases[node.op_type].append(case)
    rows = defaultdict(list)
    for name in sorted(schemas.keys() - set(missing)):
        probes = (describe(list(types_that_run(schemas[name], case))) for case in cases[name])
        rows[
            ("" if name in ("BitCast", "If", "Loop", "Scan") else next(filter(None, probes), "")) or "See the notes"
        ].append(name)
    lines = [*sorted(rows.items(), key=lambda row: -len(row[1])), ("**Not supported**", missing)]
    return "| Element types | Operators |\n|---|---|\n" + "".join(
        f"| {types} | {' '.join(f'`{name}`' for name in names)} |\n" for types, names in lines
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_table_is_current():
    page = PAGE.read_text()
    current = re.sub(r"\| Element types \| Operators \|\n(\|.*\n)*", table(), page)
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(page := current)
    assert "| Element types | Operators |" in page
    assert page == current
