"""The table of contrib ops, and the check of a node against its row."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.base import require
from ...dialects.onnx import CustomOp
from ...errors import UnsupportedError
from ..builder import Builder, OpenTypeError, Value
from ..inference import Inference

MICROSOFT = "com.microsoft"

_Spelling = TypeVar("_Spelling", bound=Callable[..., Value | Sequence[Value | None]])


@dataclass(frozen=True)
class ContribOp:
    """One row of the table. `contrib_op` explains its parts."""

    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    only: Mapping[str, Any]
    spell: Callable[..., Value | Sequence[Value | None]]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        """The spelling's parameter for each attribute, by its `python_name`."""
        parameters = inspect.signature(self.spell, eval_str=True).parameters
        return {name: p for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}


CONTRIB_OPS: dict[tuple[str, str], ContribOp] = {}
"""The contrib ops by domain and op type."""


def contrib_op(
    op_type: str,
    inputs: str,
    outputs: str = "Y",
    *,
    domain: str = MICROSOFT,
    only: Mapping[str, Any] | None = None,
) -> Callable[[_Spelling], _Spelling]:
    """A decorator that adds an op to the table, with the function that spells it.

    `inputs` and `outputs` hold onnxruntime's names. `?` after one makes it optional, `*` variadic,
    and `!` marks one that ipuc lacks. `only` has the attributes of which one value is supported.

    The function takes a `Builder`, then a `Value` or None for each input that is not lacking, then
    the attributes as keyword-only parameters, whose annotations and defaults define them. It
    returns the output, or the outputs in order, with None for any that the builder does not want.
    """

    def register(spell: _Spelling) -> _Spelling:
        ports = tuple(inputs.split()), tuple(outputs.split())
        CONTRIB_OPS[domain, op_type] = ContribOp(op_type, domain, *ports, only or {}, spell)
        return spell

    return register


def contrib_op_of(op: Operation) -> ContribOp | None:
    """The row for `op`, or None if it is no contrib op."""
    return CONTRIB_OPS.get((op.domain.data, op.op_type.data)) if isinstance(op, CustomOp) else None


def python_name(attribute: str) -> str:
    """The name of the parameter that takes an attribute: `trans_a` for `transA`, `k` for `K`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", attribute).lower()


def expand_contrib(
    op: CustomOp, block: Block, inference: Inference, declared: Sequence[Attribute]
) -> list[SSAValue] | None:
    """Adds the spelling of a contrib op to `block`, and returns what stands for its results.

    None if the spelling needs more of the operands' types than is known.
    """
    row = CONTRIB_OPS[op.domain.data, op.op_type.data]
    wanted = [result.first_use is not None for result in op.results]
    builder = Builder(block, op.location, inference, wanted, declared)
    count, most = len(op.results), len(row.outputs)
    require(count <= most, f"it has {count} outputs, but takes at most {most}")
    for index, name in enumerate(row.outputs):
        if name.endswith("!") and builder.wants(index):
            raise UnsupportedError(f"the output {name[:-1]!r} is not supported")
    try:
        spelled = row.spell(builder, *_inputs(row, op, builder), **_attributes(row, op))
    except OpenTypeError:
        return None
    values = dict(enumerate([spelled] if isinstance(spelled, Value) else spelled))
    results: list[SSAValue] = []
    for index, name in enumerate(row.outputs[:count]):
        if (value := values.get(index)) is None:
            require(not builder.wants(index), f"these inputs give no output {name.rstrip('?')!r}")
            value = builder.constant(0)
        results.append(value.ssa)
    return results


def _inputs(row: ContribOp, op: CustomOp, builder: Builder) -> list[Value | None]:
    given = builder.wrap(op.node_inputs)
    most = len(row.inputs)
    fits = len(given) <= most or row.inputs[-1].endswith("*")
    require(fits, f"it has {len(given)} inputs, but takes at most {most}")
    values: list[Value | None] = []
    for index, name in enumerate(row.inputs):
        value = given[index] if index < len(given) else None
        if name.endswith("*"):
            values += given[index:]
        elif not name.endswith("!"):
            require(value is not None or name.endswith("?"), f"the input {name!r} is missing")
            values.append(value)
        elif value is not None:
            raise UnsupportedError(f"the input {name[:-1]!r} is not supported")
    return values


def _attributes(row: ContribOp, op: CustomOp) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in op.node_attributes.items():
        if name in row.only:
            if value != row.only[name]:
                raise UnsupportedError(f"the attribute {name!r} must be {row.only[name]!r}")
        elif (parameter := row.attributes.get(python_name(name))) is None:
            raise UnsupportedError(f"the attribute {name!r} is not supported")
        else:
            require(_is_a(value, parameter.annotation), f"the attribute {name!r} has a wrong type")
            values[parameter.name] = value
    for name, parameter in row.attributes.items():
        is_optional = parameter.default is not parameter.empty
        require(is_optional or name in values, f"the attribute {name!r} is missing")
    return values


def _is_a(value: Any, annotation: Any) -> bool:
    """Whether `value` has the annotated type: a plain one, a sequence of one, or a union."""
    if isinstance(annotation, UnionType):
        return any(_is_a(value, member) for member in get_args(annotation))
    if (container := get_origin(annotation)) is None:
        return isinstance(value, annotation)
    element = get_args(annotation)[0]
    return isinstance(value, container) and all(_is_a(item, element) for item in value)
