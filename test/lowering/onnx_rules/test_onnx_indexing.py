"""Gathers, scatters, running totals, Einsum and Det, at sizes that span tiles unevenly."""

import numpy as np
import pytest

import ipuc

from support import RANDOM, check_model, check_op, make_model, node, normal


def check_formula(op, operands, expected, **attributes):
    inputs = {f"x{number}": x for number, x in enumerate(operands)}
    model = make_model([node(op, list(inputs), "y", **attributes)], inputs, opset=29)
    check_model(model, inputs, expected={"y": np.asarray(expected, np.float32)})


def tuples(shape, *extents):
    return np.stack([RANDOM.integers(-n, n, shape) for n in extents], -1)


def test_gathers():
    check_op("GatherND", normal(3, 17, 13, 11), tuples((3, 29), 17, 13), batch_dims=1)
    check_op("GatherElements", normal(31, 17, 5), RANDOM.integers(-17, 17, (29, 23, 5)), axis=1)
    check_op("ReverseSequence", normal(19, 4, 33), np.array([1, 19, 7, 12]))


def test_each_component_is_held_to_its_own_axis():
    inputs = {"x": normal(4, 5), "at": np.array([[0, 5]])}
    executable = ipuc.compile(make_model([node("GatherND", "x at", "y", "pick")], inputs))
    with pytest.raises(ipuc.Error, match=r"pick.*index 5"):
        executable.run(inputs)


@pytest.mark.parametrize("reduction", ["add", "max"])
def test_scatter_nd(reduction):
    operands = normal(7, 9, 37), tuples((53,), 7, 9), normal(53, 37)
    check_op("ScatterND", *operands, reduction=reduction)


def test_masks():
    check_op("Trilu", normal(3, 37, 41), np.array(-5), upper=0)
    check_op("EyeLike", normal(37, 41), k=3)
    check_op("Hardmax", normal(7, 41, 13).round(), axis=1)
    classes = RANDOM.integers(-40, 40, (13, 7))
    check_op("OneHot", classes, np.array(31), normal(2), constants=[1], axis=1)


@pytest.mark.parametrize("constants", [[], [1]])
def test_cumulative_sum(constants):
    check_op("CumSum", normal(5, 67, 9), np.array(-2), constants=constants, exclusive=1, reverse=1)


def test_top_k():
    check_op("TopK", normal(301, 7).round(1), np.array([9]), constants=[1], results=2, axis=0)


def test_log_cumulative_sum_exp_keeps_small_prefixes():
    x = np.sort(normal(3, 77) * 200)
    x[0, :3], x[1, 70:72] = -np.inf, np.inf
    check_formula("LogCumSumExp", [x], np.logaddexp.accumulate(x, 1), axis=1)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk", [(3, 1, 17, 19), (1, 5, 19, 7)]),
        ("iji,jk,kl->li", [(11, 13, 11), (13, 7), (7, 29)]),
        ("ab,c->ca", [(23, 5), (31,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    check_formula("Einsum", operands, np.einsum(equation, *operands), equation=equation)


def test_determinant():
    x = normal(23, 9, 9)
    x[0, :, 2] = 0
    check_formula("Det", [x], np.linalg.det(x.astype(np.float64)))


@pytest.mark.parametrize("tokens", [2, 37])
def test_grouped_matmul(tokens):
    x, weights, groups = normal(tokens, 19), normal(5, 19, 23), RANDOM.integers(0, 5, (tokens, 2))
    expected = np.einsum("mk,mskn->msn", x, weights[groups])
    check_formula("GroupedMatMul", [x, weights, groups], expected)


def test_integer_mean_rounds_down_and_does_not_overflow():
    large = 2**63 - 1
    inputs = {
        "x": np.array([large, -3, 5]),
        "at": np.array([0, 1, 0]),
        "new": np.array([large, 0, large - 1]),
    }
    nodes = [node("ScatterElements", "x at new", "y", reduction="mean")]
    check_model(
        make_model(nodes, inputs, opset=29), inputs, expected={"y": np.array([large - 1, -2, 5])}
    )
