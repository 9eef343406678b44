"""Files whose modules have lists of names, prefixes and telling locations still open whole."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ipuc
from ipuc.dialects import ipu
from ipuc.dialects.origins import node_number, stepped_weight
from ipuc.dialects.ports import ports_of, ports_with
from ipuc.driver.files.ir_text import format_module, parse_module

FOLDER = Path(__file__).parent / "saved"
INPUTS = runpy.run_path(str(FOLDER / "make_lists.py"))["INPUTS"]


def parsed(name):
    return parse_module((FOLDER / name).read_text()).module


def assert_continues_as_it_did(exe, checked):
    found = exe.run(INPUTS, checked) | exe.weights() | exe.optimizer_state() | exe.state()
    expected = np.load(FOLDER / "lists.npz")
    assert set(found) == set(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=2e-3, atol=1e-4, err_msg=name)
    assert set(exe.weights()) == {"w", "scale", "mean", "variance"}
    assert exe.report()["trained"] == ["scale", "w"]
    assert exe.unreached_gradients == {"spare"}
    assert exe.state()["past"].dtype == np.float32
    presets = {name: (x.value.tolist(), x.position) for name, x in exe.presets.items()}
    assert presets == {"gain": ([2, 3], 1), "bias": ([3, 4], None)}


@pytest.mark.parametrize("checked", [False, True])
def test_a_saved_program_goes_on_training(checked, tmp_path):
    ipuc.load(FOLDER / "lists.ipux").save(tmp_path / "again.ipux")
    for path in (FOLDER / "lists.ipux", tmp_path / "again.ipux"):
        assert_continues_as_it_did(ipuc.load(path), checked)


def test_the_lists_of_onnx_ir_become_the_record():
    module = parsed("lists-onnx.mlir")
    assert ports_with(module, "statistic") == {"mean", "variance"}
    assert ports_with(module, "untrained") == {"mean", "variance", "shift"}
    assert ports_of(module)["past"].next == "present"


def test_gradients_get_their_roles_and_their_nodes():
    module = parsed("locations-gradients.mlir")
    gradients = {x.of: set(x.marks) for x in ports_of(module).values() if x.role == "gradient"}
    assert gradients == {"w": set(), "scale": set(), "spare": {"unreached"}}
    forward, backward = (node_number(op) for op in module.ops if isinstance(op, ipu.MatMulOp))
    assert forward == backward is not None


def test_the_optimizers_ops_are_known():
    module = parsed("locations-step.mlir")
    assigns = (op for op in module.ops if isinstance(op, ipu.AssignOp))
    steps = {op.parameter.owner.tensor.data: stepped_weight(op) for op in assigns}
    statistics = {"mean": None, "variance": None}
    assert steps == {"w": "w", "scale": "scale", "Optimizer___steps": ""} | statistics


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.mlir")), ids=lambda path: path.name)
def test_migrated_ir_stays_as_it_is(path):
    text = format_module(parsed(path.name))
    assert format_module(parse_module(text).module) == text
