"""A correct vertex program, and corruptions of it that must not pass unnoticed."""

import numpy as np
import pytest
from xdsl.parser import Parser

import ipuc
from ipuc.driver.pipeline.registry import new_context
from ipuc.runtime import Program

PROGRAM = """
%x = vertex.input {tensor = "x", shape = [1, 8, 1], addresses = [0]}
  : !vertex.var<1x8x1xf32, [whole, g0:4, whole], grid [2] from 0> loc("x"("Input"))
%halo = vertex.exchange %x at [0, 1, 0] {fill = dense<f32, 0.0>, addresses = [32]}
  : !vertex.var<1x10x1xf32, [whole, g0 step 4 block 6, whole], grid [2] from 0>
%sums = vertex.run "popnn::Pool<add,float>"
  {window = {kernel = [3], strides = [1], dilations = [1]}}(%halo) {addresses = [64]}
  : !vertex.var<1x8x1xf32, [whole, g0:4, whole], grid [2] from 0> loc("sums"("Pool"))
%y = vertex.run "popops::Map<sub,float>"(%sums, %x) {addresses = [96]}
  : !vertex.var<1x8x1xf32, [whole, g0:4, whole], grid [2] from 0>
vertex.output %y {tensor = "y"}
"""
X = np.arange(1, 9, dtype=np.float32).reshape(1, 8, 1)
NEIGHBOURS = np.convolve(X.ravel(), [1, 0, 1], "same").reshape(X.shape)


def corrupted(old, new):
    assert PROGRAM.count(old) == 1
    return PROGRAM.replace(old, new)


@pytest.fixture
def compile_text(tmp_path):
    def compile_text(text):
        path = tmp_path / "program.mlir"
        path.write_text(text)
        return ipuc.compile(path)

    return compile_text


def run_unverified(text):
    """The checked run alone, without the verifier and the driver."""
    module = Parser(new_context(), text).parse_module()
    return Program(module).run({"x": X}, checked=True)["y"]


def test_the_program_is_correct(compile_text):
    for checked in (False, True):
        found = compile_text(PROGRAM).run({"x": X}, checked=checked)["y"]
        np.testing.assert_array_equal(found, NEIGHBOURS)
    np.testing.assert_array_equal(run_unverified(PROGRAM), NEIGHBOURS)


@pytest.mark.parametrize("address", [0, 8])
def test_two_live_variables_that_share_bytes(compile_text, address):
    text = corrupted("addresses = [64]", f"addresses = [{address}]")
    with pytest.raises(ipuc.Error, match=r"'x' \(Input\) and .* 'sums' \(Pool\) are live at once"):
        compile_text(text)
    assert not np.allclose(run_unverified(text), NEIGHBOURS)


def test_a_dead_variable_gives_up_its_address(compile_text):
    executable = compile_text(corrupted("addresses = [96]", "addresses = [32]"))
    np.testing.assert_array_equal(executable.run({"x": X}, checked=True)["y"], NEIGHBOURS)


@pytest.mark.parametrize(
    ("halo", "message"),
    [
        ("g0:5", "needs blocks of 7 with its halo, not 5"),
        ("g0 step 4 block 5", "the blocks cover 9 of the 10"),
        ("g0 step 4 block 7", "needs blocks of 6 with its halo, not 7"),
    ],
)
def test_a_wrong_halo(compile_text, halo, message):
    with pytest.raises(ipuc.Error, match=message):
        compile_text(corrupted("g0 step 4 block 6", halo))


@pytest.mark.parametrize("tiles", ["from 1", "from 2", "on [1, 0]"])
def test_an_operand_on_other_tiles(compile_text, tiles):
    with pytest.raises(ipuc.Error, match="operand 1 is not on the tiles of operand 0"):
        compile_text(corrupted('from 0> loc("x"', f'{tiles}> loc("x"'))
