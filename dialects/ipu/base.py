"""The base classes of the `ipu` ops, and helpers to define and verify them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

from xdsl.ir import Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, result_def, traits_def
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, OpTrait, Pure

from ...target.dtypes import Array, on_tiles
from ...utils.xdsl_internals import set_result_types
from ..base import BaseOp, require
from ..types import Spec, spec_of, tensor_type

_Op = TypeVar("_Op", bound="IpuOp")
_PATTERNS: dict[RewritePattern, tuple[type[Operation], ...]] = {}


def register_pattern(pattern: RewritePattern, roots: tuple[type[Operation], ...]) -> None:
    """Makes xDSL's `canonicalize` try `pattern` on the pure ops of the classes `roots`."""
    _PATTERNS[pattern] = roots


class _HasPatterns(HasCanonicalizationPatternsTrait):
    """Offers xDSL's `canonicalize` the patterns that are rooted at the op's class."""

    def get_patterns(self, op: type[Operation]) -> tuple[RewritePattern, ...]:
        return tuple(pattern for pattern, roots in _PATTERNS.items() if issubclass(op, roots))

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return ()


class IpuOp(BaseOp):
    """An op on whole tensors with static shapes, which infers its result types."""

    @abstractmethod
    def infer(self) -> Sequence[Spec]:
        """Returns the types of the tensor results. Raises VerifyException if the op is malformed.

        An op whose results are not tensors returns none, and overrides `of` and `verify_`.
        """

    def evaluate(self, *operands: Array) -> Array | None:
        """Returns the result for constant operands, or None if the op does not fold."""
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
            if not on_tiles(spec.dtype):
                require(False, f"the tiles cannot hold a tensor of {spec}")


class PureOp(IpuOp):
    """An `ipu` op with one result and no effects."""

    result = result_def()
    traits = traits_def(Pure(), _HasPatterns())


def define_op(
    name: str, base: type[_Op], module: str, traits: Sequence[OpTrait] = (), **constants: Any
) -> type[_Op]:
    """Defines the op `ipu.<name>` as a subclass of `base` that adds traits and class constants."""
    members = {
        "name": f"ipu.{name}",
        "traits": traits_def(*traits),
        "__module__": module,
        "__annotations__": dict.fromkeys(constants, ClassVar[Any]),
    }
    class_name = "".join(map(str.capitalize, name.split("_"))) + "Op"
    return irdl_op_definition(cast(type[_Op], type(class_name, (base,), members | constants)))


def require_same_dtype(*values: SSAValue) -> None:
    if len({spec_of(value).dtype for value in values}) > 1:
        types = " and ".join(str(spec_of(value)) for value in values)
        require(False, f"the operands must have one element type, not {types}")


def require_axis(axis: int, rank: int) -> None:
    require(0 <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}")
