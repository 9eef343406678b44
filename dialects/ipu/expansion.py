"""The base class of the ops that are defined by other ops, and helpers for their definitions."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from xdsl.ir import SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import Pure

from ...target.dtypes import compute_dtype, kind
from ..attributes import Text
from ..base import require
from ..types import Spec, spec_of
from .base import IpuOp
from .builder import GraphBuilder, Tensor


class CompositeOp(IpuOp):
    """A pure op that `ipu-decompose` replaces by core ops, so no other pass needs to know it."""

    traits = traits_def(Pure())

    @abstractmethod
    def expand(self, graph: GraphBuilder, *operands: Any, **_: Any) -> Tensor | Sequence[Tensor]:
        """Builds the results from core ops. An absent operand is None, or left off the end."""


def float_spec(value: SSAValue) -> Spec:
    """Returns the shape and dtype of `value`. Raises VerifyException unless it holds floats."""
    spec = spec_of(value)
    require(kind(spec.dtype) == "f", f"expected floats, not {spec}")
    return spec


def require_choice(what: str, chosen: Text, choices: Collection[str]) -> None:
    require(chosen.data in choices, f"the {what} must be one of {', '.join(choices)}")


def require_scalars(**factors: SSAValue | None) -> None:
    """Raises VerifyException unless each of the named values is absent or a scalar number."""
    for name, factor in factors.items():
        if factor is not None:
            spec = spec_of(factor)
            is_number = not spec.shape and kind(spec.dtype) != "b"
            require(is_number, f"{name} must be a scalar number, not {spec}")


def scaled(x: Tensor, factor: Tensor | None) -> Tensor:
    """`x * factor`, in float32 if `x` holds floats. None stands for 1."""
    if factor is None or factor.constant == 1:
        return x.widen()
    return x.widen() * factor.astype(compute_dtype(x.dtype))
