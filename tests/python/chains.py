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
    "prelu_of_one_slope": lambda g, x: g.PRelu(x, [0.3]),
    "softplus": lambda g, x: g.Softplus(x),
    "log_sigmoid": lambda g, x: g.Neg(g.Softplus(g.Neg(x))),
    "mish": lambda g, x: g.Mish(x),
    "gelu": lambda g, x: g.Gelu(x),
    "gelu_tanh": lambda g, x: g.Gelu(x, approximate="tanh"),
    "elu": lambda g, x: g.Elu(x, alpha=0.7),
    "selu": lambda g, x: g.Selu(x),
    "square": lambda g, x: g.Mul(x, x),
    "abs": lambda g, x: g.Abs(x),
    "sqrt": lambda g, x: g.Sqrt(g.Clip(x, 0.01)),
    "exp": lambda g, x: g.Exp(g.Clip(x, None, 1.0)),
    "log": lambda g, x: g.Log(g.Clip(x, 0.25)),
    "pow_mul": lambda g, x: g.Mul(g.Pow(g.Abs(x), 1.3), 0.7),
}


def residual_tail(g, y, channels, addend, activation="relu", addend_first=False):
    activate = ACTIVATIONS[activation]
    y = activate(g, g.batch_norm(y, channels))
    return activate(g, g.Add(addend, y) if addend_first else g.Add(y, addend))
