"""Runs the `ipuc` and `ipuc-opt` commands in this process."""

import numpy as np
import onnx
from click.testing import CliRunner

from ipuc.cli import main, opt
from ipuc.dialects import dense

from support import DEMO, assert_same, make_model, normal, reference

SMALL = ("--dim", "batch=1", "--tiles", "16")


def call(command, arguments, status, stdin=None):
    dense._PRINTED.clear()  # like a new process, it can find weights only in a side file
    result = CliRunner().invoke(command, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def ipuc(*arguments, status=0):
    return call(main.main, arguments, status)


def ipuc_opt(*arguments, status=0, stdin=None):
    return call(opt.main, arguments, status, stdin)


def refusal(*arguments):
    """The error message of an `ipuc` command that must fail with status 1 and no output."""
    result = ipuc(*arguments, status=1)
    assert result.stdout == "" and result.stderr.count("error: ") == 1
    return result.stderr


def save(nodes, inputs, **more):
    """Writes model.onnx in the current folder, and returns its name."""
    onnx.save(make_model(nodes, inputs, **more), "model.onnx")
    return "model.onnx"


def assert_computes_the_demo(ir_file, *flags):
    inputs = {"image": normal(1, 3, 32, 32)}
    np.savez("inputs.npz", **inputs)
    ipuc("run", ir_file, "-i", "inputs.npz", "-o", "outputs.npz", *flags)
    with np.load("outputs.npz") as outputs:
        assert_same(dict(outputs), reference(onnx.load(DEMO), inputs, ["stem"]))
