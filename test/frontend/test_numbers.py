"""Python's numbers and sums of integers in traced functions, against numpy."""

import numpy as np
import pytest

import ipuc
from ipuc import eager, ops, tile

WAYS = pytest.mark.parametrize("way", [{"backend": "cpu"}, {}, {"checked": True}], ids=str)
U8, I8, I64 = np.uint8([0, 100, 255]), np.int8([1, -2]), np.int64([1, -2])
F16, F32 = np.float16([1, 3]), np.float32([1, 3])


def jit(function, **way):
    return ipuc.jit(function, tiles=2, host_fallback=False, **way)


def in_a_loop(x, n):
    return ops.repeat(2, lambda x: x + (n + 1), [x])


def placed(x, n):
    with ipuc.ipu_scope("/device:IPU:0"):
        return x * (n * n - 1)


@WAYS
@pytest.mark.parametrize(
    ("function", "x", "numbers"),
    [
        (lambda x, n: x < n, U8, [255]),
        (lambda x, n: x + n, I64, [2**40]),
        (lambda x, n: x + n, np.uint64([0, 1]), [2**64 - 2]),
        (lambda x, n: x * (n * n), F32, [100_000]),
        (lambda x, m, n: x + (m - n), I8, [2**40 + 3, 2**40]),
        (lambda x, beta, t: x / (1 - beta**t), F32, [0.999999, 3]),
        (lambda x, now, then: x * (now - then), F32, [1.7e9 + 0.25, 1.7e9]),
        (lambda x, m, n: x * (m / n - 1), F32, [2**30 + 1, 2**30]),
        (lambda x, a: x * a, F16, [1 + 2**-11 + 2**-30]),  # which rounds down by way of float32
        (lambda x, n: (x + n).astype("float32") * n, I8, [100]),
        (lambda x, a: (x * a).astype("float32") * a, F16, [0.1]),
        (lambda x, flag, n: x * (flag * n), F32, [True, 3]),
    ],
)
def test_a_number_argument_gives_numpys_result(way, function, x, numbers):
    np.testing.assert_array_equal(
        jit(function, **way)(x, *numbers), function(x, *numbers), strict=True
    )


def test_a_float_keeps_its_digits_beside_float64():
    x = np.float64([1, 3])
    for scale in (lambda x, a: x * a, lambda x, a: ipuc.jit(ops.multiply)(x, 0.1)):
        np.testing.assert_array_equal(ipuc.jit(scale, "cpu")(x, 0.1), x * 0.1)


@WAYS
@pytest.mark.parametrize(
    ("function", "x", "good", "bad"),
    [
        (lambda x, n: x < n, U8, 255, -1),
        (lambda x, a: x * a, F16, 2.0, 7e4),
        (lambda x, a: x * (a * a), F32, 2.0, 1e30),
        (lambda x, n: x + -n, I8, 128, -128),
        (lambda x, n: x * n**3, F32, 3, 2**22),
        (lambda x, n: x * 2**n, F32, 3, -1),
        (lambda x, n: x * (1 << n), F32, 62, 64),
        (lambda x, n: n * n, F32, 3, 2**16),
        (lambda x, a: ops.cast(a, "int8"), F32, 127.5, 128.0),
        (lambda x, n: (x + n, U8 + ops.cast(n, "uint8")), I8, 127, -1),
        (in_a_loop, I8, 5, 127),
        (placed, I8, 11, 12),
        (placed, np.int32([1]), 11, 2**16),
        (lambda x, n: ops.cond(x[0] > 0, lambda: x[0], lambda: n), I8, 127, 128),
        (lambda x, n: tile.fori_loop(0, 2, lambda i, c: c + i, n), I8, 1, 2**31),
        (lambda x, n: tile.fori_loop(x[0] * n, x[0] * n + 2, lambda i, c: i, 0), I64, 1, 2**32),
    ],
)
def test_a_number_that_does_not_fit_is_an_error(way, function, x, good, bad):
    function = jit(function, **way)
    function(x, good)
    with pytest.raises(ipuc.Error, match=r"fits? in"):
        function(x, bad)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jit(lambda x: ipuc.jit(ops.add)(x, 300))(I8),
        lambda: jit(lambda x: x + ops.add(100, 100))(I8),
        lambda: ops.multiply(100_000, 100_000),
        lambda: eager.constant(F16) * 7e4,
        lambda: eager.constant(1e300),
        lambda: eager.constant([300.0], "int8"),
        lambda: eager.constant(7e4, "float16"),
        lambda: tile.tile_fill((), 300.0, "int8", [0]),
        lambda: tile.tile_put_sharded(np.float64([1e300]), [0]),
        lambda: jit(lambda x: tile.tile_put_sharded(x, [0]))(np.float64([1e300])),
    ],
)
def test_a_literal_that_does_not_fit_is_an_error(call):
    with pytest.raises(ipuc.InvalidInputError, match="does not fit"):
        call()


@pytest.mark.parametrize("function", [lambda x, n: x + n, in_a_loop])
def test_a_saved_program_checks_its_numbers(function, tmp_path):
    jit(function).compile(I8, 1).save(tmp_path / "p.ipux")
    program = ipuc.load(tmp_path / "p.ipux")
    expected = I8 + (12 if function is in_a_loop else 5)
    np.testing.assert_array_equal(program.run({"arg0": I8, "arg1": 5})["result0"], expected)
    with pytest.raises(ipuc.Error, match="int8"):
        program.run({"arg0": I8, "arg1": 300})


def test_a_number_that_only_meets_tensors_needs_one_program_and_no_host():
    function = jit(lambda x, n, a: ops.repeat(n, lambda x: x * a, [x]) / n)
    np.testing.assert_array_equal(function(F32, 2, 3.0), F32 * 9 / 2)
    assert function.compile(F32, 4, 0.5) is function.compile()
    assert "host." not in function.ir()


@WAYS
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32"])
def test_totals_are_as_wide_as_numpys(way, dtype):
    x = np.full((2, 4), 1 if dtype == "bool" else np.iinfo(dtype).max, dtype)

    def totals(x):
        return (
            x.sum(),
            x.sum(()),
            x.prod(0),
            x.cumsum(1),
            x.sum(0) + x.astype(dtype.replace("bool", "int8")),
            x.all(),
            x.any(0),
        )

    *found, mean = jit(lambda x: (*totals(x), x.mean()), **way)(x)
    for result, expected in zip(found, totals(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_allclose(mean, x.mean(), rtol=1e-6)


@WAYS
def test_a_loop_adds_up_totals_from_zero(way):
    x = np.full(4, 2**30, np.int32)
    total = jit(lambda x: tile.fori_loop(0, 3, lambda _, total: total + x.sum(), 0), **way)
    assert total(x) == 3 * 2**32 == 3 * int(ops.sum(x))


HUGE = 10**13


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.zeros(HUGE),
        lambda: ops.constant(range(HUGE)),
        lambda: ops.sum(F32, range(HUGE)),
        lambda: ops.softmax(F32, HUGE**2),
        lambda: jit(lambda x: ops.broadcast_to(x, (2**36, 2)), backend="cpu")(F32),
        lambda: jit(lambda x, n: ops.repeat(n, ops.tanh, [x]))(F32, HUGE),
        lambda: jit(ops.tanh, static_argnums=range(HUGE)),
        lambda: eager.constant(1, shape=[HUGE]),
        lambda: eager.random_normal([HUGE]),
        lambda: eager.random_normal([2], stddev=1e300),
        lambda: eager.Context(device_count={"IPU": HUGE}),
        lambda: eager.Context().set_global_seed(range(HUGE)),
        lambda: tile.tile_put_replicated(F32, range(HUGE)),
        lambda: tile.tile_sharded_identity("float32", range(10**5)),
        lambda: tile.tile_random_normal([0], HUGE),
        lambda: tile.tile_random_uniform([0], 2, "float16", offset=1e6),
        lambda: tile.fori_loop(0, HUGE, lambda _, x: x, F32),
        lambda: tile.make_ipu_vector1d_worker_offsets(12, num_workers=HUGE),
        lambda: tile.ipu_eigh(np.eye(2), num_iters=HUGE),
    ],
)
def test_an_absurd_size_is_refused(call):
    with pytest.raises(ipuc.InvalidInputError):
        call()


@pytest.mark.parametrize("backend", ["ipu", "cpu"])
def test_a_branch_can_guard_a_division_of_numbers(backend):
    @ipuc.jit(backend=backend, tiles=4)
    def quotient(a, b, divides):
        return ipuc.ops.cond(divides, lambda: a // b, lambda: a)

    assert [quotient(-7, 2, True), quotient(7, 0, False)] == [-4, 7]
    with pytest.raises(ipuc.Error, match="division by zero"):
        quotient(7, 0, True)


def test_the_report_says_why_arithmetic_on_numbers_is_on_the_host():
    program = ipuc.jit(lambda x, beta: x * (1 - beta**2)).compile(np.ones(4, np.float32), 0.9)
    reasons = {op["reason"] for op in program.report()["host_ops"]}
    assert reasons == {"Python's numbers have 64 bits, and are checked"}
