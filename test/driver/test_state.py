"""Parameters, seeds and streams, as the `Executable` and `ipuc run` offer them."""

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.cli.main import main
from ipuc.dialects.ipu import GraphBuilder


def new_graph():
    module = ModuleOp([])
    return module, GraphBuilder(InsertPoint.at_end(module.body.block))


@pytest.fixture
def counter():
    """Its only result is an assign."""
    module, graph = new_graph()
    total = graph.parameter("total", np.zeros(3, np.float32))
    step = graph.parameter("step", np.ones(3, np.int32))
    graph.assign(total, total + step.astype(np.float32))
    return ipuc.compile(module, tiles=4)


@pytest.mark.parametrize("checked", [False, True])
def test_weights_are_copied_in_and_out(counter, checked):
    given = np.array([1, 2, 3], np.float32)
    counter.set_weights({"total": given, "step": [10, 20, 30]})
    assert counter.run(checked=checked) == {}
    assert given.tolist() == [1, 2, 3]
    given[:] = counter.weights()["total"][:] = 0
    assert counter.weights()["total"].tolist() == [11, 22, 33]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"stop": 1}, "no parameter 'stop'"),
        ({"step": [1, 2]}, r"weight 'step' must be int32 of shape \[3\]"),
        ({"step": [1.5, 2, 3]}, "do not convert safely"),
    ],
)
def test_a_refusal_changes_no_weight(counter, wrong, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        counter.set_weights({"total": [1, 2, 3], **wrong})
    assert not counter.weights()["total"].any()


def test_set_seed_restarts_as_the_option_does():
    module, graph = new_graph()
    graph.output("y", graph.seed())
    one, other = (ipuc.compile(module, tiles=4, seed=seed) for seed in (1, 2))
    first = one.run()["y"]
    assert other.run()["y"] != first
    other.set_seed(1)
    assert other.run()["y"] == first
    for wrong in (-1, 2**64, 0.5):
        with pytest.raises(ipuc.InvalidInputError, match="seed: expected an integer"):
            other.set_seed(wrong)


SQUARES = """
%a = ipu.host_load {stream = "in", shape = [2], dtype = "f32"} : tensor<2xf32>
%b = ipu.host_load {stream = "in", shape = [2], dtype = "f32"} : tensor<2xf32>
%c = ipu.mul %a, %a : tensor<2xf32>
%d = ipu.mul %b, %b : tensor<2xf32>
ipu.host_store %c {stream = "out"}
ipu.host_store %d {stream = "out"}
"""


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "squares.mlir").write_text(SQUARES)
    return "squares.mlir"


def test_a_stream_takes_stacked_items(squares):
    executable = ipuc.compile(squares, tiles=4)
    assert executable.streams == {"in": ((2,), np.float32)}
    assert executable.run({"in": [[1, 2], [3, 4]]})["out"].tolist() == [[1, 4], [9, 16]]
    with pytest.raises(ipuc.InvalidInputError, match=r"stream 'in' must be .* \[items, 2\]"):
        executable.run({"in": [1, 2]})
    with pytest.raises(ipuc.InvalidInputError, match="'in' is missing"):
        executable.run()


def test_the_command_feeds_streams_at_either_level(squares):
    def command(line):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    np.save("in.npy", [[1, 2], [3, 4]])
    command(f"compile {squares} --emit vertex -o vertex.mlir")
    for file in (squares, "vertex.mlir"):
        command(f"run {file} -i in=in.npy -o out.npz")
        assert np.load("out.npz")["out"].tolist() == [[1, 4], [9, 16]]
        assert "out: float32 [2, 2]" in command(f"run {file} --random-inputs --stream-items 2")
