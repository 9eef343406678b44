import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.passes import ModulePass

import ipuc
from ipuc.cli import main, opt

from support import ROOT, check_model, make_model, node, normal

EXAMPLE = ROOT / "examples" / "expand_powers"
GUIDE = (ROOT / "docs" / "guides" / "writing-a-pass.md").read_text()
INPUTS = {"x": normal(4, 8)}
MODEL = make_model([node("MatMul", "x w", "h"), node("Relu", "h", "y")], INPUTS, w=normal(8, 8))


@dataclass(frozen=True)
class Spy(ModulePass):
    name = "spy"
    seen: list = field(default_factory=list)
    memory_share: float = 0.6

    def apply(self, ctx, op):
        self.seen.append((self.memory_share, {inner.dialect_name() for inner in op.ops}))


class Breaks(ModulePass):
    name = "breaks"

    def apply(self, ctx, op):
        first = op.body.block.first_op
        first.detach()
        op.body.block.add_op(first)


class Overlaps(ModulePass):
    name = "overlaps"

    def apply(self, ctx, op):
        for inner in op.ops:
            if (addresses := inner.properties.get("addresses")) is not None:
                inner.properties["addresses"] = type(addresses)((0,) * len(addresses.data))


def call(command, *arguments, status=0):
    result = CliRunner().invoke(command.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_an_edit_makes_a_new_pipeline():
    standard = ipuc.pipeline()
    names = list(standard)
    at = names.index("ipu-cse")
    before, after = names[:at], names[at + 1 :]
    assert list(standard.without("ipu-cse")) == before + after
    assert list(standard.replace("ipu-cse", Spy)) == [*before, "spy", *after]
    assert list(standard.insert_after("ipu-cse", Spy())) == [*before, "ipu-cse", "spy", *after]
    assert list(standard.insert_before("ipu-cse", "dce")) == [*before, "dce", "ipu-cse", *after]
    assert standard == ipuc.pipeline()


@pytest.mark.parametrize(
    ("name", "new", "message"),
    [
        ("ipu-ces", Spy, "no pass 'ipu-ces'; its passes are onnx-fix-shapes"),
        ("ipu-cse", "nonsense", "no pass 'nonsense'"),
        ("ipu-cse", "ipu-cse,ipu-cse", "one pass"),
        ("ipu-cse", print, "a pass is a ModulePass"),
        ("ipu-cse", type("Nameless", (ModulePass,), {}), "Nameless needs a name"),
    ],
)
def test_a_wrong_edit_is_refused(name, new, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.pipeline().replace(name, new)


def test_a_pass_runs_where_it_was_put():
    spy = Spy()
    edited = ipuc.pipeline().insert_after("onnx-fold", spy).insert_after("ipu-cse", spy)
    check_model(MODEL, INPUTS, pipeline=edited.insert_after("vertex-allocate", spy))
    assert [dialects for _, dialects in spy.seen[:3]] == [{"onnx"}, {"ipu"}, {"vertex"}]


def test_a_field_takes_the_option_unless_it_was_set():
    unset, fixed = Spy(), Spy(memory_share=0.9)
    edited = ipuc.pipeline().insert_after("ipu-cse", unset).insert_after("ipu-cse", fixed)
    ipuc.compile(MODEL, tiles=4, memory_share=0.2, pipeline=edited)
    assert (unset.seen[0][0], fixed.seen[0][0]) == (0.2, 0.9)


def test_the_memory_retry_goes_through_the_users_passes():
    spy = Spy()
    edited = ipuc.pipeline().replace("ipu-plan-convs", ipuc.lowering.IpuPlanConvs())
    model = make_model([node("Relu", "x", "y")], {"x": normal(1000, 1000)})
    with pytest.raises(ipuc.OutOfMemoryError):
        ipuc.compile(model, tiles=1, pipeline=edited.insert_after("ipu-plan-convs", spy))
    assert [share for share, _ in spy.seen[:3]] == [0.6, 0.3, 0.15]


@pytest.mark.parametrize("name", ipuc.pipeline().names)
def test_without_a_pass_the_result_is_right_or_the_error_names_it(name):
    try:
        check_model(MODEL, INPUTS, pipeline=ipuc.pipeline().without(name))
    except ipuc.Error as error:
        assert f"pipeline runs without {name}" in str(error)
    else:
        assert name not in ("onnx-to-ipu", "ipu-to-vertex", "vertex-allocate")


@pytest.mark.parametrize(
    ("after", "new", "message"),
    [
        ("ipu-cse", Breaks, "the pass breaks left invalid IR"),
        ("vertex-allocate", Overlaps, "overlap"),
    ],
)
def test_what_a_users_pass_leaves_is_checked(after, new, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(MODEL, tiles=4, pipeline=ipuc.pipeline().insert_after(after, new))


def test_an_edit_that_comes_too_late_is_refused():
    with pytest.raises(ipuc.InvalidInputError, match="onnx phase cannot apply"):
        ipuc.compile(f"{EXAMPLE}.mlir", pipeline=ipuc.pipeline().insert_after("onnx-fold", Spy))


def test_a_bare_import_reaches_the_dialects_and_passes():
    names = "dialects.ipu.GraphBuilder dialects.IPU passes.IpuCse passes.apply_rules"
    code = "; ".join(f"ipuc.{name}" for name in [*names.split(), "lowering.OnnxToIpu"])
    subprocess.run([sys.executable, "-c", f"import ipuc; {code}"], check=True)
    assert not hasattr(ipuc.passes, "Nonsense") and not hasattr(ipuc.dialects, "nonsense")


def test_the_flags_edit_the_pipeline():
    def cycles(*flags):
        report = call(main, "report", f"{EXAMPLE}.mlir", "--json", *flags).stdout
        return json.loads(report)["cycles"]["total"]

    load = ("--load", f"{EXAMPLE}.py")
    faster = cycles(*load, "--insert-after", "ipu-simplify=expand-powers")
    assert faster == cycles(*load, "--replace", "ipu-cse=expand-powers") < cycles()
    assert cycles(*load, "--replace", "ipu-cse=expand-powers{limit=4}") == cycles()
    assert "will not run" in call(main, "compile", f"{EXAMPLE}.mlir", *load).stderr
    assert "no pass 'x'" in call(main, "compile", "m.onnx", "--without", "x", status=2).stderr
    assert "NAME=PASS" in call(main, "compile", "m.onnx", "--replace", "x", status=2).stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read"),
        ("x = 1\ny = z", "line 2: NameError"),
        ("def", "SyntaxError"),
        ("from ipuc.passes import IpuCse", "defines no subclass"),
        ("from ipuc.passes import IpuCse\nclass A(IpuCse): name = 'ipu-cse'", "already a pass"),
    ],
)
@pytest.mark.parametrize("command", [(main, "compile"), (opt,)])
def test_a_file_that_does_not_load_is_refused(tmp_path, command, source, message):
    file = tmp_path / "mine.py"
    if source is not None:
        file.write_text(source)
    assert message in call(*command, f"{EXAMPLE}.mlir", "--load", file, status=1).stderr


def test_opt_colours_on_request():
    assert "\x1b[" in call(opt, f"{EXAMPLE}.mlir", "--syntax-highlight", "-t", "mlir").stdout


def test_the_lit_test_of_the_example_passes():
    subprocess.run([Path(sys.executable).with_name("lit"), "-v", f"{EXAMPLE}.mlir"], check=True)


def test_the_guide_quotes_the_example_and_its_measurement_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.syspath_prepend(ROOT / "examples")
    quoted, measurement = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    assert quoted in EXAMPLE.with_suffix(".py").read_text()
    names = {}
    exec(measurement, names)
    before, after = (names[name].report()["cycles"]["total"] for name in ("before", "after"))
    assert after < before
    for checked in (False, True):
        result = names["after"].run({"x": names["x"]}, checked)["y"]
        np.testing.assert_allclose(result, names["x"].astype(np.float64) ** 5, rtol=1e-6)
