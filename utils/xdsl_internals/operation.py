"""An op, its operands and its results, as xDSL's behave but with fewer calls in Python."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation
from xdsl.traits import OpTrait

from .definition import QuickDefinition

_Trait = TypeVar("_Trait", bound=OpTrait)
_new = object.__new__
_get: Callable[[Any, int], SSAValue] = list[SSAValue].__getitem__
_set: Callable[[Any, Any, Any], None] = list[SSAValue].__setitem__
_NO_RESULTS = SSAValues[OpResult]()


class QuickResult(OpResult):
    """A result whose type, owner and hash take no call in Python."""

    __slots__ = ("_name", "_type", "first_use", "index", "op")
    if not TYPE_CHECKING:
        __eq__, __hash__ = object.__eq__, object.__hash__


class _Use(Use):
    __slots__ = ("_index", "_next_use", "_operation", "_prev_use")


class _Operands(list[SSAValue]):
    """The operands of an op. As in xDSL, one can be replaced, and their number cannot change."""

    __slots__ = ("_op",)
    _op: Operation

    def __getitem__(self, index: Any) -> Any:
        return _get(self, index) if type(index) is int else cast(Any, SSAValues(self))[index]

    def __setitem__(self, index: Any, operand: Any) -> None:
        use = cast(Use, self._op._operand_uses[index])
        _get(self, index).remove_use(use)
        operand.add_use(use)
        _set(self, index, operand)

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(tuple(self))

    if not TYPE_CHECKING:
        append = clear = extend = insert = pop = remove = reverse = sort = None
        __delitem__ = __iadd__ = __imul__ = None


class QuickOperation(IRDLOperation, metaclass=QuickDefinition):
    """An `IRDLOperation` that behaves as xDSL's does, with fewer calls in Python for each use."""

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        """Makes an op that has nothing yet, for xDSL's constructors to fill."""
        return bare_op(cls, (), {}, {}, UNKNOWN_LOC)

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
        op = bare_op(cls, operands, {**properties}, {**attributes}, location or UNKNOWN_LOC)
        if result_types:
            set_result_types(op, result_types)
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        if _has_more_to_initialise(cls):
            op.__post_init__()
        return op

    def _set_operands(self, new: Sequence[SSAValue]) -> None:
        values = list(new)
        _drop_uses(self)
        _set(self._operands, slice(None), values)
        _add_uses(self, values)

    @classmethod
    def has_trait(
        cls, trait: type[OpTrait] | OpTrait, *, value_if_unregistered: bool = True
    ) -> bool:
        if isinstance(trait, type):
            return bool(_of_type(cls, cls.traits._traits, trait))
        return super().has_trait(trait)

    @classmethod
    def get_traits_of_type(cls, trait_type: type[_Trait]) -> list[_Trait]:
        return list(_of_type(cls, cls.traits._traits, trait_type))

    @classmethod
    @cache
    def dialect_name(cls) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().dialect_name()

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        if self.regions:
            return super().walk(reverse=reverse, region_first=region_first)
        return iter((self,))

    def drop_all_references(self) -> None:
        if self.regions or self._successors:
            super().drop_all_references()
        else:
            self.parent = None
            _drop_uses(self)

    def erase(self, safe_erase: bool = True, drop_references: bool = True) -> None:
        if self.parent is None and drop_references and not is_used(self):
            self.drop_all_references()
        else:
            super().erase(safe_erase, drop_references)

    if not TYPE_CHECKING:
        __eq__, __hash__ = object.__eq__, object.__hash__
        next_op, prev_op = property(attrgetter("_next_op")), property(attrgetter("_prev_op"))
        operands = property(attrgetter("_operands"), _set_operands)
        result_types = property(lambda op: tuple([result._type for result in op.results]))
        operand_types = property(lambda op: tuple([operand._type for operand in op._operands]))


if not TYPE_CHECKING:  # Each of these is a property in xDSL, and here a second name of a slot.
    QuickResult.type, QuickResult.owner = QuickResult._type, QuickResult.op
    _Use.operation, _Use.index = _Use._operation, _Use._index

_Op = TypeVar("_Op", bound=QuickOperation)


def bare_op(
    cls: type[_Op],
    operands: Sequence[SSAValue],
    properties: dict[str, Attribute],
    attributes: dict[str, Attribute],
    location: LocationAttr,
) -> _Op:
    """Makes an op without results or regions, which takes over the two dicts."""
    op, view = _new(cls), _Operands(operands)
    op._operands, view._op = cast(Any, view), op
    op.properties, op.attributes, op.location = properties, attributes, location
    op.parent = op._prev_op = op._next_op = None
    op.results, op.regions = _NO_RESULTS, ()
    _add_uses(op, view)
    return op


def _add_uses(op: Operation, operands: Iterable[SSAValue]) -> None:
    uses: list[Use] = []
    for value in operands:
        use = _new(_Use)
        use._operation, use._index, use._prev_use = op, len(uses), None
        use._next_use = first = value.first_use
        if first is not None:
            first._prev_use = use
        value.first_use = use
        uses.append(use)
    op._operand_uses = tuple(uses)


def _drop_uses(op: Operation) -> None:
    for value, use in zip(op._operands, op._operand_uses):  # noqa: B905, as `strict` is slow
        value.remove_use(use)
    op._operand_uses = ()


@cache
def _of_type(cls: type[Operation], _: object, wanted: type[_Trait]) -> tuple[_Trait, ...]:
    """The `wanted` traits of an op class. Its present traits are in the key, as they can grow."""
    return tuple(trait for trait in cls.traits if isinstance(trait, wanted))


@cache
def _has_more_to_initialise(cls: type[IRDLOperation]) -> bool:
    """Whether the class has default values to fill in, or a `__post_init__` of its own."""
    definition = cls.get_irdl_definition()
    fields = *definition.properties.values(), *definition.attributes.values()
    has_defaults = any(field.default_value is not None for field in fields)
    return has_defaults or cls.__post_init__ is not IRDLOperation.__post_init__


def is_used(op: Operation) -> bool:
    """Whether anything reads a result of `op`."""
    for result in op.results:  # noqa: SIM110, as a generator costs more than the test
        if result.first_use is not None:
            return True
    return False


def set_type(value: SSAValue, type: Attribute) -> None:
    """Changes the type of `value` in place, where xDSL would make a new value."""
    value._type = type


def set_result_types(op: Operation, types: Iterable[Attribute]) -> None:
    """Gives results to an op that was built without any, so that it could infer their types."""
    results: list[OpResult] = []
    for type in types:
        result = _new(QuickResult)
        result._type, result.op, result.index = type, op, len(results)
        result.first_use = result._name = None
        results.append(result)
    op.results = SSAValues(results)


def replace_uses(old: SSAValue, new: SSAValue) -> None:
    """Does what `old.replace_all_uses_with(new)` does."""
    while old is not new and (use := old.first_use) is not None:
        use._operation.operands[use._index] = new
    if old._name is not None and new._name is None:
        new.name_hint = old._name
