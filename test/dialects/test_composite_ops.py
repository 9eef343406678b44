"""The composite ops, against numpy in float64."""

import numpy as np
import pytest

from ipuc.dialects.ipu import composite, markers, sampling, statistics

from support import RANDOM, normal
from support.graphs import check_graph, check_ipu_op, compile_graph, results_of

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def test_detach_init_and_split():
    x = normal(4, 9)
    check_ipu_op(markers.DetachOp, [x], x, tolerance=0)
    check_ipu_op(composite.InitOp, [], np.zeros((3, 5), np.int32), shape=[3, 5], dtype="i32")
    check_ipu_op(composite.SplitOp, [x], *np.hsplit(x, [2, 2]), axis=1, sizes=[2, 0, 7])


@both_floats
def test_scaled_add(dtype):
    x, y = normal(6, 50, dtype=dtype), normal(50, dtype=dtype)
    expected = dtype(0.5 * np.float64(x) - 3 * np.float64(y))
    check_ipu_op(composite.ScaledAddOp, [x, y, np.array(0.5, "f4"), np.array(-3, "f2")], expected)
    check_graph(
        lambda g, *xs: results_of(g, composite.ScaledAddOp, *xs, 0.5, -3.0), [x, y], expected
    )


def test_scaled_add_of_integers_is_exact():
    arrays = [np.array(x, np.int64) for x in ([2**55, 1], [1, -4], 3, 5)]
    check_ipu_op(composite.ScaledAddOp, arrays, np.int64([3 * 2**55 + 5, -17]))


@pytest.mark.parametrize(
    ("dtype", "x", "expected"),
    [
        (np.uint8, [0, 250, 4], [3, 1, 0]),
        (np.int32, [-20, -10, 5], [-3, 0, 1]),
        (np.float16, [-20.5, 0.25], [-3.5, 3.25]),
    ],
)
def test_increment_mod(dtype, x, expected):
    check_ipu_op(composite.IncrementModOp, [dtype(x)], dtype(expected), increment=10, modulus=7)


@pytest.mark.parametrize(("dtype", "to"), [("f2", "f4"), ("f4", "f2"), ("i1", "i4")])
def test_a_product_has_the_range_and_precision_of_its_output_type(dtype, to):
    size = 1 if to == "f2" else 120
    x, y = (RANDOM.uniform(0, size, shape).astype(dtype) for shape in [(2, 5, 64), (64, 9)])
    expected = (np.float64(x) @ np.float64(y)).astype(to)
    check_ipu_op(composite.MatMulToOp, [x, y], expected, to=np.dtype(to))


REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "l1": lambda x, **where: np.abs(x).sum(**where),
    "l2": lambda x, **where: np.sqrt((x * x).sum(**where)),
    "sum_square": lambda x, **where: (x * x).sum(**where),
    "log_sum": lambda x, **where: np.log(x.sum(**where)),
    "log_sum_exp": lambda x, **where: np.log(np.exp(x).sum(**where)),
}
over_axes = pytest.mark.parametrize(
    ("axes", "keep"), [(None, False), ((0, 2), True), ((1,), False)]
)


@both_floats
@over_axes
@pytest.mark.parametrize("name", statistics.REDUCE_OPS)
def test_reductions(name, axes, keep, dtype):
    x = dtype(1 + normal(4, 7, 9) / 8)
    x[1, 2, 3] *= -1
    expected = dtype(REDUCTIONS[name](np.float64(x), axis=axes, keepdims=keep))
    check_ipu_op(statistics.REDUCE_OPS[name], [x], expected, axes=axes, keepdims=keep)


def test_log_sum_exp_is_stable():
    x = np.float32([[1000, 1000], [-1000, -1000], [-np.inf, -np.inf], [np.inf, 0]])
    expected = np.float32([[1000 + np.log(2)], [np.log(2) - 1000], [-np.inf], [np.inf]])
    check_ipu_op(statistics.REDUCE_OPS["log_sum_exp"], [x], expected, axes=[1])


@over_axes
def test_the_median_is_the_lower_one(axes, keep):
    x = normal(4, 7, 9)
    values = np.quantile(x, 0.5, axes, method="lower", keepdims=True)
    reduced = axes or (0, 1, 2)
    found = np.moveaxis(x == values, reduced, range(len(reduced)))
    indices = np.int32(found.reshape(-1, values.size).argmax(0)).reshape(values.shape)
    expected = [y if keep else y.squeeze(reduced) for y in (values, indices)]
    check_ipu_op(statistics.ReduceMedianOp, [x], *expected, tolerance=0, axes=axes, keepdims=keep)


@both_floats
@pytest.mark.parametrize("field", [(), (5, 3)])
def test_group_norm(dtype, field):
    x, scale, bias = (normal(*shape, dtype=dtype) for shape in [(2, 12, *field), [12], [12]])
    groups = np.float64(x).reshape(6, -1)
    mean, inverse = groups.mean(1), (groups.var(1) + 0.1) ** -0.5
    normalised = ((groups.T - mean) * inverse).T.reshape(x.shape)
    y = np.moveaxis(np.moveaxis(normalised, 1, -1) * scale + bias, -1, 1)
    expected = map(dtype, (y, mean, inverse))
    check_ipu_op(statistics.GroupNormOp, [x, scale, bias], *expected, groups=3, epsilon=0.1)


@both_floats
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("log_input", "ignored"), [(False, None), (False, 2), (True, -100)])
def test_nll(dtype, reduction, log_input, ignored):
    x, labels = dtype(RANDOM.random((3, 4, 11))), np.int32(RANDOM.integers(0, 11, (3, 4)))
    x[0, 0] = 0
    labels[0, 0], labels[1, 1:3] = 0, ignored or 1
    losses, least = np.zeros((3, 4)), 1e-7 if dtype == np.float32 else 6.104e-5
    for row in map(tuple, np.argwhere(labels != ignored)):
        picked = float(x[row][labels[row]])
        losses[row] = -picked if log_input else -np.log(max(picked, least))
    expected = {"none": losses, "sum": losses.sum(), "mean": losses[labels != ignored].mean()}
    options = {"reduction": reduction, "log_input": log_input, "ignore_index": ignored}
    check_ipu_op(statistics.NllOp, [x, labels], dtype(expected[reduction]), **options)


def test_nll_with_all_rows_ignored_or_with_a_label_that_cannot_occur():
    arrays = [np.float32([[-1, -2]]), np.uint8([1])]
    check_ipu_op(statistics.NllOp, arrays, np.float32(0), log_input=True, ignore_index=1)
    check_ipu_op(statistics.NllOp, arrays, np.float32(2), log_input=True, ignore_index=-255)


COUNT = 20_000
SPREAD = 4 / COUNT**0.5
"""Four standard errors of the mean of COUNT draws with variance 1."""


def draws(graph):
    uniform = {"low": 2.0, "high": 5.0, "dtype": "f16"}
    return [
        graph.op(sampling.RandomUniformOp, graph.seed(), shape=[COUNT], **uniform),
        graph.op(sampling.RandomNormalOp, graph.seed(), shape=[COUNT], mean=-1.0, scale=3.0),
        *results_of(
            graph, sampling.DropoutOp, graph.iota(COUNT).astype("f4"), graph.seed(), ratio=0.2
        ),
    ]


def test_random_ops_have_their_distributions():
    uniform, gaussian, dropped, mask = compile_graph(draws).run({}).values()
    assert (uniform.dtype, gaussian.dtype, mask.dtype) == (np.float16, np.float32, bool)
    assert uniform.min() >= 2
    assert uniform.max() < 5
    shares = [(uniform < bound).mean() for bound in (2.75, 3.5, 4.25)]
    shares += [(gaussian < bound).mean() for bound in (-7, -4, -1, 2)] + [mask.mean()]
    expected = [0.25, 0.5, 0.75, 0.02275, 0.15866, 0.5, 0.84134, 0.8]
    np.testing.assert_allclose(shares, expected, rtol=0, atol=SPREAD / 2)
    assert abs(np.corrcoef(uniform, mask)[0, 1]) < SPREAD
    np.testing.assert_allclose(dropped, np.arange(COUNT) * mask / 0.8, rtol=1e-6)


def test_random_ops_follow_the_seed_and_the_run_but_not_the_tiles():
    def two_runs(checked=False, **options):
        executable = compile_graph(draws, **options)
        return [executable.run({}, checked=checked) for _ in range(2)]

    first, second = runs = two_runs(seed=1)
    for tiles in (1, 7, 64):
        np.testing.assert_equal(two_runs(checked=True, seed=1, tiles=tiles), runs)
    for other in (second, two_runs(seed=2)[0]):
        assert all((first[name] != other[name]).mean() > 0.25 for name in first)


def test_dropout_with_ratio_0_keeps_all():
    x = normal(40)
    arrays = [x, np.array(5, np.uint64)]
    check_ipu_op(sampling.DropoutOp, arrays, x, np.ones(40, bool), tolerance=0, ratio=0.0)
