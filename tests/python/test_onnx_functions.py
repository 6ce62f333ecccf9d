"""A model's own functions, which are inlined at load."""

import numpy as np
import onnx
import onnx.parser
import pytest

import qfuse
from onnx_builder import run_onnxruntime

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)


def function(text, opset=21):
    return f'<domain: "my", opset_import: ["": {opset}, "my": 1]> {text}'


def model_of(body, *functions):
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1]> main (float[n, 3, 4] x) => (float[n, 3, 4] y)'
    return onnx.parser.parse_model(f"{header} {{ {body} }} {' '.join(functions)}")


def run(model):
    return qfuse.load(model.SerializeToString()).run(X)["y"]


def leaky(x, slope):
    return np.where(x < 0, slope * x, x)


def test_attributes_pass_through_nested_calls(tmp_path):
    model = model_of(
        "t = my.Outer <slope = 0.5> (x) u = my.Inner (t) y = my.Outer (u)",
        function("Outer <slope> (x) => (y) { t = my.Inner <alpha: float = @slope> (x) y = Add (t, x) }"),
        function("Inner <alpha: float = 0.25> (x) => (y) { t = LeakyRelu <alpha: float = @alpha> (x) y = Neg (t) }"),
    )
    u = -leaky(X - leaky(X, 0.5), 0.25)
    np.testing.assert_allclose(run(model), u - leaky(u, 0.25), 1e-6)
    qfuse.load(model.SerializeToString()).save(tmp_path / "inlined.onnx")
    onnx.checker.check_model(tmp_path / "inlined.onnx", full_check=True)
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "inlined.onnx", {"x": X})["y"], run(model), 1e-6)


def test_inputs_and_outputs_may_be_left_out_or_repeat():
    model = model_of(
        "h = Constant <value_float = 0.5> () a, , b, c = my.F (x, , h) d = my.F (a) y = Sum (b, c, d)",
        function("F (x, low, high) => (r, n, r, x) { n = Neg (x) r = Clip (n, low, high) }"),
    )
    np.testing.assert_allclose(run(model), np.minimum(-X, 0.5) + X - np.minimum(-X, 0.5), atol=1e-6)


def test_overload_chooses_the_body():
    model = model_of(
        "t = my.F (x) y = my.F (t)", *(function(f"F (x) => (y) {{ y = {op} (x) }}") for op in ("Neg", "Exp"))
    )
    model.functions[1].overload = model.graph.node[1].overload = "second"
    np.testing.assert_allclose(run(model), np.exp(-X), 1e-6)


def test_function_keeps_its_own_opset():
    model = model_of("y = my.F (x)", function("F (x) => (y) { y = Softmax (x) }", opset=11))
    np.testing.assert_allclose(run(model), np.exp(X) / np.exp(X).sum((1, 2), keepdims=True), 1e-5)


def test_calls_and_branches_nest_in_each_other():
    choose = """Choose <alpha> (c, x) => (y) {
        n = Neg (x)
        y = If <then_branch = a () => (r) { r = my.Leaky <alpha: float = @alpha> (n) },
                else_branch = b () => (r) { r = Exp (n) }> (c)
    }"""
    model = model_of(
        """s = ReduceMin (x) m = ReduceMax (x) yes = Less (s, m) no = Not (yes)
        t = my.Choose <alpha = 0.5> (yes, x)
        y = If <then_branch = a () => (r) { r = my.Choose (no, t) },
                else_branch = b () => (r) { r = Abs (t) }> (yes)""",
        function(choose),
        function("Leaky <alpha> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }"),
    )
    np.testing.assert_allclose(run(model), np.exp(-leaky(-X, 0.5)), 1e-6)


def chain(length, calls):
    body = "t = my.F{0} (x) y = my.F{0} (t)" if calls == 2 else "y = my.F{0} (x)"
    return [f"F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(length)]


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (["F0 (x) => (y) { y = my.G (x) }", "G (x) => (y) { y = my.F0 (x) }"], "F0 calls itself"),
        (["F0 (x) => (y) { y = Neg (x) }"] * 2, "defined twice"),
        (["F0 () => (y) { y = Constant <value_int = 1> () }"], "only 0 inputs"),
        (["F0 (a) => (y) { y = Add (a, x) }"], "never defined"),
        (
            ["F0 (x) => (y) { t = StringSplit (x) y = my.G (t) }", "Unused (x) => (y) { y = Foo (x) }"],
            ": StringSplit, my.G$",
        ),
        (chain(200, calls=1), "nested more than"),
        (chain(40, calls=2), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_function_is_refused(functions, cause):
    with pytest.raises(qfuse.Error, match=cause):
        run(model_of("y = my.F0 (x)", *map(function, functions)))
