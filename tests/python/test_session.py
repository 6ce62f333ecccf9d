"""The same calls give the same answers on qfuse's InferenceSession and on ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
import pytest

import qfuse
from onnx_builder import Builder

X, N = np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.array([4, -5])


@pytest.fixture(scope="module")
def source():
    g = Builder()
    x, n = g.input(["batch", 3]), g.input([None], np.int64, "n")
    model = g.proto(g.Relu(g.Add(x, g.constant([1.0, 2.0, 3.0], "bias")), name="a"), g.Cast(n, to=11, name="b"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", onnx.TensorProto.FLOAT, [3]))
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "About", 7
    model.graph.doc_string = "About the graph"
    onnx.helper.set_model_props(model, {"labels": "cat, dög"})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def sessions(source):
    return [engine.InferenceSession(source, providers=["CPUExecutionProvider"]) for engine in (qfuse, onnxruntime)]


@pytest.mark.parametrize("names", [None, [], ["b_out"], ["b_out", "a_out"]])
@pytest.mark.parametrize("feeds", [{"n": N, "x": X}, {"x": X.tolist(), "n": N.tolist()}], ids=["arrays", "lists"])
def test_run(names, feeds, sessions):
    ours, theirs = (session.run(output_names=names, input_feed=feeds, run_options=None) for session in sessions)
    assert isinstance(ours, list)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_descriptions(sessions):
    def describe(session):
        meta = session.get_modelmeta()
        return (
            [(port.name, port.type, port.shape) for port in session.get_inputs()],
            [(port.name, port.type) for port in session.get_outputs()],
            session.get_outputs()[0].shape,
            {field: getattr(meta, field) for field in dir(onnxruntime.ModelMetadata) if not field.startswith("_")},
            session.get_providers(),
        )

    assert describe(sessions[0]) == describe(sessions[1])


@pytest.mark.parametrize("engine", [qfuse, onnxruntime])
def test_session_options_of_either_engine(engine, tmp_path):
    g = Builder()
    (path := tmp_path / "model.onnx").write_bytes(g.model(g.Relu(g.conv(g.input([1, 4, 5, 5]), 4, 4))))
    options = engine.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.execution_mode = engine.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    fused = qfuse.InferenceSession(path, options).model
    options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_DISABLE_ALL
    unfused = qfuse.InferenceSession(str(path), sess_options=options).model

    assert fused.threads == 1
    assert [any(step.fusions for step in model.plan(g.feeds())) for model in (fused, unfused)] == [True, False]


@pytest.mark.filterwarnings("error")
def test_other_providers_fall_back_to_the_cpu(source):
    session = qfuse.InferenceSession(source, None, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == qfuse.get_available_providers()
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        qfuse.InferenceSession(source, providers=["CUDAExecutionProvider"])


@pytest.mark.parametrize(
    ("names", "feeds", "cause"),
    [
        (["c"], {"x": X, "n": N}, "no output 'c', only: a_out, b_out"),
        (None, {"x": X}, "'n'.* is missing"),
        (None, {"x": X.astype(float), "n": N}, "'x'.*float64"),
        (None, {"x": [[1, 2, 3], [4]], "n": N}, "'x' is not an array"),
        (None, {"x": X, "n": N, "bias": X[0]}, "'bias' has an initializer"),
    ],
)
def test_refusals(names, feeds, cause, sessions):
    with pytest.raises(qfuse.Error, match=cause):
        sessions[0].run(names, feeds)
