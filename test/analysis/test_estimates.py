"""The cycle model, against measurements of real chips and against PopLibs' worked values."""

from dataclasses import fields, replace

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc import tile
from ipuc.analysis.rings import ring
from ipuc.codelets.conv import ConvPartial1x1Out
from ipuc.dialects.ipu import GraphBuilder, Plan, Serialisation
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
    assert cycles == pytest.approx(2 * size**2 * columns * BOW.clock_hz / (tflops * 1e12), rel=0.2)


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
        nodes = [node("MatMul", "x w", "a"), node("MatMul", "a few", "b")]
        nodes += [node("MatMul", "b v", "y")]
        weights = {"w": np.eye(256, dtype=FLOAT), "few": np.ones((256, 16), FLOAT)}
        model = make_model(nodes, {"x": (512, 256)}, weights=weights, v=np.ones((16, 64), FLOAT))
        options = {"precision": "float8", "sample_inputs": {"x": np.ones((512, 256), FLOAT)}}
        options = options if name == "float8_units" else {}
        options["remote_weights"] = "remote" in name
        options["replicas"] = 4 if name.startswith("machine") else 1
        report = ipuc.compile(model, target=target, ipus=2, **options).report()
        return report["time"], report["memory"]["peak_tile_bytes"]

    target = ipuc.Target(tiles=16, tile_bytes=220_000, float8_units=16)
    if name.startswith("machine"):  # so that what the IPUs share is the bound
        target = replace(target, host_bytes_per_second=10**11, remote_bytes_per_second=10**11)
    less = 8 if name.endswith("_units") else getattr(target, name) * 3 // 4
    assert figures(replace(target, **{name: less})) != figures(target)


@pytest.mark.parametrize("mode", ["input_channels", "reducing_dim", "output_channels"])
@pytest.mark.parametrize("checked", [False, True])
def test_a_serialised_matmul_runs_in_pieces(mode, checked):
    weight, x = normal(12, 18), normal(18, 9)
    executable = ipuc.compile(product(weight, 9, serialise=Serialisation(mode, 3)), tiles=8)
    assert executable.ir("ipu").count("ipu.matmul") == 3
    np.testing.assert_allclose(executable.run({"x": x}, checked)["y"], weight @ x, atol=1e-5)


@pytest.mark.parametrize("pattern", ["second", "sec*", "layers.1", "*.1"])
def test_partials_can_be_set_for_a_node_or_a_module(pattern):
    x, w = normal(64, 64, dtype=HALF), normal(64, 64, dtype=HALF)
    nodes = [node("MatMul", "x w", "a", name="first"), node("MatMul", "a x", "y", name="second")]
    for number, each in enumerate(nodes):
        scopes = str(["", f"layers.{number}", each.name])
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    model = make_model(nodes, {"x": x}, w=w)
    lines = check_model(model, {"x": x}, half_partials=[pattern]).ir("ipu").splitlines()
    assert ['partials = "f16"' in line for line in lines if "ipu.matmul" in line] == [False, True]
    with pytest.raises(ipuc.Error, match="has no product in a node or module 'third'"):
        ipuc.compile(model, half_partials=["third"])


@pytest.mark.parametrize(
    ("replicas", "total_bytes", "ipus", "reduces", "steps", "share"),
    [
        (2, 8e6, 1, True, 1, 1 / 2),
        (4, 8e6, 2, True, 3, 1 / 4),
        (4, 1e6, 1, True, 2, 1 / 4),
        (4, 1e6, 1, False, 3, 1 / 8),
        (8, 8e6, 1, True, 7, 1 / 16),
        (16, 8e6, 1, True, 8, 1 / 16),
        (32, 8e8, 1, True, 16, 1 / 32),
    ],
)
def test_a_collective_takes_the_ring_that_poplibs_would(
    replicas, total_bytes, ipus, reduces, steps, share
):
    assert ring(replicas, total_bytes / replicas, ipus, reduces) == (steps, share * total_bytes)


@pytest.mark.parametrize(("outputs", "rate"), [(2, 8), (3, 4)])
def test_only_an_even_split_of_the_outputs_doubles_the_receive_rate(outputs, rate):
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    x = graph.input("x", (1024, 64)).map("relu")
    graph.output("other", x.sum(1))
    plan = Plan("1x1", outputs=outputs)
    graph.output("y", graph.matmul(x, graph.constant(normal(64, 96)), plan=plan))
    largest = ipuc.compile(module, tiles=64).report()["copies"]["largest"][0]
    assert largest["cycles"] == pytest.approx(1024 * 64 * 4 / rate, rel=0.06)


@pytest.mark.parametrize(
    ("tiles", "count", "microseconds", "error"),
    [(1, 1, 0.44, 0.05), (1, 4864, 3.97, 0.05), (1216, 1216, 1.97, 0.2), (1216, 19456, 2.1, 0.2)],
)
def test_sums_take_what_they_do_on_an_mk1(tiles, count, microseconds, error):
    def total(x):
        shards = tile.tile_put_sharded(x, range(tiles))
        if tiles == 1:
            return tile.tile_map(tile.reduce_sum_p, shards, axes=(0,)).array
        return shards.array.sum()

    report = ipuc.jit(total, target="mk1").report(np.zeros((tiles, count // tiles), FLOAT))
    assert report["cycles"]["total"] == pytest.approx(1600 * microseconds, rel=error)


@pytest.mark.parametrize(
    ("tiles", "put", "start"),
    [(1472, "sharded", 0), (1472, "replicated", 809), (16, "replicated", 308)],
)
def test_a_product_placed_by_hand_waits_after_an_exchange(tiles, put, start):
    """Without an exchange it is the lone vertex that a Bow runs in 4N + 332 cycles."""

    def multiply(x, w):
        lhs = tile.tile_put_sharded(x, range(tiles))
        rhs = getattr(tile, f"tile_put_{put}")(w, range(tiles))
        return tile.tile_map(tile.dot_general_p, lhs, rhs, dimension_numbers=(([1], [1]), ([], [])))

    x, w = np.zeros((tiles, 96, 16), HALF), np.zeros((tiles, 16, 16), HALF)
    report = ipuc.jit(multiply, target=BOW).report(x, w if put == "sharded" else w[0])
    assert report["cycles"]["compute"] == pytest.approx(4 * 96 + 332 + start, abs=2)


def test_a_serial_product_takes_two_steps_an_iteration():
    plan = Plan("1x1", batch=2, inputs=4, outputs=2, serial=3, serial_axis="outputs")
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    x, w = normal(8, 64), normal(64, 96)
    graph.output("y", graph.matmul(graph.input("x", x.shape, FLOAT), graph.constant(w), plan=plan))
    executable = ipuc.compile(module, tiles=16)
    np.testing.assert_allclose(executable.run({"x": x}, checked=True)["y"], x @ w, atol=1e-4)
    # One more may gather the result.
    assert executable.report()["cycles"]["sync"] <= (2 * 3 + 1) * BOW.sync_cycles
