"""Saved programs: they come back whole, and a bad file is refused as what it is."""

import gc
import json
import os
import random
import runpy
import struct
import subprocess
import sys
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import parser, save

import ipuc
from ipuc.cli.main import main
from ipuc.driver.files.ipux import functions as saved_functions
from ipuc.driver.files.ipux.container import ArrayWriter, read_array, read_file, write_file
from ipuc.evaluator import functions as host_functions

from support.vertices import mapped, vertex

FOLDER = Path(__file__).parent / "saved"
FIXTURE = FOLDER / "version_1.ipux"
MAKER = runpy.run_path(str(FOLDER / "make_version_1.py"))
X = np.arange(4, dtype=np.float32)

RESUME = """
import json, sys, numpy as np, ipuc
exe, data = ipuc.load(sys.argv[1]), np.load(sys.argv[2])
for step in range(len(data["x"])):
    for name, value in exe.run({name: data[name][step] for name in exe.inputs}).items():
        np.testing.assert_array_equal(value, data[name][step])
np.testing.assert_array_equal(exe.weights()["w"], data["w"])
print(json.dumps([exe.report(), exe.ir()]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a model.ipux"


def model(body):
    header = '<ir_version: 10, opset_import: ["": 21, "mine": 1]>'
    return parser.parse_model(f"{header} g (float[4] x) => (float[4] y) {{ {body} }}")


def rewrite(path, edit):
    """The fixture with an edited index and a right checksum."""
    text, data = read_file(FIXTURE)
    edit(index := json.loads(text))
    arrays = ArrayWriter()
    arrays.chunks.append(data.tobytes())
    write_file(path, index, arrays)


def test_training_resumes_in_another_process(path):
    original = MAKER["make"](path)
    command = [sys.executable, "-c", RESUME, path, path.with_suffix(".npz")]
    report, ir = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert report == json.loads(json.dumps(original.report()))
    assert ir == original.ir()


@pytest.mark.parametrize("checked", [False, True])
def test_version_1_still_opens(checked):
    exe, data = ipuc.load(FIXTURE), np.load(FIXTURE.with_suffix(".npz"))
    assert all(part in exe.ir() for part in ("Conv", "vertex.loop", "host.call"))
    assert exe.report()["memory"]["fits"]
    for step, v in enumerate(data["v"]):
        outputs = exe.run({"x": data["x"][step], "v": v}, checked)
        np.testing.assert_allclose(outputs["z"], np.sin(8 * v) + v, atol=1e-6)
        np.testing.assert_allclose(outputs["loss"], data["loss"][step], rtol=1e-5)
        np.testing.assert_array_equal(outputs["noise"], data["noise"][step])
    np.testing.assert_allclose(exe.weights()["w"], data["w"], atol=1e-5)


def test_the_optimizer_is_kept():
    exe = ipuc.load(FIXTURE)
    assert exe.optimizer_state()["Optimizer___learning_rate"] == np.float32(0.05)
    exe.set_learning_rate(0.5)
    assert exe.optimizer_state()["Optimizer___beta1___w"] == np.float32(0.8)
    with pytest.raises(ipuc.Error, match="needs a new compilation"):
        exe.set_optimizer(ipuc.SGD(0.1))


def test_the_same_model_gives_the_same_bytes(path):
    MAKER["compiled"]().save(path)
    first = path.read_bytes()
    for exe in (ipuc.load(path), MAKER["compiled"]()):
        exe.save(path)
        assert path.read_bytes() == first


def test_remote_buffers_are_kept(path):
    source = path.with_suffix(".mlir")
    source.write_text("""
        ipu.remote_buffer {buffer = "r", slots = 1, shape = [4], dtype = "f32"}
        %x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>
        %old = ipu.remote_load {buffer = "r", shape = [4], dtype = "f32"} : tensor<4xf32>
        ipu.remote_store %x {buffer = "r"}
        ipu.output %old {tensor = "y"}
    """)
    exe = ipuc.compile(source)
    exe.run({"x": X})
    exe.save(path)
    np.testing.assert_array_equal(ipuc.load(path).run({"x": -X})["y"], X)


def test_arrays_come_back_and_are_stored_once():
    cube = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    cases = [cube, cube.transpose(1, 2, 0), cube[:, ::-2], cube[:0], np.array(True)]
    cases += [np.broadcast_to(X, (1000, 4)), np.array(["é", ""], object)]
    arrays = ArrayWriter()
    records = json.loads(json.dumps([arrays.add(case) for case in cases]))
    data = np.frombuffer(b"".join(arrays.chunks), np.uint8)
    assert len(data) == 4 * 64
    for record, case in zip(records, cases, strict=True):
        np.testing.assert_array_equal(read_array(record, data), case, strict=True)


def test_arrays_that_differ_in_any_one_byte_are_both_stored():
    size = 1024
    arrays = ArrayWriter()
    cases = [np.zeros(size, np.uint8), *np.eye(size, dtype=np.uint8)]
    offsets = [arrays.add(case)["offset"] for case in cases]
    assert offsets == list(range(0, len(cases) * size, size))
    assert [arrays.add(case.copy())["offset"] for case in cases] == offsets


def test_a_pipe_gets_the_bytes_of_a_file(path):
    arrays = ArrayWriter()
    index = arrays.add(X)
    write_file(path, index, arrays)
    os.mkfifo(pipe := path.with_name("pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, index, arrays)
        assert reader.read() == path.read_bytes()


def test_only_the_vertex_phase_is_held():
    exe = ipuc.load(FIXTURE)
    with pytest.raises(ipuc.Error, match="only the vertex phase"):
        exe.ir("ipu")
    with pytest.raises(ipuc.Error, match="does not hold its ONNX model"):
        exe.to_onnx()


def test_a_custom_operator_must_be_registered(path, monkeypatch):
    monkeypatch.setattr(host_functions, "_OPS", {})
    ipuc.register_op("Scale", lambda x, by: x * np.float32(by), "mine", lambda x, by: x)
    ipuc.compile(model("y = mine.Scale<by = 3.0>(x)")).save(path)
    np.testing.assert_array_equal(ipuc.load(path).run({"x": X})["y"], 3 * X)
    monkeypatch.setattr(host_functions, "_OPS", {})
    with pytest.raises(ipuc.Error, match=r"'Scale'.*register_op"):
        ipuc.load(path)


def test_callbacks_are_given_by_name(path):
    def bump(x):
        return x + 1

    contents = set()
    for _ in range(2):
        ipuc.jit(lambda x: ipuc.ops.callback(bump, x, returns=x)).compile(X).save(path)
        contents.add(path.read_bytes())
    assert len(contents) == 1
    with pytest.raises(ipuc.Error, match="the callback 'bump'"):
        ipuc.load(path)
    first, second = (ipuc.load(path, callbacks={"bump": f}) for f in (bump, np.negative))
    np.testing.assert_array_equal(*first.run({"arg0": X}).values(), X + 1)
    np.testing.assert_array_equal(*second.run({"arg0": X}).values(), -X)
    closure = weakref.ref(function := lambda x: x)
    loaded = ipuc.load(path, callbacks={"bump": function})
    del function
    assert closure() is not None
    del loaded
    gc.collect()
    assert closure() is None


def test_a_vertex_must_be_declared(path, monkeypatch):
    traced = ipuc.jit(mapped(vertex(np.negative)))
    monkeypatch.setattr(saved_functions, "BODIES", dict(saved_functions.BODIES))
    traced.compile(x := np.arange(1, 13, dtype=np.float32).reshape(3, 4)).save(path)
    np.testing.assert_array_equal(*ipuc.load(path).run({"arg0": x}).values(), -x)
    saved_functions.BODIES.clear()
    with pytest.raises(ipuc.Error, match="needs the vertex"):
        ipuc.load(path)


def newer(data):
    rest = struct.pack("<I", 3) + data[16:]
    return data[:8] + struct.pack("<I", zlib.crc32(rest)) + rest


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\0", "damaged"),
        (lambda data: data[:-1] + b"\1", "damaged: its checksum"),
        (lambda data: b"PK" + data, "not an .ipux file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (newer, "newer ipuc.*version 3"),
    ],
)
def test_a_bad_file_is_refused_as_such(path, spoil, message):
    path.write_bytes(spoil(FIXTURE.read_bytes()))
    with pytest.raises(ipuc.Error, match=message):
        ipuc.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda index: index.pop("module"),
        lambda index: index["replicas"].clear(),
        lambda index: index["replicas"][0]["parameters"].pop("w"),
        lambda index: index["replicas"][0]["parameters"]["w"].update(offset=2**40),
        lambda index: index["replicas"][0].update(seed=-1),
        lambda index: index["module"]["regions"][0][0]["ops"].reverse(),
        lambda index: index["module"]["regions"][0][0]["ops"][0].update(op="vertex.later"),
        lambda index: index["optimizer"].update(kind="eval"),
    ],
)
def test_wrong_content_with_a_right_checksum(path, edit):
    rewrite(path, edit)
    with pytest.raises(ipuc.Error, match=path.name):
        ipuc.load(path)


def test_a_mutated_index_meets_only_our_errors(path):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    def mutate(index):
        node, key = chance.choice(list(places(index)))
        node[key] = chance.choice([None, "x", [], {}, -1, *chance.sample(range(100), 8)])

    chance, refused = random.Random(0), 0
    for _ in range(40):
        rewrite(path, mutate)
        try:
            exe = ipuc.load(path)
            exe.report(), exe.ir(), exe.run(MAKER["batches"]()[0])
        except ipuc.Error:
            refused += 1
    assert refused > 20


def test_bad_paths(tmp_path):
    exe = ipuc.load(FIXTURE)
    for bad in (tmp_path / "absent" / "m.ipux", tmp_path, None):
        for use in (exe.save, ipuc.load):
            with pytest.raises(ipuc.Error, match=r"cannot (read|write)|expected a path"):
                use(bad)
    assert not list(tmp_path.iterdir())


def test_the_commands(path):
    def command(*words):
        return CliRunner().invoke(main, list(map(str, words)))

    source, outputs = path.with_suffix(".onnx"), path.with_suffix(".npz")
    save(model("y = Neg(x)"), source)
    np.save(inputs := path.with_suffix(".npy"), X)
    assert command("compile", source, "-o", path).exit_code == 0
    assert command("run", path, "-i", f"x={inputs}", "-o", outputs).exit_code == 0
    np.testing.assert_array_equal(np.load(outputs)["y"], -X)
    assert "agrees" in command("run", path, "--random-inputs", "--reference", source).output
    for flags in ([], ["--json"]):
        assert command("report", path, *flags).stdout == command("report", source, *flags).stdout
    for name in ("run", "report"):
        refusal = command(name, path, "--tiles", 4)
        assert refusal.exit_code == 1
        assert "--tiles cannot apply" in refusal.output
