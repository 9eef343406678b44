"""Products of shards, against numpy, TessellateIPU's cases and PopLibs' tables."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_almost_equal, assert_array_equal

import ipuc
from ipuc import tile
from ipuc.codelets.conv.strides import transformed_in_stride

HALF, FLOAT, TILES = np.float16, np.float32, (0, 3)
AMP, HMAC = tile.IpuConvVertexType.ConvPartial1x1, tile.IpuConvVertexType.ConvPartialHMAC
AMP_NAMES = {
    (FLOAT, FLOAT): "poplin::ConvPartial1x1Out<float,float,true,true,8,2,false>",
    (HALF, FLOAT): "poplin::ConvPartial1x1Out<half,float,true,true,8,4,false>",
    (HALF, HALF): "poplin::ConvPartial1x1Out<half,half,true,true,16,4,false>",
}


def seeded(lhs, rhs, dtype):
    random = np.random.RandomState(42)
    return [random.randn(len(TILES), *shape).astype(dtype) for shape in (lhs, rhs)]


def dot(lhs, rhs, **attributes):
    last = [len(lhs.shape) - 2], [len(rhs.shape) - 2]
    attributes.setdefault("dimension_numbers", (last, ([], [])))
    return tile.tile_map(tile.dot_general_p, lhs, rhs, **attributes)


def product(backend="ipu", **attributes):
    def function(lhs, rhs):
        return dot(*(tile.tile_put_sharded(x, TILES) for x in (lhs, rhs)), **attributes)

    return ipuc.jit(function, backend=backend)


def exact(lhs, rhs):
    return np.stack([np.inner(a, b) for a, b in zip(lhs.astype(float), rhs, strict=True)])


def check(operands, partials, expected, tolerance=1e-4, **attributes):
    """Holds the cpu backend and both runs to `expected`, and returns the vertex program."""
    attributes["preferred_element_type"] = partials
    function = product(**attributes)
    on_ipu, on_cpu = function(*operands), product("cpu", **attributes)(*operands)
    executable = function.compile(*operands)
    feeds = dict(zip(("arg0", "arg1"), operands, strict=True))
    (checked,) = executable.run(feeds, checked=True).values()
    assert isinstance(on_ipu, tile.TileShardedArray)
    assert on_ipu.tiles == TILES
    assert_array_almost_equal(on_ipu.array, on_cpu, decimal=2)
    for result in (on_ipu.array, on_cpu.array, checked):
        assert (result.shape, result.dtype) == (expected.shape, partials or operands[0].dtype)
        assert_allclose(result, expected, rtol=2**-10 if partials == HALF else 0, atol=tolerance)
    program = executable.ir("vertex")
    assert "vertex.exchange" not in program
    assert program.count("vertex.run") == 1
    return program


def test_static_arguments():
    args = tile.IpuConvPartial1x1StaticArgs(FLOAT, FLOAT, True, False, 16, 2, False)
    assert args.vertex_name == "poplin::ConvPartial1x1Out<float,float,true,false,8,2,false>"
    assert (args.worklist_dtype, args.worklist_num_field_dtype) == (np.uint16, np.int16)
    args = tile.IpuConvPartial1x1StaticArgs(FLOAT, FLOAT, False)
    assert (args.worklist_dtype, args.worklist_num_field_dtype) == (np.uint32, np.int32)
    for (types, name), sizes in zip(AMP_NAMES.items(), [(8, 2), (8, 4), (16, 4)], strict=True):
        args = tile.IpuConvPartial1x1StaticArgs(*types)
        assert (args.vertex_name, args.num_conv_units, args.conv_input_load_elems) == (name, *sizes)
    with pytest.raises(AssertionError, match="float32, not float16"):
        tile.IpuConvPartial1x1StaticArgs(FLOAT, HALF)


def test_attributes():
    static = tile.IpuConvPartial1x1StaticArgs(FLOAT, FLOAT, True, False, 16, 2, False)
    args = tile.IpuConvPartial1x1Args(1, 2, 3, 1, 1, 32, 8, out_flip=True)
    assert [(a.name, a.value) for a in tile.make_conv_partial1x1_attributes(static, args)] == [
        ("numConvGroupsM1", 0),
        ("numOutGroupsM1", 1),
        ("numInGroups", 3),
        ("transformedOutStride", -38),
        ("transformedInStride", 1),
        ("outChansPerGroup", 32),
        ("inChansPerGroup", 8),
    ]


@pytest.mark.parametrize(
    ("stride", "channels", "units", "floats", "flip", "packed"),
    [
        (4, 8, 16, True, True, -46),
        (4, 8, 16, True, False, 18),
        (1, 32, 8, True, True, -38),
        (1, 16, 8, True, False, 10),
        (1, 16, 16, False, False, 4),
        (1, 16, 16, False, True, -28),
    ],
)
def test_output_strides(stride, channels, units, floats, flip, packed):
    assert tile.ipuGetTransformedOutStride(stride, channels, units, floats, flip) == packed
    assert tile.ipuReverseTransformedOutStride(packed, floats, units, channels) == (flip, stride)


@pytest.mark.parametrize(
    ("stride", "height", "row_stride", "channels", "load", "packed", "packed_row"),
    [
        (1, 0, 0, 8, 2, 1, None),
        (1, 0, 0, 16, 4, 1, None),
        (2, 1, 0, 16, 4, 5, None),
        (1, 2, 10, 8, 4, -19, 19),
        (2, 4, 7, 4, 4, -19, 7),
        (1, 2, 5, 4, 2, -9, 9),
    ],
)
def test_input_strides(stride, height, row_stride, channels, load, packed, packed_row):
    assert transformed_in_stride(stride, channels, load, height, row_stride) == packed
    if row_stride:
        assert transformed_in_stride(row_stride, channels, load) == packed_row


@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "dtype", "partials"),
    [
        (1, 8, 8, FLOAT, FLOAT),
        (7, 16, 8, FLOAT, FLOAT),
        (17, 128, 8, FLOAT, FLOAT),
        (15, 32, 16, HALF, FLOAT),
        (11, 16, 16, HALF, HALF),
        (11, 64, 16, HALF, HALF),
    ],
)
def test_the_matrix_engine(rows, outputs, inputs, dtype, partials):
    operands = seeded((rows, inputs), (outputs, inputs), dtype)
    attributes = {"precision": tile.Precision.DEFAULT, "ipu_vertex_type": AMP}
    assert AMP_NAMES[dtype, partials] in check(operands, partials, exact(*operands), **attributes)


def test_the_program_holds_the_worklists():
    operands = seeded((7, 8), (16, 8), FLOAT)
    program = check(operands, None, exact(*operands), dimension_numbers=(((1,), (1,)), ((), ())))
    entries = [0, -1, 0, 16, -2, 8, 24, -2, 12, 32, -2, 16, 40, -2, 20, 48, -2, 24]
    assert f"worklists = {entries}" in program
    assert "transformedOutStride = 10," in program


@pytest.mark.parametrize("lhs", [(1, 8), (8,)])
def test_a_vector_by_a_matrix(lhs):
    operands = seeded(lhs, (8, 8), FLOAT)
    assert AMP_NAMES[FLOAT, FLOAT] in check(operands, None, exact(*operands), precision=None)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [*(((n,), (n,)) for n in (1, 2, 4, 16, 64, 128)), ((5, 7), (7,)), ((5, 7), (3, 7))],
)
def test_horizontal_mac(lhs, rhs):
    operands = seeded(lhs, rhs, FLOAT)
    program = check(operands, FLOAT, exact(*operands), ipu_vertex_type=HMAC)
    assert "poplin::ConvPartialHorizontalMac<float,float,true>" in program


@pytest.mark.parametrize("named", [{}, {"ipu_vertex_type": AMP}])
@pytest.mark.parametrize(
    ("outputs", "inputs", "dtype", "error", "message"),
    [
        (16, 7, FLOAT, AssertionError, "contraction size .* multiple of 8, not 7"),
        (15, 8, FLOAT, AssertionError, "output channels .* multiple of 8, not 15"),
        (16, 16, FLOAT, ValueError, "exactly 8, not 16; pass in_groups=True"),
        (16, 32, HALF, ValueError, "exactly 16, not 32; pass in_groups=True"),
        (24, 16, HALF, AssertionError, "multiple of 16, not 24"),
    ],
)
def test_bad_sizes_are_rejected(outputs, inputs, dtype, error, message, named):
    operands = seeded((7, inputs), (outputs, inputs), dtype)
    with pytest.raises(error, match=message) as caught:
        product(**named)(*operands)
    assert isinstance(caught.value, ipuc.Error)
    assert_allclose(product("cpu", **named)(*operands).array, exact(*operands), atol=0.02)


@pytest.mark.parametrize("backend", ["ipu", "cpu"])
@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"dimension_numbers": (([0], [0]), ([], []))}, "last axis"),
        ({"dimension_numbers": (([1], [1]), ([0], [0]))}, "batch"),
        ({"dimension_numbers": 1}, "dimension_numbers"),
        ({"preferred_element_type": HALF}, "float32, not float16"),
        ({"ipu_vertex_type": 7}, "ipu_vertex_type"),
        ({"precision": "exact"}, "precision"),
    ],
)
def test_bad_attributes_are_rejected(backend, attributes, message):
    with pytest.raises(ipuc.Error, match=message):
        product(backend, **attributes)(*seeded((8, 8), (8, 8), FLOAT))


@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "dtype"),
    [(11, 64, 32, HALF), (256, 256, 256, HALF), (128, 128, 128, FLOAT)],
)
def test_several_input_groups(rows, outputs, inputs, dtype):
    operands = seeded((rows, inputs), (outputs, inputs), dtype)
    program = check(operands, FLOAT, exact(*operands), in_groups=True)
    assert f"numInGroups = {inputs * np.dtype(dtype).itemsize // 32}," in program


@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(11, 64, 32), (256, 256, 256)])
def test_half_partials_round_after_each_input_group(rows, outputs, inputs):
    lhs, rhs = seeded((rows, inputs), (outputs, inputs), HALF)
    assert_array_equal(*(product(b, in_groups=True)(lhs, rhs).array for b in ("ipu", "cpu")))
    # Eighths sum exactly in float32, so that only the rounding to half is left to show.
    lhs, rhs = np.round(lhs * 8) / 8, np.round(rhs * 64) / 64
    total = np.zeros((2, rows, outputs), HALF)
    for start in range(0, inputs, 16):
        total = (total + exact(*(x[..., start : start + 16] for x in (lhs, rhs)))).astype(HALF)
    assert (total != exact(lhs, rhs).astype(HALF)).any()
    check((lhs, rhs), HALF, total, in_groups=True)
    assert_array_equal(product(in_groups=True)(lhs, rhs).array, total)


def test_a_product_that_exceeds_a_tile():
    with pytest.raises(ipuc.OutOfMemoryError):
        product(in_groups=True)(*seeded((256, 256), (256, 256), FLOAT))


@pytest.mark.parametrize(("rows", "measured"), [(32, 461.3), (256, 1352), (2048, 8525.3)])
def test_cycle_counts_are_within_3_percent_of_a_bow(rows, measured):
    @ipuc.jit
    def timed(lhs, rhs):
        *shards, start = tile.ipu_cycle_count(
            *(tile.tile_put_sharded(x, TILES) for x in (lhs, rhs))
        )
        result, end = tile.ipu_cycle_count(dot(*shards))
        return result, start, end

    _, start, end = timed(*seeded((rows, 16), (16, 16), HALF))
    assert_allclose(end.array[:, 0] - start.array[:, 0] - 45, measured, rtol=0.03)


def test_a_chip_with_8_units():
    operands = seeded((11, 16), (16, 16), HALF)
    function = ipuc.jit(product().__wrapped__, target="mk1")
    assert re.search(r"<half,half,true,true,8,4,", function.compile(*operands).ir("vertex"))
    assert_array_almost_equal(function(*operands).array, exact(*operands), decimal=2)


def adding(backend="ipu", checked=False, **attributes):
    def function(lhs, rhs, partials):
        last = [lhs.ndim - 2], [rhs.ndim - 2]
        shards = (tile.tile_put_sharded(x, TILES) for x in (lhs, rhs, partials))
        return tile.tile_map(
            tile.dot_general_p, *shards, dimension_numbers=(last, ([], [])), **attributes
        )

    return ipuc.jit(function, backend=backend, checked=checked)


@pytest.mark.parametrize("vertex", [AMP, HMAC])
@pytest.mark.parametrize("lhs", [(5, 32), (32,)])
@pytest.mark.parametrize(("dtype", "partials"), AMP_NAMES)
def test_a_product_adds_to_its_partials_in_place(dtype, partials, lhs, vertex):
    operands = [np.round(2 * x) for x in seeded(lhs, (16, 32), dtype)]
    sums = exact(*operands)
    start = np.arange(sums.size).reshape(sums.shape).astype(partials)
    attributes, expected = {"ipu_vertex_type": vertex, "in_groups": True}, sums + start
    for way in ({}, {"checked": True}, {"backend": "cpu"}):
        found = adding(**way, **attributes)(*operands, start).array
        assert_array_equal(found, expected.astype(partials), strict=True)
    program = adding(**attributes).ir(*operands, start)
    assert program.count("vertex.run") == 1 and "inplace = 2" in program


@pytest.mark.parametrize("way", [{}, {"checked": True}, {"backend": "cpu"}])
def test_half_partials_round_after_each_group_from_their_start(way):
    lhs, rhs = np.full((2, 1, 32), 1 / 16, HALF), np.ones((2, 16, 32), HALF)
    found = adding(**way, in_groups=True)(lhs, rhs, np.full((2, 1, 16), 2048, HALF))
    assert_array_equal(found.array, 2048)  # 2048 + 1 rounds to even, twice


@pytest.mark.parametrize("backend", ["ipu", "cpu"])
@pytest.mark.parametrize(("shape", "dtype"), [((16, 5), FLOAT), ((5, 16), HALF)])
def test_partials_must_have_the_type_of_the_product(backend, shape, dtype):
    function = adding(backend, preferred_element_type=FLOAT)
    with pytest.raises(ipuc.Error, match="the partials must be 5x16xf32 shards"):
        function(*seeded((5, 16), (16, 16), HALF), np.zeros((2, *shape), dtype))
