"""`ipuc.backend`, and compiling for the inputs that are given."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper, parser

import ipuc
from ipuc import backend
from ipuc.cli.main import main
from ipuc.driver.deciding_inputs import deciding_inputs
from ipuc.driver.specialiser import CACHED_PROGRAMS
from ipuc.onnx_io import import_model

X = np.arange(12, dtype=np.float32) - 5


def model(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> {text}')


RESHAPE = model("g (float[n] x, int64[2] s) => (float[?,?] y) { r = Relu(x) y = Reshape(r, s) }")


def test_compiles_again_only_for_new_shapes_and_deciding_values():
    prepared = backend.prepare(RESHAPE, "IPU", host_fallback=False, tiles=4)
    shape = np.array([3, -1])
    first = prepared.executable([X, shape])
    assert first.report()["target"]["tiles"] == 4
    assert prepared.executable({"s": [3, -1], "x": -X}) is first
    for x, rows in [(X, 3), (X, 2), (X[:6], 2), (-X, 3)]:
        shape[0] = rows
        expected = np.maximum(x, 0).reshape(rows, -1)
        np.testing.assert_array_equal(prepared.run([x, shape], checked=True)["y"], expected)


def test_the_cache_drops_the_program_that_was_used_longest_ago():
    prepared = backend.prepare(RESHAPE)
    programs = [prepared.executable([X[: n + 1], [1, -1]]) for n in range(CACHED_PROGRAMS)]
    prepared.run([X[:1], [1, -1]])
    prepared.run([X, [1, -1]])
    assert prepared.executable([X[:1], [1, -1]]) is programs[0]
    assert prepared.executable([X[:2], [1, -1]]) is not programs[1]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Shape(s) y = Reshape(x, t) }", []),
        ("t = Abs(s) y = Reshape(x, t) }", ["s"]),
        ("y = Gather(x, s) }", []),
        ("r = Relu(x) y = CenterCropPad(r, s) }", ["s"]),
        ('y = my.F(x, s) } <domain: "my", opset_import: ["": 21]> F (a, b) => (r) '
         "{ r = Expand(a, b) }", ["s"]),
        ("y = If(c) <then_branch = a () => (p) { p = Reshape(x, s) },"
         " else_branch = b () => (q) { q = Neg(x) }> }", ["s"]),
    ],
)  # fmt: skip
def test_deciding_inputs(body, expected):
    source = model(f"g (float[n] x, int64[1] s, bool c) => (float[?] y) {{ {body}")
    assert deciding_inputs(import_model(source)) == expected


def test_run_node_in_each_opset():
    (newest,) = backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, X[6]])
    old = backend.run_node(helper.make_node("Clip", ["x"], ["y"], max=1.0), X, opset_version=6)
    np.testing.assert_array_equal(newest, np.minimum(X, 1))
    np.testing.assert_array_equal(old.y, np.minimum(X, 1))


def test_errors():
    assert backend.is_compatible(RESHAPE, "IPU")
    assert not backend.is_compatible(RESHAPE, "CUDA")
    assert not backend.is_compatible(onnx.ModelProto())
    with pytest.raises(ipuc.Error, match="but 1 are given"):
        backend.run_model(RESHAPE, [X])
    with pytest.raises(ipuc.Error, match="input 's' must be int64"):
        backend.run_model(RESHAPE, [X, [1.5, 8]])
    with pytest.raises(ipuc.Error, match="no option 'tile'"):
        backend.prepare(RESHAPE, tile=4)


def test_the_command_compiles_for_deciding_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(RESHAPE, "m.onnx")
    np.savez("in.npz", x=X, s=[4, 3])
    result = CliRunner().invoke(main, "run m.onnx -i in.npz -o y.npy --no-host-fallback --compare")
    assert result.exit_code == 0, result.output
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X, 0).reshape(4, 3))


@pytest.mark.parametrize("extent", ["12", "n"])
@pytest.mark.parametrize(
    ("body", "options", "expected"),
    [
        ("y = Relu(x)", {"host_fallback": False, "checked": True}, True),
        ("y = my.Unregistered(x)", {}, False),
        ("i = Cast<to = 7>(x) y = Add(x, i)", {}, False),
        ("y = Unique(x)", {}, True),
        ("y = Unique(x)", {"host_fallback": False}, False),
        ("y = Unique(x)", {"host_fallback": False, "host_nodes": ["y"]}, True),
        ("s = Size(x) d = Cast<to = 11>(s) f = Cast<to = 1>(d) y = Div(x, f)",
         {"host_fallback": False}, True),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
def test_is_compatible_says_whether_the_model_runs(body, options, expected, extent):
    source = model(f"g (float[{extent}] x) => (float[?] y) {{ {body} }}")
    assert backend.is_compatible(source, **options) == expected
    with nullcontext() if expected else pytest.raises(ipuc.Error):
        backend.run_model(source, [X], tiles=4, **options)


def test_a_specialised_program_refuses_other_deciding_values(tmp_path):
    program = backend.prepare(RESHAPE, tiles=4).executable([X, [3, 4]])
    program.save(tmp_path / "p.ipux")
    for each in (program, ipuc.load(tmp_path / "p.ipux")):
        for inputs, checked in [({"x": X, "s": [3, 4]}, False), ({"x": X}, True)]:
            np.testing.assert_array_equal(each.run(inputs, checked)["y"], X.clip(0).reshape(3, 4))
        with pytest.raises(ipuc.InvalidInputError, match=r"'s' was fixed at \[3, 4\]"):
            each.run({"x": X, "s": [4, 3]})
