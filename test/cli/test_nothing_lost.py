"""No command replaces a file that it reads, or weights that are not its output's own."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import ipuc as api

from support import make_model, node
from support.cli import ipuc, ipuc_opt, refusal
from support.files import contents

WIDTH = 20_000
PASS = """
from xdsl.passes import ModulePass
class Nothing(ModulePass):
    name = "nothing"
    def apply(self, ctx, op): pass
"""


def save_model(path, weight, **storage):
    weights = np.arange(WIDTH, dtype=np.float32) + weight
    model = make_model([node("Add", "x w", "y")], {"x": (WIDTH,)}, w=weights, unused=weights)
    onnx.save(model, path, **storage)


def emit(weight, path):
    save_model("emitted.onnx", weight)
    return ipuc("compile", "emitted.onnx", "--emit", "onnx", "-o", path)


def weight_of(ir_file):
    return api.compile(ir_file, tiles=4).run({"x": np.zeros(WIDTH, np.float32)})["y"][0]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("project"))
        save_model("m.onnx", 1, save_as_external_data=True, all_tensors_to_one_file=False)
        emit(1, "p.mlir")
        api.compile("m.onnx", tiles=4).save("p.ipux")
        np.save("x.npy", x := np.zeros(WIDTH, np.float32))
        np.savez("x.npz", x=x)
        os.mkdir("set")
        onnx.save_tensor(onnx.numpy_helper.from_array(x), "set/input_0.pb")
        Path("chip.toml").write_text("tiles = 4")
        Path("passes.py").write_text(PASS)
        os.symlink("m.onnx", "link")
        os.link("m.onnx", "twin")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "run p.ipux --random-inputs -o p.ipux",
        "run m.onnx --random-inputs -o link",
        "run link --random-inputs -o set/../m.onnx",
        "report m.onnx --trace twin",
        "report m.onnx --html w",
        "report m.onnx --html unused",
        "run p.ipux --random-inputs --reference m.onnx -o w",
        "run m.onnx -i x=x.npy -o x.npy",
        "run p.ipux -i x.npz -o x.npz",
        "run m.onnx -i set -o set/input_0.pb",
        "run m.onnx --value x=x.npy -o x.npy",
        "run m.onnx --random-inputs --precision float8 --sample-inputs x.npz -o x.npz",
        "report m.onnx --target chip.toml --html chip.toml",
        "compile m.onnx --load passes.py --emit ipu -o passes.py",
        "compile p.mlir --emit ipu -o p.mlir",
        "compile link --emit ipu -o m.onnx",
    ],
)
def test_an_output_that_is_an_input_is_refused(command, project, monkeypatch):
    monkeypatch.chdir(project)
    before = contents()
    assert "would replace the input" in refusal(*command.split())
    assert contents() == before


def test_other_files_that_an_output_would_destroy(project, monkeypatch):
    monkeypatch.chdir(project)
    before = contents()
    assert "would replace the input" in ipuc_opt("p.mlir", "-o", "p.mlir", status=1).stderr
    for model in ("m.onnx", "p.mlir"):
        assert "is a side file" in refusal("run", model, "--random-inputs", "-o", "p.weights.npz")
    assert "two outputs" in refusal("report", "m.onnx", "--html", "a", "--trace", "set/../a")
    ipuc("report", "p.ipux", "--html", os.devnull, "--trace", os.devnull)
    assert contents() == before


def test_a_dump_replaces_no_input():
    save_model("m.onnx", 1)
    ipuc("compile", "m.onnx", "--emit", "onnx", "--dump-ir", ".", "-o", "p.mlir")
    first = min(Path().glob("001-*"))
    before = contents()
    assert "two outputs" in refusal("compile", "m.onnx", "--emit=onnx", "--dump-ir=.", "-o", first)
    assert "replace the input" in refusal("compile", first, "--dump-ir", ".")
    assert "replace the input" in refusal("report", "m.onnx", "--against", first, "--dump-ir", ".")
    assert contents() == before


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_weights_that_other_ir_needs_are_kept(keep):
    emit(1, "p.mlir")
    keep("p.mlir", "kept.mlir")
    assert "the weights are in p-" in emit(2, "p.mlir").stderr
    emit(3, "p")
    shutil.copy("p", "plain.mlir")
    assert [weight_of(name) for name in ("kept.mlir", "p.mlir", "plain.mlir")] == [1, 2, 3]


def test_weights_are_kept_for_ir_that_has_yet_to_be_saved_as_utf_8():
    emit(1, "p.mlir")
    (kept := Path("kept.mlir")).write_text(Path("p.mlir").read_text(), "utf-16")
    emit(2, "p.mlir")
    kept.write_text(kept.read_text("utf-16"))
    assert weight_of("kept.mlir") == 1


@pytest.mark.parametrize("was_ir", [False, True])
def test_an_archive_with_the_name_of_a_side_file_is_kept(was_ir):
    if was_ir:
        emit(1, "p.mlir")
    np.savez("p.weights.npz", mine=[7])
    emit(2, "p.mlir")
    assert np.load("p.weights.npz")["mine"] == 7 and weight_of("p.mlir") == 2


def test_ir_whose_side_file_has_other_weights_is_refused():
    emit(1, "p.mlir")
    text = Path("p.mlir").read_text()
    emit(2, "p.mlir")
    Path("stale.mlir").write_text(text)
    assert "written for other IR" in refusal("compile", "stale.mlir")
    os.remove("p.weights.npz")
    assert "side file with the weights is missing" in refusal("compile", "stale.mlir")


def test_files_are_replaced_without_the_functions_of_unix(monkeypatch):
    for name in ("chown", "fchown", "fchmod", "posix_fadvise", "link"):
        monkeypatch.delattr(os, name, raising=False)
    for weight in (1, 2):
        emit(weight, "p.mlir")
        ipuc("compile", "p.mlir", "--tiles", "4", "-o", "p.ipux")
    assert api.load("p.ipux").run({"x": np.zeros(WIDTH, np.float32)})["y"][0] == 2
    assert sorted(os.listdir()) == ["emitted.onnx", "p.ipux", "p.mlir", "p.weights.npz"]


@pytest.mark.parametrize(
    "change", [lambda: os.truncate("m.onnx", 9), lambda: save_model("m.onnx", 2)]
)
def test_a_model_that_changes_as_it_is_read_is_refused(change, monkeypatch):
    save_model("m.onnx", 1)
    os.utime("m.onnx", (0, 0))
    read = np.fromfile
    monkeypatch.setattr(np, "fromfile", lambda *given, **named: change() or read(*given, **named))
    assert "m.onnx changed while" in refusal("compile", "m.onnx")
