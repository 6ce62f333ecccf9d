"""What may follow a layer and join its step, in float and in INT8."""

ACTIVATIONS = {
    "relu": lambda g, x: g.Relu(x),
    "relu6": lambda g, x: g.Clip(x, 0.0, 6.0),
    "clip": lambda g, x: g.Clip(x, -0.5, 0.75),
    "clip_below": lambda g, x: g.Clip(x, -0.5),
    "clip_above": lambda g, x: g.Clip(x, None, 0.5),
    "min_max": lambda g, x: g.Max(-0.25, g.Min(x, [1.5])),
    "leaky_relu": lambda g, x: g.LeakyRelu(x, alpha=0.2),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "tanh": lambda g, x: g.Tanh(x),
    "silu": lambda g, x: g.Mul(g.Sigmoid(x), x),
    "hard_sigmoid": lambda g, x: g.HardSigmoid(x, alpha=0.3, beta=0.4),
    "hard_swish": lambda g, x: g.HardSwish(x),
}


def residual_tail(g, y, channels, addend, activation="relu", addend_first=False):
    activate = ACTIVATIONS[activation]
    y = activate(g, g.batch_norm(y, channels))
    return activate(g, g.Add(addend, y) if addend_first else g.Add(y, addend))
