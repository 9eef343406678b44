"""Where tensors come from and go to."""

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from ...target.dtypes import INT32, Array
from ..attributes import DTypeAttr, Int, Ints, Text
from ..base import require
from ..dense import Dense
from ..types import Spec
from .base import IpuOp, PureOp


@irdl_op_definition
class InputOp(IpuOp):
    """An input of the program, which the host sends at each run."""

    name = "ipu.input"
    result = result_def()
    tensor = prop_def(Text)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)

    def infer(self) -> list[Spec]:
        return [Spec(self.shape.data, self.dtype.data)]


@irdl_op_definition
class OutputOp(IpuOp):
    """A result of the program."""

    name = "ipu.output"
    value = operand_def()
    tensor = prop_def(Text)

    def infer(self) -> list[Spec]:
        return []


@irdl_op_definition
class ConstantOp(PureOp):
    name = "ipu.constant"
    value = prop_def(Dense)

    def infer(self) -> list[Spec]:
        return [self.value.data.spec]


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


OPS = (InputOp, OutputOp, ConstantOp, IotaOp)
