"""Each file that ipuc writes is replaced whole or not at all, and keeps its mode and its links."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import ipuc as api
from ipuc import popart

from support import node
from support.cli import ipuc, ipuc_opt, save
from support.files import contents, fail

TILES = ("--tiles", "4")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros(200, np.float32))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def model(weight):
    return save([node("Add", "x w", "y")], {"x": (200,)}, w=np.full(200, weight, np.float32))


def weight_of(ir_file):
    ipuc("run", ir_file, "-i", "x=x.npy", "-o", "y.npy")
    return np.load("y.npy")[0]


def emit(weight, path, status=0):
    ipuc("compile", model(weight), *TILES, "--emit", "onnx", "-o", path, status=status)


def optimise(weight, path, status=0):
    ipuc_opt(f"source{weight}.mlir", "-o", path, status=status)


@pytest.mark.parametrize("write", [emit, optimise])
@pytest.mark.parametrize("is_new", [False, True])
def test_ir_and_its_side_file_are_replaced_together(write, is_new, monkeypatch):
    emit(2, "source2.mlir")
    os.mkdir("out")
    if not is_new:
        emit(1, "out/p.mlir")
    before = contents("out")
    for function in ("fsync", "replace"):
        for call in (0, 1):
            with monkeypatch.context() as patch:
                fail(patch, function, call)
                write(2, "out/p.mlir", status=1)
            assert contents("out") == before
    write(2, "out/p.mlir")
    assert sorted(os.listdir("out")) == ["p.mlir", "p.weights.npz"]
    assert weight_of("out/p.mlir") == 2


def test_ir_that_is_written_through_a_link_opens_by_both_names():
    os.mkdir("store")
    emit(1, "store/p.mlir")
    emit(3, "p.mlir")  # leaves a stale side file beside the link
    os.remove("p.mlir")
    os.symlink("store/p.mlir", "p.mlir")
    os.chmod("store/p.weights.npz", 0o600)
    emit(2, "p.mlir")
    assert weight_of("p.mlir") == weight_of("store/p.mlir") == 2
    assert stat.S_IMODE(os.stat("store/p.weights.npz").st_mode) == 0o600


def model_to_host(path):
    device = popart.DeviceManager().createIpuModelDevice({})
    session = popart.InferenceSession(model(1), popart.DataFlow(1, ["y"]), device)
    session.prepareDevice()
    session.modelToHost(path)


def command(name, *flags):
    def write(path):
        with suppress(AssertionError):  # the test looks at the file, not at the status
            ipuc(name, model(1), *TILES, *flags, path)

    return write


WRITERS = {
    "p.ipux": lambda path: api.compile(model(1), tiles=4).save(path),
    "exported.onnx": lambda path: api.compile(model(1), tiles=4).save_onnx(path),
    "trained.onnx": model_to_host,
    "built.onnx": lambda path: popart.Builder(model(1)).saveModelProto(path),
    "p.mlir": command("compile", "--emit", "vertex", "-o"),
    "y.npz": command("run", "--random-inputs", "-o"),
    "page.html": command("report", "--html"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_survives_a_failure_and_keeps_its_permissions_and_its_link(name, monkeypatch):
    os.mkdir("store")
    target = Path("store", name)
    target.write_bytes(b"old")
    target.chmod(0o640)
    os.symlink(target, name)
    with monkeypatch.context() as patch, suppress(api.Error, popart.popart_exception):
        fail(patch, "fsync", 0)
        WRITERS[name](name)
    assert contents("store") == {name: b"old"}
    WRITERS[name](name)
    assert os.path.islink(name) and target.stat().st_size > 500
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_loop_of_links_is_refused():
    os.symlink("p.ipux", "p.ipux")
    with pytest.raises(api.InvalidInputError, match=r"cannot write p\.ipux: Too many levels"):
        api.compile(model(1), tiles=4).save("p.ipux")
