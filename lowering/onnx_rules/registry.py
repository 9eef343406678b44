"""The table of ONNX rules, and the `@rule` decorator that fills it.

A rule takes the operands of its op by position, as `Tensor` or None, and the attributes as
keywords. It returns a tensor for each result. To send the node to the host, it raises
`UnsupportedOnTilesError` with the reason.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from xdsl.ir import Operation, SSAValue

from ...dialects import onnx
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of
from ...dialects.types import Spec, spec_of
from ...target.dtypes import Array

Results: TypeAlias = Tensor | Sequence[Tensor | None]
_Function = TypeVar("_Function", bound=Callable[..., Results])


@dataclass(frozen=True)
class RuleContext:
    """The op being lowered, and a builder before it. A rule with a keyword `site` is given one."""

    op: onnx.OnnxOp
    builder: GraphBuilder

    @property
    def result(self) -> Spec:
        """The declared type of the first result."""
        return spec_of(self.op.results[0])

    def wants(self, position: int) -> bool:
        """Whether the op has this optional result."""
        results = self.op.positional_results
        return position < len(results) and results[position] is not None


@dataclass(frozen=True)
class OnnxRule:
    """A function that lowers one `onnx` op to `ipu` ops, and how it takes its arguments."""

    function: Callable[..., Results]
    constants: dict[int, str]
    """The position and name of each operand that must be known at compile time."""
    takes_site: bool


ONNX_RULES: dict[str, OnnxRule] = {}


def rule(*op_types: str, constants: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """Registers the decorated function as the ONNX rule of these op types.

    The operands named in `constants` must be known at compile time, and come to it as numpy arrays.
    """

    def register(function: _Function) -> _Function:
        names = list(inspect.signature(function).parameters)
        entry = OnnxRule(function, {names.index(name): name for name in constants}, "site" in names)
        ONNX_RULES.update(dict.fromkeys(op_types, entry))
        return function

    return register


def rule_for(op: Operation) -> OnnxRule | None:
    """The ONNX rule that lowers `op`, if there is one."""
    return ONNX_RULES.get(op.OP_TYPE) if isinstance(op, onnx.OnnxOp) else None


def has_rule(op: Operation) -> bool:
    return rule_for(op) is not None


def known_blob(value: SSAValue) -> Blob | None:
    """What `value` holds, if it is a constant of either dialect."""
    return owner.value.data if isinstance(owner := value.owner, onnx.ConstantOp) else blob_of(value)


def known_value(value: SSAValue) -> Array | None:
    """The elements of `known_blob(value)`."""
    return None if (blob := known_blob(value)) is None else blob.array


def apply_rule(op: onnx.OnnxOp, builder: GraphBuilder) -> list[Tensor]:
    """Builds the results of `op` with its rule. The op must have no `unsupported_reason`.

    Raises `UnsupportedOnTilesError` if the rule does not support this use of the op.
    """
    specs = [spec_of(result) for result in op.results]
    if specs and not op.regions and all(0 in spec.shape for spec in specs):
        return [builder.full(shape, 0, dtype) for shape, dtype in specs]
    entry = ONNX_RULES[op.OP_TYPE]
    operands = [
        value and (known_value(value) if position in entry.constants else builder.tensor(value))
        for position, value in enumerate(op.positional_operands)
    ]
    keywords = op.settings()
    if entry.takes_site:
        keywords["site"] = RuleContext(op, builder)
    built = entry.function(*operands, **keywords)
    tensors = [built] if isinstance(built, Tensor) else built
    pairs = zip(op.positional_results, tensors, strict=False)
    return [tensor for result, tensor in pairs if result is not None and tensor is not None]
