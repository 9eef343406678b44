"""Random float32 models with the motifs that the passes for whole layers look for.

They complement `awkward_graphs`, whose motifs are about single values.
"""

import numpy as np

from support.awkward_graphs import FLOAT, INT32, LOWEST, model_of


def norm_before_dense(g):
    normalised = g.LayerNormalization(g.input(g.normal(4, 8) + 3), g.normal(8), g.normal(8))
    return g.Add(g.MatMul(normalised, g.normal(8, 6)), g.normal(6))


def norm_before_huge_weights(g):
    """The huge weights meet only zeros, and would overflow with the scale in them."""
    weights = g.normal(3, 2)
    weights[1] = g.pick(1e37, -3e38)
    x = g.input(np.array([[-1.0, 0, 1]]))
    return g.MatMul(g.LayerNormalization(x, np.array([1, 60, 2])), weights)


def scaled_operands(g):
    queries, keys = (g.Mul(g.input(g.normal(*shape)), 0.35) for shape in ((2, 8), (8, 16)))
    return g.MatMul(queries, keys)


def sibling_products(g):
    x = g.input(g.normal(4, 6))
    return g.Concat(*(g.Add(g.MatMul(x, g.normal(6, n)), g.normal(n)) for n in (3, 4, 5)), axis=1)


def grouped_heads(g):
    keys = g.Reshape(g.Expand(g.input(g.normal(2, 1, 4, 5)), [2, 3, 4, 5]), [6, 4, 5])
    return g.MatMul(g.input(g.normal(6, 2, 4)), keys)


def codes(g, *shape):
    g.weights[name := f"codes{len(g.weights)}"] = g.random.integers(-100, 100, shape, np.int8)
    return name


def quantised_product(g):
    x = g.DequantizeLinear(g.input(g.random.integers(-90, 90, (4, 16), np.int8)), 0.3)
    return g.MatMul(x, g.DequantizeLinear(codes(g, 16, 600), 0.013))


def quantised_siblings(g):
    x = g.input(g.normal(2, 16))
    weights = (g.DequantizeLinear(codes(g, 16, n), g.normal(n)) for n in (260, 300))
    return g.Concat(*(g.MatMul(x, each) for each in weights), axis=1)


def round_trip(g):
    whole = g.Cast(g.input(g.random.integers(-90, 90, 16, np.int8)), to=FLOAT)
    return g.Cast(g.Cast(g.Mul(whole, 3), to=INT32), to=FLOAT)


def quantised_table(g):
    return g.Gather(g.DequantizeLinear(codes(g, 600, 8), 0.02), g.input(np.array([3, 599])))


def large_constant(g):
    return g.Add(g.input(g.normal(3000)), g.Exp(g.Neg(g.normal(3000))))


def spread(g):
    x = g.input(g.normal(40, 9))
    return g.Sub(g.ReduceMax(x), g.ReduceMin(x))


def rotation(g):
    x, sines = g.input(g.normal(3, 8)), g.input(g.normal(8))
    turned = g.Concat(g.Neg(g.Slice(x, [4], [8], [1])), g.Slice(x, [0], [4], [1]), axis=1)
    return g.Mul(turned, sines)


def nan_guard(g):
    scores = g.normal(3, 5)
    scores[1] = -np.inf
    weights = g.Softmax(g.input(scores))
    return g.Where(g.IsNaN(weights), 0.0, weights)


def long_attention(g):
    """Causal attention whose scores do not fit on four tiles."""
    queries, keys, values = (g.input(g.normal(*shape)) for shape in ((480, 2), (2, 480), (480, 2)))
    is_seen = g.GreaterOrEqual(np.arange(480)[:, None], np.arange(480))
    scores = g.Where(is_seen, g.MatMul(queries, keys), g.pick(-np.inf, LOWEST))
    return g.MatMul(g.Softmax(scores), values)


def layered_model(seed):
    """A model with one output for each motif, named after it, and the inputs to run it on."""
    dense = norm_before_dense, norm_before_huge_weights, scaled_operands, sibling_products
    quantised = quantised_product, quantised_table, round_trip, spread
    others = grouped_heads, large_constant, quantised_siblings, rotation, nan_guard
    return model_of((*dense, *quantised, *others), seed)


def attention_model(seed):
    return model_of([long_attention], seed)
