"""Each codelet, on tiles with padding and on whole tensors, against a formula in numpy."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.dialects.builtin import ModuleOp

import ipuc
from ipuc.codelets import (
    CODELETS,
    Codelet,
    bits,
    chance,
    conv,
    elementwise,
    indexing,
    reduction,
    sorting,
    transposed,
)
from ipuc.codelets.custom import BODIES, Body, Custom, Shard
from ipuc.codelets.expression import Expression, Term
from ipuc.codelets.packed_product import PackedProduct
from ipuc.codelets.window import Window
from ipuc.dialects import vertex
from ipuc.dialects.vertex import Axis, Layout, VariableType, layout_of
from ipuc.dialects.vertex.signatures import result_layouts
from ipuc.target.dtypes import FLOAT16, FLOAT32, INT32

from support import RANDOM, assert_same, normal

GRID = (2, 2, 2)
THREE_TAPS = Window((3,), (2,), (1,))
ONE_TAP = Window((1,), (1,), (1,))


class Case(NamedTuple):
    codelet: Codelet
    operands: list
    """Each is an array and its axes, in which None is whole."""
    expected: np.ndarray


def split(grid, step, halo=0):
    return Axis(grid, step, step + halo)


def rows(x):
    """Lays a 5x7 array over two grid axes."""
    return x, [split(0, 3), split(1, 4)]


def windows(x, window):
    """Along axis 1, with the taps as a new last axis."""
    return sliding_window_view(x, window.kernel[0], 1)[:, :: window.strides[0]]


def field_axis(window):
    """Three outputs on each tile."""
    return split(0, 3 * window.strides[0], window.kernel[0] - window.strides[0])


def convolution(codelet, groups=(2, None), inputs=(5, None), outputs=(3, None)):
    """`groups`, `inputs` and `outputs` are each an extent and an axis."""
    window, (g, c, o) = codelet.window, (groups[0], inputs[0], outputs[0])
    x = normal(2, *window.input_field((5,)), g, c, dtype=codelet.dtype)
    weights = normal(g, *window.kernel, c, o, dtype=codelet.dtype)
    expected = np.einsum("nfgck,gkco->nfgo", windows(x, window), weights, dtype=np.float64)
    operands = [
        (x, [None, field_axis(window), groups[1], inputs[1]]),
        (weights, [groups[1], None, inputs[1], outputs[1]]),
    ]
    return Case(codelet, operands, expected[None].astype(codelet.partials))


def custom():
    BODIES["running_sum"], x, row = Body(np.cumsum), normal(2, 7), Shard((7,), FLOAT32)
    codelet = Custom("running_sum", "RunningSum", (row,), (row,))
    return Case(codelet, [(x, [split(0, 1), None])], x.cumsum(1))


def convolutions():
    amp = {"inputs": (11, split(1, 8)), "outputs": (13, split(2, 8))}
    yield convolution(conv.ConvPartial1x1Out(FLOAT32, FLOAT32, window=ONE_TAP), **amp)
    yield convolution(conv.ConvPartialnx1(FLOAT32, FLOAT32, window=THREE_TAPS), **amp)
    yield convolution(
        conv.ConvPartialnx1(FLOAT16, FLOAT16, load=4, window=THREE_TAPS),
        inputs=(19, split(1, 16)),
        outputs=amp["outputs"],
    )
    for dtype in (FLOAT32, INT32):
        mac = conv.ConvPartialHorizontalMac(dtype, dtype, window=THREE_TAPS)
        yield convolution(mac, inputs=(5, split(1, 3)), outputs=(3, split(2, 2)))
    slic = conv.ConvPartial1xNSLIC(FLOAT16, FLOAT32, stride=2, window=THREE_TAPS)
    yield convolution(slic, inputs=(5, split(1, 4)), outputs=(7, split(2, 4)))
    vertical = conv.ConvPartialVerticalMac(FLOAT16, FLOAT32, window=THREE_TAPS)
    yield convolution(vertical, groups=(7, split(1, 4)), inputs=(1, None), outputs=(1, None))
    outer = conv.OuterProduct(FLOAT32, FLOAT32, window=ONE_TAP)
    yield convolution(outer, inputs=(1, None), outputs=(3, split(2, 2)))

    x = normal(1, 11, 1, 2)
    expanded = windows(x, THREE_TAPS).swapaxes(-1, -2).reshape(1, 5, 1, 6)
    operand = x, [None, field_axis(THREE_TAPS), None, None]
    yield Case(conv.ExpandKernel(FLOAT32, THREE_TAPS, 6, 8), [operand], expanded)


def maps():
    x, row = normal(5, 7), normal(1, 7)
    yield Case(elementwise.Map("sub", FLOAT32), [rows(x), (row, [None, split(1, 4)])], x - row)
    yield Case(elementwise.Map("sub", FLOAT32, (2.0, None)), [rows(x)], 2 - x)
    yield Case(elementwise.Cast(FLOAT32, INT32), [rows(x * 9)], np.trunc(x * 9).astype(INT32))
    yield Case(elementwise.Iota(), [], np.arange(5, dtype=INT32))


def lookups():
    indices = RANDOM.integers(-9, 9, (5, 7))
    resolve = indexing.ResolveIndices(indices.dtype, 9)
    yield Case(resolve, [rows(indices)], (indices % 9).astype(INT32))

    table, wanted = normal(1, 2, 5, 7), np.array([[4, 0, 3, 2, 4]], INT32)
    operands = [(table, [None, None, split(0, 3), split(1, 4)]), (wanted, [None, split(2, 3)])]
    yield Case(indexing.MultiSlice(FLOAT32), operands, table[None, :, :, wanted[0]])

    matrix = normal(5, 1, 7)
    by_rows = (matrix, [split(0, 3), None, split(1, 4)])
    rows_taken = matrix[None, None, wanted[0], 0]
    yield Case(transposed.MultiSliceRows(FLOAT32), [by_rows, (wanted, [None, None])], rows_taken)
    yield Case(transposed.Transpose(FLOAT32, -3), [by_rows], matrix.T)

    updates = normal(1, 2, 5, 7)
    operands = [operands[0], (wanted, [None, None]), (updates, [None, None, None, split(1, 4)])]
    added = table.copy()
    np.add.at(added, (slice(None), slice(None), wanted[0]), updates)
    yield Case(indexing.MultiUpdate("add", FLOAT32), operands, added)

    cache, new, slots = normal(2, 7, 5), normal(2, 7, 2), np.array([[[4, 0]], [[1, 3]]], INT32)
    written = cache.copy()
    np.put_along_axis(written, slots, new, -1)
    operands = [
        (cache, [None, split(1, 4), split(0, 3)]),
        (slots, [None] * 3),
        (new, [None, split(1, 4), None]),
    ]
    yield Case(indexing.UpdateAlong(FLOAT32, -1), operands, written)

    stack, entry = normal(3, 5, 7), normal(5, 7)
    operands = [(stack, [None, *rows(entry)[1]]), (np.array(1, INT32), [])]
    yield Case(indexing.DynamicSlice(FLOAT32), operands, stack[1])
    updated = np.stack([stack[0], entry, stack[2]])
    yield Case(indexing.DynamicUpdate(FLOAT32), [*operands, rows(entry)], updated)


def reductions():
    x = normal(5, 7)
    # Padding of zeros would show: it beats each maximum and minimum, and wipes out each product.
    for combiner, formula, data in [
        ("add", np.sum, x),
        ("mul", np.prod, x),
        ("max", np.max, -1 - abs(x)),
        ("min", np.min, 1 + abs(x)),
    ]:
        codelet = reduction.Reduce(combiner, FLOAT32, FLOAT32, (-1,))
        yield Case(codelet, [rows(data)], formula(data, 1, keepdims=True))

    image = normal(1, 11, 3)
    operand = image, [None, field_axis(THREE_TAPS), split(1, 2)]
    for combiner, formula in [("add", np.sum), ("max", np.max)]:
        pool = reduction.Pool(combiner, FLOAT32, THREE_TAPS)
        yield Case(pool, [operand], formula(windows(image, THREE_TAPS), -1))

    operand = x, [split(0, 3), None]
    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    yield Case(reduction.Softmax(FLOAT32, -1), [operand], softmax)
    normalised = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.1)
    yield Case(reduction.Normalise(FLOAT32, -1, 0.1), [operand], normalised)


def orders():
    x = normal(5, 7)
    operand, positions = (x, [split(0, 3), None]), np.indices(x.shape, INT32)[1]
    operands = [operand, (positions, operand[1])]
    yield Case(sorting.Sort(FLOAT32, 3, descending=True), operands, np.sort(x)[:, :3:-1])
    yield Case(sorting.Cumulate("add", FLOAT32, -1), [operand], x.cumsum(1))


def split_mix(state, count):
    for _ in range(count):
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def raw_bits():
    x = normal(5, 7)
    yield Case(bits.BitCast(FLOAT32, INT32), [rows(x)], x.view(INT32))
    packed = np.arange(35, dtype=np.uint8).reshape(5, 7) * 7
    nibbles = np.stack([(packed << 4).view(np.int8) >> 4, packed.view(np.int8) >> 4], -1)
    yield Case(bits.Unpack("int4"), [rows(packed)], nibbles.astype(FLOAT32))
    fractions = [(z >> 40) / 2**24 for z in split_mix(next(split_mix(7, 1)), 5)]
    operands = [(np.array(7, np.uint64), []), (normal(5), [split(0, 3)])]
    yield Case(bits.Random("uniform"), operands, np.array(fractions, FLOAT32))
    # The variable is the transpose of a tensor, whose elements draw in their own order.
    drawn = np.array([(z >> 40) / 2**24 for z in split_mix(next(split_mix(7, 1)), 35)])
    drawn, seed = drawn.reshape(7, 5).T, (np.array([[7]], np.uint64), [None, None])
    draws = chance.Draws((chance.Reordering((7, 5), perm=(1, 0)),))
    yield Case(chance.Dropout(FLOAT32, draws, 0.5, 2.0), [rows(x), seed], x * 2 * (drawn >= 0.5))
    between = np.full((5, 7), 1 + 2**-12, FLOAT32)
    rounded = np.where(drawn < 0.25, 1 + 2**-10, 1).astype(FLOAT16)
    yield Case(chance.StochasticCast.to(FLOAT16, draws), [rows(between), seed], rounded)


def packed_products():
    x, scales, zeros = normal(3, 3, 4), normal(5, 3, 1), normal(5, 3, 1)
    data = RANDOM.integers(0, 256, (5, 3, 2), np.uint8)
    codes = np.stack([data & 15, data >> 4], -1).reshape(5, 3, 4).astype(FLOAT32)
    placed = [(x, [split(0, 2), split(1, 2), None])]
    placed += [(each, [split(2, 3), split(1, 2), None]) for each in (data, scales, zeros)]
    expected = np.einsum("mbi,nbi->mn", x, (codes - 8) * scales)[None]
    yield Case(PackedProduct(FLOAT32, "uint4", FLOAT32, False, 8), placed[:3], expected)
    expected = np.einsum("mbi,nbi->mn", x, (codes - zeros) * scales)[None]
    yield Case(PackedProduct(FLOAT32, "uint4", FLOAT32, True), placed, expected)


def rms_case():
    x = normal(5, 7)
    expected = x / np.sqrt(np.square(x).mean(1, keepdims=True) + FLOAT32.type(0.5))
    return Case(reduction.RmsNormalise(FLOAT32, -1, 0.5), [(x, [split(0, 3), None])], expected)


def expression_case():
    x, row = normal(5, 7), normal(1, 7).astype(FLOAT16)
    terms = (
        Term("cast", FLOAT16, (0,)),
        Term("add", FLOAT16, (2, 1)),
        Term("greater", FLOAT16, (3,), (None, 0.5)),
        Term("where", FLOAT16, (4, 3), (None, None, -1.0)),
    )
    total = x.astype(FLOAT16) + row
    operands = [rows(x), (row, [None, split(1, 4)])]
    return Case(Expression((FLOAT32, FLOAT16), terms), operands, np.where(total > 0.5, total, -1))


CASES = [
    expression_case(),
    rms_case(),
    *convolutions(),
    custom(),
    *maps(),
    *lookups(),
    *reductions(),
    *orders(),
    *raw_bits(),
    *packed_products(),
]


def tiled(array, axes):
    axes = tuple(axis or Axis.whole(n) for axis, n in zip(axes, array.shape, strict=True))
    return Layout(array.shape, array.dtype, axes, GRID)


def program(case):
    """The codelet between its inputs and an output, with a Reduce for any partials."""
    ops = []

    def add(op_class, operands, *layouts, **properties):
        ops.append(op_class.make(operands, list(map(VariableType, layouts)), **properties))
        return ops[-1].results[0]

    def run(codelet, operands):
        layouts = [layout_of(operand) for operand in operands]
        if isinstance(codelet, conv.ConvPartial1x1Out):
            codelet = codelet.derive(ipuc.Target(), [layout.block for layout in layouts])
        if not operands:
            return add(vertex.RunOp, [], tiled(case.expected, [split(0, 3)]), codelet=codelet)
        return add(vertex.RunOp, operands, *result_layouts(codelet, layouts), codelet=codelet)

    inputs = [
        add(vertex.InputOp, [], tiled(array, axes), tensor=f"x{i}", shape=array.shape)
        for i, (array, axes) in enumerate(case.operands)
    ]
    result = run(case.codelet, inputs)
    if (made := layout_of(result)).combiner:
        pairs = zip(made.axes, made.shape, strict=True)
        axes = tuple(Axis.whole(n)._replace(partial=axis.partial) for axis, n in pairs)
        together = Layout(made.shape, made.dtype, axes, combiner=made.combiner)
        moved = add(vertex.ExchangeOp, [result], together, pieces=[vertex.Piece()])
        partial = tuple(i - len(axes) for i, axis in enumerate(axes) if axis.partial)
        result = run(reduction.Reduce(made.combiner, made.dtype, made.dtype, partial), [moved])
    return ModuleOp([*ops, vertex.OutputOp.make([result], [], tensor="y")])


def test_every_codelet_has_a_case():
    # These two only work as a pair, and lowering/vertex_rules/test_cliffs.py runs them so.
    paired = {"popnn::SummariseRows", "popnn::FinishRows"}
    # See passes/ipu/test_pair_extremes.py and frontend/tile/test_tile_primitives.py.
    of_two_results = {"popops::Extremes", "poprand::SeededRandom", "ipuc::Rotation2d"}
    # These start, continue or join partials, as in lowering/vertex_rules/test_indexing_plans.py.
    staged = ("PickRows", "Fill", "StartTable", "MultiUpdateOp", "MultiUpdateSorted", "LastUpdate")
    elsewhere = paired | of_two_results | {f"popops::{name}" for name in staged}
    assert {case.codelet.NAME for case in CASES} == set(CODELETS) - elsewhere


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.codelet.NAME)
def test_tiled_equals_whole_equals_the_formula(case):
    executable = ipuc.compile(program(case))
    inputs = {f"x{i}": array for i, (array, _) in enumerate(case.operands)}
    whole, on_tiles = (executable.run(inputs, checked=checked) for checked in (False, True))
    assert_same(on_tiles, whole)
    assert_same(whole, {"y": case.expected})
    assert_same(on_tiles, {"y": case.expected})
