"""The base of the `ipu` ops, and the interfaces through which passes ask them questions."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import Region, SSAValue
from xdsl.irdl import result_def, traits_def
from xdsl.traits import Pure

from ...target.dtypes import Array, on_tiles
from ...utils.xdsl_internals import set_result_types
from ..base import BaseOp, require
from ..types import Spec, spec_of, tensor_type


class IpuOp(BaseOp):
    """An op on whole tensors with static shapes, whose result types follow from the rest."""

    def infer(self) -> Sequence[Spec]:
        """The result types. Raises VerifyException for operands or properties that do not suit."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array | None:
        """The single result for constant operands, if that is cheap to compute."""
        return None

    @classmethod
    def of(
        cls, *operands: SSAValue | None, regions: Sequence[Region] = (), **properties: Any
    ) -> Self:
        """Builds the op, with inferred result types."""
        op = cls.make(operands, (), regions, **properties)
        types = [tensor_type(*spec) for spec in op.infer()]
        set_result_types(op, types)
        return op

    def verify_(self) -> None:
        inferred, declared = list(self.infer()), [spec_of(result) for result in self.results]
        if inferred != declared:
            expected, found = (", ".join(map(str, specs)) for specs in (inferred, declared))
            require(False, f"the result should be {expected or 'absent'}, not {found or 'absent'}")
        for spec in declared:
            require(on_tiles(spec.dtype), f"the tiles cannot hold a tensor of {spec}")


class PureOp(IpuOp):
    """One result, and no effects."""

    result = result_def()
    traits = traits_def(Pure())


def require_same_dtype(*values: SSAValue) -> None:
    if len({spec_of(value).dtype for value in values}) > 1:
        types = " and ".join(str(spec_of(value)) for value in values)
        require(False, f"the operands must have one element type, not {types}")


def require_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}")
