"""What an MLIR user expects of the tools: positions, expected-error, reproducers and dumps."""

import re
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.passes import ModulePass

import ipuc
from ipuc.cli.main import main
from ipuc.cli.opt import main as opt
from ipuc.dialects import ipu
from ipuc.driver.pipeline import registry
from ipuc.driver.pipeline.pass_files import LOADED_FILES, load_passes
from ipuc.lowering import IpuLowerConvs
from ipuc.passes import IpuApplyOptimizer, OnnxFold, apply_rules

from support import make_model, node, normal

X = '%x = ipu.input {tensor = "x", shape = [4], dtype = "f32"} : tensor<4xf32>\n'
GOOD = X + '%y = ipu.neg %x : tensor<4xf32>\nipu.output %y {tensor = "y"}\n'
WRONG = "%y = ipu.neg %x : tensor<3xf32>"
MINE = """
from dataclasses import dataclass
from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.passes import ModulePass
from ipuc.dialects import ipu
from ipuc.dialects.ipu.expansion import float_spec
from ipuc.passes import apply_rules

@irdl_op_definition
class UnitOp(ipu.PureOp):
    name = "ipu.unit"
    input = operand_def()
    def infer(self):
        return [float_spec(self.input)]

class DropUnits(ModulePass):
    name = "drop-units"
    def apply(self, ctx, op):
        apply_rules(op, {UnitOp: [lambda unit, graph: graph.tensor(unit.input)]})

class Shorten(ModulePass):
    name = "shorten"
    def apply(self, ctx, op):
        apply_rules(op, {ipu.NegOp: [lambda neg, graph: graph.tensor(neg.operands[0])[:2]]})

@dataclass(frozen=True)
class Faulty(ModulePass):
    name = "faulty"
    label: str = ""
    small: float = 1.0
    def apply(self, ctx, op):
        (weights,) = (x.value.array for x in op.walk() if isinstance(x, ipu.ConstantOp))
        op.body.block.last_op.detach()
        raise KeyError(self.label, self.small, weights.sum(), len(op.body.block.ops))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("mine.py").write_text(MINE)
    monkeypatch.setattr(registry, "LOADED_OPS", {})
    LOADED_FILES.clear()


def call(command, *arguments, text=None, status=0):
    if text is not None:
        Path("a.mlir").write_text(text)
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_verifiers_error_has_its_file_and_line():
    text = f'{X}\n  {WRONG} loc("n"("Neg"))\n'
    message = "a.mlir:3:3: ipu.neg of node 'n' (Neg): the result should be 4xf32, not 3xf32"
    assert call(opt, "a.mlir", text=text, status=1).stderr == f"error: {message}\n"
    assert call(main, "compile", "a.mlir", status=1).stderr == f"error: {message}\n"
    with pytest.raises(ipuc.InvalidInputError, match=f"^{re.escape(message)}$"):
        ipuc.compile("a.mlir")
    assert call(opt, "a.mlir", "--print-diagnostics").stdout == f"{message}\n"


def test_a_position_is_not_printed_as_a_location():
    assert "loc(" not in call(opt, "a.mlir", text=GOOD).stdout


@pytest.mark.parametrize(
    "text",
    [
        WRONG + " // expected-error {{should be 4xf32}}",
        "// expected-error @+1 {{should be}}\n" + WRONG,
        WRONG + "\n\n// expected-error@-2{{should be}} ",
        "// expected-error @below {{should be}}\n" + WRONG,
        WRONG + "\n// expected-error @above {{should be}}",
        WRONG + " // expected-error-re {{should be {{[0-9]}}xf{{[0-9]{2}}}, not}}",
        "%y = ipu.absent %x // expected-error {{ipu.absent is not registered}}",
        '%y = ipu.neg %x : tensor<4xf32> // expected-error {{keep the type}}\nipu.output %y {tensor = "y"}',  # noqa: E501
    ],
)
def test_an_expected_error_passes(text):
    flags = "--verify-diagnostics", "--split-input-file", "--load=mine.py", "-pshorten"
    call(opt, "a.mlir", *flags, text=f"{X}// -----\n{X}{text}\n// -----\n{X}")


@pytest.mark.parametrize(
    ("text", "complaints"),
    [
        (WRONG, ["a.mlir:4: unexpected error: ipu.neg: the result"]),
        ("// expected-error {{x}}", ['a.mlir:4: expected error "x" was not produced']),
        ("// expected-error {{should}}\n" + WRONG, [":5: unexpected", ":4: expected"]),
        (WRONG + " // expected-error {{a.mlir}}", [":4: unexpected", ":4: expected"]),
        (WRONG + " // expected-error {{be {{.}}x}}", [":4: unexpected", ":4: expected"]),
        ("%y = ? // expected-error {{only in this comment}}", [":4: unexpected", ":4: expected"]),
        ("// expected-error @below {{be}}\n" * 2 + WRONG, [":5: expected"]),
        (WRONG + " // expected-error-re {{a{{(}}}}", [":4: invalid regex"]),
        ("// expected-warning {{x}}", [":4: only expected-error"]),
    ],
)
def test_an_unexpected_or_a_missing_error_fails(text, complaints):
    flags = "--verify-diagnostics", "--split-input-file"
    found = call(opt, "a.mlir", *flags, text=f"{X}// -----\n{X}{text}\n", status=1).stderr
    assert all(c in line for c, line in zip(complaints, found.splitlines(), strict=True))


@pytest.mark.parametrize(
    "rule", [lambda x: x[:2], lambda x: x.astype("float16"), lambda x: [x, x], lambda x: []]
)
def test_apply_rules_refuses_a_replacement_of_another_type(rule):
    class Mine(ModulePass):
        name = "mine"

        def apply(self, ctx, op):
            apply_rules(op, {ipu.NegOp: [lambda neg, graph: rule(graph.tensor(neg.operands[0]))]})

    Path("a.mlir").write_text(GOOD)
    with pytest.raises(ipuc.Error, match=r"a.mlir:2:1: .*must keep the type tensor<4xf32>, but"):
        ipuc.compile("a.mlir", pipeline=ipuc.pipeline().insert_after("ipu-cse", Mine))
    assert not list(Path().glob("ipuc-reproducer-*"))


def test_location_aliases_may_be_defined_before_or_after_their_use():
    ops = GOOD.replace(">\n", "> loc(#name)\n")
    text = f'#op = loc("Neg"(#scope))\n{ops}#scope = loc("é/n")\n#name = loc("n"(#op))\n'
    assert call(opt, "a.mlir", text=text).stdout.count('loc("n"("Neg"("\\C3\\A9/n")))') == 2
    for ending in ("", '#name = loc("n"(#name))'):
        assert "undefined symbol" in call(opt, "a.mlir", text=ops + ending, status=1).stderr


def test_an_op_from_a_loaded_file_parses():
    text = GOOD.replace("ipu.neg", "ipu.unit")
    generic = call(opt, "a.mlir", "--load=mine.py", "--print-op-generic", text=text).stdout
    assert "ipu.unit %x" in call(opt, "a.mlir", "--load=mine.py", text=generic).stdout
    call(main, "compile", "a.mlir", "--load=mine.py", "--insert-before=ipu-cse=drop-units")
    Path("op.py").write_text(MINE[: MINE.index("class DropUnits")])
    call(opt, "a.mlir", "--load=op.py")
    assert "already an op" in call(opt, "a.mlir", "--load=op.py", "--load=mine.py", status=1).stderr


@pytest.mark.parametrize("command", [(opt, "-pipu-cse,ipu-simplify"), (main, "compile")])
def test_the_ir_is_printed_after_all_passes_or_after_changes(command):
    def passes(*flags):
        text = GOOD.replace("%y =", "%z = ipu.neg %x : tensor<4xf32>\n%y =")
        text += 'ipu.output %z {tensor = "z"}'
        return re.findall("// IR after (.*)", call(*command, "a.mlir", *flags, text=text).stderr)

    assert not passes()
    assert {"ipu-cse", "ipu-simplify"} <= set(passes("--print-ir-after-all"))
    changing = passes("--print-ir-after-change")
    assert "ipu-cse" in changing and "ipu-simplify" not in changing
    assert passes("--print-ir-after-all", "--print-ir-after-change") == changing


def replay(error, name):
    """Runs the command in the note on `error`, and returns what that raises."""
    ((title, command),) = (note.splitlines() for note in error.__notes__)
    assert f"The pass {name} raised" in title
    with pytest.raises(type(error)) as again:
        call(opt, *shlex.split(command)[1:])
    return again.value


def product():
    return make_model([node("MatMul", "x w", "y")], {"x": (2, 64)}, w=normal(64, 64))


@pytest.mark.parametrize("way", ["python", "ipuc", "ipuc-opt"])
def test_a_users_pass_that_raises_leaves_a_reproducer(way):
    Path("m.onnx").write_bytes(product().SerializeToString())
    spec = r'faulty{label="it\"s $x" small=1.0e-8}'
    with pytest.raises(KeyError) as caught:
        if way == "python":
            faulty = load_passes([Path("mine.py")])["faulty"]('it"s $x', 1e-8)
            LOADED_FILES.clear()
            ipuc.compile("m.onnx", pipeline=ipuc.pipeline().insert_after("ipu-cse", faulty))
        elif way == "ipuc":
            call(main, "compile", "m.onnx", "--load=mine.py", f"--insert-after=ipu-cse={spec}")
        else:
            call(main, "compile", "m.onnx", "--emit=onnx", "-o", "m.mlir")
            call(opt, "m.mlir", "--load=mine.py", "-p", f"onnx-to-ipu,{spec}")
    assert caught.value.args[:2] == ('it"s $x', 1e-8)
    assert replay(caught.value, "faulty").args == caught.value.args
    assert len(list(Path().glob("ipuc-reproducer-*/reproducer.weights.npz"))) == 2


@pytest.mark.parametrize("faulty", [OnnxFold, IpuApplyOptimizer, IpuLowerConvs])
def test_a_standard_pass_that_raises_leaves_the_ir_that_it_was_given(faulty, monkeypatch):
    def apply(self, ctx, op):
        names = [inner.name for inner in op.walk()]
        op.body.block.last_op.detach()
        raise ZeroDivisionError(self, names)

    monkeypatch.setattr(faulty, "apply", apply)
    nodes = [node("MatMul", "x w", "p"), node("ReduceSum", "p", "y", keepdims=0)]
    model = make_model(nodes, {"x": (2, 64)}, w=np.float32(normal(64, 64)))
    with pytest.raises(ZeroDivisionError) as caught:
        ipuc.compile(model, loss="y", optimizer=ipuc.Adam(1e-5), precision="float16", tiles=4)
    assert replay(caught.value, faulty.name).args == caught.value.args


def test_a_reproducer_that_cannot_be_written_does_not_hide_the_fault(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    monkeypatch.setattr(registry.passes()["ipu-cse"](), "apply", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError, match=r"ipu-cse raised .* No reproducer"):
        ipuc.compile(product())
