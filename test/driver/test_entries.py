"""Modules with several entry points, against numpy."""

from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.passes import ModulePass

import ipuc
from ipuc.cli.main import main
from ipuc.dialects import vertex

from support import RANDOM

W, V, U = RANDOM.standard_normal((3, 16, 16)).astype(np.float32)


def constant(name, value):
    return f'%{name} = ipu.constant {{value = dense<16x16xf32, bytes "{value.tobytes().hex()}">}}'


def text(rows=8):
    """`write` keeps x W V as state, and `read` gives (x W + state) U for more rows of x."""
    return f"""
    builtin.module @write attributes {{ipu.ports = #ipu.ports<state "kept" {{next = "new"}}>}} {{
      %x = ipu.input {{tensor = "x", shape = [1, 16], dtype = "f32"}} : tensor<1x16xf32>
      %kept = ipu.input {{tensor = "kept", shape = [1, 16], dtype = "f32"}} : tensor<1x16xf32>
      {constant("w", W)} : tensor<16x16xf32>
      {constant("v", V)} : tensor<16x16xf32>
      %a = ipu.matmul %x, %w : tensor<1x16xf32>
      %b = ipu.matmul %a, %v : tensor<1x16xf32>
      %new = ipu.add %kept, %b : tensor<1x16xf32>
      ipu.output %new {{tensor = "new"}}
    }}
    builtin.module @read attributes {{ipu.ports = #ipu.ports<state "kept">}} {{
      %x = ipu.input {{tensor = "x", shape = [{rows}, 16], dtype = "f32"}} : tensor<{rows}x16xf32>
      %kept = ipu.input {{tensor = "kept", shape = [1, 16], dtype = "f32"}} : tensor<1x16xf32>
      {constant("w", W)} : tensor<16x16xf32>
      {constant("u", U)} : tensor<16x16xf32>
      %a = ipu.matmul %x, %w : tensor<{rows}x16xf32>
      %b = ipu.add %a, %kept : tensor<{rows}x16xf32>
      %y = ipu.matmul %b, %u : tensor<{rows}x16xf32>
      ipu.output %y {{tensor = "y"}}
    }}
    builtin.module @negate {{
      %x = ipu.input {{tensor = "x", shape = [2], dtype = "f32"}} : tensor<2xf32>
      %y = ipu.neg %x : tensor<2xf32>
      ipu.output %y {{tensor = "y"}}
    }}"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "two.mlir").write_text(text())
    return tmp_path / "two.mlir"


def inputs(exe):
    return {"x": RANDOM.standard_normal(exe.inputs["x"].shape).astype(np.float32)}


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"ipus": 2}, {"replicas": 2}, {"precision": "float16"}], ids=str
)
def test_entry_points_run_on_one_state_and_are_saved_with_it(path, options, checked):
    exe = ipuc.compile(path, tiles=4, **options)
    assert exe.entries == ["write", "read", "negate"]
    first, second, rows = inputs(exe), inputs(exe), inputs(exe.entry("read"))
    exe.run(first, checked)
    exe.entry("negate").run(inputs(exe.entry("negate")), checked)
    exe.entry("negate").save(path.with_suffix(".ipux"))
    loaded = ipuc.load(path.with_suffix(".ipux"))
    loaded.entry("write").run(second, checked)
    for each, written in ((exe, first["x"]), (loaded, first["x"] + second["x"])):
        wanted = (rows["x"] @ W + written @ W @ V) @ U
        share = 5e-3 if "precision" in options else 1e-5
        found = each.entry("read").run(rows, checked)["y"]
        np.testing.assert_allclose(found, wanted, atol=share * abs(wanted).max())
    exe.entry("negate").reset_state()
    assert not exe.state()["kept"].any()


@pytest.mark.parametrize("ipus", [1, 2])
def test_each_entry_point_counts_every_weight_once_at_one_address(path, ipus):
    exe = ipuc.compile(path, tiles=4, ipus=ipus)
    places = [
        [(op.result.type, op.addresses) for op in each.ops if op.is_permanent]
        for each in exe._whole.ops
    ]
    assert places[0] == places[1] == places[2]
    assert sum(isinstance(op, vertex.ConstantOp) for op in exe._module.ops) == 3
    for name in exe.entries:
        live = exe.entry(name).report()["memory"]["always_live_bytes"]
        assert 3 * W.nbytes < live < 4 * W.nbytes
    assert [each["name"] for each in exe.report()["entries"]] == exe.entries


@pytest.mark.parametrize("phase", ["ipu", "vertex"])
def test_the_command_writes_ir_that_compiles_onward(path, phase):
    emitted, compile = path.with_name("emitted.mlir"), ["compile", str(path), "--tiles", "4"]
    assert CliRunner().invoke(main, [*compile, "--emit", phase, "-o", str(emitted)]).exit_code == 0
    assert ipuc.compile(emitted).report() == ipuc.compile(path, tiles=4).report()
    assert "entry   read fits" in CliRunner().invoke(main, compile).output


def test_the_command_runs_the_first_entry_point(path):
    np.savez(given := path.with_name("x.npz"), x=np.ones((1, 16), np.float32))
    run = ["run", str(path), "--tiles", "4", "-i", str(given), "--output-tensor", "new"]
    assert CliRunner().invoke(main, [*run, "-o", str(path.with_name("y.npz"))]).exit_code == 0
    np.testing.assert_allclose(
        np.load(path.with_name("y.npz"))["new"][0], (W @ V).sum(0), atol=1e-4
    )


def test_only_the_entry_point_that_overflows_gets_less_room(path):
    shares = []

    @dataclass(frozen=True)
    class Note(ModulePass):
        name = "note"
        memory_share: float = 0.6

        def apply(self, ctx, op):
            shares.append((op.sym_name.data, self.memory_share))

    path.write_text(text(rows=100_000))
    with pytest.raises(ipuc.OutOfMemoryError, match="the entry point 'read' does not fit"):
        ipuc.compile(path, tiles=4, pipeline=ipuc.pipeline().insert_after("ipu-shard", Note))
    assert shares[3:6] == [("write", 0.6), ("read", 0.3), ("negate", 0.6)]


def test_what_cannot_be_done_is_refused(path):
    with pytest.raises(ipuc.InvalidInputError, match="no entry point 'step'; it has 'write', "):
        ipuc.compile(path, tiles=4).entry("step")
    with pytest.raises(ipuc.InvalidInputError, match="cannot apply to a module with several"):
        ipuc.compile(path, loss="y")
