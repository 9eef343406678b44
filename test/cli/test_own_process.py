"""In a process of its own, `ipuc compile` maps the weights and stops the collector."""

import gc
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ipuc as api

from support import make_model, node, normal
from support.cli import ipuc

LAYERS, WIDTH = 80, 128
STORAGE = {
    "in the model": {},
    "in one file": {"save_as_external_data": True, "location": "weights"},
    "in more files than may be open": {
        "save_as_external_data": True,
        "all_tensors_to_one_file": False,
    },
}


def few_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))


@pytest.mark.parametrize("storage", STORAGE)
def test_mapped_weights_are_saved_as_read_ones_are(tmp_path, storage):
    weights = normal(LAYERS, WIDTH, WIDTH)
    names = ["x", *(f"h{n}" for n in range(1, LAYERS)), "y"]
    nodes = [node("Add", f"{names[n]} w{n}", names[n + 1]) for n in range(LAYERS)]
    model = make_model(nodes, {"x": (WIDTH, WIDTH)}, **{f"w{n}": w for n, w in enumerate(weights)})
    onnx.save(model, path := tmp_path / "model.onnx", **STORAGE[storage])

    arguments = "compile", path, "--tiles", "64", "-o"
    command = [sys.executable, "-m", "ipuc", *arguments, mapped := tmp_path / "mapped.ipux"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, preexec_fn=few_open_files)
    ipuc(*arguments, read := tmp_path / "read.ipux")

    assert gc.isenabled()
    assert mapped.read_bytes() == read.read_bytes()
    x = normal(WIDTH, WIDTH)
    np.testing.assert_allclose(api.load(mapped).run({"x": x})["y"], x + weights.sum(0), atol=1e-4)


TRUNCATES = """
import os
from xdsl.passes import ModulePass
class Truncate(ModulePass):
    name = "truncate"
    def apply(self, ctx, op): os.truncate("model.onnx", 0)
"""


def test_a_model_may_be_cut_short_once_it_is_read(tmp_path):
    weights = normal(WIDTH, 2 * WIDTH)
    model = make_model([node("Add", "x w", "y")], {"x": weights.shape}, w=weights)
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "cut.py").write_text(TRUNCATES)
    flags = "--tiles=4", "--load=cut.py", "--insert-after=onnx-fold=truncate", "-o", "p.ipux"
    command = [sys.executable, "-m", "ipuc", "compile", "model.onnx", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=tmp_path)
    assert not (tmp_path / "model.onnx").stat().st_size
    found = api.load(tmp_path / "p.ipux").run({"x": np.zeros_like(weights)})["y"]
    np.testing.assert_array_equal(found, weights)
