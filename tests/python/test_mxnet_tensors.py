"""MXNet's tensor operators give what MXNet gives. N, T, H and W are dynamic sizes, and each check tries two."""

import json
import re

import numpy as np
import pytest

import qfuse

DTYPE_CODES = {"float32": 0, "float64": 1, "int32": 4}
IMAGE = ("N", 4, "H", "W")
HALVES = np.float32([[-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5], [0.49999997, -0.7, 1.2, 3, -3, 8388609, 2.51]])
WHOLE = np.int32([[-7, 0, 7, 3], [2, -2, 5, 100]])
TIES = np.float32([[1, 3, 3, 0, 1], [2, 2, 2, 2, 2], [0, -1, 4, -1, 4]])

EXAMPLES = {
    "unary": (
        """[getattr(sym, op)(x) for op in '''relu sigmoid softsign abs negative sign reciprocal square cbrt rcbrt exp \
            expm1 erf sin cos tan arctan sinh cosh tanh arcsinh degrees radians'''.split()]""",
        {"x": ("N", 7)},
    ),
    "unary of positives": (
        "[getattr(sym, op)(abs(x) + 1) for op in 'sqrt rsqrt log log2 log10 log1p arccosh'.split()]",
        {"x": ("N", 7)},
    ),
    "unary of fractions": (
        "[getattr(sym, op)(x * k) for op in 'arcsin arccos arctanh expm1 log1p'.split() for k in (0.2, 1e-6)]",
        {"x": ("N", 7)},
    ),
    "rounding": (
        "[getattr(sym, op)(x) - x for op in 'floor ceil trunc fix round rint logical_not'.split()]",
        {"x": HALVES},
    ),
    "smooth_l1": ("[sym.smooth_l1(x, scalar=s) for s in (1, 0.7, 3)]", {"x": ("N", 20)}),
    "div_sqrt_dim": ("sym.contrib.div_sqrt_dim(x)", {"x": IMAGE}),
    "elemwise": (
        "[x + y, x - y, x * y, x / y, x % y, abs(x) ** y, sym.maximum(x, y), sym.minimum(x, y), sym.hypot(x, y)]",
        {"x": IMAGE, "y": IMAGE},
    ),
    "add_n": ("[sym.add_n(x, y, x * y), sym.add_n(x)]", {"x": ("N", 3), "y": ("N", 3)}),
    "broadcast": (
        """
        ops = 'add sub mul div mod power maximum minimum hypot'.split()
        [getattr(sym, 'broadcast_' + op)(abs(x), y) for op in ops]
        """,
        {"x": IMAGE, "y": (4, 1, 1)},
    ),
    "scalars": (
        """[x + 2, x - 2, 2 - x, x * 0.3, x / 3, 3 / x, x % 0.7, x % -0.7, x % 0, sym._internal._rmod_scalar(x, 2), \
            x ** 2, abs(x) ** -0.5, sym.pow(2, x), sym.maximum(x, 0.1), sym.minimum(x, 0.1), sym.hypot(x, 2)]""",
        {"x": ("N", 9)},
    ),
    "comparisons": (
        """
        ops = 'equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor'.split()
        pairs = [getattr(sym._internal, '_' + op)(x, sym.flip(x, 1)) for op in ops]
        spread = [getattr(sym, 'broadcast_' + op)(x, sym.slice_axis(x, 0, 0, 1)) for op in ops]
        pairs + spread + [getattr(sym._internal, f'_{op}_scalar')(x, scalar=1) for op in ops]
        """,
        {"x": TIES},
    ),
    "integers": (
        """
        i = sym.cast(x, 'int32')
        [i / 2, i * 2.5, i % 3, i % -3, i % 0, i > 0.5, i >= 0.5, i + i, -i, sym.sum(i, 1)]
        """,
        {"x": np.float32(WHOLE)},
    ),
    "where": (
        "[sym.where(x > 0, x, y), sym.where(sym.relu(y), x, y), sym.where(sym.relu(rows), x, y)]",
        {"x": ("N", 3, 2), "y": ("N", 3, 2), "rows": ("N",)},
    ),
    "casts": (
        """
        casts = [sym.cast(abs(x) * 20, t) for t in ('int32', 'int64', 'uint8', 'float64')]
        casts + [sym.amp_cast(x, 'float32'), *sym.amp_multicast(x, -x, num_outputs=2)]
        """,
        {"x": ("N", 5)},
    ),
    "reshape": (
        """
        shapes = [(0, -1), (-1, 4), (0, 0, -3), (-3, -2), (0, -4, -1, 2, -2), (0, -4, 2, -1, -3), (0, 2, -1, 0), -1]
        [sym.reshape(x, s) for s in shapes] + [sym.reshape(x, (-1, 0), reverse=True), sym.flatten(x)]
        """,
        {"x": IMAGE},
    ),
    "target_shape": (
        "[sym.Reshape(x, target_shape=(0, 6)), sym.Reshape(x, target_shape=(9, 2, 0), keep_highest=True)]",
        {"x": ("N", 3, 4)},
    ),
    "reshape_like": (
        """
        flat = sym.reshape(x, (0, 0, -1))
        [sym.reshape_like(flat, x), sym.reshape_like(flat, x, lhs_begin=-1, rhs_begin=2, rhs_end=4)]
        """,
        {"x": IMAGE},
    ),
    "squeeze": (
        "[sym.squeeze(x, 1), sym.squeeze(x, (-1, 1)), sym.expand_dims(x, 0), sym.expand_dims(x, -1)]",
        {"x": ("N", 1, 3, 1)},
    ),
    "squeeze all": ("[sym.squeeze(x), sym.squeeze(y)]", {"x": (2, 1, 3, 1), "y": (1, 1)}),
    "concat": (
        "[sym.concat(x, -x), sym.concat(x), *(sym.concat(x, x * 2, -x, dim=d) for d in (0, 2, -1, -4))]",
        {"x": IMAGE},
    ),
    "stack": ("[sym.stack(x, -x), sym.stack(x, -x, x, axis=2), sym.stack(x, axis=-1)]", {"x": ("N", 3)}),
    "split": (
        "[*sym.split(x, 2), *sym.split(x, 4, squeeze_axis=True), *sym.split(sym.tile(x, 3), 3, axis=-1)]",
        {"x": IMAGE},
    ),
    "split_v2": (
        """
        uneven = sym._internal._split_v2(x, indices=(), sections=4, axis=3)
        [*sym.split_v2(x, (1, 5), axis=2), *sym.split_v2(x, 4, axis=1, squeeze_axis=True), *uneven]
        """,
        {"x": IMAGE},
    ),
    "transpose": (
        "[sym.transpose(x), sym.transpose(x, (0, 2, 3, 1)), sym.swapaxes(x, 1, 3), sym.swapaxes(x, dim2=-2)]",
        {"x": IMAGE},
    ),
    "tile and repeat": (
        """[sym.tile(x, (2,)), sym.tile(x, (2, 1, 3)), sym.tile(x, (1, 1)), sym.repeat(x, 2), sym.repeat(x, 3, 0), \
            sym.repeat(x, 2, -1)]""",
        {"x": ("N", 3)},
    ),
    "flip": ("[sym.flip(x, 0), sym.reverse(x, (1, 3))]", {"x": IMAGE}),
    "broadcast_to": (
        """[sym.broadcast_to(x, (0, 3, 0, 2)), sym.broadcast_axis(x, (1, 3), (2, 5)), sym.broadcast_like(x, y), \
            sym.broadcast_like(x, y, lhs_axes=(1,), rhs_axes=(-1,))]""",
        {"x": ("N", 1, "H", 1), "y": IMAGE},
    ),
    "blocks": ("[sym.depth_to_space(x, 2), sym.space_to_depth(x, 2)]", {"x": ("N", 8, 4, 6)}),
    "slice": (
        """[sym.slice(x, (1,), (None,)), sym.slice(x, (None, 1, -5), (None, 100, -1)), sym.slice(x, (0,), (None,)), \
            sym.slice(x, (None, None, 7, 1), (None, None, 2, None), (None, -1, -2, 3))]""",
        {"x": IMAGE},
    ),
    "slice_axis": (
        "[sym.slice_axis(x, *a) for a in [(1, 1, 3), (-1, 2, None), (2, -4, -1), (0, 0, 1), (3, 1, -2)]]",
        {"x": IMAGE},
    ),
    "slice_like": (
        """
        large = sym.tile(sym.concat(x, -x, dim=0), 2)
        [sym.slice_like(large, x), sym.slice_like(large, x, axes=(0, -1)), sym.slice_like(table, x, axes=(2, 3))]
        """,
        {"x": IMAGE, "params": {"table": np.arange(800, dtype=np.float32).reshape(1, 1, 20, 20, 2)}},
    ),
    "take": (
        """[sym.take(x, i * 4), sym.take(x, i * 4, axis=-1), sym.take(x, i * 9, axis=2, mode='wrap'), \
            sym.take(x, i > 0, axis=1, mode='raise')]""",
        {"x": IMAGE, "i": ("N", 5)},
    ),
    "pick": (
        """[sym.pick(x, i * 3), sym.pick(x, i * 3, axis=1, keepdims=True), sym.pick(x, i * 9, mode='wrap'), \
            sym.pick(x, sym.expand_dims(i, -1) * 3)]""",
        {"x": ("N", 4, 4), "i": ("N", 4)},
    ),
    "gather_nd": (
        "[sym.gather_nd(x, i), sym.scatter_nd(sym.gather_nd(x, abs(i)), abs(i), shape=(3, 4, 2))]",
        {"x": (3, 4, 2), "i": np.float32([[[0, 2], [1, -1]], [[3, 0], [-2, 1]]])},
    ),
    "one_hot": (
        "[sym.one_hot(i * 3, 4), sym.one_hot(i * 3, 3, on_value=8, off_value=-1, dtype='int32')]",
        {"i": ("N", 9)},
    ),
    "reductions": (
        """
        ways = [{}, {'keepdims': True}, {'axis': 1}, {'axis': (0, -1), 'keepdims': True}, {'axis': 1, 'exclude': True}]
        ways += [{'axis': ()}, {'axis': (0, 1, 2), 'exclude': True}]
        [getattr(sym, op)(x, **way) for op in ('sum', 'mean', 'max', 'min', 'prod') for way in ways]
        """,
        {"x": ("N", 3, 2)},
    ),
    "without NaN": ("[sym.nansum(sym.sqrt(x), 1), sym.nanprod(sym.sqrt(x), 1)]", {"x": ("N", 6)}),
    "norm": (
        "[sym.norm(x), sym.norm(x, 1, axis=1), sym.norm(x, axis=(1, 2), keepdims=True), sym.norm(x, 1)]",
        {"x": IMAGE},
    ),
    "moments": ("[*sym.moments(x, axes=(2, 3)), *sym.moments(x, axes=(1,), keepdims=True)]", {"x": IMAGE}),
    "cumsum": ("[sym.cumsum(x), sym.cumsum(x, axis=1), sym.cumsum(x, axis=0, dtype='float64')]", {"x": ("N", 5)}),
    "argmax": (
        """
        ways = [{}, {'keepdims': True}, {'axis': 0}, {'axis': -1, 'keepdims': True}]
        [op(x, **way) for op in (sym.argmax, sym.argmin) for way in ways] + [sym.argmax_channel(x)]
        """,
        {"x": TIES},
    ),
    "topk": (
        """[sym.topk(x), sym.topk(x, k=3, axis=1, ret_typ='value'), sym.topk(x, k=2, is_ascend=True, dtype='int32'), \
            *sym.topk(x, k=2, axis=0, ret_typ='both'), sym.topk(x, k=2, ret_typ='mask'), sym.topk(x, k=0), \
            sym.topk(x, k=5, axis='None'), sym.topk(x, k=5, axis='None', ret_typ='mask')]""",
        {"x": ("N", 4, "T")},
    ),
    "sort": (
        "[op(x, axis=a, is_ascend=up) for op in (sym.sort, sym.argsort) for a in (-1, 0, 'None') for up in (0, 1)]",
        {"x": ("N", 5)},
    ),
    "dot": (
        """
        t, v = sym.transpose(x), sym.sum(w, 1)
        [sym.dot(x, w), sym.dot(t, w, True), sym.dot(x, x, False, True), sym.dot(x, t), sym.dot(x, v), sym.dot(v, v)]
        """,
        {"x": ("N", 3, 4), "params": {"w": np.float32(np.random.default_rng(0).standard_normal((4, 5)))}},
    ),
    "batch_dot": (
        "[sym.batch_dot(x, y, False, True), sym.batch_dot(x, y, True), sym.batch_dot(x, sym.swapaxes(y, 2, 3))]",
        {"x": ("N", 2, "T", 4), "y": ("N", 2, "T", 4)},
    ),
    "sequences": (
        """
        n = dict(sequence_length=sym.clip(sym.round(abs(lengths) * 3), 1, 5), use_sequence_length=True)
        t = sym.swapaxes(x, 0, 1)
        whole = [op(x) for op in (sym.SequenceMask, sym.SequenceLast, sym.SequenceReverse)]
        cut = [op(x, **n) for op in (sym.SequenceMask, sym.SequenceLast, sym.SequenceReverse)]
        whole + cut + [sym.SequenceMask(t, axis=1, value=-9, **n), sym.SequenceLast(t, axis=1, **n)]
        """,
        {"x": ("T", "N", 3), "lengths": ("N",)},
    ),
    "constants": (
        """
        made = [sym.zeros((1, 3)), sym.ones((3,)), sym.full((1, 3), 2.5), sym.arange(3), sym.arange(5, 1, -1.5)]
        made += [sym.arange(1, 2, repeat=3), sym.linspace(0, 1, 3), sym.linspace(2, 1, 3, endpoint=False)]
        [sym.broadcast_add(x, m) for m in made] + [sym.arange(2, 9, 3, dtype='int32')]
        """,
        {"x": ("N", 3)},
    ),
    "like": (
        """[sym.zeros_like(x), sym.ones_like(x), sym.shape_array(x), sym.size_array(x), sym.contrib.arange_like(x), \
            sym.contrib.arange_like(x, start=2, step=0.5, axis=-1), sym.contrib.arange_like(x, repeat=2, axis=2)]""",
        {"x": IMAGE},
    ),
    "open sizes": ("[x + sym.ones((0, 3)), sym.concat(sym.zeros((0, 2)), x)]", {"x": ("N", 3)}),
    "self-attention": (
        """
        scores = sym.contrib.interleaved_matmul_selfatt_qk(x, heads=3)
        [scores, sym.contrib.interleaved_matmul_selfatt_valatt(x, sym.softmax(scores), heads=3)]
        """,
        {"x": ("T", "N", 36)},
    ),
    "cross-attention": (
        """
        scores = sym.contrib.interleaved_matmul_encdec_qk(q, kv, heads=3)
        [scores, sym.contrib.interleaved_matmul_encdec_valatt(kv, sym.softmax(scores), heads=3)]
        """,
        {"q": ("T", "N", 12), "kv": ("H", "N", 24)},
    ),
}

NUMPY_EXAMPLES = {
    "arithmetic": "[x + y, x - y, 2 - x, x * y, x / y, 2 / x, x % y, sym.np.abs(x) ** y, sym.np.maximum(x, y), -x]",
    "promotion": """
        i = (x * 9).astype('int32')
        [i * y, i / 2, i / (i * i + 1), i > 1.5, i < 1.5, (x > 0) * y, i.mean()]
        """,
    "truth": """
        root = sym.np.sqrt(x)
        tests = [sym.np.isnan(root), sym.np.isinf(1 / sym.np.around(x)), sym.np.isfinite(root)]
        tests += [sym.np.logical_not(x > 0)]
        tests + [x > y, x <= 0.5, sym.np.all(x > -1, axis=1), sym.np.any(x > 1, axis=(0, 2)), (x > 0).sum()]
        """,
    "where": "[sym.np.where(x > 0, *choices) for choices in [(x, y), (2, y), (y, 2), (1, 3)]]",
    "reductions": """
        ways = [{}, {'axis': 1}, {'axis': (0, -1), 'keepdims': True}]
        [getattr(sym.np, op)(x, **way) for op in 'sum mean max min prod var std'.split() for way in ways]
        """,
    "places": "[sym.np.argmax(x), sym.np.argmin(x, 1), sym.np.argsort(x)]",
    "sums": "[sym.np.var(x, 1, ddof=1), sym.np.cumsum(x, 1)]",
    "shapes": """[x.reshape(-1, 2), x.T, sym.np.moveaxis(x, (0, 1), (-1, 0)), sym.np.flip(x), sym.np.flip(x, 2), \
        sym.np.squeeze(y, 0), sym.np.broadcast_to(y, (2, 3, 4)), sym.np.stack([x, -x], -1), x[1], x[1:], \
        *sym.np.split(x, [1, 3], -1), sym.np.tril(x, 1)]""",
    "concatenate": "[sym.np.concatenate([x, -x]), sym.np.concatenate([x, x], -1)]",
    "products": """[sym.np.dot(x, y.T), sym.np.dot(y.T, y), sym.np.dot(x, sym.np.swapaxes(x, 1, 2)), \
        sym.np.matmul(x, y.T), sym.np.tensordot(x, y.T, 1), sym.np.tensordot(x, x, ((2, 1), (2, 1)))]""",
    "constants": "[x + sym.np.ones((4,)), x * sym.np.arange(4), sym.np.full_like(x, 3), x + sym.np.zeros(())]",
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_operators(mxnet, name):
    source, inputs = EXAMPLES[name]
    mxnet.check(source, **inputs)


@pytest.mark.parametrize("name", NUMPY_EXAMPLES)
def test_the_numpy_front_end(mxnet, name):
    source = NUMPY_EXAMPLES[name]
    mxnet.check(source, numpy=True, x=("N", 3, 4), **({"y": (1, 4)} if re.search(r"\by\b", source) else {}))


@pytest.fixture
def node(mxnet):
    """node("Concat", a, b, dim=None) is a checkpoint of one operator, written as MXNet 2 would."""

    def write(op, *arrays, **attributes):
        inputs = {f"x{i}": array for i, array in enumerate(arrays)}
        net = mxnet.checkpoint("x0", x0=(1,))
        codes = {name: {"__dtype__": str(DTYPE_CODES[array.dtype.name])} for name, array in inputs.items()}
        nodes = [{"op": "null", "name": name, "attrs": codes[name], "inputs": []} for name in inputs]
        texts = {name: str(value) for name, value in attributes.items()}
        nodes.append({"op": op, "name": "tested", "attrs": texts, "inputs": [[i, 0, 0] for i in range(len(arrays))]})
        notes = {"mxnet_version": ["int", 20000], "is_np_shape": ["int", 1]}
        net.path.write_text(json.dumps({"nodes": nodes, "heads": [[len(arrays), 0, 0]], "attrs": notes}))
        return mxnet.open(net.path, net.params, **inputs)

    return write


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def assert_gives(net, expected):
    net.expect([(net.feeds(), [np.asarray(expected)])])


@pytest.mark.parametrize(
    ("op", "shape", "target", "reverse", "expected"),
    [
        ("Reshape", (2, 3, 4), (4, 0, 2), False, (4, 3, 2)),
        ("Reshape", (2, 3, 4), (-3, -2), False, (6, 4)),
        ("Reshape", (2, 3, 4), (-4, 1, 2, -2), False, (1, 2, 3, 4)),
        ("Reshape", (10, 5, 4), (-1, 0), False, (40, 5)),
        ("Reshape", (10, 5, 4), (-1, 0), True, (50, 4)),
        # MXNet puts the inferred size in the wrong place after a -2 or a -4.
        ("Reshape", (6, 4, 5), (-4, 2, 3, -1), False, (2, 3, 20)),
        ("Reshape", (2, 3, 4), (-2, -1), False, (2, 3, 4, 1)),
        ("_npx_reshape", (2, 1, 4, 5), (-2, -3, -2, -2), False, (2, 4, 5)),
        ("_npx_reshape", (1, 1, 1, 1), (-3, -3, -3, -3), False, ()),
        ("_npx_reshape", (8, 5, 4, 6), (-4, -1, 3, -6), True, (8, 5, 4, 2, 3)),
        ("_npx_reshape", (2, 3, 4), (-5, -6, -1, 2), False, (6, 2, 2)),
        ("_npi_reshape", (2, 3, 4), (-1, 2, -2), False, (3, 2, 4)),
        ("_npx_reshape", (2, 0, 4), (0, 7), False, (0, 7)),
    ],
)
def test_reshape_codes(node, op, shape, target, reverse, expected):
    name = "shape" if op == "Reshape" else "newshape"
    assert_gives(node(op, counting(*shape), reverse=reverse, **{name: target}), counting(*expected))


X = counting(2, 3) - 2


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Concat", [X, counting(4, 1, 2)], {"dim": None}, np.concatenate([X, counting(4, 1, 2)], None)),
        ("Concat", [X, counting(2, 0), -X], {"dim": 1}, np.concatenate([X, -X], 1)),
        ("amp_multicast", [X, np.float64(X)], {"num_outputs": 2}, np.float64(X)),
        ("amp_multicast", [np.float64(X), X], {"num_outputs": 2, "cast_narrow": True}, X),
        ("norm", [X], {"axis": 1, "out_dtype": "float64"}, np.linalg.norm(np.float64(X), axis=1)),
        ("_npi_sum", [X], {"axis": ()}, X),
        ("_npi_max", [X], {"axis": None}, X.max()),
        ("_npi_multiply_scalar", [WHOLE], {"scalar": 2.5, "is_int": False}, np.float32(WHOLE * 2.5)),
        ("_npi_multiply_scalar", [WHOLE], {"scalar": 2.0, "is_int": True}, WHOLE * 2),
        ("_npi_logical_and", [X, X[:1]], {}, np.logical_and(X, X[:1])),
        ("_npi_triu", [X], {"k": 1}, np.triu(X, 1)),
        ("_npi_repeats", [X], {"repeats": [2], "axis": 1}, np.repeat(X, 2, 1)),
        ("_npi_transpose", [X], {"axes": (-1, 0)}, X.T),
        ("argsort", [TIES], {"dtype": "int64", "is_ascend": False}, np.argsort(-TIES, kind="stable")),
    ],
)
def test_what_only_mxnet_2_writes(node, op, inputs, attributes, expected):
    assert_gives(node(op, *inputs, **attributes), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Reshape", [X], {"shape": (4, 2)}, r"cannot reshape .* to \[4, 2\]"),
        ("Reshape", [X], {"shape": (-1, -1)}, "cannot reshape"),
        ("Reshape", [X], {"shape": (0, 0, 0)}, "cannot reshape"),
        ("Reshape", [X], {"shape": (0, -3)}, "cannot reshape"),
        ("Reshape", [X], {"shape": (0, -4, 3)}, "cannot reshape"),
        ("Reshape", [X], {"shape": (0, -4, -1, -1)}, "cannot reshape"),
        ("Reshape", [X], {"shape": (-9, 2)}, "cannot reshape"),
        ("_np_reshape", [counting(0, 3)], {"newshape": (0, -1)}, "cannot reshape"),
        ("_npx_reshape", [X], {"newshape": (-3, -1)}, "dropped axis"),
        ("_npx_reshape", [X], {"newshape": 6, "order": "F"}, "order"),
        ("Concat", [X, X], {"dim": 2}, "axis 2"),
        ("Concat", [X, X.T], {"dim": 0}, "axis 1"),
        ("Concat", [X, X[0]], {"dim": 0}, "axes"),
        ("Concat", [X, np.float64(X)], {}, "float64"),
        ("broadcast_add", [X, np.float64(X)], {}, "float64"),
        ("SliceChannel", [X], {"num_outputs": 2}, "add up"),
        ("SliceChannel", [X], {"num_outputs": 1 << 40}, "num_outputs"),
        ("slice_axis", [X], {"axis": 1, "begin": 1, "end": 9}, "no range from 1 to 9"),
        ("elemwise_add", [X, X.T], {}, "axis 0"),
        ("transpose", [X], {"axes": (0, 0)}, "axis 0"),
        ("norm", [X], {"ord": 3}, "ord"),
        ("_npi_sum", [X], {"initial": 1}, "initial"),
        ("_npi_around", [X], {"decimals": 2}, "decimals"),
        ("sum", [X], {"flavour": "mint"}, "flavour"),
        ("_contrib_interleaved_matmul_selfatt_qk", [counting(2, 1, 12)], {"heads": 5}, "5 heads"),
    ],
)
def test_refusals_name_the_node_and_the_cause(node, op, inputs, attributes, message):
    net = node(op, *inputs, **attributes)
    with pytest.raises(qfuse.Error, match=f"tested.*{message}"):
        net.load().run(net.feeds())
