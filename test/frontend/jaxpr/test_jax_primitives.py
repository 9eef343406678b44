"""Each translated primitive against XLA, over its parameters and at the edges of its domain."""

import itertools
from functools import partial

import numpy as np
import pytest

import ipuc

from support import RANDOM, normal
from support.xla import MARKS, assert_as_xla, jax, jit, jnp, lax

pytestmark = MARKS
for module in "jax.ad_checkpoint", "jax.experimental":
    pytest.importorskip(module)
F32, I32 = np.float32, np.int32
EDGES = F32(
    [0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 3, -6, 9, 1e-6, 1e10, -3e9, np.inf, -np.inf, np.nan]
)


def edges(dtype):
    if dtype in (F32, np.float16, jnp.bfloat16):
        with np.errstate(over="ignore"):
            return np.concatenate([EDGES[F32(1e-6) != EDGES], normal(8)]).astype(dtype)
    if dtype is bool:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 8, 31, 32, 33, -1, -7, limits.min, limits.max]).astype(dtype)


def pairs(dtype):
    return [x.ravel() for x in np.meshgrid(edges(dtype), edges(dtype))]


def each(names, *arguments):
    return {name: getattr(lax, name)(*arguments) for name in names.split()}


def pick(*choices):
    return choices[RANDOM.integers(len(choices))]


def some(low, high, count):
    return tuple(RANDOM.integers(low, high, count).tolist())


def tied(*shape):
    return RANDOM.choice(F32([0, 1, 2, 2, -3, np.nan, -np.inf]), shape)


ON_FLOATS = """
    abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc erf_inv exp exp2 expm1 floor
    is_finite log log1p logistic neg rsqrt sign sin sinh sqrt square tan tanh stop_gradient
"""
CASES = {}


def case(function):
    """Registers a function that draws a function to compile, and then its arguments."""
    CASES[function.__name__] = function
    return function


@case
def unary_floats(seed):
    def function(x):
        rounded = [lax.round(x, method) for method in lax.RoundingMethod]
        return each(ON_FLOATS, x), rounded, [lax.integer_pow(x, n) for n in (-2, 0, 2, 3, 5)]

    return function, np.concatenate([EDGES, normal(32), F32([0.99999, -0.9])])


@case
def binary_floats(seed):
    names = "add sub mul div rem max min atan2 pow eq ne lt le gt ge"
    dtype = (F32, np.float16, jnp.bfloat16)[seed % 3]

    def function(x, y):
        # Neighbours are told apart only by their bits, and NaN has many.
        near = lax.bitcast_convert_type(jnp.nan_to_num(lax.nextafter(x, y)), f"i{x.itemsize}")
        return each(names, x, y), lax.clamp(y, x, y + 1), near

    return function, *pairs(dtype)


@case
def integers(seed):
    def function(x, y):
        names = "add sub mul div rem max min bitwise_and bitwise_or bitwise_xor lt shift_left"
        names += " shift_right_logical shift_right_arithmetic"
        unary = each("neg bitwise_not clz population_count sign", x)
        return each(names, x, y), unary, x // 3, lax.integer_pow(x, 3), lax.clamp(y, x, y + 1)

    return function, *pairs((I32, np.uint32, np.int8, np.uint16)[seed])


@case
def casts(seed):
    def function(x):
        types = F32, np.float16, jnp.bfloat16, I32, np.uint32, np.int8, np.uint8, bool
        return [lax.convert_element_type(x, dtype) for dtype in types]

    return function, edges((F32, np.float16, I32, bool)[seed])


@case
def bits(seed):
    def function(x):
        narrow = lax.bitcast_convert_type(x, (np.uint8, np.int16)[seed % 2])
        kept = lax.reduce_precision(x, 8, 23)
        return lax.bitcast_convert_type(kept, I32), narrow, lax.bitcast_convert_type(narrow, F32)

    return function, normal(3, 2)


@case
def selects_and_searches(seed):
    def function(which, x):
        total = [getattr(lax, f"{name}_to_p").bind(x[0], x[1]) for name in ("eq", "le", "lt")]
        found = jnp.searchsorted(jnp.sort(x[0]), x[1])
        return lax.select_n(which, *x), lax.select(which > 0, x[0], x[1]), total, found

    return function, RANDOM.integers(0, 3, 9, I32), tied(3, 9)


@case
def movement(seed):
    order, axis = tuple(RANDOM.permutation(3).tolist()), seed % 3
    config = list(zip(some(-1, 3, 3), some(-1, 3, 3), some(0, 3, 3), strict=True))
    starts, strides = some(0, 2, 3), some(1, 3, 3)

    def function(x):
        return [
            *(lax.reshape(x, (5, 12), order), lax.transpose(x, order), lax.rev(x, order[:2])),
            *(lax.broadcast_in_dim(x[:1], (2, 2, 4, 3, 5), (1, 2, 4)), lax.squeeze(x[:1], [0])),
            *(lax.slice(x, starts, x.shape, strides), lax.concatenate([x, -x], axis), x.copy()),
            *(lax.pad(x, fill, config) for fill in (F32(7), x[0, 0, 0])),
            *(jnp.stack([x, -x], axis), jnp.unstack(x, axis=axis), jnp.split(x, [1, 1], axis)),
            *(jnp.tile(x, strides), lax.broadcasted_iota(F32, x.shape, axis), jax.device_put(x)),
            *(jnp.concatenate([x[:0], x]), x[:0].sum(0), lax.optimization_barrier(x)),
            *(jax.ad_checkpoint.checkpoint_name(x, "x"), lax.empty((2,), I32) * 0),
        ]

    return function, normal(3, 4, 5)


@case
def windows_are_clamped(seed):
    sizes = some(1, 5, 2)

    def function(x, starts):
        update = -x[: sizes[0], : sizes[1]]
        at = [*starts, (9, 0)]
        return [
            (lax.dynamic_slice(x, [*s], sizes), lax.dynamic_update_slice(x, update, [*s]))
            for s in at
        ]

    return (
        function,
        normal(4, 5),
        np.array([[1, 2], [-9, 100], [3, -1]]).astype((I32, np.uint8)[seed % 2]),
    )


def _dimension_numbers():
    """Draws an operand, indices, the sizes of a window, and the five numbers that relate them."""
    shape, roles = some(2, 5, 4), RANDOM.permutation(4).tolist()
    batching, started = roles[: pick(0, 1)], roles[1 : pick(2, 3)]
    sizes = [1 if n in batching else pick(1, extent - 1, extent) for n, extent in enumerate(shape)]
    collapsed = sorted(n for n in range(4) if sizes[n] == 1 and n not in batching and pick(0, 1, 1))
    places = [3, 2]
    of_indices = [pick(0, 1)] * len(batching)
    for axis, own in zip(batching, of_indices, strict=True):
        places[own] = shape[axis]
    count = 4 - len(collapsed) - len(batching)
    offsets = sorted(RANDOM.permutation(count + 2)[:count].tolist())
    numbers = map(tuple, (offsets, collapsed, started, batching, of_indices))
    return (
        normal(*shape),
        RANDOM.integers(-1, 4, (*places, len(started)), I32),
        tuple(sizes),
        [*numbers],
    )


@case
def gathers(seed):
    drawn = [_dimension_numbers() for _ in range(4)]

    def function(operands):
        return [
            lax.gather(
                x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode, fill_value=fill
            )
            for (x, indices), (*_, sizes, numbers) in zip(operands, drawn, strict=True)
            for mode, fill in (
                ("clip", None),
                ("fill", None),
                ("fill", 7),
                ("promise_in_bounds", None),
            )
        ]

    return function, [each[:2] for each in drawn]


@case
def scatters(seed):
    drawn = [_dimension_numbers() for _ in range(3)]
    kinds = lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max

    def function(operands):
        results = []
        for (x, indices), (*_, sizes, numbers) in zip(operands, drawn, strict=True):
            taken = lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip")
            own = lax.ScatterDimensionNumbers(*numbers)
            for mode in "clip", "drop":
                results += [kind(x, indices, taken + 0.5, own, mode=mode) for kind in kinds]
                # Equal places get equal updates, as XLA leaves open which one wins.
                results.append(lax.scatter(-x, indices, taken, own, mode=mode))
        return results

    return function, [each[:2] for each in drawn]


@case
def products(seed):
    numbers = [(((2,), (0,)), ((), ())), (((0, 2), (1, 0)), ((), ())), (((), ()), ((2, 0), (0, 1)))]
    numbers += [(((2,), (0,)), ((0,), (1,)))]
    dtype, wide = [(F32, None), (np.float16, F32), (np.int8, I32), (bool, None)][seed]

    def function(x, y):
        empty = x[..., :0] @ y[:0, 0]
        return [lax.dot_general(x, y, each, preferred_element_type=wide) for each in numbers], empty

    return (
        function,
        (30 * normal(2, 3, 4)).round().astype(dtype),
        (30 * normal(4, 2, 5)).round().astype(dtype),
    )


@case
def convolutions(seed):
    rank, groups = pick(1, 2), pick(1, 2)
    settings = (
        some(1, 3, rank),
        [some(-1, 3, 2) for _ in range(rank)],
        some(1, 3, rank),
        some(1, 3, rank),
    )
    field = "HW"[:rank]
    layout = f"N{field}C", f"{field}IO", f"C{field}N"

    def function(x, w):
        y, backward = jax.vjp(
            lambda *both: lax.conv_general_dilated(*both, *settings, layout, groups), x, w
        )
        return y, backward(y)

    return function, normal(2, *[7] * rank, 2 * groups), normal(*some(1, 3, rank), 2, 4)


@case
def reductions(seed):
    axes, axis = [(0,), (1, 2), (0, 2), (0, 1, 2)][seed], seed % 3

    def function(x, n):
        over = [
            getattr(jnp, name)(y, axes) for name in ("sum", "prod", "max", "min") for y in (x, n)
        ]
        over += [
            getattr(lax, f"reduce_{name}")(y, axes)
            for name in ("and", "or", "xor")
            for y in (n, n > 0)
        ]
        running = "cumsum cumprod cummax cummin"
        over += [each(running, y, axis, bool(seed % 2)) for y in (x, n)]
        places = [each("argmax argmin", y, axis, I32) for y in (x, n, n > 0)]
        return over, places, lax.cumlogsumexp(n.astype(F32), axis, seed > 1)

    return function, tied(3, 4, 5), RANDOM.integers(-3, 4, (3, 4, 5), I32)


@case
def sorts(seed):
    def function(x, n):
        by_two = lax.sort((n > 0, x, n), seed % 2, num_keys=2)
        return by_two, jnp.argsort(x, seed % 2), lax.top_k(x, 3, axis=seed % 2), lax.top_k(n, 2)

    return function, tied(5, 9), RANDOM.integers(-3, 4, (5, 9), I32)


@case
def pools(seed):
    window = some(1, 4, 3), some(1, 3, 3), [some(0, 2, 2) for _ in range(3)]
    dilations = some(1, 3, 3), some(1, 3, 3)
    kinds = (0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)

    def function(x):
        plain = [
            jax.vjp(lambda y, kind=kind: lax.reduce_window(y, *kind, *window), x) for kind in kinds
        ]
        gradients = [
            backward(jnp.arange(y.size, dtype=F32).reshape(y.shape)) for y, backward in plain
        ]
        whole = lax.reduce_window(x.astype(I32), np.iinfo(I32).max, lax.min, *window)
        return (
            [lax.reduce_window(x, *kind, *window, *dilations) for kind in kinds],
            gradients,
            whole,
        )

    return function, (2 * normal(5, 6, 7)).round()


@case
def loops_and_branches(seed):
    def function(x, n):
        def step(carry, row):
            return jnp.sin(carry + row * x[0]), (carry.sum(), row > 0)

        def doubled(y):
            return lax.while_loop(lambda z: jnp.abs(z).sum() < 9, lambda z: 2 * z, y)

        return [
            *(lax.scan(step, x[1], rows, reverse=seed > 1) for rows in (x, x[:0])),
            *(lax.fori_loop(1, bound, lambda i, y: y * i + 1, x) for bound in (n, 3)),
            *(lax.switch(k, [jnp.sin, jnp.exp, doubled], x) for k in (n - 1, 1)),
            *(lax.cond(n > 1, jnp.negative, jax.nn.relu, x), jax.vmap(doubled)(x)),
            jax.grad(jax.checkpoint(lambda y: lax.scan(step, y, x)[0].sum()))(x[0]),
            jax.grad(lambda y: lax.cond(n > 0, lambda: lax.scan(step, y, x)[0], lambda: y)[0])(
                x[0]
            ),
            lax.with_sharding_constraint(x, jax.sharding.SingleDeviceSharding(jax.devices()[0])),
            lax.platform_dependent(x, cuda=jnp.sin, default=jnp.exp),
            jax.grad(lambda y: jax.checkpoint(lambda z: (jnp.exp(z) * z).sum())(y))(x),
        ]

    return function, normal(4, 3), I32(seed)


@case
def random_numbers(seed):
    def function(key, n):
        keys = jax.random.split(jax.random.fold_in(key, n), (2, 3))
        raw = jax.random.PRNGKey(n)
        return [
            *(
                keys,
                keys[1, n % 3],
                jax.random.key(n),
                jax.random.split(raw),
                jax.random.clone(key),
            ),
            jnp.take(keys[0], jnp.array([n, 9])),
            *(jax.random.bits(key, (3, 5), dtype) for dtype in (np.uint8, np.uint32)),
            *(
                jax.vmap(partial(jax.random.normal, shape=[9]))(keys[0]),
                jax.random.uniform(raw, [7]),
            ),
            *(jax.random.randint(key, [9], -3, 100), jax.random.permutation(key, 9)),
            *(jax.random.bernoulli(key, 0.3, [9]), jax.random.categorical(key, jnp.zeros((4, 5)))),
        ]

    return function, jax.random.key(seed), I32(seed - 1)


@case
def callbacks(seed):
    @jax.custom_vjp
    def sine(x):
        return jax.pure_callback(np.sin, x, x)

    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * jnp.cos(x),))

    def function(x):
        jax.debug.print("{}", x)
        jax.debug.callback(len, x)
        return sine(x), lax.fori_loop(
            0, 2, lambda _, y: jax.experimental.io_callback(np.cos, y, y), x
        )

    return function, normal(seed + 1)


@pytest.mark.parametrize(("name", "seed"), list(itertools.product(CASES, range(4))))
def test_primitives_agree_with_xla(name, seed):
    is_elementwise = name in ("unary_floats", "binary_floats", "casts")
    report = assert_as_xla(*CASES[name](seed), tolerance=2e-5, of_largest=not is_elementwise)
    assert bool(report["host_ops"]) == (name == "callbacks")


def test_the_cases_reach_each_rule(monkeypatch):
    from ipuc.frontend.jaxpr.translator import RULES

    reached = set()

    def noting(rule):
        def noted(t, *operands, **params):
            reached.add(t.equation.primitive.name)
            return rule(t, *operands, **params)

        noted.__wrapped__ = rule
        return noted

    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, noting(rule))
    for draw in CASES.values():
        function, *arguments = draw(0)
        jit(function, backend="ipu")._specialise(arguments, {})
    assert RULES.keys() - reached == {"ipuc_call"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: lax.lgamma(x),
            r"'lgamma' \(lgamma at test_jax_primitives.py:\d+\): .* no translation",
        ),
        (lambda x: jax.named_call(jnp.fft.fft, name="inner")(x), "inner.*complex64"),
        (lambda x: x.at[jnp.arange(2)].apply(jnp.sin), "cannot apply a function"),
        (lambda x: lax.reduce_precision(x, 5, 10), "use a cast"),
        (lambda x: jax.random.bits(jax.random.key(0, impl="rbg")), "key<rbg>"),
    ],
)
def test_what_is_lacking_is_refused_by_name(function, message):
    with pytest.raises(ipuc.UnsupportedError, match=message):
        jit(function)(normal(4))
