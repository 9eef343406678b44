"""Inputs that are fixed at compile time, and inputs whose initializer is their default."""

import json

import numpy as np
import onnx
import pytest

import ipuc
from ipuc import backend

from support import assert_same, check_model, cli, make_model, node, normal, reference

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")

MERGED = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
g (bool[1] cached, float[S,4] x, float[P,4] past) => (float[T,4] y) {
    y = If(cached) <then_branch = t () => (float[T,4] a) {a = Concat<axis = 0>(past, x)},
                    else_branch = e () => (float[S,4] b) {b = Neg(x)}>
}""")
SMALL = {"dims": {"S": 2, "P": 3}, "tiles": 4}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def feeds(cached=True):
    return {"cached": np.array([cached]), "x": normal(2, 4), "past": normal(3, 4)}


def without(name, inputs):
    return {key: value for key, value in inputs.items() if key != name}


def test_an_if_on_an_input_is_on_the_host_and_the_warning_suggests_values():
    with pytest.warns(ipuc.CompileWarning, match=r"values= \(--value cached=VALUE\)"):
        ipuc.compile(MERGED, **SMALL)


@pytest.mark.parametrize("value", [True, [False], np.array([1]), "cached.npy"])
def test_a_fixed_condition_brings_the_model_to_the_tiles(value):
    np.save("cached.npy", [True])
    inputs = feeds(value != [False] if isinstance(value, list) else True)
    expected, rest = reference(MERGED, inputs), without("cached", inputs)
    executable = check_model(MERGED, rest, expected=expected, values={"cached": value}, **SMALL)
    assert executable.inputs.keys() == rest.keys() and not executable.report()["host_ops"]
    assert_same(reference(executable.to_onnx(), rest), expected)


def test_a_fixed_input_may_be_fed_only_its_value_even_after_loading():
    inputs = feeds()
    check_model(MERGED, inputs, values={"cached": True}, **SMALL).save("p.ipux")
    loaded = ipuc.load("p.ipux")
    for given in (inputs, without("cached", inputs), inputs | {"cached": True}):
        assert_same(loaded.run(given), reference(MERGED, inputs))
    with pytest.raises(ipuc.InvalidInputError, match=r"'cached' was fixed at \[ True\] by values"):
        loaded.run(feeds(False))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cache": True}, "no input 'cache'; it has 'cached', 'x', 'past'"),
        ({"cached": 2}, "must be bool of shape .1., and its int64 values do not convert"),
        ({"cached": "yes"}, "must be bool, and 'yes' is text"),
        ({"cached": None}, "expected a number"),
        ({"x": [[1, 2]]}, r"must be float32 of shape \[\?, 4\], but its shape is \[1, 2\]"),
        ({"x": normal(5, 4)}, "'S' is 2 by --dim, but 5 by the shape of 'x'"),
        ({"x": "absent.npy"}, "absent.npy"),
    ],
)
def test_a_value_is_checked(values, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(MERGED, values=values, **SMALL)


def test_a_value_sets_its_dimensions_is_copied_and_survives_as_ir():
    model = make_model([node("Mul", "x mask", "y")], {"x": ("N",), "mask": ("N",)})
    inputs = {"x": normal(200), "mask": normal(200)}
    expected = reference(model, inputs)
    onnx.save(model, "m.onnx"), np.save("mask.npy", inputs["mask"])
    cli.ipuc("compile", "m.onnx", "--value", "mask=mask.npy", "--emit", "ipu", "-o", "m.mlir")
    assert_same(ipuc.compile("m.mlir").run(inputs), expected)
    executable = ipuc.compile(model, values={"mask": inputs["mask"]}, tiles=4)
    inputs.pop("mask").fill(0)
    assert_same(executable.run(inputs), expected)


def test_replicas_share_a_fixed_value():
    each = [feeds(), feeds()]
    inputs = {name: np.stack([one[name] for one in each]) for name in each[0]}
    expected = {"y": np.stack([reference(MERGED, one)["y"] for one in each])}
    options = {"values": {"cached": True}, "replicas": 2, **SMALL}
    executable = check_model(MERGED, inputs, expected=expected, **options)
    assert_same(executable.run(without("cached", inputs)), expected)
    with pytest.raises(ipuc.InvalidInputError, match="was fixed"):
        executable.run(inputs | {"cached": [[True], [False]]})


def test_the_backend_takes_a_list_with_or_without_the_fixed_inputs():
    inputs, options = feeds(), {"values": {"cached": True}, "host_fallback": False, "tiles": 4}
    assert backend.is_compatible(MERGED, **options)
    prepared, listed = backend.prepare(MERGED, **options), list(inputs.values())
    for given in (inputs, listed, listed[1:]):
        assert_same({"y": prepared.run(given)["y"]}, reference(MERGED, inputs))


def test_the_commands_take_values_and_report_takes_inputs():
    onnx.save(MERGED, "m.onnx"), np.savez("in.npz", **without("cached", feeds()))
    flags = ("m.onnx", "--value", "cached=true", "--tiles", "4", "--no-host-fallback")
    assert "y agrees with" in cli.ipuc("run", *flags, "-i", "in.npz", "--compare").stdout
    sized = (*flags, "--dim", "S=2", "--dim", "P=3")
    report = cli.ipuc("report", *sized, "--json").stdout
    assert cli.ipuc("report", *flags, "-i", "in.npz", "--json").stdout == report
    cli.ipuc("compile", *sized, "-o", "p.ipux")
    assert cli.ipuc("report", "p.ipux", "-i", "in.npz", "--json").stdout == report
    assert "y agrees" in cli.ipuc("run", "p.ipux", "-i", "in.npz", "--reference", "m.onnx").stdout
    other = cli.ipuc("report", *sized, "--against", "--value cached=False", "--json").stdout
    assert [r["host_transfers"]["outputs"]["bytes"] for r in json.loads(other)] == [80, 32]


def test_a_sweep_works_out_the_formulas_in_the_shapes_of_inputs():
    nodes = [node("Concat", "cache x", "all", axis=0), node("Mul", "all mask", "y")]
    model = cli.save(nodes, {"cache": ("past",), "x": ("seq",), "mask": ("past + seq",)})
    np.savez("in.npz", cache=normal(5), x=normal(2), mask=normal(7))
    flags = ("report", model, "--tiles", "4", "--json", "--sweep", "past=3,40")
    assert cli.ipuc(*flags, "-i", "in.npz").stdout == cli.ipuc(*flags, "--dim", "seq=2").stdout


@pytest.mark.parametrize("text", ["3,2", "[3, -1]", "3.,2.", "shape.npy"])
def test_a_value_on_the_command_line_may_be_a_list_or_a_file(text):
    model = cli.save([node("Reshape", "x s", "y")], {"x": normal(6), "s": np.array([3, 2])})
    np.save("shape.npy", np.int32([3, 2]))
    flags = ("--value", f"s={text}", "--random-inputs", "--compare", "--no-host-fallback")
    assert "y: float32 [3, 2]" in cli.ipuc("run", model, *flags, "--tiles", "4").stdout


def with_default(ir_version=8):
    inputs = {"x": normal(2, 3), "gain": normal(3)}
    model = make_model([node("Mul", "x gain", "y")], inputs, opset=8, gain=normal(3))
    model.ir_version = ir_version
    return model, inputs


def test_a_default_whose_shape_is_given_may_be_fed_or_not():
    model, inputs = with_default()
    check_model(model, inputs, shapes={"gain": (3,)}, tiles=4).save("p.ipux")
    for given in (inputs, without("gain", inputs)):
        assert_same(ipuc.load("p.ipux").run(given), reference(model, given))


def test_feeding_a_default_that_is_a_weight_compiles_again_once():
    model, inputs = with_default()
    executable = check_model(model, without("gain", inputs), tiles=4)
    assert list(executable.inputs) == ["x"]
    with pytest.warns(ipuc.CompileWarning, match="compiled again .* input 'gain'"):
        assert_same(executable.run(inputs), reference(model, inputs))
    inputs["gain"] = normal(3)
    assert_same(executable.run(inputs, checked=True), reference(model, inputs))


def test_a_fed_default_is_refused_where_it_cannot_be_honoured():
    model, inputs = with_default()
    ipuc.compile(model, tiles=4).save("p.ipux")
    for executable in (ipuc.load("p.ipux"), ipuc.compile(model, tiles=4, constant_weights=False)):
        with pytest.raises(ipuc.InvalidInputError, match=r"'gain' has a default.*shapes"):
            executable.run(inputs)


def test_before_ir_version_4_an_initializer_is_no_input():
    model, inputs = with_default(ir_version=3)
    executable = check_model(model, without("gain", inputs), tiles=4)
    with pytest.raises(ipuc.InvalidInputError, match="there is no input 'gain'"):
        executable.run(inputs)


def test_a_default_may_be_fixed_or_fed_through_the_backend_and_the_command():
    model, inputs = with_default()
    rest, expected = without("gain", inputs), reference(model, inputs)
    fixed = check_model(model, rest, expected=expected, values={"gain": inputs["gain"]}, tiles=4)
    assert_same(reference(fixed.to_onnx(), rest), expected)
    prepared = backend.prepare(model, tiles=4)
    for given in (inputs, rest):
        assert_same({"y": prepared.run(given)["y"]}, reference(model, given))
    onnx.save(model, "m.onnx"), np.savez("in.npz", **inputs), np.save("x.npy", inputs["x"])
    for file, given in (("in.npz", inputs), ("x.npy", rest)):
        cli.ipuc("run", "m.onnx", "-i", file, "-o", "y.npy", "--tiles", "4", "--compare")
        assert_same({"y": np.load("y.npy")}, reference(model, given))
