"""Each compiled kernel against its codelet's numpy body, on seeded sizes, strides and values."""

import math
import weakref

import numpy as np
import pytest

from ipuc.codelets.bits import SEED, Unpack
from ipuc.codelets.chance import Draws, Dropout, Reordering
from ipuc.codelets.conv.expand import ExpandKernel
from ipuc.codelets.conv.mac import ConvPartialHorizontalMac, ConvPartialVerticalMac
from ipuc.codelets.elementwise import Cast, Map
from ipuc.codelets.functions import FUNCTIONS
from ipuc.codelets.indexing import MultiUpdate, UpdateAlong
from ipuc.codelets.packed_product import INTEGER_CODES, PackedProduct, codes_in_byte, storage_of
from ipuc.codelets.reduction import Extremes, Normalise, Pool, Reduce, RmsNormalise, Softmax
from ipuc.codelets.split_rows import FinishRows, SummariseRows
from ipuc.codelets.transposed import Transpose
from ipuc.codelets.window import Window
from ipuc.dialects.vertex.layout import Axis, Layout
from ipuc.runtime.kernels.code.machine import Kernel, Machine, assembly, compile_kernels
from ipuc.runtime.kernels.code.maths import VECTOR_FUNCTIONS, has_vector_form
from ipuc.runtime.kernels.code.products import INT8
from ipuc.runtime.kernels.code.threads import Help, Lead
from ipuc.runtime.kernels.lowering import Lowering
from ipuc.runtime.kernels.plan import Plan, apply
from ipuc.runtime.kernels.tensors import Tensor
from ipuc.target.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT8

from support import RANDOM
from support.kernels import HOST, MACHINES, Vertices, extent, pick, run_guarded, values

DTYPES = [
    np.dtype(name) for name in ["f4", "f2", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
]
APPROXIMATE = ("exp", "log", "sigmoid", "tanh", "erf", "gelu", "gelu_erf", "pow")
HALF = 2.0**-10


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


def broadcasting(shape):
    return tuple(pick(n, n, n, 1) for n in shape)


def random_window(rank):
    return Window(
        *(tuple(pick(*sizes) for _ in range(rank)) for sizes in ((1, 2, 3), (1, 1, 2), (1, 1, 2)))
    )


@pytest.mark.parametrize("name", VECTOR_FUNCTIONS)
def test_function(name):
    function = FUNCTIONS[name]
    dtypes = [d for d in DTYPES if function.accepts(d) and has_vector_form(name, d)]
    for dtype in dict.fromkeys((*dtypes[:2], pick(*dtypes), pick(*dtypes))):
        shape, program = (pick(1, 3), extent(), extent()), Vertices()
        operands = [values(broadcasting(shape), d, 0.3) for d in function.operand_dtypes(dtype)]
        y = program.run(Map(name, dtype), *operands)
        if name not in APPROXIMATE:
            program.check(y)
            continue
        ((found, wanted),) = program.compute(y)
        # numpy's GELU cancels to 0 far below 0, and float16 has few digits near 0.
        floor = 1e-6 if "gelu" in name else 2.0**-24 * (dtype == FLOAT16)
        np.testing.assert_allclose(found, wanted, HALF if dtype == FLOAT16 else 1e-6, floor)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    program, results = Vertices(), []
    x = values((3, extent()), source, 0.2)
    for dtype in DTYPES:
        if source.kind == "f" and dtype.kind in "iu":
            if dtype.kind == "i" or dtype.itemsize < 4:
                results.append(program.run(Cast(source, dtype), values(x.shape, source) * 90))
        else:
            results.append(program.run(Cast(source, dtype), x))
    program.check(*results)


def test_every_tie_of_float16_rounds_as_numpy_does():
    halves = np.arange(1 << 16, dtype=np.uint16).view(FLOAT16).astype(FLOAT32)
    ties = halves[:-1] / 2 + halves[1:] / 2
    x = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    program = Vertices()
    program.check(program.run(Cast(FLOAT32, FLOAT16), x))


@pytest.mark.parametrize(
    ("name", "formula", "units"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 2),
        ("tanh", np.tanh, 3),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3),
        ("erf", np.vectorize(math.erf), 6),
        ("gelu_erf", lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2, 3),
        ("gelu", lambda x: x * (1 + np.tanh(math.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2, 3),
    ],
)
def test_stated_accuracy(name, formula, units):
    anywhere = RANDOM.integers(0, 1 << 32, 50_000, np.uint32).view(FLOAT32)
    near = RANDOM.uniform(-1, 1, (3, 50_000)) * [[1], [6], [110]]
    x = np.concatenate([anywhere[np.isfinite(anywhere)], near.ravel()], dtype=FLOAT32)
    program = Vertices()
    ((found, _),) = program.compute(program.run(Map(name, FLOAT32), x))
    with np.errstate(all="ignore"):
        exact = formula(x.astype(np.float64))
        rounded = exact.astype(FLOAT32)
        unit = np.spacing(abs(x if "gelu" in name else rounded)).astype(np.float64)
    # numpy's sigmoid is 0 once exp overflows, and so is the kernel's.
    finite = np.isfinite(rounded) & ((name != "sigmoid") | (x > -88))
    np.testing.assert_array_equal(found[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    assert (abs(found[finite] - exact[finite]) / unit[finite]).max() <= units


@seeds(24)
def test_reduce(seed):
    dtype, combiner = pick(FLOAT32, FLOAT32, FLOAT16, *DTYPES[3:]), pick("add", "add", "max", "min")
    shape = [pick(1, 2, 5), extent(), extent(), pick(1, extent())]
    axes = tuple(axis for axis in range(-4, 0) if pick(0, 1)) or (-2,)
    program, x = Vertices(), values(shape, dtype, pick(0, 0.002))
    y = program.run(
        Reduce(combiner, dtype, pick(dtype, FLOAT32) if dtype == FLOAT16 else dtype, axes), x
    )
    is_rounded = combiner == "add" and dtype.kind == "f"
    program.check(y, share=(HALF if dtype == FLOAT16 else 1e-5) * is_rounded)


@pytest.mark.parametrize("axis", [-1, -2])
def test_a_long_sum_keeps_its_digits(axis):
    program, x = Vertices(), np.moveaxis(np.full((17, 300_001), 0.1, FLOAT32), -1, axis)
    ((found, _),) = program.compute(program.run(Reduce("add", FLOAT32, FLOAT32, (axis,)), x))
    np.testing.assert_allclose(found, 30_000.1, 1e-6)


@seeds(3)
def test_extremes_and_transposes(seed):
    program, x = Vertices(), values((3, extent(), extent()), FLOAT32, 0.001)
    turned = program.run(Transpose(FLOAT32, pick(-2, -3)), x)
    program.check(turned, *program.run(Extremes(pick((-1,), (-2,), (-3, -1))), x, -x))


@seeds(10)
def test_pool(seed):
    window, dtype, combiner = (
        random_window(pick(1, 2, 3)),
        pick(FLOAT32, FLOAT16, UINT8),
        pick("max", "add"),
    )
    field = window.input_field(tuple(pick(1, 3, 9) for _ in window.kernel))
    program, x = Vertices(), values((2, *field, extent()), dtype, 0.01)
    share = (combiner == "add") * {FLOAT32: 1e-6, FLOAT16: HALF, UINT8: 0}[dtype]
    program.check(program.run(Pool(combiner, dtype, window), x), share=share)


@seeds(18)
def test_softmax_and_norms(seed):
    dtype, axis, shape = pick(FLOAT32, FLOAT16), pick(-1, -1, -2, -3), (3, extent(), extent())
    program, x = Vertices(), values(shape, dtype, pick(0, 0.01))
    function = ("softmax", "normalise", "rms_normalise")[seed % 3]
    if pick(True, False):
        whole = Softmax(dtype, axis), Normalise(dtype, axis, 1e-3), RmsNormalise(dtype, axis, 1e-3)
        y = program.run(whole[seed % 3], x)
    else:
        rows = (function, dtype, axis, shape[axis])
        summaries = program.arrays[program.run(SummariseRows(*rows), x)]
        layout = Layout(summaries.shape, FLOAT32, tuple(map(Axis.whole, summaries.shape)))
        y = program.run(FinishRows(*rows, 1e-3), x, program.operand(summaries, layout=layout))
    program.check(y, share=HALF if dtype == FLOAT16 else 1e-5)


@seeds(6)
def test_update(seed):
    dtype, (g, a, rows, d), count = pick(*DTYPES), (pick(1, 3), pick(1, 2), 5, extent()), pick(1, 9)
    indices = RANDOM.choice([-1, 0, 1, 4, 5, 2**31 - 1, -(2**31)], (g, count)).astype(INT32)
    program, table = Vertices(), values((g, a, rows, d), dtype, 0.1)
    updates = values((g, a, count, d), dtype, 0.1)
    program.check(program.run(MultiUpdate("replace", dtype), table, indices, updates))


@seeds(8)
def test_update_along_any_axis(seed):
    dtype, axis, shape = pick(*DTYPES), pick(-1, -2, -3), [extent(), extent(), extent()]
    program, table = Vertices(), values(shape, dtype, 0.1)
    shape[axis] = pick(1, 4)
    indices = RANDOM.integers(-1, table.shape[axis] + 1, broadcasting(shape), INT32)
    program.check(program.run(UpdateAlong(dtype, axis), table, indices, values(shape, dtype, 0.1)))


def convolution(program, codelet, groups, channels, outputs, special=0.0, positions=None):
    window, dtype = codelet.window, codelet.dtype
    batch, *field = positions or (pick(1, 2, extent()), *(pick(1, 4, 7) for _ in window.kernel))
    x = values((batch, *window.input_field(tuple(field)), groups, channels), dtype, special)
    w = values((groups, *window.kernel, channels, outputs), dtype, special)
    fixed = pick(0, 1, 1, None)
    return program.run(codelet, program.operand(x, fixed == 0), program.operand(w, fixed == 1))


@seeds(48)
def test_convolution(seed):
    dtype, program = pick(FLOAT32, FLOAT32, FLOAT16, INT32), Vertices()
    partials = INT32 if dtype == INT32 else FLOAT32
    codelet = ConvPartialHorizontalMac(dtype, partials, window=random_window(pick(0, 0, 1, 2)))
    sizes = pick((1, extent(), extent()), (3, extent(), extent()), (extent(), 1, pick(1, 2)))
    y = convolution(program, codelet, *sizes, special=pick(0, 0, 0.002))
    if pick(True, False):
        shape = program.arrays[y].shape
        y = program.run(Map("add", partials), y, values(broadcasting(shape), partials))
        y = program.run(Map("relu" if dtype == INT32 else pick("relu", "gelu"), partials), y)
    program.check(y, share=1e-5 * (dtype != INT32))


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.lanes)
def test_a_deep_product_in_many_tasks_has_its_epilogue_fused(machine):
    program, x, w = Vertices(), values((131, 1, 2051), FLOAT32), values((1, 2051, 203), FLOAT32)
    y = program.run(ConvPartialHorizontalMac(FLOAT32, FLOAT32), x, program.operand(w, True))
    program.check(program.run(Map("relu", FLOAT32), y), share=1e-5, machine=machine)
    assert program.kernels()[-1] == "TileProduct" and program.calls[-1].tasks > 8


@seeds(8)
def test_a_vector_times_long_rows(seed):
    shapes = pick(((1, 2, 48), (2, 48, 259)), ((259, 2, 48), (2, 48, 1)))
    program = Vertices()
    operands = [
        program.operand(values(s, FLOAT32, 0.0005), pick(True, False) and 259 in s) for s in shapes
    ]
    program.check(program.run(ConvPartialHorizontalMac(FLOAT32, FLOAT32), *operands), share=1e-5)


@seeds(6)
def test_an_expanded_kernel_is_not_copied(seed):
    window, program = random_window(2), Vertices()
    groups, channels, outputs = pick((1, 3, 17), (19, 1, 1))
    depth = channels * math.prod(window.kernel)
    x = values((2, *window.input_field((5, 6)), groups, channels), FLOAT32)
    windows = program.run(ExpandKernel(FLOAT32, window, depth, depth), x)
    pointwise = ConvPartialHorizontalMac(FLOAT32, FLOAT32, window=Window((1, 1), (1, 1), (1, 1)))
    w = program.operand(values((groups, 1, 1, depth, outputs), FLOAT32), True)
    program.check(program.run(pointwise, windows, w), share=1e-5)
    assert program.translator.tensors[windows].buffer not in [
        c.arguments["y"].buffer for c in program.calls
    ]
    program.check(windows)


def split_channels(x, axis, held):
    axes = list(map(Axis.whole, x.shape))
    axes[axis] = Axis(0, held, held)
    return Layout(x.shape, x.dtype, tuple(axes), (-(-x.shape[axis] // held),))


class Grouped(ConvPartialHorizontalMac):
    """Rounds after every 16 channels, as the matrix engine does, but takes any size."""

    def rounding_group(self, inputs):
        return 16


@seeds(24)
def test_half_partials_round_where_numpy_does(seed):
    """The integers are exact in float32 in any order, so a rounding elsewhere would show."""
    kind = pick(Grouped, Grouped, ConvPartialHorizontalMac, ConvPartialVerticalMac)
    codelet, program = kind(FLOAT16, FLOAT16, window=random_window(pick(0, 1, 2))), Vertices()
    sizes = (extent(), 1, 1) if kind is ConvPartialVerticalMac else (pick(1, 5), extent(), extent())
    (groups, channels, outputs), window = sizes, codelet.window
    held = pick(channels, channels, min(channels, 20))
    shapes = (
        (extent(), *window.input_field((3,) * window.rank), groups, channels),
        (groups, *window.kernel, channels, outputs),
    )
    operands = [
        program.operand(x, number == seed % 3, split_channels(x, -1 - number, held))
        for number, x in enumerate(RANDOM.integers(-45, 46, s).astype(FLOAT16) for s in shapes)
    ]
    parts = program.run(codelet, *operands)
    program.check(program.run(Reduce("add", FLOAT16, FLOAT32, (-4 - window.rank,)), parts))


@seeds(30)
def test_quantised_operands_multiply_as_integers(seed):
    dtype, program, window = pick(FLOAT16, FLOAT32, INT32), Vertices(), random_window(pick(0, 2))
    channels, outputs = 1 + extent(), 8 + extent()
    x = values((9, *window.input_field((3,) * window.rank), 1, channels), UINT8)
    x = program.run(
        Map("sub", dtype, (None, pick(0, 128, 255))), program.run(Cast(UINT8, dtype), x)
    )
    w = program.operand(values((1, *window.kernel, channels, outputs), "i1"), pick(True, False))
    codelet = ConvPartialHorizontalMac(dtype, INT32 if dtype == INT32 else FLOAT32, window=window)
    y, machine = (
        program.run(codelet, x, program.run(Cast(np.dtype("i1"), dtype), w)),
        pick(*MACHINES),
    )
    program.check(y, machine=machine)
    narrowest = np.int8 if machine.multiplies_bytes else np.int16
    assert [c.kernel.weights for c in program.calls if "w" in c.arguments] == [narrowest]


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.lanes)
@pytest.mark.parametrize("lines", [2, 3, 4, 7, 8, 13, 16, 67, 130])
def test_a_transposition_in_registers(lines, machine):
    dtype, plan, gap = pick(FLOAT32, FLOAT32, UINT8, DTYPES[-1]), Plan(), pick(0, 0, 1)
    array = values((3, lines, 6000 // lines + extent()), dtype, 0.1)
    x, y = (
        Tensor.empty(array.shape, dtype),
        Tensor.empty((3, lines + gap, array.shape[2]), dtype, (0, 2, 1)),
    )
    plan.store(y := y.cut(1, 0, lines), apply("neg", x) if dtype == FLOAT32 else x)
    (found,), (call,) = run_guarded(plan, {x.buffer: array.ravel()}, [y], machine)
    np.testing.assert_array_equal(found, -array if dtype == FLOAT32 else array)
    assert type(call.kernel).__name__ == "Turn"


@seeds(8)
def test_results_that_are_read_again_take_one_pass(seed):
    plan, arrays = Plan(), values((3, extent(), 1 + extent()), FLOAT32, 0.1)
    a, b, c = (Tensor.empty(arrays.shape[1:], FLOAT32) for _ in arrays)
    shared = plan.compute(apply("add", a, b))
    first, second = plan.compute(apply("mul", shared, c)), plan.compute(apply("sub", shared, c))
    outputs = [first, second, plan.compute(apply("max", first, second))]
    given = {x.buffer: array.ravel() for x, array in zip((a, b, c), arrays, strict=True)}
    found, calls = run_guarded(plan, given, outputs, pick(*MACHINES))
    with np.errstate(all="ignore"):
        wanted = [f(arrays[0] + arrays[1], arrays[2]) for f in (np.multiply, np.subtract)]
    np.testing.assert_array_equal(found, [*wanted, np.maximum(*wanted)])
    assert len(calls) == 1


def test_a_step_that_reads_a_result_across_its_rows_waits_for_all_of_it():
    plan, array, x = Plan(), values((33, 33), FLOAT32), Tensor.empty((33, 33), FLOAT32)
    shared = plan.compute(apply("neg", x))
    y = plan.compute(apply("sub", shared, shared.transpose((1, 0))))
    (found,), _ = run_guarded(plan, {x.buffer: array.ravel()}, [y], HOST)
    np.testing.assert_array_equal(found, array.T - array)


@pytest.mark.parametrize("limits", [(-1.0, 2.0), (2.0, -1.0), (np.nan, 1.0), (0.0, np.nan)])
def test_a_clip_to_fixed_limits(limits):
    program = Vertices()
    program.check(program.run(Map("clip", FLOAT32, (None, *limits)), values((5, 67), FLOAT32, 0.3)))


@seeds(6)
def test_dropout_draws_the_numbers_that_numpy_does(seed):
    dtype, shape, program = pick(FLOAT32, FLOAT16), (extent(), 3, extent()), Vertices()
    order = Reordering(shape[::-1], pick((), (1,)), (2, 1, 0))
    codelet = Dropout(dtype, Draws((order,), pick(0, 5)), 0.25, 4 / 3)
    program.check(program.run(codelet, values(shape, dtype, 0.1), values((1, 1, 1), SEED)))


@pytest.mark.parametrize("codes", ["uint2", "int2", "uint4", "int4"])
def test_unpack(codes):
    program = Vertices()
    program.check(program.run(Unpack(codes), values((3, extent()), UINT8)))


@pytest.mark.parametrize("codes", ["uint2", "int2", "uint4", "int4"])
@pytest.mark.parametrize("rows", [1, 33, 70])
def test_a_sum_of_decoded_rows(codes, rows):
    program = Vertices()
    decoded = program.run(Unpack(codes), values((rows, 3, 16), UINT8))
    shifted = program.run(Map("sub", FLOAT32, (None, 2.5)), decoded)
    program.check(program.run(Reduce("add", FLOAT32, FLOAT32, (-3, -2, -1)), shifted))


@pytest.mark.parametrize("codes", INTEGER_CODES)
@pytest.mark.parametrize(("groups", "rows"), [((), 1), ((), 19), ((2,), 3)])
def test_a_product_with_packed_weights(codes, groups, rows):
    program, zero, is_constant = Vertices(), pick(None, 3), pick(False, True)
    x = RANDOM.integers(-4, 5, (*groups, rows, 3, 16)).astype(FLOAT32)
    data = values((*groups, 21, 3, 16 // codes_in_byte(codes)), storage_of(codes))
    shared = RANDOM.integers(1, 5, (1 + (zero is None), *groups, 21, 3, 1)).astype(FLOAT32)
    stored = [program.operand(each, is_constant) for each in (data, *shared)]
    codelet = PackedProduct(FLOAT32, codes, FLOAT32, rows > 1, zero)
    program.check(program.run(codelet, x, *stored))


@pytest.mark.parametrize("special", [1.0, 1e4, np.inf, np.nan])
@pytest.mark.parametrize(("positions", "side"), [((1, 15, 18), 4), ((2, 5, 7), 2)])
def test_winograd(positions, side, special):
    """An outlier must leave the outputs beside it as exact as a direct sum does."""
    program, window = Vertices(), Window((3, 3), (1, 1), (1, 1))
    channels, outputs = pick(32, 35), pick(33, 64, 71)
    x = values((positions[0], *window.input_field(positions[1:]), 1, channels), FLOAT32)
    x[0, 0, 0, 0, 3] *= special
    w = program.operand(values((1, 3, 3, channels, outputs), FLOAT32), True)
    y = program.run(ConvPartialHorizontalMac(FLOAT32, FLOAT32, window=window), x, w)
    ((found, wanted),) = program.compute(program.run(Map("neg", FLOAT32), y))
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-5 * abs(wanted[0, :, 1:]).max())
    (call,) = [call for call in program.calls if type(call.kernel).__name__ == "OutOfWinograd"]
    assert (call.kernel.side, call.condition.buffer.data[0]) == (side, special == 1)


AVX512 = "+avx512f,+avx512vl,+avx512bw,+avx512dq"
FEATURE_SETS = {
    "avx512": (Machine("x86", "x86_64-linux-gnu", "haswell", AVX512, 16, 32), "vfmadd zmm vperm"),
    "avx512 with vnni": (
        Machine("x86", "x86_64-linux-gnu", "haswell", f"{AVX512},+avx512vnni", 16, 32),
        "vpdpbusd zmm",
    ),
    "avx2 with vnni": (
        Machine("x86", "x86_64-linux-gnu", "haswell", "+avxvnni", 8, 16),
        "vpdpbusd ymm",
    ),
    "avx2": (Machine("x86", "x86_64-linux-gnu", "haswell", "", 8, 16), "vfmadd vpmaddwd ymm"),
    "avx2 in pairs": (Machine("x86", "x86_64-linux-gnu", "haswell", "", 16, 32), "vfmadd ymm"),
    "neon": (Machine("arm", "aarch64-linux-gnu", "generic", "+neon", 4, 32), "fmla .4s"),
}
"""Each machine that the kernels are written for, with words that its assembly must have."""


def program_with_every_kernel():
    program, window = Vertices(), Window((3, 3), (1, 1), (1, 1))
    w = program.operand(values((1, 3, 3, 32, 48), FLOAT16), True)
    image = values((1, 18, 18, 1, 32), FLOAT16)
    y = program.run(ConvPartialHorizontalMac(FLOAT16, FLOAT32, window=window), image, w)
    results = [program.run(Softmax(FLOAT16, -1), program.run(Cast(FLOAT32, FLOAT16), y))]
    results.append(program.run(Grouped(FLOAT16, FLOAT16, window=window), image, w))
    codes = program.run(Cast(UINT8, FLOAT32), values((9, 1, 32), UINT8))
    weights = program.run(Cast(INT8, FLOAT32), program.operand(values((1, 32, 48), INT8), True))
    results.append(
        program.run(
            Dropout(FLOAT16, Draws((Reordering(image.shape),)), 0.5, 2.0),
            image,
            np.ones((1,) * 5, SEED),
        )
    )
    results.append(program.run(ConvPartialHorizontalMac(FLOAT32, FLOAT32), codes, weights))
    decoded = program.run(Unpack("int4"), program.operand(values((33, 3, 16), UINT8)))
    shifted = program.run(Map("sub", FLOAT32, (None, 2.5)), decoded)
    results.append(program.run(Reduce("add", FLOAT32, FLOAT32, (-3, -2, -1)), shifted))
    rows, first = values((1, 2, 3, 16), BOOL), np.zeros((1, 3), INT32)
    results.append(program.run(MultiUpdate("replace", BOOL), rows, first, rows))
    for name in VECTOR_FUNCTIONS:
        dtype = FLOAT16 if FUNCTIONS[name].accepts(FLOAT16) else INT32
        operands = (values((64,), d) for d in FUNCTIONS[name].operand_dtypes(dtype))
        results.append(program.run(Map(name, dtype), *operands))
    return program, results


@pytest.mark.parametrize(("machine", "words"), FEATURE_SETS.values(), ids=FEATURE_SETS)
def test_every_kernel_compiles_for_each_set_of_features(machine, words):
    program, results = program_with_every_kernel()
    lowering, tensors = Lowering(machine), program.translator.tensors
    turned = program.translator.plan.compute(Tensor.empty((128, 128), FLOAT32), order=(1, 0))
    outputs = [turned, *(tensors[y] for y in results)]
    lowering.lower_plan(program.translator.plan, [y.buffer for y in outputs])
    kernels = {
        Lead(),
        Help(),
        *(k for call in lowering.calls for k in (call.kernel, call.second) if k),
    }
    assert set(map(type, kernels)) == {
        kind for kind in Kernel.__subclasses__() if kind.__module__.startswith("ipuc.")
    }
    text = "".join(assembly(kernel, machine) for kernel in kernels)
    # A call to a library would stop the process if the library lacked the function.
    quick = "".join(assembly(kernel, machine._replace(optimises=False)) for kernel in kernels)
    assert not any(name in text + quick for name in ("hfsf", "sfhf"))
    assert all(word in text for word in words.split())
    assert ("zmm" in text) == ("zmm" in words)


def test_code_is_freed_with_the_last_program_that_uses_it(monkeypatch):
    monkeypatch.setattr("ipuc.runtime.kernels.code.machine._KERNELS_PER_ENGINE", 1)
    machine = HOST._replace(registers=31)  # which has a compiler of its own
    (kept,) = compile_kernels([Lead()], machine)
    engine = weakref.ref(kept.engine)
    compile_kernels([Help()], machine)
    assert engine() is not None
    del kept
    assert engine() is None
