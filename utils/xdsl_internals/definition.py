"""Quicker members for the classes that `irdl_op_definition` makes."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable, Hashable
from typing import Any, cast

from xdsl.irdl import (
    AnyAttr,
    BaseAttr,
    EqIntConstraint,
    IRDLOperation,
    OpDef,
    RangeLengthConstraint,
    RangeOf,
    VarIRConstruct,
)
from xdsl.irdl.operations import BeforeVariadicSingleAccessor

from ..nominal import NominalMeta

# The containers of operands and results have their own indexing in Python.
_operand, _result = list[Any].__getitem__, tuple[Any, ...].__getitem__


class QuickDefinition(NominalMeta):
    """The metaclass that puts quicker members in place of those that `irdl_op_definition` sets."""

    def __setattr__(cls, name: str, value: Any) -> None:
        if type(value) is BeforeVariadicSingleAccessor:
            value = _accessor(value)
        elif name == "verify_" and getattr(value, "__module__", "") == OpDef.__module__:
            value = _verifier(cast("type[IRDLOperation]", cls)) or value
        super().__setattr__(name, value)


def _accessor(general: Any) -> object:
    """The accessor of a named operand or result that has a fixed position."""
    index = general.idx
    if general.construct is VarIRConstruct.OPERAND:
        return property(lambda op: _operand(op._operands, index), general.__set__)
    if general.construct is VarIRConstruct.RESULT:
        return property(lambda op: _result(op.results, index), general.__set__)
    return general


def _verifier(cls: type[IRDLOperation]) -> Callable[[IRDLOperation], None] | None:
    """A `verify_` that checks the definition once for each combination of attribute classes.

    There is none if the definition asks more of an op than those classes can tell.
    """
    definition, verify_own = cls.get_irdl_definition(), cls.verify_
    fields = *definition.operands, *definition.results, *definition.properties.items()
    if definition.options or definition.attributes or definition.regions or definition.successors:
        return None
    if not all(_asks_only_class(field.constr) for _, field in fields):
        return None
    accepted: set[Hashable] = set()

    def verify_(op: IRDLOperation) -> None:
        form = (
            tuple([type(value._type) for value in op._operands]),
            tuple([type(value._type) for value in op.results]),
            (*op.properties, *map(type, op.properties.values())),
            len(op.regions) + len(op._successors),
        )
        if form in accepted:
            for trait in definition.traits:
                trait.verify(op)
        else:
            definition.verify(op)
            accepted.add(form)
        verify_own(op)

    return verify_


def _asks_only_class(constraint: Any) -> bool:
    if type(constraint) is RangeLengthConstraint:
        return type(constraint.length) is EqIntConstraint and _asks_only_class(
            constraint.constraint
        )
    if type(constraint) is RangeOf:
        return _asks_only_class(constraint.constr)
    return type(constraint) in (AnyAttr, BaseAttr)
