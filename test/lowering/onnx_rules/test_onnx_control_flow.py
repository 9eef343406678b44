"""If, Loop and Scan on the tiles, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ipuc

from support import check_model, make_model, node, normal

SCALARS = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "again": TensorProto.BOOL}


def graph(nodes, inputs, outputs):
    def infos(names):
        return [
            helper.make_tensor_value_info(name, SCALARS[name], ())
            if name in SCALARS
            else helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in names.split()
        ]

    return helper.make_graph(nodes, "body", infos(inputs), infos(outputs))


def counting_body(outputs, *more):
    """Adds the iteration and the captured x to v, and asks to go on while the iteration is < 2."""
    nodes = [
        node("Cast", "i", "f", to=TensorProto.FLOAT),
        node("Sum", "v f x", "w"),
        node("Constant", "", "two", value=np.array(2)),
        *more,
    ]
    return graph(nodes, "i go v", outputs)


GOES_ON, STOPS = node("Identity", "go", "again"), node("Less", "i two", "again")


@pytest.mark.parametrize(
    ("limit", "condition", "verdict"),
    [
        *((limit, None, GOES_ON) for limit in (-1, 0, 4)),
        *((limit, True, STOPS) for limit in (None, 0, 2, 9, 2**63 - 1)),
        *((limit, None, STOPS) for limit in (0, 2, 3, 4, 9, 2**63 - 1)),
        (4, False, GOES_ON),
        (4, True, GOES_ON),
        (None, None, STOPS),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_loop(limit, condition, verdict, constant):
    control = {k: np.array(v) for k, v in {"n": limit, "c": condition}.items() if v is not None}
    inputs = {"x": normal(2, 3)} | ({} if constant else control)
    names = [name if name in control else "" for name in "nc"]
    loop = node("Loop", [*names, "x"], "y", body=counting_body("again w", verdict))
    check_model(make_model([loop], inputs, weights=control if constant else {}), inputs)


def test_loop_with_a_scan_output_and_a_branch_inside():
    branches = {
        "then_branch": graph([node("Neg", "w", "a")], "", "a"),
        "else_branch": graph([node("Mul", "w x", "b")], "", "b"),
    }
    choice = [node("Less", "i two", "early"), node("If", "early", "row", **branches)]
    loop = node(
        "Loop", ["n", "", "x"], "y rows", body=counting_body("again w row", GOES_ON, *choice)
    )
    inputs = {"x": normal(2, 3)}
    check_model(make_model([loop], inputs, n=np.array(4)), inputs)


@pytest.mark.parametrize(("axis", "backwards"), [(0, 0), (1, 1), (-1, 0)])
def test_scan(axis, backwards):
    body = graph([node("Add", "v a", "w"), node("Mul", "w b", "row")], "v a b", "w row")
    settings = {
        "scan_input_axes": [axis, 0],
        "scan_input_directions": [backwards, 1],
        "scan_output_axes": [axis],
        "scan_output_directions": [backwards],
    }
    x = np.moveaxis(normal(4, 2, 3), 0, axis).copy()
    inputs = {"s": normal(2, 3), "x": x, "z": normal(4, 3)}
    scan = node("Scan", "s x z", "y rows", body=body, num_scan_inputs=2, **settings)
    check_model(make_model([scan], inputs), inputs)


@pytest.mark.parametrize("control", [["", "c"], ["n", ""]])
def test_a_scan_output_of_open_length_sends_the_loop_to_the_host(control):
    body = counting_body("again w row", STOPS, node("Neg", "w", "row"))
    inputs = {"x": normal(3), "c": np.array(True)}
    model = make_model([node("Loop", [*control, "x"], "y rows", body=body)], inputs, n=np.array(9))
    with pytest.warns(ipuc.CompileWarning, match="Loop.*known only at run time"):
        check_model(model, inputs, host_fallback=True)


def test_a_loop_stays_on_the_tiles_around_an_op_for_the_host():
    more = [GOES_ON, node("Cast", "w", "d", to=11), node("Cast", "d", "u", to=1)]
    inputs = {"x": normal(2, 2), "n": np.array(3)}
    model = make_model(
        [node("Loop", ["n", "", "x"], "y", body=counting_body("again u", *more))], inputs
    )
    with pytest.warns(ipuc.CompileWarning, match="Cast"):
        executable = check_model(model, inputs, 1e-4, host_fallback=True)
    assert [op["op"] for op in executable.report()["host_ops"]] == ["Cast", "Cast"]


@pytest.mark.parametrize(
    "verdict",
    [
        [GOES_ON],
        [node("Identity", "yes", "again")],
        [node("And", "go yes", "both"), node("Cast", "both", "again", to=TensorProto.BOOL)],
        [STOPS],  # which says so only when the last trip is over
    ],
)
def test_a_loop_that_always_continues_has_a_fixed_length_and_a_gradient(verdict):
    body = counting_body("again w row", *verdict, node("Neg", "w", "row"))
    nodes = [node("Loop", ["n", "", "x"], "y rows", body=body), node("ReduceSum", "rows", "loss")]
    x = normal(3)
    model = make_model(nodes, {"x": x}, n=np.array(3), yes=np.array(True))
    executable = ipuc.compile(model, loss="loss", gradients=["x"], host_fallback=False, tiles=4)
    # The rows are -2x, -3x and -4x, each less a constant.
    np.testing.assert_array_equal(executable.run({"x": x})["Gradient___x"], [-9, -9, -9])
