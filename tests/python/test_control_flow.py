"""If, Loop, Scan and sequences against ONNX Runtime, as they are read and as they are written again."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import qfuse
from control_builder import body, choose, loop_body, unchecked
from onnx_builder import Builder, assert_matches, run_onnxruntime
from qdq_builder import QdqBuilder


@pytest.fixture
def check(tmp_path):
    def check(source, feeds):
        model = qfuse.load(source)
        model.save(tmp_path / "saved.onnx")
        if all(output.shape is not None for output in model.outputs):  # The checker wants no others.
            onnx.checker.check_model(tmp_path / "saved.onnx")
        saved = qfuse.load(tmp_path / "saved.onnx", disable="all")
        for feed in [*feeds, feeds[0]]:
            expected = run_onnxruntime(source, feed)
            assert_matches(model.run(feed), expected)
            assert_matches(saved.run(feed), expected)
            assert_matches(run_onnxruntime(tmp_path / "saved.onnx", feed), expected)
        return model

    return check


def has_size(g, x, axis, size):
    return g.Equal(g.Gather(g.Shape(x), axis), size)


def ops_of(model, feeds):
    return [step.op for step in model.plan(feeds)]


def test_the_command_line_shows_the_steps_inside(cli, tmp_path):
    g = Builder()
    x = g.input([1, 4, 5, 5])
    y = choose(g, g.Greater(g.ReduceSum(x), 0.0), lambda b: b.conv(x, 4, 4), lambda b: b.Tanh(x))
    source = g.model(g.Neg(g.NonZero(g.Relu(y), name="places"), name="negated"))
    (tmp_path / "model.onnx").write_bytes(source)
    feeds = g.feeds()
    np.savez(tmp_path / "in.npz", **feeds)

    def steps(*arguments):
        return [
            step["op"] for step in json.loads(cli(*arguments, "model.onnx", "--json", cwd=tmp_path).stdout)["steps"]
        ]

    assert {"if", "conv", "else", "tanh", "nonzero", "dynamic"} <= set(steps("inspect", "--plan"))
    assert {"if", "conv", "else", "tanh", "neg"} & set(steps("bench", "--profile", "--runs=2")) == {"if", "conv", "neg"}
    assert cli("run", "model.onnx", "in.npz", "-o", "out.npz", cwd=tmp_path).returncode == 0
    with np.load(tmp_path / "out.npz") as outputs:
        assert_matches(dict(outputs), run_onnxruntime(source, feeds))


def test_the_branch_that_is_taken_is_fused_and_listed(check):
    g = Builder()
    x, flag = g.input([1, 4, "h", 5]), g.input([], np.bool_)
    y = choose(g, flag, lambda b: b.Relu(b.conv(x, 4, 8, kernel=3)), lambda b: b.MaxPool(x, kernel_shape=[2, 2]))
    feeds = [{"x": g.array([1, 4, h, 5]), "x1": np.array(holds)} for h in (3, 6) for holds in (True, False)]
    model = check(g.model(y), feeds)
    assert [step.op for step in model.plan(feeds[0]) if "conv-activation" in step.fusions] == ["conv"]
    assert "if" in ops_of(model, feeds[1])
    assert "conv" not in ops_of(model, feeds[1])


def test_a_condition_on_sizes_is_settled_by_the_plan(check):
    g = Builder()
    x = g.conv(g.input(["n", 4, 3, 3]), 4, 4)
    y = choose(g, has_size(g, x, 0, 1), lambda b: b.Squeeze(b.Relu(x), [0]), lambda b: b.Tanh(x))
    feeds = [g.feeds(n=n) for n in (1, 2, 3)]
    model = check(g.model(g.ReduceSum(y, [0])), feeds)
    for feed in feeds:
        assert "if" not in ops_of(model, feed)
        assert any("conv-activation" in step.fusions for step in model.plan(feed))


def test_int8_layers_stay_int8_across_regions_and_branches(check):
    g = QdqBuilder(exact=True)
    x = g.rounded(g.input(["n", 16, 5, 5]))
    rows = g.Squeeze(g.NonZero(g.Relu(g.ReduceMax(x, [1, 2, 3], keepdims=0))), [0])
    y = g.Add(g.int8_conv(g.rounded(g.Gather(x, rows)), 16, 16), g.ReduceMax(g.int8_conv(x, 16, 16), [0]))
    y = choose(g, has_size(g, y, 0, 1), lambda b: b.Squeeze(y, [0]), lambda b: b.Identity(y))
    feeds = [g.feeds(n=1), g.feeds(n=3)]
    model = check(g.model(y), feeds)
    assert [step.dtype for step in model.plan(feeds[1]) if step.macs] == ["int8", "int8"]


def test_branches_of_different_ranks_on_a_condition_from_the_data(check):
    g = Builder()
    x = g.input([6, 4])
    y = choose(g, g.Greater(g.ReduceSum(x), 0.0), lambda b: b.Reshape(x, [2, 3, 4]), lambda b: b.Neg(x))
    check(g.model(g.Relu(g.MatMul(y, g.weights(4, 5))), g.Shape(y)), [g.feeds() for _ in range(6)])


def test_a_branch_that_does_not_fit_is_an_error_only_when_taken():
    g = Builder()
    x, flag = g.input([3, 2]), g.input([], np.bool_)
    model = qfuse.load(
        g.model(choose(g, flag, lambda b: b.Squeeze(x, [0], name="drop"), lambda b: b.Neg(x), name="fork"))
    )
    array = g.array([3, 2])
    np.testing.assert_array_equal(model.run({"x": array, "x1": np.array(False)})["fork_out"], -array)
    with pytest.raises(qfuse.Error, match=r"'fork'.*'drop'.*cannot squeeze"):
        model.run({"x": array, "x1": np.array(True)})


@pytest.mark.parametrize("holds", [False, True])
def test_a_branch_that_is_never_taken_need_not_fit_its_constants(holds):
    g = Builder()
    x, table = g.input([3]), g.constant([1.0, 2.0, 3.0])
    fits, misfit = (lambda b: b.Add(x, table)), (lambda b: b.Reshape(table, [2, 2]))
    source = unchecked(
        g, choose(g, has_size(g, x, 0, 3 if holds else 4), *([fits, misfit] if holds else [misfit, fits]))
    )
    (result,) = qfuse.load(source).run(np.float32([4, 0, -1])).values()
    assert result.tolist() == [5, 2, 2]
    with pytest.raises(qfuse.Error, match="cannot reshape"):
        qfuse.load(unchecked(g, choose(g, holds, misfit, misfit)))


def test_layers_in_a_certain_branch_are_quantized(tmp_path):
    g = Builder()
    x = g.input([1, 16, 6, 6])
    y = choose(g, has_size(g, x, 1, 1), lambda b: b.Neg(x), lambda b: b.Relu(b.conv(x, 16, 16, kernel=3)))
    assert qfuse.quantize(g.model(g.conv(y, 16, 16)), [g.feeds() for _ in range(30)]).report.int8_layers == 2


def test_layers_around_a_loop_and_a_change_of_rank_are_quantized(tmp_path):
    g = Builder()
    x = g.conv(g.input(["n", 16, 6, 6]), 16, 16, kernel=3)
    x = g.Loop(2, True, x, body=loop_body(g, [["n", 16, 6, 6]], lambda b, i, go, v: [b.Identity(go), b.Tanh(v)]))
    x = g.conv(x, 16, 16)
    y = choose(g, has_size(g, x, 0, 1), lambda b: b.Squeeze(x, [0]), lambda b: b.Identity(x))
    int8 = qfuse.quantize(g.model(g.Neg(y)), [g.feeds(n=1) for _ in range(30)])
    assert int8.report.int8_layers == 2
    int8.save(tmp_path / "int8.onnx")
    feeds = g.feeds(n=2)
    assert_matches(int8.run(feeds), run_onnxruntime(tmp_path / "int8.onnx", feeds), at_least=35)


def test_the_quantizer_tells_of_layers_that_it_cannot_reach():
    g = Builder()
    x = g.input([1, 16, 6, 6])
    y = choose(g, g.Greater(g.ReduceSum(x), 0.0), lambda b: b.conv(x, 16, 16), lambda b: b.Neg(x))
    samples = [g.feeds() for _ in range(30)]
    with pytest.raises(qfuse.Error, match="inside a branch"):
        qfuse.quantize(g.model(y), samples)
    report = qfuse.quantize(g.model(g.conv(y, 16, 16)), samples).report
    assert report.int8_layers == 1
    assert any("inside a branch" in note for note in report.notes)


def recurrence(g):
    """Inputs: the state, the most trips, the first condition. It stops once the state's sum is large."""
    state, trips, first = g.input(["n", 4]), g.input([], np.int64), g.input([], np.bool_)
    outer = g.Sigmoid(state)

    def trip(b, index, _, h):
        h = b.Add(b.Add(b.Tanh(b.linear(h, 4, 4)), outer), b.Cast(index, to=TensorProto.FLOAT))
        return [b.Less(b.ReduceMean(h, keepdims=0), 6.0), h, b.ReduceMax(h, [1], keepdims=0), b.Identity(index)]

    return g.model(*g.Loop(trips, first, state, body=loop_body(g, [["n", 4]], trip), outputs=3))


def test_loop_ends_by_its_count_or_its_condition(check):
    g = Builder()
    source = recurrence(g)
    feeds = [
        {"x": g.array([n, 4]), "x1": np.array(trips), "x2": np.array(True)} for n, trips in [(2, 3), (5, 1), (2, 99)]
    ]
    model = check(source, feeds)
    (layer,) = (step for step in model.plan(feeds[0]) if step.macs)
    assert layer.macs == 3 * 2 * 4 * 4


@pytest.mark.parametrize(("trips", "first"), [(0, True), (-2, True), (5, False)])
def test_loop_without_trips(trips, first):
    g = Builder()
    state = g.array([3, 4])
    last, peaks, indices = (
        qfuse.load(recurrence(g)).run({"x": state, "x1": np.array(trips), "x2": np.array(first)}).values()
    )
    np.testing.assert_array_equal(last, state)
    assert not np.shares_memory(last, state)
    assert (peaks.shape, indices.shape, indices.dtype) == ((0, 3), (0,), np.int64)


def test_loops_on_many_threads():
    g = Builder()
    source = recurrence(g)
    model = qfuse.load(source)
    feeds = [{"x": g.array([n, 4]), "x1": np.array(4), "x2": np.array(True)} for n in range(1, 25)]
    expected = [run_onnxruntime(source, feed) for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        for actual, wanted in zip(pool.map(model.run, feeds * 8), expected * 8, strict=True):
            assert_matches(actual, wanted)


def test_carried_values_may_grow_and_swap(check):
    g = Builder()
    x = g.input([1, 3])

    def trip(b, index, go, first, second):
        row = b.Slice(first, b.Unsqueeze(index, [0]), [2**40])
        return [b.Identity(go), b.Concat(second, b.Sin(row), first, axis=0), b.Identity(first)]

    check(g.model(*g.Loop(5, None, x, x, body=loop_body(g, [["a", 3], ["b", 3]], trip), outputs=2)), [g.feeds()])


def test_a_size_that_is_one_only_on_the_first_trip(check):
    g = Builder(opset=12)
    trip = loop_body(g, [[2, 3, "k"]], lambda b, i, go, v: [b.Identity(go), b.Concat(b.Softmax(v, axis=1), v, axis=2)])
    check(g.model(g.Loop(3, True, g.input([2, 3, 1]), body=trip)), [g.feeds()])


def test_nested_loops_with_a_branch_and_captures(check):
    g = Builder()
    x, weights = g.input(["n", 3]), g.weights(3)

    def outer(b, row, go, total):
        def inner(c, column, go, value):
            odd = c.Equal(c.Mod(c.Add(row, column), 2), 1)
            return [
                c.Identity(go),
                choose(c, odd, lambda d: d.Add(value, d.Gather(x, row)), lambda d: d.Mul(value, weights)),
            ]

        total = b.Loop(row, True, total, body=loop_body(b, [[3]], inner))
        return [b.Identity(go), total, b.Neg(total)]

    loop = g.Loop(
        g.Gather(g.Shape(x), 0), None, g.ReduceSum(x, [0], keepdims=0), body=loop_body(g, [[3]], outer), outputs=2
    )
    check(g.model(*loop), [g.feeds(n=4), g.feeds(n=1)])


def test_a_stacked_output_cannot_change_its_shape():
    g = Builder()
    trip = loop_body(g, [["k"]], lambda b, i, go, v: [b.Identity(go), b.Concat(v, v, axis=0), b.Neg(v)])
    with pytest.raises(qfuse.Error, match=r"'spin'.*first trip"):
        qfuse.load(g.model(*g.Loop(3, True, g.input([2]), body=trip, outputs=2, name="spin"))).run(g.feeds())


@pytest.mark.parametrize(
    ("carried", "build", "cause"),
    [
        ([], lambda b, i, go: [b.Identity(go)], "3 inputs, not 2"),
        ([[2]], lambda b, i, go, v: [b.Identity(go)], "each carried value"),
        ([[2]], lambda b, i, go, v: [b.Neg(v), b.Neg(v)], "condition must be bool"),
        ([[2]], lambda b, i, go, v: [b.Identity(go), b.Identity(i)], "both float32.* and int64"),
    ],
)
def test_a_body_that_does_not_fit_is_refused(carried, build, cause):
    g = Builder()
    source = unchecked(g, g.Loop(3, True, g.input([2]), body=loop_body(g, carried, build), name="spin"))
    with pytest.raises(qfuse.Error, match=f"'spin'.*{cause}"):
        qfuse.load(source)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1, 0], "scan_output_directions": [0, 1]},
        {"scan_input_axes": [1, -2], "scan_output_axes": [-1, 1]},
    ],
)
def test_scan(attributes, check):
    g = Builder()
    state, shape = g.input([2, 3]), [2, "t", 3] if "scan_input_axes" in attributes else ["t", 2, 3]
    scale = g.Exp(state)

    def trip(b, h, first, second):
        h = b.Tanh(b.Add(b.linear(h, 3, 3), b.Mul(first, scale)))
        return [h, b.Sub(h, second), b.ReduceSum(h, [0], keepdims=0)]

    steps = body(g, [[2, 3]] * 3, trip)
    outputs = g.Scan(state, g.input(shape), g.input(shape), body=steps, num_scan_inputs=2, outputs=3, **attributes)
    model = check(g.model(*outputs), [g.feeds(t=5), g.feeds(t=1)])
    assert [sorted(output.shape) for output in model.run(g.feeds(t=0)).values()] == [[2, 3], [0, 2, 3], [0, 3]]


def split_and_pick(g, x):
    parts = g.SplitToSequence(x, 2, axis=1)
    return g.Add(g.SequenceAt(parts, 0), g.SequenceAt(parts, -2)), g.SequenceLength(parts)


def unbind_and_stack(g, x):
    rows = g.SequenceErase(g.SplitToSequence(x, axis=1, keepdims=0), 1)
    rows = g.SequenceInsert(g.SequenceInsert(rows, g.Neg(g.SequenceAt(rows, 2)), -1), g.SequenceAt(rows, 0))
    return g.ConcatFromSequence(rows, axis=-1, new_axis=1), g.ConcatFromSequence(g.SequenceErase(rows), axis=0)


def construct_and_join(g, x):
    first = g.SequenceAt(g.SplitToSequence(x, [1, 4], axis=-1), 1)
    return [g.ConcatFromSequence(g.Identity(g.SequenceConstruct(x, first, g.Relu(x))), axis=1)]


@pytest.mark.parametrize("build", [split_and_pick, unbind_and_stack, construct_and_join])
@pytest.mark.parametrize("width", [5, "w"])
def test_sequences(build, width, check):
    g = Builder()
    source = g.model(*build(g, g.input(["n", width])))
    feeds = g.feeds(n=3, w=5)
    model = check(source, [feeds])
    if width == 5:
        assert not any("sequence" in op for op in ops_of(model, feeds))


def test_a_loop_collects_a_sequence(check):
    g = Builder()
    x = g.input(["n", 3])

    def trip(b, index, go, kept):
        row = b.Slice(x, [0], b.Unsqueeze(b.Add(index, 1), [0]))
        positive = b.Greater(b.ReduceSum(b.Gather(x, index)), -0.5)
        return [b.Identity(go), choose(b, positive, lambda c: c.SequenceInsert(kept, row), lambda c: c.Identity(kept))]

    graph = loop_body(g, [[]], trip)
    graph.input[2].CopyFrom(onnx.helper.make_tensor_sequence_value_info(graph.input[2].name, TensorProto.FLOAT, None))
    kept = g.Loop(g.Gather(g.Shape(x), 0), True, g.SequenceInsert(g.SequenceEmpty(), x), body=graph)
    check(g.model(g.Relu(g.ConcatFromSequence(kept, axis=0)), g.SequenceLength(kept)), [g.feeds(n=7), g.feeds(n=2)])


def test_an_optional_that_is_there_is_its_tensor(check):
    g = Builder()
    maybe = g.Optional(g.input([4]))
    y = choose(
        g, g.OptionalHasElement(maybe), lambda b: b.Neg(b.OptionalGetElement(maybe)), lambda b: b.Abs(b.weights(4))
    )
    check(g.model(y), [g.feeds()])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.SplitToSequence(x), "is a sequence"),
        (lambda g, x: g.Relu(g.SplitToSequence(x)), "must be a tensor"),
        (lambda g, x: g.SequenceAt(x, 0), "must be a sequence"),
        (lambda g, x: g.SequenceAt(g.SplitToSequence(x), 4), "out of range"),
        (lambda g, x: g.SequenceLength(g.SequenceErase(g.SequenceEmpty())), "out of range"),
        (lambda g, x: g.ConcatFromSequence(g.SequenceEmpty(), axis=0), "empty"),
        (lambda g, x: g.SequenceAt(g.SplitToSequence(x, 0), 0), "cannot be 0"),
        (lambda g, x: g.Optional(), "empty optional"),
    ],
)
def test_misused_sequence_is_refused(build, cause):
    g = Builder()
    with pytest.raises(qfuse.Error, match=cause):
        qfuse.load(unchecked(g, build(g, g.input([4])))).run(g.feeds())


def test_ctrl_c_ends_an_endless_loop():
    g = Builder()
    endless = loop_body(g, [[2]], lambda inner, _, going, x: [inner.Identity(going), inner.Neg(x)])
    model = qfuse.load(unchecked(g, g.Loop(None, np.array(True), g.input([2]), body=endless)))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model.run(g.feeds())
    finally:
        signal.signal(signal.SIGALRM, previous)
