"""Each vertex, transform and serial split is reached, and computes the right values."""

import re
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import ipuc
from ipuc.dialects import ipu
from ipuc.driver.compiler import lower
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module
from ipuc.lowering.conv_planner import candidates, plan_cost, schemes, with_splits
from ipuc.lowering.ipu_plan_convs import problem_of

from support import check_model, check_op, make_model, node, normal, reference

HALF = np.dtype(np.float16)
VERTICES = {
    "1x1": "poplin::ConvPartial1x1Out<",
    "nx1": "poplin::ConvPartialnx1<",
    "hmac": "poplin::ConvPartialHorizontalMac<",
    "slic": "poplin::ConvPartial1xNSLIC<",
    "vmac": "poplin::ConvPartialVerticalMac<",
    "outer_product": "poplin::OuterProduct<",
}


def layer(op, x, weights, dtype=HALF, **attributes):
    inputs, weights = {"x": normal(*x, dtype=dtype)}, normal(*weights, dtype=dtype)
    return make_model([node(op, "x w", "y", **attributes)], inputs, w=weights), inputs


def unplanned(model, partials):
    """The module at the ipu level, and its one product."""
    options = Options.of({"tiles": 8})
    module = lower(load_module(model, options), options, "ipu")["ipu"]
    (product,) = (op for op in module.walk() if isinstance(op, ipu.ProductOp))
    if partials:
        product.set(partials=partials)
    return module, product


@pytest.mark.parametrize("partials", [None, HALF])
@pytest.mark.parametrize(
    ("x", "weights", "group", "reached"),
    [
        ((3, 5, 6, 7), (7, 5, 2, 3), 1, {"1x1", "nx1", "hmac", "slic", "expand"}),
        ((3, 19, 3, 5), (9, 19, 1, 1), 1, {"1x1", "flatten", "swap"}),
        ((3, 9, 11), (9, 1, 3), 9, {"vmac", "slic"}),
        ((3, 1, 11), (5, 1, 1), 1, {"outer_product"}),
    ],
)
def test_every_scheme_with_every_serial_split(x, weights, group, reached, partials):
    inputs = {"x": normal(*x, dtype=HALF), "w": normal(*weights, dtype=HALF)}
    model = make_model([node("Conv", "x w", "y", group=group)], inputs)
    expected, seen = reference(model, inputs), set()
    module, product = unplanned(model, partials)
    problem, random = problem_of(product), np.random.default_rng(0)
    for scheme in schemes(problem):
        _, rows, *_, depth, columns = problem.product.transformed(scheme).extents
        loops = {"rows": rows, "inputs": depth, "outputs": columns}
        serial = [replace(scheme, serial=2, serial_axis=a) for a, n in loops.items() if n > 1]
        for plan in [scheme, *serial]:
            splits, costs = candidates(problem, plan)
            number = random.integers(splits.shape[1])
            product.set(plan=(chosen := with_splits(plan, splits[:, number])))
            assert plan_cost(problem, chosen).cycles == np.ceil(costs.cycles[number])
            ir = check_model(module, inputs, expected=expected).ir()
            assert VERTICES[plan.vertex] in ir
            assert ("vertex.loop" in ir) == (plan.serial > 1)
            assert ("Expand" in ir) == plan.expand
        seen |= {scheme.vertex, *(t for t in ("swap", "expand", "flatten") if getattr(scheme, t))}
    assert reached <= seen


@pytest.mark.parametrize(
    ("vertex", "x", "weights", "group", "dtype"),
    [
        ("1x1", (1, 64, 16, 16), (64, 64, 1, 1), 1, HALF),
        ("nx1", (1, 32, 18, 18), (32, 32, 3, 3), 1, HALF),
        ("hmac", (1, 512, 1), (1, 512, 1), 1, np.float32),
        ("slic", (1, 32, 16, 64), (32, 4, 4, 4), 8, HALF),
        ("vmac", (1, 64, 9, 9), (64, 1, 9, 9), 64, HALF),
        ("outer_product", (1, 1, 64), (64, 1, 1), 1, np.float32),
    ],
)
def test_the_planner_picks_each_vertex(vertex, x, weights, group, dtype):
    model, inputs = layer("Conv", x, weights, dtype, group=group)
    ir = check_model(model, inputs, tiles=4).ir()
    assert re.findall(r"poplin::(?:ConvPartial|Outer)\w+<", ir) == [VERTICES[vertex]]


def test_the_driver_tightens_the_share_until_a_loop_fits():
    model, inputs = layer("MatMul", (256, 256), (256, 256), np.float32)
    target = ipuc.Target(tiles=16, tile_bytes=90_000, reserved_bytes=0)
    options = Options.of({"target": target, "memory_share": 1.0})
    assert "vertex.loop" not in ipuc.compile(model, tiles=16).ir()
    assert "vertex.loop" in check_model(model, inputs, target=target, memory_share=1.0).ir()
    ran = []
    lower(load_module(model, options), options, "vertex", lambda p, _: nullcontext(ran.append(p)))
    shares = [p.memory_share for p in ran if p.name == "ipu-plan-convs"]
    assert shares[-1] < shares[0] == 1.0


def test_a_large_gather_runs_serially():
    indices = np.random.default_rng(0).integers(-4000, 4000, 2000)
    target = ipuc.Target(tiles=16, tile_bytes=24_000, reserved_bytes=0)
    gather = check_op("Gather", normal(4000, 4), indices, options={"target": target})
    assert "vertex.loop" in gather.ir()


def test_half_partials_round_after_each_input_group():
    # Whole numbers make each group's sum exact, so only the rounding between groups shows.
    random = np.random.default_rng(0)
    x, w = (random.integers(-30, 30, shape).astype(HALF) for shape in [(9, 80), (80, 16)])
    total = np.zeros((9, 16), HALF)
    for start in range(0, 80, 16):
        group = slice(start, start + 16)
        total = (total + x[:, group].astype(np.float32) @ w[group].astype(np.float32)).astype(HALF)
    assert (total != (x.astype(np.float32) @ w.astype(np.float32)).astype(HALF)).any()
    module, product = unplanned(make_model([node("MatMul", "x w", "y")], {"x": x}, w=w), HALF)
    product.set(plan=ipu.Plan("1x1"))
    check_model(module, {"x": x}, tolerance=0, expected={"y": total})


def test_each_wrong_attribute_of_the_1x1_vertex_is_caught(tmp_path):
    module, product = unplanned(layer("MatMul", (7, 8), (8, 16), np.float32)[0], None)
    product.set(plan=ipu.Plan("1x1"))
    ir, path = ipuc.compile(module).ir(), tmp_path / "edited.mlir"
    (line,) = (line for line in ir.splitlines() if VERTICES["1x1"] in line)
    found = re.finditer(r"(?:(?<== )|(?<=\[)|(?<=, ))-?\d+", line[: line.rindex("}")])
    addresses = re.search(r"addresses = \[.*?\]", line)
    numbers = [number for number in found if number.start() not in range(*addresses.span())]
    assert len(numbers) >= 7 + 18
    for number in numbers:
        wrong = f"{line[: number.start()]}{int(number[0]) + 1}{line[number.end() :]}"
        path.write_text(ir.replace(line, wrong))
        with pytest.raises(ipuc.Error, match=r"(?i)1x1|worklist"):
            ipuc.compile(path)


def test_batch_normalization_folds_into_the_convolution():
    inputs = {"x": normal(1, 3, 6, 6)}
    nodes = [node("Conv", "x w", "c"), node("BatchNormalization", "c s b m v", "y")]
    statistics = {name: normal(4) for name in "sbm"} | {"v": normal(4) ** 2 + 1}
    model = make_model(nodes, inputs, w=normal(4, 3, 3, 3), **statistics)
    ir = check_model(model, inputs, tiles=4).ir("ipu")
    assert not re.search(r"ipu\.(mul|div|sub|sqrt|rsqrt)", ir)
