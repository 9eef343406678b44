"""Kinds of fault that other compilers have had, each in several forms."""

import numpy as np
import onnx
import pytest

import ipuc

from support import RANDOM, assert_same, check_model, check_op, make_model, node, normal, reference

cases = pytest.mark.parametrize


def ints(*values):
    return np.array(values, np.int64)


def check(nodes, inputs, outputs=None, **weights):
    before = {name: x.copy() for name, x in inputs.items()}
    executable = check_model(make_model(nodes, inputs, outputs, **weights), inputs)
    np.testing.assert_equal(inputs, before)
    return executable


@cases("shape", [(5,), (5, 6), (6, 5, 8)])
@cases(
    ("op", "extra"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_ceil_mode_keeps_only_windows_that_hold_input(op, extra, shape):
    twos = [2] * len(shape)
    window = {"kernel_shape": twos, "strides": twos, "pads": [0, 1, 1][: len(shape)] * 2}
    check_op(op, normal(2, 3, *shape) - 5, opset=22, ceil_mode=1, **window, **extra)


@cases(
    ("rank", "attributes"),
    [
        (1, {"output_padding": [2], "pads": [2, 0]}),
        (2, {"output_padding": [1, 2], "dilations": [2, 1], "group": 2}),
        (2, {"output_padding": [1, 0], "output_shape": [15, 14]}),
        (3, {"output_padding": [0, 1, 2], "pads": [0, 1, 2, 2, 0, 1]}),
    ],
)
def test_output_padding_is_kept(rank, attributes):
    x, w = normal(2, 4, *[5] * rank), normal(4, 3, *[3] * rank)
    check_op("ConvTranspose", x, w, strides=[3] * rank, **attributes)


@cases(
    ("start", "end", "step"),
    [
        (-1, -(2**63), -3),
        (99, -99, -1),
        (20, 3, -7),
        (3, 20, -1),
        (-99, -999, -2),
        (5, 0, -(2**40)),
    ],
)
def test_a_backward_slice_starts_at_its_start(start, end, step):
    bounds = ints(start, -2), ints(end, 0), ints(-1, 0), ints(step, -2)
    check_op("Slice", normal(9, 4, 37), *bounds, constants=(1, 2, 3, 4))


@cases("order", ["reversed", "shuffled"])
def test_a_running_sum_follows_a_view_that_reorders_its_rows(order):
    views = {
        "reversed": [node("Slice", "a last lowest one last", "v")],
        "shuffled": [
            node("Reshape", "a split", "s"),
            node("Transpose", "s", "t", perm=[0, 2, 1]),
            node("Reshape", "t joined", "v"),
        ],
    }
    nodes = [node("Softmax", "x", "a"), *views[order], node("CumSum", "v axis", "y")]
    bounds = {"last": ints(-1), "lowest": ints(-99), "one": ints(1), "axis": np.int64(1)}
    check(nodes, {"x": normal(3000, 6)}, split=ints(-1, 2, 3), joined=ints(-1, 6), **bounds)


@cases("dtype", [np.int8, np.int32, np.int64])
@cases(("op", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_integer_division_is_exact_for_each_sign(op, attributes, dtype):
    # onnxruntime takes fmod through float64.
    top = min(np.iinfo(dtype).max, 2**53 if attributes else 2**63)
    x = RANDOM.integers(-top, top, (50, 1), dtype)
    check_op(op, x, np.array([-7, -2, -1, 1, 2, 4, top], dtype), constants=(1,), **attributes)


def test_an_integer_mean_and_a_cast_round_toward_zero():
    check_op("ReduceMean", RANDOM.integers(-9, 5, (40, 3), np.int32), ints(1), constants=(1,))
    check_op("Cast", normal(40) * 5, to=onnx.TensorProto.INT32)


@cases(
    "last",
    [
        node("Concat", "e x e", "y", axis=1),
        node("Concat", "e e", "y", axis=0),
        node("ReduceSum", "e one", "y"),
        node("ReduceProd", "e one", "y"),
        node("MatMul", "e w", "y"),
        node("Softmax", "e", "y"),
        node("Gather", "x none", "y", axis=1),
        node("Pad", "e pads", "y"),
        node("Tile", "e twice", "y"),
    ],
    ids=lambda last: last.op_type,
)
def test_an_operand_may_be_empty(last):
    nodes = [node("Slice", "x one one one", "s"), node("Exp", "s", "e"), last]
    weights = {"one": ints(1), "none": ints(), "pads": ints(0, 1, 0, 2), "twice": ints(2, 2)}
    check(nodes, {"x": normal(5, 7)}, w=normal(0, 3), **weights)


@cases("op", ["Softmax", "LogSoftmax", "Hardmax"])
@cases(("opset", "axis"), [(7, None), (11, 0), (12, -2), (13, None), (13, 1)])
def test_softmax_has_the_axes_of_its_opset(op, opset, axis):
    check_op(op, normal(3, 4, 5, 6), opset=opset, axis=axis)


@cases("op", ["Identity", "Neg", "Dropout", "Transpose", "Sum"])
def test_an_output_may_be_an_input_a_weight_or_another_output(op):
    nodes = [node(op, "x", "a"), node(op, "x", "b"), node("Add", "a w", "y")]
    inputs = {"x": normal(40, 40), "unread": ints(1, 2)}
    executable = check(nodes, inputs, "x unread w a b y", w=normal(40))
    first = executable.run(inputs)
    saved = {name: x.copy() for name, x in first.items()}
    for name, x in first.items():
        np.testing.assert_array_equal(x, saved[name])
        x[...] = 0
    assert inputs["x"].any()
    np.testing.assert_equal(executable.run(inputs), saved)


@cases(
    "view",
    [
        node("Flatten", "a", "v", axis=0),
        node("Transpose", "a", "v"),
        node("Unsqueeze", "a zero", "v"),
        node("Slice", "a zero nine", "v"),
        node("Expand", "a wide", "v"),
        node("Concat", "a", "v", axis=0),
        node("Cast", "a", "v", to=onnx.TensorProto.FLOAT),
    ],
    ids=lambda view: view.op_type,
)
def test_a_write_through_a_view_spares_other_readers(view):
    nodes = [node("Exp", "x", "a"), view, node("Neg", "v", "n"), node("ReduceMax", "n", "m")]
    nodes += [node("Mul", "a m", "y"), node("Sub", "v n", "z")]
    check(nodes, {"x": normal(45, 45)}, "y z", zero=ints(0), nine=ints(9), wide=ints(2, 1, 1))


@cases("outputs", ["p q", "p q a", "p q w"])
@cases(("op", "rank"), [("Conv", 3), ("ConvTranspose", 4), ("Gemm", 2), ("MatMul", 3)])
def test_folding_a_scale_spares_shared_weights(op, rank, outputs):
    nodes = [node(op, "x w", "a"), node("BatchNormalization", "a s t t s", "p")]
    nodes += [node(op, "z w", "b"), node("Mul", "b s", "q")]
    x, z = normal(6, *[3] * (rank - 1)), normal(6, *[3] * (rank - 1))
    w = normal(3, 3, *[1] * (rank - 2) * op.startswith("Conv"))
    check(nodes, {"x": x, "z": z}, outputs, w=w, s=np.abs(normal(3)) + 1, t=normal(3))


@cases("perm", [[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1]])
@cases("operands", ["t w", "w t", "t x"])
def test_a_transpose_before_a_square_product_keeps_its_permutation(perm, operands):
    nodes = [node("Transpose", "x", "t", perm=perm), node("MatMul", operands, "y")]
    check(nodes, {"x": normal(6, 6, 6)}, w=normal(6, 6))


@cases("op", ["Loop", "Scan"])
@cases("returned", ["b sum a", "sum a b", "b a sum", "sum sum a"])
def test_a_scan_output_is_saved_before_the_state_changes(op, returned):
    state = "float[33] a, float[33] b"
    head = f"int64 i, bool go, {state}" if op == "Loop" else f"{state}, float[33] row"
    step = "on = Identity(go) sum = Add(a, x)" if op == "Loop" else "sum = Sum(a, row, x)"
    copies = " ".join(f"r{i} = Identity({name})" for i, name in enumerate(returned.split()))
    results = "bool on, " * (op == "Loop") + "float[33] r0, float[33] r1, float[33] r2"
    body = onnx.parser.parse_graph(f"body ({head}) => ({results}) {{ {step} {copies} }}")
    if op == "Loop":
        loop = node(op, "trips yes x z", "p q all", body=body)
    else:
        loop = node(op, "x z rows", "p q all", body=body, num_scan_inputs=1)
    inputs = {"x": normal(33), "z": normal(33)}
    check([loop], inputs, trips=np.int64(5), yes=np.True_, rows=normal(5, 33))


@cases(
    "names",
    [
        ["a-b", "a_b", "a.b", "a b"],
        ["0", "1", "%0", "^bb0"],
        ['"', "\\", "\n", "a\\22"],
        ["é", "重み", "😀", "e\u0301"],
        ["x_1", "x", "x_1_1", "// {-#"],
    ],
)
def test_any_name_survives_printing_and_parsing(names, tmp_path):
    x, w, inner, y = names
    nodes = [node("Mul", [x, w], [inner], name=w), node("Sub", [inner, x], [y], name=x)]
    inputs = {x: normal(5)}
    executable = check(nodes, inputs, [y, inner], weights={w: normal(5)})
    for level in ("onnx", "ipu", "vertex"):
        (path := tmp_path / f"{level}.mlir").write_text(executable.ir(level), encoding="utf-8")
        check_model(path, inputs, expected=executable.run(inputs))


@cases("dtype", [np.float32, np.float16])
@cases("exponent", [0.5, -0.5, -1, 2, 3])
def test_a_cheaper_power_keeps_the_edge_values(exponent, dtype):
    x = np.array([-np.inf, -4, -0.0, 0.0, 4, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        # An array of exponents, as numpy itself takes a root for the scalar 0.5.
        wanted = np.power(x, np.full_like(x, exponent))
    model = make_model([node("Pow", "x e", "y")], {"x": x}, e=dtype(exponent))
    found = check_model(model, {"x": x}, expected={"y": wanted}).run({"x": x})["y"]
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


def check_everywhere(one_node, inputs, opset=21, **lists):
    """Checks a node on the tiles, on the host, folded, and with its lists known only to the run."""
    one_node.name = "only"
    model = make_model([one_node], inputs, opset=opset, weights=lists)
    model.graph.output[0].ClearField("type")  # ONNX's own inference gets these wrong
    expected = reference(model, inputs)
    check_model(model, inputs, tiles=4)
    check_model(model, inputs, tiles=4, host_nodes=["only"])
    for fed, weights in (({}, inputs | lists), (inputs | lists, {})):
        model = make_model([one_node], fed, opset=opset, weights=weights)
        model.graph.output[0].ClearField("type")
        options = {"host_nodes": ["only"]} if fed else {}
        assert_same(ipuc.compile(model, tiles=4, **options).run(fed), expected)


def with_empty_axes(one_node):
    one_node.attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    return one_node


def test_an_empty_list_counts_as_absent():
    inputs, nothing = {"x": normal(2, 1, 3, 1)}, np.zeros(0, np.float32)
    check_everywhere(node("Squeeze", "x axes", "y"), inputs, axes=ints())
    check_everywhere(with_empty_axes(node("Squeeze", "x", "y")), inputs, opset=11)
    resize = with_empty_axes(node("Resize", ["x", "", "scales"], "y"))
    check_everywhere(resize, inputs, scales=np.float32([1, 1, 2, 2]))
    resize = node("Resize", "x roi scales sizes", "y")
    check_everywhere(resize, inputs, roi=nothing, scales=nothing, sizes=ints(2, 1, 6, 2))


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_axis_of_a_running_sum_may_be_a_vector(exclusive, reverse):
    running = node("CumSum", "x axis", "y", exclusive=exclusive, reverse=reverse)
    check_everywhere(running, {"x": normal(2, 4, 3)}, axis=ints(-2))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqd,bkd->bqk", [(1, 2, 6), (3, 5, 6)]),
        ("...ij,...jk", [(1, 3, 2, 1), (4, 1, 5, 2)]),
        ("ii,i,ij->ij", [(1, 1), (1,), (3, 2)]),
        (None, [(3, 1), (2, 1, 4)]),
    ],
)
def test_any_operand_broadcasts(equation, shapes):
    inputs = {f"x{number}": normal(*shape) for number, shape in enumerate(shapes)}
    op, attributes = ("Einsum", {"equation": equation}) if equation else ("PRelu", {})
    check_everywhere(node(op, list(inputs), "y", **attributes), inputs)


def test_an_einsum_broadcasts_against_an_extent_that_only_the_run_knows():
    inputs = {"a": normal(1, 3), "b": normal(4, 3), "keep": np.array([True, False, True, True])}
    nodes = [
        node("Compress", "b keep", "kept", axis=0),
        node("Einsum", "a kept", "y", equation="ij,ij->i"),
    ]
    model = make_model(nodes, inputs)
    model.graph.output[0].ClearField("type")
    with pytest.warns(ipuc.CompileWarning, match="on the host"):
        check_model(model, inputs, tiles=4, host_fallback=True)


def test_the_gradient_of_an_einsum_sums_over_what_broadcasts():
    inputs = {"a": normal(1, 2, 1), "b": normal(3, 5, 6)}
    nodes = [
        node("Einsum", "a b", "y", equation="...qd,...kd->...qk"),
        node("ReduceSum", "y", "loss", keepdims=0),
    ]
    a, b = inputs.values()
    expected = {"Gradient___a": np.full_like(a, b.sum()), "Gradient___b": np.full_like(b, a.sum())}
    executable = ipuc.compile(make_model(nodes, inputs), tiles=4, loss="loss", gradients=["a", "b"])
    for checked in (False, True):
        found = executable.run(inputs, checked=checked)
        assert_same({name: found[name] for name in expected}, expected)
