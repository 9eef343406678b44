"""What the host evaluator promises beside its numbers."""

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.ir import Block

from ipuc.cli.main import main
from ipuc.dialects.onnx import OptionalType, SequenceType, YieldOp
from ipuc.dialects.types import tensor_type
from ipuc.dialects.vertex import BarrierOp
from ipuc.driver.executable.inputs import conform_host
from ipuc.errors import ExecutionError, InvalidInputError, UnsupportedError
from ipuc.evaluator import can_evaluate, run_block
from ipuc.evaluator.functions import register_op
from ipuc.evaluator.python import format_value

from support.host import as_block, node_model, run_on_host

X = np.arange(6.0).reshape(2, 3)


def run(op, *inputs, **attributes):
    model, feeds = node_model(op, inputs, **attributes)
    return run_on_host(model, feeds.values())


@pytest.mark.parametrize("op", ["Identity", "Transpose", "Flatten"])
def test_results_do_not_alias_inputs(op):
    (y,) = run(op, X)
    assert y.flags.writeable
    assert not np.shares_memory(X, y)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_names_the_node(op):
    with pytest.raises(ExecutionError, match="the_node"):
        run(op, X, np.array([[2]]))


def test_a_custom_op_takes_keywords_and_cannot_write_its_inputs():
    register_op("Times", lambda x, by: x * by, "test.host")
    np.testing.assert_array_equal(run("Times", X, domain="test.host", by=3)[0], X * 3)
    register_op("Clear", lambda x: x.fill(0), "test.host")
    with pytest.raises(ExecutionError, match=r"the_node.*read-only"):
        run("Clear", X, domain="test.host")


def test_random_ops_have_their_distributions():
    (y,) = run("RandomNormal", shape=[10_000], mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], atol=0.1)
    (y,) = run("Multinomial", np.log([[0.2, 0.8]]), sample_size=10_000, seed=1.0)
    assert y.mean() == pytest.approx(0.8, abs=0.02)


def test_values_print_as_in_tensorflow():
    values = [np.array(4.0), np.array([1, 2.5]), np.eye(2), np.arange(9)]
    expected = ["4", "[1 2.5]", "[[1 0]\n [0 1]]", "[0 1 2 ... 6 7 8]"]
    assert [format_value(value) for value in values] == expected


def test_host_inputs_are_checked():
    type = OptionalType(SequenceType(tensor_type((2,), X.dtype)))
    assert conform_host("s", None, type) is None
    assert conform_host("s", [[1, 2]], type)[0].dtype == X.dtype
    with pytest.raises(InvalidInputError, match="item 1 of input 's'"):
        conform_host("s", [[1, 2], [3]], type)


@pytest.mark.parametrize(
    ("op", "x"), [("Sin", X), ("SplitToSequence", X), ("Identity", np.array(["a"], object))]
)
def test_the_command_runs_host_values(op, x, tmp_path):
    path, output = tmp_path / "model.onnx", tmp_path / "y.npz"
    path.write_bytes(node_model(op, [x])[0].SerializeToString())
    arguments = ["run", str(path), "--random-inputs", "--compare", "-o", str(output)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert "agrees with" in result.stdout
    assert result.stderr.count("warning:") <= 1
    assert dict(np.load(output))


def test_an_op_that_the_host_lacks_names_its_node():
    block = as_block(node_model("Sin", [X])[0])
    lacking = Block(
        [barrier := BarrierOp.create(location=block.first_op.location), YieldOp.make([])]
    )
    assert not can_evaluate(barrier)
    with pytest.raises(ExecutionError, match=r"the_node.*cannot run vertex\.barrier") as caught:
        run_block(lacking, [])
    assert isinstance(caught.value.__cause__, UnsupportedError)


def test_a_seeded_op_is_repeatable_outside_a_program():
    model, _ = node_model("RandomUniform", [], shape=[4], seed=1.0)
    first, again = ([run_block(b, [])[0] for _ in range(2)] for b in map(as_block, [model] * 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(*first)
