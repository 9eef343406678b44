"""The `host` dialect: the parts of a program that run outside the tiles.

A `host.region` marks such a part. Extraction turns it into a `host.function` and a `host.call` on
host values, which `send` and `receive` connect with the device.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import (
    Attribute,
    Dialect,
    Operation,
    ParametrizedAttribute,
    Region,
    SSAValue,
    TypeAttribute,
)
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, IsTerminator, MemoryWriteEffect, Pure

from .attributes import Flag, Text, Texts
from .base import BaseOp, require, yielded
from .entries import entries_of
from .traits import InputPort, OutputPort

REASON = "host.reason"
"""The attribute that says why an op is on the host, if the user did not put it there."""


@irdl_attr_definition
class ValueType(ParametrizedAttribute, TypeAttribute):
    """A value that lies on the host. It may have any of ONNX's types."""

    name = "host.value"
    held: Attribute


def held_types(values: Sequence[SSAValue]) -> list[Attribute]:
    """Returns the type that each host value wraps. Raises VerifyException for other values."""
    types = [value.type for value in values]
    require(all(isinstance(type, ValueType) for type in types), "expected host values")
    return [type.held for type in types if isinstance(type, ValueType)]


@irdl_op_definition
class YieldOp(BaseOp):
    """Ends a region or function, with its results."""

    name = "host.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


def device_ops(root: Operation) -> Iterator[Operation]:
    """Yields the ops under `root`, without entry points and what is inside host code."""
    for op in (op for region in root.regions for block in region.blocks for op in block.ops):
        if not (isinstance(op, ModuleOp) and entries_of(root)):
            yield op
        if op.regions and not isinstance(op, CodeOp):
            yield from device_ops(op)


def signature_of(body: Region) -> FunctionType:
    """Returns the function type of a body: its arguments' types, and those that it yields."""
    results = [value.type for value in yielded(body, YieldOp)]
    return FunctionType.from_lists(body.block.arg_types, results)


class _Isolated(IsolatedFromAbove):
    """xDSL's `IsolatedFromAbove`, with an error message that says how to fix the IR."""

    def verify(self, op: Operation) -> None:
        values = (value for inner in op.regions[0].walk() for value in inner.operands)
        inside = all(op.is_ancestor(value.owner) and value.owner is not op for value in values)
        require(inside, "a value from outside must come in as an argument")


class CodeOp(BaseOp):
    """An op whose body is host code: `onnx` ops, prints and Python calls that capture nothing."""

    label = prop_def(Text)
    body = region_def("single_block")
    traits = traits_def(_Isolated())

    def verify_(self) -> None:
        for op in self.body.walk():
            require(not isinstance(op, CodeOp), "host regions cannot nest")
            require(op.dialect_name() in ("onnx", "host"), f"the host cannot run {op.name}")


@irdl_op_definition
class RegionOp(CodeOp):
    """Runs its body on the host, in program order. No op is folded or merged into or out of it."""

    name = "host.region"
    inputs = var_operand_def()
    outputs = var_result_def()

    def verify_(self) -> None:
        super().verify_()
        own = FunctionType.from_lists(self.operand_types, self.result_types)
        require(own == signature_of(self.body), f"the body must have the type {own}")


@irdl_op_definition
class FunctionOp(CodeOp):
    """Host code for `host.call`. It uses no value from outside."""

    name = "host.function"
    function = result_def(FunctionType)

    def verify_(self) -> None:
        super().verify_()
        expected = signature_of(self.body)
        require(self.function.type == expected, f"the result should be {expected}")


@irdl_op_definition
class PrintOp(BaseOp):
    """Prints `texts`, with one operand between each two, to "stdout" or "stderr"."""

    name = "host.print"
    values = var_operand_def()
    texts = prop_def(Texts)
    stream = prop_def(Text, default_value=Text("stdout"))
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        require(
            len(self.texts.data) == len(self.values) + 1, "expected one more text than operands"
        )
        require(self.stream.data in ("stdout", "stderr"), "the stream must be stdout or stderr")


@irdl_op_definition
class ExpectOp(BaseOp):
    """Stops the run with the message `problem`, unless its condition is `value`."""

    name = "host.expect"
    condition = operand_def()
    value = prop_def(Flag)
    problem = prop_def(Text)
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class PythonOp(BaseOp):
    """Calls the callback, or the check of a number, that has the name `function`."""

    name = "host.python"
    inputs = var_operand_def()
    outputs = var_result_def()
    function = prop_def(Text)


class HostStepOp(BaseOp):
    """A step of the vertex program that runs on the host, and uses only host values."""


@irdl_op_definition
class CallOp(HostStepOp):
    """Runs a `host.function` on host values."""

    name = "host.call"
    function = operand_def(FunctionType)
    arguments = var_operand_def(ValueType)
    outputs = var_result_def(ValueType)

    @property
    def callee(self) -> FunctionOp:
        require(isinstance(self.function.owner, FunctionOp), "it must call a host.function")
        assert isinstance(self.function.owner, FunctionOp)
        return self.function.owner

    def verify_(self) -> None:
        own = FunctionType.from_lists(held_types(self.arguments), held_types(self.results))
        require(own == self.callee.function.type, f"the function must have the type {own}")


@irdl_op_definition
class InputOp(HostStepOp):
    """An input of the program, which does not pass through the tiles."""

    name = "host.input"
    result = result_def(ValueType)
    tensor = prop_def(Text)
    traits = traits_def(InputPort())


@irdl_op_definition
class OutputOp(HostStepOp):
    """A result of the program, which does not pass through the tiles."""

    name = "host.output"
    value = operand_def(ValueType)
    tensor = prop_def(Text)
    traits = traits_def(OutputPort())

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "it must stand at the top level")


HOST = Dialect(
    "host",
    [YieldOp, RegionOp, FunctionOp, PrintOp, ExpectOp, PythonOp, CallOp, InputOp, OutputOp],
    [ValueType],
)
