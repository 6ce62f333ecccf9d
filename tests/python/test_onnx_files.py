"""Reading ONNX files in their many spellings, refusing broken ones by their cause, and writing valid ones."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import qfuse
from onnx_builder import Builder, assert_matches, run_onnxruntime


def small_network(g):
    x = g.input(["batch", 3, "height", "width"])
    features = g.GlobalAveragePool(g.Relu(g.conv(x, 3, 8, kernel=3)))
    return g.proto(g.linear(g.Flatten(features), 8, 5))


def saved(model, directory):
    path = directory / "saved.onnx"
    qfuse.load(model).save(path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def reverse_nodes(model):
    model.graph.node.reverse()


def drop_node_names(model):
    for node in model.graph.node:
        node.name = ""


def repeat_node_names(model):
    for node in model.graph.node:
        node.name = "same"


def list_initializers_as_inputs(model):
    tensors = model.graph.initializer
    model.graph.input.extend(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in tensors)


def use_constant_nodes(model):
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    model.graph.ClearField("initializer")


def declare_wrong_shapes(model):
    for value in [*model.graph.value_info, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_value = 77


def spell_dynamic_sizes_otherwise(model):
    batch, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
    batch.dim_value = -1
    height.dim_param = width.dim_param = "size"


def add_unread_strings(model):
    model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))


@pytest.mark.parametrize(
    "respell",
    [
        reverse_nodes,
        drop_node_names,
        repeat_node_names,
        list_initializers_as_inputs,
        use_constant_nodes,
        declare_wrong_shapes,
        spell_dynamic_sizes_otherwise,
        add_unread_strings,
    ],
)
def test_spelling_does_not_change_the_meaning(respell, tmp_path):
    g = Builder()
    model = small_network(g)
    feeds = g.feeds(batch=2, height=7, width=5)
    expected = run_onnxruntime(model.SerializeToString(), feeds)
    respell(model)
    assert_matches(qfuse.load(model.SerializeToString()).run(feeds), expected)
    assert_matches(run_onnxruntime(saved(model.SerializeToString(), tmp_path).SerializeToString(), feeds), expected)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"])
def test_tensor_elements_survive(dtype, raw, tmp_path):
    g = Builder()
    array = g.array([2, 5], dtype)
    model = g.proto(g.constant(array, "kept"), g.Relu(g.input([1])))
    if not raw:
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer[0].CopyFrom(helper.make_tensor("kept", code, array.shape, array.flatten()))
    (tensor,) = saved(model.SerializeToString(), tmp_path).graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(tensor), array, strict=True)


def test_saving_keeps_names_and_metadata(tmp_path):
    model = small_network(Builder(opset=9))
    helper.set_model_props(model, {"licence": "none", "labels": "cat,dog"})
    written = saved(model.SerializeToString(), tmp_path)
    assert [opset.version for opset in written.opset_import] == [21]
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert {entry.key: entry.value for entry in written.metadata_props} == {"licence": "none", "labels": "cat,dog"}
    for before, after in zip(model.graph.node, written.graph.node, strict=True):
        assert (after.name, after.input, after.output) == (before.name, before.input, before.output)


def test_outputs_may_be_inputs_and_constants(tmp_path):
    g = Builder()
    x = g.input([3])
    proto = g.proto(x, g.weights(2), g.Relu(x))
    proto.graph.output[0].CopyFrom(proto.graph.input[0])
    proto.graph.output[1].CopyFrom(helper.make_tensor_value_info("constant0", TensorProto.FLOAT, [2]))
    model, feeds = proto.SerializeToString(), g.feeds()
    expected = run_onnxruntime(model, feeds)
    assert_matches(qfuse.load(model).run(feeds), expected)
    assert_matches(run_onnxruntime(saved(model, tmp_path).SerializeToString(), feeds), expected)


def use_unsupported_operators(model):
    model.graph.node[1].op_type = "StringNormalizer"
    model.graph.node[2].domain = "com.example"


def claim_huge_weights(model):
    model.graph.initializer[0].dims[0] = 1 << 40


def use_a_future_opset(model):
    model.opset_import[0].version = 99


def read_an_undefined_value(model):
    model.graph.node[1].input[0] = "nowhere"


def make_a_cycle(model):
    model.graph.node[0].input[0] = model.graph.node[1].output[0]


def define_a_value_twice(model):
    model.graph.node.append(model.graph.node[1])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (use_unsupported_operators, "StringNormalizer, com.example.GlobalAveragePool"),
        (claim_huge_weights, "'constant0'.*the file holds 216"),
        (use_a_future_opset, "opset 99"),
        (read_an_undefined_value, "'relu1'.*'nowhere' is never defined"),
        (make_a_cycle, "cycle"),
        (define_a_value_twice, "defined twice"),
    ],
)
def test_broken_model_is_refused(damage, cause):
    model = small_network(Builder())
    damage(model)
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(model.SerializeToString())


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (small_network(Builder()).SerializeToString()[:500], "truncated"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
    ],
    ids=["empty", "truncated", "html", "lfs"],
)
def test_other_file_is_refused(contents, cause, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(path)
