"""Inputs, models and targets in the forms that people have them."""

import codecs
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import ipuc
from ipuc.cli import main
from ipuc.driver.options.target_file import find_target

from support import make_model, node

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.array([[1, 2], [3, 5], [7, 11]], np.float32)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, status=0):
    result = CliRunner().invoke(main.main, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def run(model, *inputs, flags=()):
    given = [word for path in inputs for word in ("-i", path)]
    assert command("run", model, *given, *flags, "-o", "the result.npz") == ""
    with np.load("the result.npz") as result:
        return result["y"].tolist()


def product(name="x"):
    return make_model([node("MatMul", [name, "w"], "y")], {name: X}, w=W)


def saved(model, path="a model.onnx"):
    onnx.save(model, path)
    return path


def write_proto(path, proto):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(proto.SerializeToString())


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(2, 3)


FORMS = {
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "big-endian float64": np.asfortranarray(X.astype(">f8")),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1, ::-1],
    "unaligned": unaligned(X),
    "broadcast": np.broadcast_to(X[1], (2, 3)),
    "float64": X.astype(np.float64),
    "list": X.tolist(),
    "list of integers": [[1, 2, 3], [4, 5, 6]],
}


@pytest.fixture(scope="module")
def executable():
    nodes = [
        node("MatMul", "x w", "y"),
        node("Reshape", "x flat", "row"),
        node("Neg", "row", "negated"),
        node("Cast", "x", "text", to=TensorProto.STRING),
        node("Cast", "text", "hosted", to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, {"x": X}, "y negated hosted", w=W, flat=np.array([6]))
    return ipuc.compile(model, tiles=4)


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_an_array_in_any_layout(executable, form, checked):
    before = np.array(FORMS[form], np.float32)
    outputs = executable.run({"x": FORMS[form]}, checked)
    assert outputs["y"].tolist() == (before @ W).tolist()
    assert outputs["negated"].tolist() == (-before).ravel().tolist()
    assert outputs["hosted"].tolist() == np.array(FORMS[form]).tolist() == before.tolist()


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("indices", [np.array([2, 0], "<i4"), np.array([2, 0], ">i4"), [2, 0]])
def test_narrower_indices(indices, checked):
    model = make_model([node("Gather", "w i", "y")], {"i": np.array([0, 0])}, w=W)
    assert ipuc.compile(model).run({"i": indices}, checked)["y"].tolist() == [[7, 11], [1, 2]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'x' is missing. The model takes 'x'"),
        ({"x": X, "z": X}, "no input 'z'. The model takes 'x'"),
        ({"x": X.T}, r"float32 of shape \[2, 3\], but its shape is \[3, 2\]"),
        ({"x": [[1, 2, 3], [4]]}, r"float32 of shape \[2, 3\], but it is no array"),
        ({"x": np.full((2, 3), 1e300)}, "float64 values do not convert safely"),
        ({"x": np.full((2, 3), 2**24 + 1)}, "int64 values do not convert safely"),
        ({"x": np.ma.masked_less(X, 1)}, "masked"),
    ],
)
def test_a_wrong_input_is_refused_with_what_was_expected(inputs, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(product()).run(inputs)


@pytest.mark.parametrize("name", ["x", "a=b", "gpu_0/data:0", "/in put=1:0"])
def test_each_kind_of_file_under_any_name(name):
    model = saved(product(name))
    np.save("x = 1.npy", np.asfortranarray(X.astype(">f8")))
    np.savez_compressed("by name.npz", **{name: X})
    np.savez("unnamed.npz", X)
    write_proto("data set/input_0.pb", numpy_helper.from_array(X))
    write_proto("data set/output_0.pb", numpy_helper.from_array(X @ W))
    for path in ("x = 1.npy", "by name.npz", "unnamed.npz", "data set/input_0.pb", "data set"):
        assert run(model, path) == run(model, f"{name}={path}") == (X @ W).tolist()


@pytest.mark.parametrize("named", [False, True])
def test_a_folder_goes_by_names_or_else_by_numbers(named):
    names = [f"x{index}" for index in range(12)]
    model = make_model([node("Concat", names, "y", axis=0)], dict.fromkeys(names, X[0, :1]))
    for index, name in enumerate(names):
        tensor = numpy_helper.from_array(np.float32([index]), name if named else "")
        write_proto(f"test_data_set_0/input_{11 - index if named else index}.pb", tensor)
    assert run(saved(model), "test_data_set_0") == list(range(12))


@pytest.mark.parametrize("level", [None, "onnx", "ipu", "vertex"])
def test_a_folder_with_a_sequence(level):
    graph = helper.make_graph(
        [node("ConcatFromSequence", "items", "y", axis=0)],
        "join",
        [helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, [None])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None])],
    )
    model = saved(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
    if level is not None:
        command("compile", model, "--emit", level, "-o", model := "model.mlir")
    write_proto("set/input_0.pb", numpy_helper.from_list([X[1], X[0, :2]], "items"))
    command("run", model, "-i", "set", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [3, 4, 5, 0, 1]
    write_proto("set/input_0.pb", numpy_helper.from_array(X))
    assert "it holds a tensor" in command("run", model, "-i", "set", status=1)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_bad_files_are_refused_and_no_pickle_is_loaded():
    model, objects = saved(product()), np.array([MakesAFolder()])
    np.save("objects.npy", objects)
    np.savez("objects.npz", x=objects)
    np.save("x.npy", X)
    np.save("misshapen.npy", X.T)
    Path("pickle.npy").write_bytes(pickle.dumps(MakesAFolder()))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("cut.pb").write_bytes(numpy_helper.from_array(X).SerializeToString()[:-1])
    Path("empty.pb").touch()
    Path("lfs.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("nothing").mkdir()
    write_proto("model.pb", product())
    write_proto("extra/input_1.pb", numpy_helper.from_array(X))
    for path, message in {
        "objects.npy": "pickles are never loaded",
        "objects.npz": "pickles are never loaded",
        "pickle.npy": "not a whole .npy",
        "cut.npy": "not a whole .npy",
        "cut.pb": "cut short",
        "model.pb": "not ONNX test data",
        "empty.pb": "is empty",
        "lfs.pb": "Git LFS",
        "nothing": "holds no input_0.pb",
        "extra": "is for no input. The model takes ['x']",
        "misshapen.npy": "float32 of shape [2, 3]",
        "z=x.npy": "The model takes 'x'",
        "x=": "names no file",
    }.items():
        assert message in command("run", model, "-i", path, "-o", "y.npz", status=1)
    assert not Path("unpickled").exists() and not Path("y.npz").exists()


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf and mark": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json", ".PBTXT"])
def test_onnx_text_formats(suffix, form):
    formats = onnx.serialization.registry
    serializer = formats.get(formats.get_format_from_file_extension(suffix.lower()))
    text = serializer.serialize_proto(product()).decode()
    Path(model := f"a model{suffix}").write_bytes(SAVED_AS[form](text))
    np.save("x.npy", X)
    assert run(model, "x.npy", flags=["--compare"]) == (X @ W).tolist()


@pytest.mark.parametrize("form", SAVED_AS)
def test_ir_from_other_systems(form):
    command("compile", saved(product()), "--emit", "ipu", "-o", "a model.mlir")
    path = Path("a model.mlir")
    path.write_bytes(SAVED_AS[form]("// café\n" + path.read_text()))
    np.save("x.npy", X)
    assert run(str(path), "x.npy") == (X @ W).tolist()


@pytest.mark.parametrize("form", SAVED_AS)
def test_targets_from_other_systems(form):
    Path("my chip.toml").write_bytes(SAVED_AS[form]('# small\nname = "café"\ntiles = 12\n'))
    target = find_target("my chip.toml")
    assert (target.name, target.tiles) == ("café", 12)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("arguments", ["compile a.mlir", "compile a.onnxtxt", "target a.toml"])
def test_text_in_another_encoding_is_refused(arguments, encoding):
    Path(arguments.split()[1]).write_text("# café\n", encoding)
    assert "is not UTF-8 text, at line 1" in command(*arguments.split(), status=1)


def test_an_empty_target_is_not_taken_for_the_default():
    Path("chip.toml").touch()
    assert "is empty" in command("target", "chip.toml", status=1)


@pytest.mark.parametrize("path", ["absent/out", "folder", "file/out", "n" * 300])
@pytest.mark.parametrize("words", ["run -o", "compile --emit ipu -o", "report --html"])
def test_an_unwritable_output_is_found_before_the_model_is_read(words, path):
    Path("folder").mkdir()
    Path("file").touch()
    assert f"cannot write {path}" in command(*words.split(), path, "absent.onnx", status=1)
    assert sorted(map(str, Path().rglob("*"))) == ["file", "folder"]


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def fill_the_disk(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    model = saved(product())
    Path("y.npz").write_text("old")
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space" in command("run", model, "--random-inputs", "-o", "y.npz", status=1)
    assert Path("y.npz").read_text() == "old" and sorted(os.listdir()) == [model, "y.npz"]


def test_empty_ir_is_refused_as_such():
    Path("model.mlir").touch()
    assert "model.mlir is empty" in command("compile", "model.mlir", status=1)


@pytest.mark.parametrize("level", ["onnx", "ipu", "vertex"])
def test_a_folder_goes_by_numbers_only_while_the_ir_keeps_the_order(level):
    nodes = [
        node("Cast", "b", "text", to=TensorProto.STRING),
        node("Cast", "text", "hosted", to=TensorProto.FLOAT),
        node("Neg", "c", "negated"),
        node("Concat", "a hosted negated", "y", axis=0),
    ]
    model = saved(make_model(nodes, dict.fromkeys(["unused", "a", "b", "c"], X[0, :1])))
    command("compile", model, "--emit", level, "-o", "model.mlir")
    for index in range(4):
        write_proto(f"set/input_{index}.pb", numpy_helper.from_array(np.float32([index])))
    if level == "vertex":
        assert "has not kept their order" in command("run", "model.mlir", "-i", "set", status=1)
        for index, name in enumerate(["unused", "a", "b", "c"]):
            tensor = numpy_helper.from_array(np.float32([index]), name)
            write_proto(f"set/input_{index}.pb", tensor)
    command("run", "model.mlir", "-i", "set", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1, 2, -3]
