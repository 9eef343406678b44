"""Each share of a softmax and each element of its gradient has its own digits, however small.

The bounds count roundings. Subtracting the row's largest logit rounds a number up to the row's
spread, which the exponential turns into that many roundings of its result. A sum of n terms adds
at most n. Below the smallest normal number no digits are promised, so that is the floor.
"""

import numpy as np
import pytest

import ipuc

from support import RANDOM, assert_each_close, make_model, node

RUNS = ({"engine": "numpy"}, {"engine": "native"}, {"checked": True})
EXP_AND_DIVISION = 4
"""The roundings of an exponential, a reciprocal and a product."""


@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 100), (np.float16, 12)])
@pytest.mark.parametrize(("shape", "axis"), [((24, 9), 1), ((40, 6), 0), ((1, 200), 1)])
def test_small_shares_and_their_gradients(shape, axis, dtype, spread):
    offsets = RANDOM.uniform(-spread, spread, (*shape[:axis], 1, *shape[axis + 1 :]))
    x = (RANDOM.uniform(-spread, 0, shape) + offsets).astype(dtype)
    g = RANDOM.uniform(-1, 1, shape).astype(dtype)
    nodes = [
        node("Softmax", "x", "p", axis=axis),
        node("Mul", "p g", "terms"),
        node("ReduceSum", "terms", "loss", keepdims=0),
    ]
    model = make_model(nodes, {"x": x, "g": g}, "p loss")
    executable = ipuc.compile(model, loss="loss", gradients=["x"], tiles=16)

    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    p = powers / powers.sum(axis, keepdims=True)
    slopes = p * (g - (p * g).sum(axis, keepdims=True))
    sizes = p * (abs(g) + (p * abs(g)).sum(axis, keepdims=True))
    # Sums are in float32 for either type.
    of_sum = shape[axis] * np.finfo(np.float32).eps / 2
    rounding, floor = float(np.finfo(dtype).eps) / 2, float(np.finfo(dtype).tiny)
    share = (spread + 2 * EXP_AND_DIVISION) * rounding + of_sum
    for run in RUNS:
        found = executable.run({"x": x, "g": g}, **run)
        assert_each_close(found["p"], p, share, floor)
        # A term of the gradient has two shares as factors, in a second sum and three more ops.
        assert_each_close(
            found["Gradient___x"], slopes, 2 * share + of_sum + 3 * rounding, floor, sizes
        )
