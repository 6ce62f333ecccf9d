"""Random graphs over the wide set of operators. Each step takes a value and returns one or several new ones."""

import math

import numpy as np
from onnx import TensorProto, helper

from growing_graph import GrowingGraph

STEPS = {}
SIZES = (1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 12, 16, 17, 33, 64)
SMOOTH = (
    "Abs Atan Celu Cos Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu Sigmoid Sin "
    "Softplus Softsign Tanh"
)
REDUCTIONS = "Sum Mean Mean Max Min Prod L1 L2 SumSquare LogSumExp"


def step(weight=1, ranks=range(1, 7), floats=True):
    def register(function):
        STEPS[function] = weight, lambda x: x.rank in ranks and (x.dtype == np.float32) == floats
        return function

    return register


ANY, IMAGES = range(7), range(3, 6)


class WideGraph(GrowingGraph):
    def __init__(self, seed):
        super().__init__(seed)
        rank = self.pick(1, 2, 3, 3, 4, 4, 4, 5)
        while math.prod(shape := [self.pick(*SIZES) for _ in range(rank)]) > 20_000:
            pass
        self.new_input(shape)
        self.kinds = []
        choices = [function for function, (weight, _) in STEPS.items() for _ in range(weight)]
        wanted = self.between(2, 14)
        for _ in range(10 * wanted):
            function = self.pick(*choices)
            x = self.take(STEPS[function][1]) if len(self.kinds) < wanted else None
            if x and self.grow(lambda: function(self, x)):  # noqa: B023 (called at once)
                self.kinds.append(function)

    def word(self, words):
        return self.pick(*words.split())

    def axis(self, x):
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        chosen = self.random.permutation(x.rank)[: self.between(1, x.rank)]
        return [int(axis) - x.rank * self.between(0, 1) for axis in chosen]

    def divisor(self, size):
        return self.pick(*(each for each in range(1, size + 1) if size % each == 0))

    def partner(self, x):
        """Something that broadcasts with x: a value of the graph, a new input or a constant."""

        def fits(other):
            pairs = zip(x.shape[::-1], other.shape[::-1], strict=False)
            return other.dtype == x.dtype and all(a == b or 1 in (a, b) for a, b in pairs)

        if self.chance(0.4):
            return self.pick(*filter(fits, self.values))
        shape = [self.pick(1, size if size > 1 else self.pick(1, 1, 3)) for size in x.shape][self.between(0, x.rank) :]
        return self.new_input(shape) if self.chance(0.25) else self.g.weights(*shape)

    def window(self, x):
        count = x.rank - 2
        kernel = [min(self.pick(1, 2, 3, 3, 5), size) for size in x.shape[2:]]
        pads = [self.between(0, size - 1) for size in kernel * 2]
        return {"kernel_shape": kernel, "pads": pads, "strides": [self.pick(1, 1, 2, 3) for _ in range(count)]}

    @step(6, ANY)
    def unary(self, x):
        return self.g.node(self.word(SMOOTH), x)

    @step(1, ANY)
    def of_positives(self, x):
        y = self.g.Add(self.g.Abs(x), 0.5)
        if self.chance(0.4):
            return self.g.Pow(y, self.pick(2.0, 3.0, 0.5, -0.5, -1.0, 1.7))
        return self.g.node(self.word("Log Sqrt Reciprocal"), y)

    @step(1, ANY)
    def stairs(self, x):
        return self.g.node(self.word("Floor Ceil Round Sign"), x)

    @step(1, ANY)
    def clip(self, x):
        return self.g.Clip(x, self.pick(None, 0.0, -0.7), self.pick(None, 6.0, 0.9))

    @step(8, ANY)
    def binary(self, x):
        kind, operands = self.word("Add Add Sub Mul Mul Div Min Max Sum Mean PRelu"), [x, self.partner(x)]
        if self.chance(0.4):
            operands.reverse()
        if kind == "Div":
            operands[1] = self.g.Add(self.g.Mul(operands[1], operands[1]), 0.5)
        if kind == "PRelu":
            operands = [x, self.g.weights(*(self.pick(1, size) for size in x.shape))]
        return self.g.node(kind, *operands)

    @step(2, ANY)
    def compare(self, x):
        mask = self.g.node(self.word("Less Greater LessOrEqual GreaterOrEqual"), x, self.partner(x))
        if self.chance(0.3):
            mask = self.g.node(self.word("And Or Xor"), self.g.Not(mask), self.g.Less(x, 0.3))
        return mask if self.chance(0.2) else self.g.Where(mask, *self.pick((x, self.partner(x)), (0.5, x)))

    @step(1, ANY)
    def integers(self, x):
        dtype = np.dtype(self.pick(np.int32, np.int64))
        y = self.g.Cast(self.g.Mul(x, 4.0), to=helper.np_dtype_to_tensor_dtype(dtype))
        return self.g.node(self.word("Add Sub Mul Div Mod Min Max"), y, np.array(self.pick(-3, 2, 5), dtype))

    @step(3, ANY, floats=False)
    def to_float(self, x):
        y = self.pick(self.transpose, self.slice, self.tile)(x) if x.rank and self.chance(0.6) else x
        return self.g.Cast(y, to=TensorProto.FLOAT)

    @step(2, ANY)
    def rounded(self, x):
        dtype = self.pick(np.uint8, np.int8)
        rounding = self.pick(0.031, 0.07, 0.11), self.between(60, 190) - 128 * (dtype == np.int8), dtype
        y = self.g.rounded(x, *rounding)
        if x.rank == 4 and self.chance(0.6):
            return self.g.int8_conv(y, x.shape[1], self.pick(*SIZES), self.pick(1, 3))
        if x.rank >= 2 and self.chance(0.4):
            return self.g.MatMul(y, self.g.int8_weights(x.shape[-1], self.pick(*SIZES), axis=1))
        return y

    @step(4)
    def transpose(self, x):
        return self.g.Transpose(x, perm=self.random.permutation(x.rank).tolist())

    @step(3)
    def reshape(self, x):
        axis = self.between(0, x.rank - 1)
        if self.chance(0.5) and x.rank < 6:
            return self.g.Reshape(x, [*[0] * axis, -1, self.divisor(x.shape[axis]), *x.shape[axis + 1 :]])
        return self.g.Reshape(x, [*[0] * axis, -1, *x.shape[axis + 2 :]])

    @step(2)
    def reshape_by_sizes(self, x):
        sizes = [self.g.Unsqueeze(self.g.Gather(self.g.Shape(x), axis), [0]) for axis in range(x.rank)]
        if x.rank > 1 and self.chance(0.6):
            sizes.append(self.g.Mul(sizes.pop(), sizes.pop()))
        return self.g.Reshape(x, self.g.Concat(*(sizes[i] for i in self.random.permutation(len(sizes))), axis=0))

    @step()
    def add_positions(self, x):
        size = self.g.Gather(self.g.Shape(x), -1)
        positions = self.g.Cast(self.g.Range(0, size, 1), to=TensorProto.FLOAT)
        return self.g.Add(x, self.g.Div(positions, self.g.Cast(size, to=TensorProto.FLOAT)))

    @step(2, range(6))
    def change_rank(self, x):
        if 1 in x.shape and self.chance(0.6):
            return self.g.Squeeze(x, [x.shape.index(1)])
        if self.chance(0.3):
            return self.g.Flatten(x, axis=self.between(0, x.rank))
        return self.g.Unsqueeze(x, [self.between(-x.rank - 1, x.rank)])

    @step(3)
    def slice(self, x):
        bounds = []
        for axis in self.axes(x)[:2]:
            size, stride = x.shape[axis], self.pick(1, 1, 1, 2, 3, -1, -2)
            low, high = self.between(0, size // 2), self.pick(2**63 - 1, size, -1, size // 2 + 1)
            bounds.append((low, high, axis, stride) if stride > 0 else (-1 - low, self.pick(-99, 0), axis, stride))
        return self.g.Slice(x, *map(list, zip(*bounds, strict=True)))

    @step(2)
    def concat(self, x):
        axis = self.axis(x)

        def fits(other):
            return (
                other.dtype == x.dtype
                and other.rank == x.rank
                and np.delete(np.equal(other.shape, x.shape), axis).all()
            )

        parts = [x, *(self.pick(*filter(fits, self.values)) for _ in range(self.between(1, 2)))]
        return self.g.Concat(*(self.unary(part) if self.chance(0.4) else part for part in parts), axis=axis)

    @step()
    def split(self, x):
        count = self.between(2, 3)
        return self.g.Split(x, axis=self.axis(x), num_outputs=count, outputs=count)

    @step(2)
    def pad(self, x):
        mode, axes = self.word("constant constant reflect edge wrap"), self.axes(x)[:2]
        pads = [self.between(-(mode == "constant"), min(3, x.shape[axis] - 1)) for axis in axes * 2]
        return self.g.Pad(x, pads, self.pick(None, 0.0, 0.7), axes, mode=mode)

    @step()
    def tile(self, x):
        if self.chance(0.5):
            return self.g.Tile(x, [self.pick(1, 1, 2, 3) for _ in x.shape])
        return self.g.Expand(x, [*[2][: x.rank < 5], *(self.pick(1, 3) if size == 1 else 1 for size in x.shape)])

    @step(1, [4])
    def shuffle_pixels(self, x):
        if x.shape[1] % 4 == 0:
            return self.g.DepthToSpace(x, blocksize=2, mode=self.word("DCR CRD"))
        return self.g.SpaceToDepth(x, blocksize=max(2, self.divisor(math.gcd(*x.shape[2:]))))

    @step(2, range(1, 6))
    def gather(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        if self.chance(0.3):
            return self.g.GatherElements(x, self.random.integers(-size, size, x.shape), axis=axis)
        return self.g.Gather(x, self.random.integers(-size, size, self.pick((), (1,), (5,), (2, 3))), axis=axis)

    @step()
    def scatter(self, x):
        rows = self.random.permutation(x.shape[0])[: self.between(1, 3), None]
        updates = self.g.Tanh(self.g.GatherND(x, rows[::-1].copy()))
        return self.g.ScatterND(x, rows, updates, reduction=self.word("none add mul max"))

    @step(1, range(2, 7))
    def triangle(self, x):
        return self.g.Trilu(x, self.between(-2, 2), upper=self.between(0, 1))

    @step(2, IMAGES)
    def resize(self, x):
        attributes = {
            "mode": self.word("nearest nearest linear linear cubic"),
            "coordinate_transformation_mode": self.word("half_pixel pytorch_half_pixel align_corners asymmetric"),
        }
        if attributes["mode"] == "nearest":  # Other scales put pixels on ties, which rounding decides.
            attributes["coordinate_transformation_mode"] = self.word("half_pixel asymmetric")
            attributes["nearest_mode"] = self.word("floor ceil round_prefer_floor round_prefer_ceil")
        elif self.chance(0.5):
            return self.g.Resize(
                x, None, None, [self.between(2, 20) for _ in x.shape[2:]], axes=range(2, x.rank), **attributes
            )
        scales = [self.pick(1.0, 2.0, 2.0, 4.0) for _ in x.shape[2:]]
        return self.g.Resize(x, None, [1.0, 1.0, *scales], **attributes)

    @step(4)
    def reduce(self, x):
        axes = None if self.chance(0.1) else self.axes(x)
        return self.g.node("Reduce" + self.word(REDUCTIONS), x, axes, keepdims=self.pick(0, 1, 1))

    @step()
    def rank_elements(self, x):
        axis = self.axis(x)
        if self.chance(0.5):
            return self.g.node(self.word("ArgMax ArgMin"), x, axis=axis, keepdims=self.between(0, 1))
        return self.g.TopK(x, [self.between(1, x.shape[axis])], axis=axis, largest=self.between(0, 1), outputs=2)

    @step()
    def running_sum(self, x):
        return self.g.CumSum(x, self.axis(x), exclusive=self.between(0, 1), reverse=self.between(0, 1))

    @step(2)
    def softmax(self, x):
        return self.g.node(self.word("Softmax Softmax LogSoftmax"), x, axis=self.axis(x))

    @step(2)
    def layer_norm(self, x):
        g, axis = self.g, self.pick(-1, -1, self.axis(x))
        scale, bias = g.positive(*x.shape[axis:]), g.weights(*x.shape[axis:])
        if self.chance(0.2):
            return g.LpNormalization(x, axis=axis, p=self.between(1, 2))
        if self.chance(0.2):
            return (
                g.RMSNormalization(x, scale, axis=axis) if g.opset >= 23 else g.LayerNormalization(x, scale, axis=axis)
            )
        if self.chance(0.5):
            return g.LayerNormalization(x, scale, bias, axis=axis)
        centred = g.Sub(x, g.ReduceMean(x, [axis]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [axis]), 1e-5))
        return g.Add(g.Mul(g.Div(centred, deviation), scale), bias)

    @step(2, IMAGES)
    def channel_norm(self, x):
        channels = x.shape[1]
        # ONNX Runtime normalizes a lone element inaccurately, and lets a lone channel's scale serve many.
        if self.chance(0.4) or 1 in (channels, math.prod(x.shape[2:])):
            return self.g.batch_norm(x, channels)
        operands = x, self.g.positive(channels), self.g.weights(channels)
        if self.g.opset >= 21 and self.chance(0.5):
            return self.g.GroupNormalization(*operands, num_groups=self.divisor(channels))
        return self.g.InstanceNormalization(*operands)

    @step(5, IMAGES)
    def conv(self, x):
        channels, window = x.shape[1], self.window(x)
        groups = self.pick(1, 1, channels, self.divisor(channels))
        each = self.pick(1, 1, 2) if groups > 4 else self.pick(*SIZES)
        scale = (channels // groups * math.prod(window["kernel_shape"])) ** -0.5
        bias = self.g.weights(groups * each) if self.chance(0.7) else None
        if self.chance(0.2):
            weights = self.g.weights(channels, each, *window["kernel_shape"], scale=scale)
            return self.g.ConvTranspose(x, weights, bias, group=groups, **window)
        weights = self.g.weights(groups * each, channels // groups, *window["kernel_shape"], scale=scale)
        return self.g.Conv(x, weights, bias, group=groups, dilations=[self.pick(1, 1, 1, 2)] * (x.rank - 2), **window)

    @step(2, IMAGES)
    def pool(self, x):
        if self.chance(0.3):
            return self.g.node(self.word("GlobalAveragePool GlobalMaxPool"), x)
        if self.chance(0.5):
            return self.g.AveragePool(x, count_include_pad=self.between(0, 1), **self.window(x))
        return self.g.MaxPool(x, **self.window(x))

    @step(3)
    def product(self, x):
        depth, columns = x.shape[-1], self.pick(*SIZES)
        if x.rank == 2 and self.chance(0.4):
            return self.g.linear(x, depth, columns, alpha=self.pick(1.0, 0.5), beta=self.pick(1.0, 2.0))
        if x.rank >= 2 and self.chance(0.4):
            flipped = self.g.Transpose(self.unary(x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            scores = self.g.Mul(self.g.MatMul(x, flipped), depth**-0.5)
            return self.g.MatMul(self.g.Softmax(scores), x) if self.chance(0.5) else scores
        if x.rank >= 2 and self.chance(0.2):
            return self.g.MatMul(self.g.weights(columns, x.shape[-2], scale=x.shape[-2] ** -0.5), x)
        return self.g.MatMul(x, self.g.weights(depth, columns, scale=depth**-0.5))

    @step(1, range(2, 6))
    def einsum(self, x):
        letters = "abcde"[: x.rank]
        axis, kept = self.between(0, x.rank - 1), self.random.permutation([*letters, "z"])
        result = "".join(letter for letter in kept if letter != letters[axis])
        weights = self.g.weights(x.shape[axis], self.pick(1, 3, 8), scale=x.shape[axis] ** -0.5)
        return self.g.Einsum(x, weights, equation=f"{letters},{letters[axis]}z->{result}")

    @step(1, [3])
    def recur(self, x):
        (kind, gates), size = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), self.pick(1, 5, 16)
        direction = self.word("forward reverse bidirectional")
        sides = 1 + (direction == "bidirectional")
        weights = [self.g.weights(sides, gates * size, depth, scale=0.7 * depth**-0.5) for depth in (x.shape[2], size)]
        bias = self.g.weights(sides, 2 * gates * size, scale=0.2)
        return self.g.node(kind, x, *weights, bias, hidden_size=size, direction=direction, outputs=2)

    def inside(self, build):
        """A subgraph in which `build()` adds this class's steps."""
        outer = self.g

        def with_builder(inner):
            self.g = inner
            return build()

        try:
            return outer.branch(with_builder)
        finally:
            self.g = outer

    @step(2)
    def branch(self, x):
        if self.chance(0.5):
            condition = self.g.Greater(self.g.ReduceSum(x, keepdims=0), 0.1)
        else:
            condition = self.g.Equal(self.g.Gather(self.g.Shape(x), self.axis(x)), self.pick(*x.shape))
        kinds = (self.unary, self.softmax, self.transpose, self.slice, self.product, self.reduce, self.change_rank)
        branches = {name: self.inside(lambda: self.pick(*kinds)(x)) for name in ("then_branch", "else_branch")}
        return self.g.If(condition, **branches)

    @step()
    def loop(self, x):
        count, keep_going, state = (f"{name}{len(self.g._nodes)}" for name in ("count", "keep_going", "state"))

        def iterate():
            result = self.g.Add(self.g.Tanh(state), self.unary(x))
            return [self.g.Identity(keep_going), result, self.g.ReduceMax(result, [-1])]

        body = self.inside(iterate)
        body.input.extend(
            [
                helper.make_tensor_value_info(count, TensorProto.INT64, []),
                helper.make_tensor_value_info(keep_going, TensorProto.BOOL, []),
                helper.make_tensor_value_info(state, TensorProto.FLOAT, None),
            ]
        )
        return self.g.Loop(self.between(1, 3), np.array(True), x, body=body, outputs=2)[: 2 if x.rank < 6 else 1]

    @step()
    def select(self, x):
        """The size of the result depends on the data."""
        mask = self.g.Greater(x, self.pick(-0.3, 0.4))
        if self.chance(0.5):
            return self.g.GatherND(x, self.g.Transpose(self.g.NonZero(mask)))
        return self.g.Compress(x, self.g.Reshape(mask, [-1]))
