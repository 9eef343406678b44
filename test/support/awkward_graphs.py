"""Random float32 models whose inputs and results are moderate, but whose inner values are not.

model, inputs = awkward_model(seed)

Each output comes from one motif that real models have: a mask, an epsilon, a large mean, an index
held in a float or a large sum. Every input is exact in float16, and every output is well
conditioned, so that a rewrite or a narrower type has no excuse for a different answer.
"""

import numpy as np

from support import make_model, node

FLOAT, INT32, INT64 = 1, 6, 7
LOWEST = float(np.finfo(np.float32).min)


class Graph:
    """A model under construction. `graph.Add(x, 1)` adds a node and returns its result's name."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], {}, {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape):
        return self.random.standard_normal(shape)

    def input(self, array):
        name = f"x{len(self.inputs)}"
        is_float = array.dtype.kind == "f"
        self.inputs[name] = array.astype(np.float16).astype(np.float32) if is_float else array
        return name

    def constant(self, value):
        """Lists hold int64, as for shapes and axes. Other numbers become float32."""
        name = f"c{len(self.weights)}"
        self.weights[name] = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        return name

    def __getattr__(self, op):
        def add(*operands, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            result = f"{op.lower()}{len(self.nodes)}"
            self.nodes.append(node(op, names, [result], **attributes))
            return result

        return add

    def moved(self, x):
        """`x` after ops that leave it as it was, which an analysis has to see through."""
        return self.pick(
            lambda: x,
            lambda: self.Transpose(self.Transpose(x)),
            lambda: self.Neg(self.Neg(x)),
            lambda: self.Gather(self.Concat(*[self.Unsqueeze(x, [0])] * 2, axis=0), self.index(1)),
        )()

    def index(self, position):
        return self.Squeeze(self.constant([position]))


def masked_scores(g):
    """Scores under a mask that hides one row whole, and 1 for each row that is not hidden."""
    keep = g.random.random((4, 8)) < 0.6
    keep[0], keep[1:, 0] = False, True
    scores = g.MatMul(g.input(g.normal(4, 6)), g.normal(6, 8) / 3)
    scores = g.pick(lambda: scores, lambda: g.Div(scores, 3), lambda: g.Mul(scores, 0.125))()
    low, kept = g.pick(-1e4, -1e5, -1e9, LOWEST), g.input(keep.astype(float))
    masked = g.pick(
        lambda: g.Add(scores, g.moved(g.Mul(g.Sub(1, kept), low))),
        lambda: g.Sub(scores, g.moved(g.Mul(g.Sub(1, kept), -low))),
        lambda: g.Add(scores, g.Mul(g.Sub(kept, 1), -low)),
        lambda: g.Add(scores, np.where(keep, 0, low)),
        lambda: g.Where(g.Greater(kept, 0.5), scores, low),
    )()
    return masked, g.ReduceMax(kept, [1])


def masked_softmax(g):
    # What a hidden row holds depends on rounding, but it must be finite.
    masked, visible = masked_scores(g)
    return g.MatMul(g.Mul(g.Softmax(masked), visible), g.normal(8, 3))


def masked_activation(g):
    masked, _ = masked_scores(g)
    return g.pick(
        lambda: g.Gelu(masked, approximate=g.pick("none", "tanh")),
        lambda: g.Mul(g.Mul(masked, 0.5), g.Add(g.Erf(g.Div(masked, 2**0.5)), 1)),
        lambda: g.Mul(masked, g.Sigmoid(masked)),
        lambda: g.Exp(g.Mul(masked, 0.5)),
    )()


def guarded_saturation(g):
    """A function of 1 + tanh or 1 - sigmoid, which an epsilon guards where that is 0."""
    x = g.normal(3, 8).clip(-1, 1)
    x[0], x[1, :4] = -30, 30
    x, epsilon = g.input(x), g.pick(1e-6, 1e-8, 1e-12)
    gap = g.pick(
        lambda: g.Add(g.Tanh(x), 1),
        lambda: g.Sub(1, g.Clip(x, -1, 1)),
        lambda: g.Mul(g.Add(g.Clip(x, -1, 1), 1), g.pick(0.5, 0.3, 7)),
        lambda: g.Div(g.Sub(g.Clip(g.Mul(x, 2), -3, 3), -3), 7),
    )()
    guarded = g.pick(lambda: g.Add(gap, epsilon), lambda: g.Sub(gap, -epsilon))()
    return g.pick(
        lambda: g.Log(guarded),
        lambda: g.Div(gap, guarded),
        lambda: g.Log(g.Sqrt(g.moved(guarded))),
    )()


def guarded_norm(g):
    x = g.normal(4, 8)
    x[g.random.integers(4)] = 0
    x, epsilon = g.input(x), g.pick(1e-5, 1e-8, 1e-12)
    squares = g.pick(g.ReduceSum, g.ReduceMean)(
        g.pick(lambda: g.Mul(x, x), lambda: g.Pow(x, 2))(), [1]
    )
    return g.pick(
        lambda: g.Div(x, g.Sqrt(g.Add(squares, epsilon))),
        lambda: g.Mul(x, g.Pow(g.Add(squares, epsilon), -0.5)),
        lambda: g.Div(x, g.Add(g.Sqrt(squares), epsilon)),
        lambda: g.Div(x, g.Max(g.Sqrt(squares), epsilon)),
        lambda: g.Log(g.Add(g.Abs(x), epsilon)),
    )()


def large_mean(g):
    """A norm of values that lie far from zero, in steps that float32 holds exactly."""
    mean = g.pick(200, 1000, 4096)
    x = g.moved(g.Add(g.input(np.round(g.normal(4, 8) * 16) / 16), mean))
    scale, bias, ones = 1 + g.normal(8) / 4, g.normal(8), np.ones(8)

    def spelled_out():
        centred = g.Sub(x, g.ReduceMean(x, [1]))
        return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2), [1]), 1e-5)))

    return g.pick(
        spelled_out,
        lambda: g.LayerNormalization(x, scale, bias),
        lambda: g.BatchNormalization(x, scale, bias, mean * ones, ones),
        lambda: g.Add(g.Mul(g.Sub(x, mean), scale), bias),
    )()


def whole_numbers(g, step):
    """Multiples of `step`, most of them above 2048, which float32 computes exactly."""
    digits = g.random.integers(0, 40, (8, 2)).astype(float)
    high, low = g.input(digits[:, :1] + 40), g.input(digits[:, 1:])
    return g.pick(
        lambda: g.Mul(g.MatMul(g.Concat(high, low, axis=1), np.array([[61], [1]])), step),
        lambda: g.MatMul(g.Concat(high, low, axis=1), np.array([[61], [1]]) * step),
        lambda: g.Mul(g.Add(g.Mul(high, 61), low), step),
        lambda: g.Mul(g.Add(high, 2501), step),
    )()


def float_index(g):
    step = g.pick(3, 7, 10, 41, 49, 55)
    whole = g.moved(g.Div(whole_numbers(g, step), step))
    index = g.pick(lambda: whole, lambda: g.Floor(whole), lambda: g.Ceil(whole))()
    return g.pick(
        lambda: g.Gather(g.normal(5000), g.Cast(index, to=g.pick(INT32, INT64))),
        lambda: g.Cast(index, to=INT32),
        lambda: g.Mod(index, 7, fmod=1),
    )()


def exact_comparison(g):
    """A comparison of two ways to one whole number."""
    step, whole = g.pick(3, 7, 10, 41, 49, 55), g.random.integers(50, 2000, (8, 1)).astype(float)
    x = g.input(whole)
    product = g.pick(
        lambda: g.MatMul(x, np.array([[step]])),
        lambda: g.MatMul(g.Concat(x, x, axis=1), np.array([[step - 1], [1]])),
        lambda: g.Mul(x, step),
    )()
    found = g.moved(g.Div(g.Add(product, 3000 * step), step))
    compare = g.pick(g.Equal, g.Less, g.Greater, g.LessOrEqual, g.GreaterOrEqual)
    return g.pick(
        lambda: compare(found, whole + 3000),
        lambda: g.Where(compare(found, whole + 3000), 1, -1),
        lambda: g.Sign(g.Sub(found, whole + 3000)),
    )()


def large_sum(g):
    """A pool, a norm or a sum of values in the hundreds, whose total float16 cannot hold."""
    x = g.input(g.random.uniform(300, 900, (1, 4, 12, 12)))
    window = {"kernel_shape": [12, 12]}
    return g.pick(
        lambda: g.AveragePool(x, **window),
        lambda: g.GlobalAveragePool(x),
        lambda: g.Div(g.LpPool(x, p=2, **window), 12),
        lambda: g.LRN(x, size=3),
        lambda: g.Div(g.ReduceSum(x, [2, 3]), 144),
        lambda: g.Sqrt(g.ReduceMean(g.Mul(x, x), [2, 3])),
        lambda: g.Mul(g.ReduceL2(x, [1, 2, 3]), 0.01),
    )()


MOTIFS = (
    masked_softmax,
    masked_activation,
    guarded_saturation,
    guarded_norm,
    large_mean,
    float_index,
    exact_comparison,
    large_sum,
)


def awkward_model(seed):
    return model_of(MOTIFS, seed)


def model_of(motifs, seed):
    """A model with one output for each motif, named after it, and the inputs to run it on."""
    graph = Graph(seed)
    for motif in motifs:
        graph.nodes.append(node("Identity", [motif(graph)], [motif.__name__]))
    outputs = [motif.__name__ for motif in motifs]
    return make_model(graph.nodes, graph.inputs, outputs, weights=graph.weights), graph.inputs
