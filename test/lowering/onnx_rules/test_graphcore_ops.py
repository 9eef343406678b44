"""PopART's domain `ai.graphcore` and its node attributes, against numpy formulas."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ipuc
from ipuc.frontend.popart.inference import infer_outputs
from ipuc.onnx_io.tensors import import_tensor

RANDOM = np.random.default_rng(0)
DOMAIN = "ai.graphcore"


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def type_of(array):
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def model_of(op_type, operands, outputs=1, domain=DOMAIN, **attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        [helper.make_value_info(name, type_of(x)) for name, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results or feeds],
    )
    opsets = [helper.make_opsetid("", 11), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets), feeds


def run(*arguments, **attributes):
    model, feeds = model_of(*arguments, **attributes)
    return ipuc.compile(model).run(feeds)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def replaced(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def lstm(x, weights, bias, state):
    (h, c), history = state, []
    for row in x:
        forget, admit, cell, emit = np.concatenate([row, h], 1) @ weights + bias[:, None]
        c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(cell)
        history.append(h := sigmoid(emit) * np.tanh(c))
    return [np.stack(history), c]


def conv(x, weights):
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[2], 2)
    return np.einsum("nclk,mck->nml", windows, weights)


def group_norm(x, scale, bias):
    rows = x.reshape(4, -1)
    mean, inverse = rows.mean(1), 1 / np.sqrt(rows.var(1) + 1e-5)
    y = ((rows - mean[:, None]) * inverse[:, None]).reshape(x.shape)
    return [y * scale[:, None] + bias[:, None], mean, inverse]


X, Y, CUBE, KERNEL, V, W = (floats(*s) for s in ((3, 4), (3, 4), (2, 4, 5), (3, 4, 2), [4], [4]))
A, B = ints(5, -7, 12), ints(3, 9, -4)
P, LABELS = sigmoid(X), ints(1, 3, 0)
TIES = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.4])
CELL = [floats(3, 2, 4), floats(4, 7, 3), floats(4, 3), floats(2, 2, 3)]
ROW, COLUMNS = ints(1, dtype=np.uint32), {"axes": [1], "sizes": [2]}
PIXELS, SLOTS, ZEROS = np.uint8([[0, 8, 255]]), ints(2, 0, 2), np.zeros(4, np.float32)

CASES = [
    ("Gelu", [X], {}, X / 2 * (1 + np.tanh(0.7978845608 * X * (1 + 0.044715 * X**2)))),
    ("GeluErf", [X], {}, X / 2 * (1 + np.float32(np.vectorize(math.erf)(X / 2**0.5)))),
    ("Swish", [X], {}, X * sigmoid(X)),
    ("Expm1", [X], {}, np.expm1(X)),
    ("Log1p", [P], {}, np.log1p(P)),
    ("Round", [TIES], {}, np.float32([-3, -1, 0, 1, 2, 3, 2])),
    ("NearbyInt", [TIES], {}, np.rint(TIES)),
    ("Atan2", [X, Y], {}, np.arctan2(X, Y)),
    ("Fmod", [A, B], {}, np.fmod(A, B)),
    ("Remainder", [A, B], {}, A % B),
    ("BitwiseNot", [A], {}, ~A),
    ("BitwiseAnd", [A, B], {}, A & B),
    ("BitwiseOr", [A, B], {}, A | B),
    ("BitwiseXor", [A, B], {}, A ^ B),
    ("BitwiseXnor", [A, B], {}, ~(A ^ B)),
    ("Scale", [X], {"scale": 2.5}, X * 2.5),
    ("ScaledAdd", [X, Y], {"scale0": 0.5, "scale1": -2.0}, X / 2 - 2 * Y),
    ("IncrementMod", [A], {"increment": 1.0, "modulus": 4.0}, np.fmod(A + 1, 4)),
    ("IdentityLoss", [X], {}, X.mean()),
    ("IdentityLoss", [X], {"reduction": "Sum"}, X.sum()),
    ("L1", [X], {"lambda": 0.5, "reduction": "None"}, abs(X) / 2),
    ("Nll", [P, LABELS], {"ignoreIndex": 3}, -np.log(P[[0, 2], [1, 0]]).mean()),
    *((name, [X], {}, X) for name in ("Nop", "Detach", "TensorRemap", "ReplicatedAllReduce")),
    ("ReplicatedReduceScatter", [X], {}, X.ravel()),
    ("Reshape", [CUBE], {"shape": [0, -1]}, CUBE.reshape(2, 20)),
    ("Slice", [X], {"starts": [1], "ends": [-1], "axes": [1]}, X[:, 1:-1]),
    ("Reverse", [X], {"dimensions": [1]}, X[:, ::-1]),
    ("Subsample", [X], {"strides": [2, 3]}, X[::2, ::3]),
    ("DepthToSpace", [V.reshape(1, 4, 1, 1)], {"blocksize": 2}, V.reshape(1, 1, 2, 2)),
    ("DynamicSlice", [X, ROW], COLUMNS, X[:, 1:3]),
    ("DynamicUpdate", [X, ROW, V], {"axes": [0], "sizes": [1]}, replaced(X, 1, V)),
    ("DynamicZero", [X, ROW], COLUMNS, replaced(X, np.s_[:, 1:3], 0)),
    ("DynamicAdd", [X, ROW, V], {"axes": [0], "sizes": [1]}, replaced(X, 1, X[1] + V)),
    ("SequenceSlice", [X, Y, ints(2, 0), ints(0, 0), ints(1, 0)], {}, replaced(Y, [1, 2], X[:2])),
    (
        "GroupedGather",
        [X, LABELS[:, None]],
        {"axis": 1, "group_size": 3},
        X[range(3), LABELS, None],
    ),
    (
        "ScatterReduce",
        [X, SLOTS],
        {"axis": 0, "axis_size": 3},
        np.stack([X[1], ZEROS, X[0] + X[2]]),
    ),
    (
        "ScatterReduce",
        [X, SLOTS],
        {"axis": 0, "axis_size": 3, "reduction": "max"},
        np.stack([X[1], ZEROS, X[::2].max(0)]),
    ),
    ("Sort", [X], {"descending": 1}, [-np.sort(-X), np.int32(np.argsort(-X))]),
    (
        "ReduceMedian",
        [X],
        {"axes": [1], "keepdims": 0},
        [np.sort(X)[:, 1], np.int32(np.argsort(X)[:, 1])],
    ),
    ("Bucketize", [TIES, TIES[3:6]], {}, np.int32(np.searchsorted(TIES[3:6], TIES))),
    ("Bucketize", [TIES, TIES[3:6]], {"right": 1}, ints(0, 0, 0, 1, 2, 3, 2)),
    ("GroupNormalization", [CUBE, V, W], {"num_groups": 2}, group_norm(CUBE, V, W)),
    (
        "BatchNormalization",
        [X, V, W, W, V],
        {"momentum": 0.5},
        [
            (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5) * V + W,
            (W + X.mean(0)) / 2,
            (V + X.var(0, ddof=1)) / 2,
        ],
    ),
    ("LSTM", CELL, {}, lstm(*CELL)),
    (
        "MultiConv",
        [CUBE, KERNEL, None, CUBE, KERNEL, V[:3]],
        {"strides": [1, 2]},
        [conv(CUBE, KERNEL), conv(CUBE, KERNEL)[..., ::2] + V[:3, None]],
    ),
    (
        "NormalizeImage",
        [PIXELS, np.float16([1, 2, 3]), np.float16([2, 2, 4])],
        {"scale": 0.5},
        np.float16([[-2, 4, 498, 0]]),
    ),
    ("Init", [], {"shape": [2], "data_type": 6, "init_type": 1}, ints(0, 0)),
]


@pytest.mark.parametrize(
    "op_type, operands, attributes, expected", CASES, ids=[c[0] for c in CASES]
)
def test_values_and_types(op_type, operands, attributes, expected):
    expected = expected if isinstance(expected, list) else [expected]
    model, feeds = model_of(op_type, operands, len(expected), **attributes)
    given = {
        id: type_of(x) for id, x in zip(model.graph.node[0].input, operands, strict=True) if id
    }
    types = infer_outputs(model.graph.node[0], given, {}, {})
    assert types == [type_of(value) for value in expected]
    for checked in (False, True):
        results = ipuc.compile(model).run(feeds, checked=checked)
        for index, value in enumerate(expected):
            np.testing.assert_allclose(results[f"y{index}"], value, 1e-5, 1e-6, strict=True)


def test_shaped_dropout_shares_its_mask():
    y = run("ShapedDropout", [np.ones((64, 3), np.float32)], shape=[64, 1], ratio=0.5)["y0"]
    assert {tuple(row) for row in y} == {(0, 0, 0), (2, 2, 2)}


def test_call_runs_its_callee():
    callee = model_of("Sub", [X, Y], domain="")[0].graph
    np.testing.assert_array_equal(run("Call", [Y, X], callee=callee)["y0"], Y - X)
    with pytest.raises(ipuc.Error, match="1 inputs, but its callee has 2"):
        run("Call", [X], callee=callee)


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
def test_the_host_prints_and_aborts(capsys):
    np.testing.assert_array_equal(run("PrintTensor", [A], title="seen")["y0"], A)
    assert "seen: [ 5 -7 12]" in capsys.readouterr().err
    run("Abort", [np.array(False)], 0)
    with pytest.raises(ipuc.ExecutionError, match="stopped the run"):
        run("Abort", [np.array(True)], 0)


def test_node_attributes_are_honoured_warned_of_or_unsupported():
    big = np.full((2, 2), 256, np.float16)
    hints = {"__output_type": "FLOAT", "__available_memory": 0.5, "__debug_info_id": 7}
    hints |= {"__serialize_matmul_mode": "output_channels", "__serialize_matmul_factor": 2}
    assert (run("MatMul", [big, big], domain="", **hints)["y0"] == 2 * 256 * 256).all()
    y = run("Conv", [CUBE, KERNEL], domain="", **{"__partials_type": "FLOAT"})["y0"]
    np.testing.assert_allclose(y, conv(CUBE, KERNEL), 1e-5, 1e-6)
    with pytest.warns(ipuc.CompileWarning, match="__schedule_priority"):
        run("Relu", [X], domain="", **{"__schedule_priority": 1.0})
    with pytest.raises(ipuc.UnsupportedError, match="__output_type"):
        run("Relu", [X], domain="", **{"__output_type": "HALF"})


@pytest.mark.parametrize(
    "op_type, operands, attributes, cause",
    [
        ("Scale", [X], {}, "scale"),
        ("Nop", [X], {"axis": 1}, "axis"),
        ("BitwiseNot", [X], {}, "integers"),
        ("IdentityLoss", [X], {"reduction": "Max"}, "Max"),
    ],
)
def test_a_bad_node_is_named(op_type, operands, attributes, cause):
    with pytest.raises(ipuc.InvalidInputError, match=f"{op_type}.*{cause}"):
        run(op_type, operands, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bool", "int8", "uint16", "uint32"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_narrow_types_packed_into_words(dtype, count):
    array = np.arange(-1, count - 1).astype(dtype)
    tensor = TensorProto(dims=[count], data_type=numpy_helper.from_array(array).data_type)
    word, field = ("u8", tensor.uint64_data) if dtype == "uint32" else ("i4", tensor.int32_data)
    field.extend(
        np.frombuffer(array.tobytes() + bytes(-array.nbytes % int(word[1])), word).tolist()
    )
    np.testing.assert_array_equal(import_tensor(tensor, None), array, strict=True)


def test_gradients_pass_through_a_loss():
    model, feeds = model_of("L1", [X], **{"lambda": 3.0})
    gradient = ipuc.compile(model, loss="y0", gradients=["x0"]).run(feeds)["Gradient___x0"]
    np.testing.assert_allclose(gradient, 3 * np.sign(X) / X.size, 1e-6)


def with_weights(model, feeds, *names):
    for name in names:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    return model


def test_copy_var_update_stores_its_source():
    model, feeds = model_of("CopyVarUpdate", [X, Y])
    executable = ipuc.compile(with_weights(model, feeds, "x0"), constant_weights=False)
    executable.run(feeds)
    np.testing.assert_array_equal(executable.weights()["x0"], Y)
    with pytest.raises(ipuc.InvalidInputError, match="constant_weights"):
        ipuc.compile(model)


def test_training_keeps_up_running_statistics():
    model, feeds = model_of("BatchNormalization", [X, V, W, W, V], 3, momentum=0.5)
    model.graph.node.append(helper.make_node("IdentityLoss", ["y0"], ["loss"], domain=DOMAIN))
    with_weights(model, feeds, "x1", "x2", "x3", "x4")
    executable = ipuc.compile(model, loss="loss", optimizer=ipuc.SGD(1.0, weight_decay=0.5))
    executable.run(feeds)
    weights = executable.weights()
    np.testing.assert_allclose(weights["x2"], W / 2 - 1 / 4, 1e-5, 1e-6)
    np.testing.assert_allclose(weights["x4"], (V + X.var(0, ddof=1)) / 2, 1e-5, 1e-6)
