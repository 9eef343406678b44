"""What only the fast run does: halves held as floats, and arrays overwritten in place."""

import numpy as np
import pytest

from ipuc.runtime.fast.halves import round_to_half

from support import RANDOM, normal
from support.graphs import check_graph


@pytest.mark.parametrize("limit", [32768, np.inf])
def test_rounding_to_half_is_numpys_bit_for_bit(limit):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves = halves[np.isfinite(halves)]
    ties = (halves[:-1] + halves[1:]) / 2
    drawn = RANDOM.integers(0, 1 << 32, 500_000, np.uint32).view(np.float32)
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), drawn])
    x = x[abs(x) <= limit * 0.9999]
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16).astype(np.float32)
        assert round_to_half(x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_chain_with_broadcast_and_transposed_operands(dtype):
    x, y, bias = (
        normal(400, 300, dtype=dtype),
        normal(300, 400, dtype=dtype),
        normal(300, dtype=dtype),
    )
    expected = np.clip(np.maximum(-x + bias + y.T, 0) * x, -1, 2)
    check_graph(
        lambda graph, x, y, bias: ((-x + bias + y.transpose(1, 0)).map("relu") * x).map(
            "clip", -1, 2
        ),
        [x, y, bias],
        expected,
        tolerance=0,
    )


def test_a_chain_does_not_overwrite_what_another_view_still_reads():
    def build(graph, x):
        doubled = x + x
        return [
            y.map("clip", -9, 9)
            for y in (doubled + doubled.transpose(1, 0), (x * 3 - 1) - (x * 3).flip(0))
        ]

    x = normal(400, 400)
    check_graph(
        build,
        [x],
        (2 * x + 2 * x.T).clip(-9, 9),
        (x * 3 - 1 - 3 * x[::-1]).clip(-9, 9),
        tolerance=0,
    )


def test_softmax_of_rows_far_from_zero():
    x = normal(5, 70) + np.float32([[0], [-200], [90], [-15], [3e4]])
    powers = np.exp(np.float64(x) - x.max(1, keepdims=True))
    expected = np.float32(powers / powers.sum(1, keepdims=True))
    check_graph(lambda graph, x: graph.softmax(x), [x], expected, tolerance=1e-6)
