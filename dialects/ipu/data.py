"""The ops that supply a program's tensors and take its results: ports, constants, parameters."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.interfaces import HasFolderInterface
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import ConstantLike, MemoryWriteEffect

from ...target.dtypes import INT32, Array
from ..attributes import DTypeAttr, Flag, Int, Ints, Text
from ..base import require
from ..dense import Dense
from ..replicas import held_spec
from ..traits import Assigns, InputPort, OutputPort, ReadsParameter
from ..types import Spec, spec_of
from .base import IpuOp, PureOp


@irdl_op_definition
class InputOp(IpuOp):
    """An input of the program, which the host sends at each run."""

    name = "ipu.input"
    result = result_def()
    tensor = prop_def(Text)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)
    traits = traits_def(InputPort())

    def infer(self) -> list[Spec]:
        return [Spec(self.shape.data, self.dtype.data)]


@irdl_op_definition
class OutputOp(IpuOp):
    """A result of the program."""

    name = "ipu.output"
    value = operand_def()
    tensor = prop_def(Text)
    traits = traits_def(OutputPort())

    def infer(self) -> list[Spec]:
        return []


@irdl_op_definition
class ConstantOp(PureOp, HasFolderInterface):
    """A tensor that is known at compile time."""

    name = "ipu.constant"
    value = prop_def(Dense)
    traits = traits_def(ConstantLike())

    def infer(self) -> list[Spec]:
        return [self.value.data.spec]

    def fold(self) -> tuple[Dense]:
        return (self.value,)


@irdl_op_definition
class IotaOp(PureOp):
    """The int32 vector 0, 1, …, count - 1."""

    name = "ipu.iota"
    count = prop_def(Int)

    def infer(self) -> list[Spec]:
        require(0 <= self.count.data < 2**31, f"cannot count to {self.count.data} in int32")
        return [Spec((self.count.data,), INT32)]

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(self.count.data, dtype=INT32)


@irdl_op_definition
class ParameterOp(IpuOp):
    """A named tensor that lasts from run to run. The result is its value when the run starts."""

    name = "ipu.parameter"
    result = result_def()
    tensor = prop_def(Text)
    value = prop_def(Dense)
    """The parameter's value before the first run."""
    shards = opt_prop_def(Int)
    """With it, each of so many replicas holds only its shard of the flattened value."""
    traits = traits_def(ReadsParameter())

    def infer(self) -> list[Spec]:
        require(isinstance(self.parent_op(), ModuleOp | None), "it must stand at the top level")
        return [held_spec(self, self.value.data.spec, self.shards)]


@irdl_op_definition
class AssignOp(IpuOp):
    """Gives a parameter its value for the next run."""

    name = "ipu.assign"
    parameter = operand_def()
    value = operand_def()
    traits = traits_def(Assigns())

    def infer(self) -> list[Spec]:
        require(isinstance(self.parameter.owner, ParameterOp), "only a parameter can be assigned")
        require(isinstance(self.parent_op(), ModuleOp | None), "it must stand at the top level")
        old, new = spec_of(self.parameter), spec_of(self.value)
        require(old == new, f"a {old} parameter cannot take a {new}")
        writers = [
            u for u in self.parameter.uses if isinstance(u.operation, AssignOp) and not u.index
        ]
        require(len(writers) == 1, "a parameter can be assigned only once")
        return []


@irdl_op_definition
class SeedOp(IpuOp):
    """A new ui64 scalar each time that it runs, drawn from the executable's seed and `salt`."""

    name = "ipu.seed"
    result = result_def()
    salt = prop_def(Int, default_value=Int(0))
    shared = prop_def(Flag, default_value=Flag(False))
    """Whether all replicas draw the same, where each would have a sequence of its own."""
    traits = traits_def(MemoryWriteEffect())

    def infer(self) -> list[Spec]:
        require(self.salt.data >= 0, "the salt cannot be negative")
        return [Spec((), np.dtype(np.uint64))]


__all__ = ["AssignOp", "ConstantOp", "InputOp", "IotaOp", "OutputOp", "ParameterOp", "SeedOp"]
