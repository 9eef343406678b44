"""The cycle model, against measurements of real chips and against PopLibs' worked values."""

from dataclasses import fields, replace

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.codelets.conv import ConvPartial1x1Out
from ipuc.dialects.ipu import GraphBuilder, IpuCopyOp, Serialisation
from ipuc.target import TARGETS

from support import check_model, make_model, node, normal

HALF, FLOAT, BOW = np.dtype("f2"), np.dtype("f4"), TARGETS["bow"]


def amp_cycles(dtype, partials, rows, outputs):
    load, units = 8 // dtype.itemsize, 16 if partials == HALF else 8
    vertex = ConvPartial1x1Out(dtype, partials, units=units, load=load, outChansPerGroup=outputs)
    return vertex.cycles(BOW, [(rows, 1, 4 * load), (1, 4 * load, outputs)], [])


def product(weight, columns, **properties):
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    x = graph.input("x", (weight.shape[1], columns), weight.dtype)
    graph.output("y", graph.matmul(graph.constant(weight), x, **properties))
    return module


@pytest.mark.parametrize(
    ("dtype", "partials", "rows", "outputs", "cycles"),
    [
        (FLOAT, FLOAT, 7, 16, 810),
        (FLOAT, FLOAT, 17, 128, 6220),
        (HALF, FLOAT, 15, 32, 1042),
        (HALF, HALF, 11, 64, 1106),
    ],
)
def test_the_1x1_vertex_follows_poplibs(dtype, partials, rows, outputs, cycles):
    assert amp_cycles(dtype, partials, rows, outputs) == cycles


def test_the_1x1_vertex_is_within_3_percent_of_a_bow():
    for rows in range(32, 2049, 16):
        measured = 4 * rows + {0: 332, 2: 333.3, 4: 328}[rows % 6]
        estimate = BOW.launch_cycles + amp_cycles(HALF, HALF, rows, 16)
        assert estimate == pytest.approx(measured, rel=0.03)


@pytest.mark.parametrize(
    ("dtype", "size", "columns", "tflops"),
    [
        (HALF, 1024, 64, 46),
        (HALF, 1024, 16384, 223),
        (FLOAT, 2048, 4, 5.7),
        (FLOAT, 2048, 8192, 60),
    ],
)
def test_a_whole_chip_matmul_is_near_a_bow(dtype, size, columns, tflops):
    module = product(np.eye(size, dtype=dtype), columns)
    cycles = ipuc.compile(module, target=BOW, partials="float16").report()["cycles"]["total"]
    assert cycles == pytest.approx(2 * size**2 * columns * BOW.clock_hz / (tflops * 1e12), rel=0.4)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize(("dtype", "partials"), [(FLOAT, FLOAT), (HALF, FLOAT), (HALF, HALF)])
def test_no_estimate_beats_the_peak(target, dtype, partials):
    units = 8 if dtype != partials else target.conv_units
    peak = target.tiles * units * (4 if dtype == HALF else 1)
    module = product(np.eye(2048, dtype=dtype), 4096, partials=partials)
    report = ipuc.compile(module, target=target).report()
    assert 0.3 * peak < report["work"]["macs"] / report["cycles"]["total"] < peak


@pytest.mark.parametrize("name", [field.name for field in fields(ipuc.Target)[1:]])
def test_each_field_of_a_target_moves_the_estimate(name):
    def figures(target):
        module = product(np.eye(256, dtype=FLOAT), 512)
        output = module.body.block.last_op
        graph = GraphBuilder.before(output)
        copy = graph.op(IpuCopyOp, graph.tensor(output.value), source=0, destination=1)
        output.operands[0] = copy.value
        report = ipuc.compile(module, target=target, ipus=2).report()
        return report["cycles"]["total"] / target.clock_hz, report["memory"]["peak_tile_bytes"]

    target = ipuc.Target(tiles=16, tile_bytes=180_000)
    less = 8 if name == "conv_units" else getattr(target, name) * 3 // 4
    assert figures(replace(target, **{name: less})) != figures(target)


@pytest.mark.parametrize("mode", ["input_channels", "reducing_dim", "output_channels"])
@pytest.mark.parametrize("checked", [False, True])
def test_a_serialised_matmul_runs_in_pieces(mode, checked):
    weight, x = normal(12, 18), normal(18, 9)
    executable = ipuc.compile(product(weight, 9, serialise=Serialisation(mode, 3)), tiles=8)
    assert executable.ir("ipu").count("ipu.matmul") == 3
    np.testing.assert_allclose(executable.run({"x": x}, checked)["y"], weight @ x, atol=1e-5)


def test_partials_can_be_set_for_one_node():
    x, w = normal(64, 64, dtype=HALF), normal(64, 64, dtype=HALF)
    nodes = [node("MatMul", "x w", "a", name="first"), node("MatMul", "a x", "y", name="second")]
    model = make_model(nodes, {"x": x}, w=w)
    lines = check_model(model, {"x": x}, half_partials=["second"]).ir("ipu").splitlines()
    assert ['partials = "f16"' in line for line in lines if "ipu.matmul" in line] == [False, True]
    with pytest.raises(ipuc.Error, match="no matrix product or convolution is named 'third'"):
        ipuc.compile(model, half_partials=["third"])
