"""Each use of xDSL's private API, so that an upgrade of xDSL touches this file alone."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import (
    Attribute,
    Block,
    Operation,
    OpOperands,
    OpResult,
    Region,
    SSAValue,
    SSAValues,
    Use,
)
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
from xdsl.parser import AttrParser, Parser
from xdsl.traits import OpTrait
from xdsl.utils.lexer import Input

from .nominal import NominalMeta

_Owner = TypeVar("_Owner")
_T = TypeVar("_T")
_Trait = TypeVar("_Trait", bound=OpTrait)


_item = cast("Callable[[Sequence[SSAValue], int], Any]", tuple.__getitem__)  # pyright: ignore[reportUnknownMemberType]
"""One of some `SSAValues`, whose own indexing is in Python."""


class _Operands(OpOperands):
    """The operands of an op, indexed with fewer calls."""

    def __getitem__(self, idx: Any) -> Any:
        values = self._op._operands
        return _item(values, idx) if type(idx) is int else cast(Any, values)[idx]

    def __setitem__(self, idx: int, operand: SSAValue) -> None:
        values, use = list(self._op._operands), self._op._operand_uses[idx]
        values[idx].remove_use(use)
        operand.add_use(use)
        values[idx] = operand
        self._op._operands = SSAValues(values)


class _QuickDefinition(NominalMeta):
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
        return property(lambda op: _item(op._operands, index), general.__set__)
    if general.construct is VarIRConstruct.RESULT:
        return property(lambda op: _item(op.results, index), general.__set__)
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


class QuickOperation(IRDLOperation, metaclass=_QuickDefinition):
    """An `IRDLOperation` that behaves as xDSL's does, with fewer calls in Python for each use."""

    @classmethod
    def create(
        cls,
        *,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        location: LocationAttr | None = None,
        successors: Sequence[Block] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        op = cls.__new__(cls)
        if operands:
            op.operands = operands
        if result_types:
            set_result_types(op, result_types)
        op.properties, op.attributes = dict(properties), dict(attributes)
        op.location = UNKNOWN_LOC if location is None else location
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        op.__post_init__()
        return op

    def __post_init__(self) -> None:
        self._operand_view = _Operands(self)
        definition = self.get_irdl_definition()
        if cached_on(definition, "_has_defaults", _has_defaults):
            super().__post_init__()

    def _set_operands(self, new: Sequence[SSAValue]) -> None:
        values, uses = SSAValues(new), list[Use]()
        for value, use in zip(self._operands, self._operand_uses, strict=False):
            value.remove_use(use)
        for index, value in enumerate(values):
            uses.append(use := Use(self, index))
            value.add_use(use)
        self._operands, self._operand_uses = values, tuple(uses)

    @classmethod
    def has_trait(
        cls, trait: type[OpTrait] | OpTrait, *, value_if_unregistered: bool = True
    ) -> bool:
        if isinstance(trait, type):
            return bool(_of_type(cls, cls.traits.traits, trait))
        return super().has_trait(trait)

    @classmethod
    def get_traits_of_type(cls, trait_type: type[_Trait]) -> list[_Trait]:
        return list(_of_type(cls, cls.traits.traits, trait_type))

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        if self.regions:
            return super().walk(reverse=reverse, region_first=region_first)
        return iter((self,))

    def erase(self, safe_erase: bool = True, drop_references: bool = True) -> None:
        if self.parent is None and drop_references and not is_used(self):
            self.drop_all_references()
        else:
            super().erase(safe_erase, drop_references)

    if not TYPE_CHECKING:
        __eq__, __hash__ = object.__eq__, object.__hash__
        next_op, prev_op = property(attrgetter("_next_op")), property(attrgetter("_prev_op"))
        result_types = property(lambda op: tuple([result._type for result in op.results]))
        operands = property(attrgetter("_operand_view"), _set_operands)


@cache
def _of_type(_: type, traits: frozenset[OpTrait], wanted: type[_Trait]) -> tuple[_Trait, ...]:
    """The `wanted` traits of an op class. Without the class, look-ups would compare equal sets."""
    return tuple(trait for trait in traits if isinstance(trait, wanted))


def _has_defaults(definition: OpDef) -> bool:
    fields = *definition.properties.values(), *definition.attributes.values()
    return any(field.default_value is not None for field in fields)


def is_used(op: Operation) -> bool:
    """Whether anything reads a result of `op`."""
    for result in op.results:  # noqa: SIM110, as a generator costs more than the test
        if result.first_use is not None:
            return True
    return False


def name_location(name: str, inner: NameLoc | NoneAttr) -> NameLoc:
    """`loc(name(inner))`, without xDSL's slow check of the parameters' types."""
    location = object.__new__(NameLoc)
    vars(location).update(desc=StringAttr(name), location=inner)
    return location


def cached_on(owner: _Owner, key: str, compute: Callable[[_Owner], _T]) -> _T:
    """`compute(owner)`, which is kept in the owner itself and so lives exactly as long.

    A table would hash the owner, which is slow for a type, and a weak one would never let go of an
    owner that its cached value refers to.
    """
    try:
        return owner.__dict__[key]
    except KeyError:
        return owner.__dict__.setdefault(key, compute(owner))


def set_type(value: SSAValue, type: Attribute) -> None:
    """Changes the type of `value` in place.

    xDSL's way makes a new value, and for that copies all operands of each user: slow in a wide op.
    """
    value._type = type


def set_result_types(op: Operation, types: Iterable[Attribute]) -> None:
    """Gives results to an op that was built without any, so that it could infer their types."""
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(types)])


def input_of(parser: AttrParser) -> Input:
    """The text that `parser` reads, with the name of its file."""
    return parser.lexer.input


def next_character(parser: AttrParser) -> str | None:
    """The first character of the next token, which stays unread."""
    return input_of(parser).at(parser.pos)


def rewind(parser: AttrParser, position: int) -> None:
    """Makes `parser` go on from an earlier `parser.pos`."""
    parser._resume_from(position)


def defined_values(parser: Parser, name: str) -> tuple[SSAValue, ...]:
    """The values that `%name` stands for so far."""
    return parser.ssa_values.get(name, ())
