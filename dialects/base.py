"""The base class of all our ops, which gives them one way to be built and one syntax.

    %y, %z = dialect.op %a, _, %c {axis = 1} {…regions…} : type of y, type of z

`_` stands for an optional operand or result that is absent. Properties at their default are left
out. Operand types are not repeated, so a value must be defined above its uses.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Self, TypeVar, cast

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..utils.xdsl_internals import QuickOperation, defined_values, next_character, rewind
from .attributes import PlainAttr

_T = TypeVar("_T")
_OPERAND_SIZES, _RESULT_SIZES = "operandSegmentSizes", "resultSegmentSizes"
_Definitions = Sequence[tuple[str, object]]


def require(condition: object, message: str) -> None:
    """Raises VerifyException with `message` unless `condition` holds."""
    if not condition:
        raise VerifyException(message)


def yielded(region: Region, terminator: type[IRDLOperation]) -> list[SSAValue]:
    """Returns the operands of the `terminator` that must end a region of one block."""
    last = region.block.last_op if len(region.blocks) == 1 else None
    require(isinstance(last, terminator), f"the body must end with {terminator.name}")
    assert last is not None
    return list(last.operands)


def captured_by(op: Operation) -> list[SSAValue]:
    """Returns the values from outside `op` that its regions read, each once."""
    used = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return [value for value in dict.fromkeys(used) if not op.is_ancestor(value.owner)]


def values_read_by(op: Operation) -> list[SSAValue]:
    """Returns the operands of `op` and the values that its regions capture, each once."""
    return list(dict.fromkeys([*op.operands, *captured_by(op)] if op.regions else op.operands))


def _segment_sizes(definitions: _Definitions, positional: Sequence[object]) -> DenseArrayBase[Any]:
    """Returns xDSL's count of values for each definition, from values with None for absent."""
    sizes = [int(item is not None) for item in positional[: len(definitions)]]
    sizes += [0] * (len(definitions) - len(sizes))
    last = definitions[-1][1]
    if len(positional) > len(definitions):
        require(
            isinstance(last, VariadicDef) and not isinstance(last, OptionalDef),
            f"expected at most {len(definitions)} values, not {len(positional)}",
        )
        sizes[-1] = sum(item is not None for item in positional[len(definitions) - 1 :])
    return _sizes_attribute(tuple(sizes))


@lru_cache(maxsize=256)
def _sizes_attribute(sizes: tuple[int, ...]) -> DenseArrayBase[Any]:
    return DenseArrayBase.from_list(i32, sizes)


def _with_absent_values(values: Iterable[_T], sizes: Attribute | None) -> list[_T | None]:
    """Returns `values` with None for each absent one: the inverse of `_segment_sizes`."""
    if sizes is None:
        return list(values)
    remaining = iter(values)
    positional: list[_T | None] = []
    for size in cast("DenseArrayBase[Any]", sizes).get_values():
        positional += [next(remaining, None) for _ in range(int(size))] or [None]
    while positional and positional[-1] is None:
        positional.pop()
    return positional


def _present(positional: Sequence[_T | None], may_have_gaps: bool) -> Sequence[_T]:
    """Returns the items that are not None."""
    for item in positional:
        if item is None:
            break
    else:
        return cast(Sequence[_T], positional)
    present = [item for item in positional if item is not None]
    is_prefix = all(item is not None for item in positional[: len(present)])
    require(may_have_gaps or is_prefix, "a required value is absent")
    return present


class BaseOp(QuickOperation):
    """An op whose properties are plain data."""

    @classmethod
    @cache
    def property_classes(cls) -> Mapping[str, type[PlainAttr[Any]] | None]:
        """The class of each property, or None for one that holds any attribute."""
        classes: dict[str, type[PlainAttr[Any]] | None] = {}
        for name, definition in cls.get_irdl_definition().properties.items():
            if name not in (_OPERAND_SIZES, _RESULT_SIZES):
                bases = cast(Iterable[Any], definition.constr.get_bases() or ())
                classes[name] = next((b for b in bases if PlainAttr in b.__mro__), None)
        return classes

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue | None] = (),
        result_types: Sequence[Attribute | None] = (),
        regions: Sequence[Region] = (),
        /,
        **properties: Any,
    ) -> Self:
        """Builds the op from positional operands and Python values. None means absent."""
        converted: dict[str, Attribute] = {}
        for name, value in properties.items():
            if value is not None:
                converted[name] = cls._convert(name, value)
        definition = cls.get_irdl_definition()
        if _OPERAND_SIZES in definition.properties:
            converted[_OPERAND_SIZES] = _segment_sizes(definition.operands, operands)
        if _RESULT_SIZES in definition.properties:
            converted[_RESULT_SIZES] = _segment_sizes(definition.results, result_types)
        return cls.create(
            operands=_present(operands, _OPERAND_SIZES in converted),
            result_types=_present(result_types, _RESULT_SIZES in converted),
            properties=converted,
            regions=regions,
        )

    @classmethod
    def _convert(cls, name: str, value: Any) -> Attribute:
        classes = cls.property_classes()
        if name not in classes:
            raise VerifyException(f"{cls.name} has no property {name!r}")
        if (holder := classes[name]) is None or Attribute in type(value).__mro__:
            return value
        try:
            return holder.of(value)
        except ValueError as error:
            raise VerifyException(f"{name}: {error}") from None

    def set(self, **properties: Any) -> None:
        """Changes properties, given as Python values. None removes one."""
        for name, value in properties.items():
            if value is None:
                self.properties.pop(name, None)
            else:
                self.properties[name] = self._convert(name, value)

    def settings(self) -> dict[str, Any]:
        """The properties that are present, as the Python values that `make` takes."""
        return {
            name: cast("PlainAttr[Any]", value).data if isinstance(value, PlainAttr) else value
            for name in self.property_classes()
            if (value := self.properties.get(name)) is not None
        }

    @property
    def positional_operands(self) -> list[SSAValue | None]:
        """The operands, with None for each absent one before the last that is present."""
        return _with_absent_values(self.operands, self.properties.get(_OPERAND_SIZES))

    @property
    def positional_results(self) -> list[OpResult | None]:
        """The results, with None for each absent one before the last that is present."""
        return _with_absent_values(self.results, self.properties.get(_RESULT_SIZES))

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(
                self.positional_operands,
                lambda v: printer.print_string("_") if v is None else printer.print_operand(v),
            )
        self.print_tail(printer)

    def print_tail(self, printer: Printer, shown: Sequence[str] = ()) -> None:
        """Prints all that follows the operands, except the properties already `shown`."""
        definitions = self.get_irdl_definition().properties
        entries = [
            f"{name} = {_format_property(value)}"
            for name in self.property_classes()
            if (value := self.properties.get(name)) is not None and name not in shown
            if repr(value) != repr(definitions[name].default_value)
        ]
        # An empty first region would be read as the properties.
        is_ambiguous = self.regions and next(self.regions[0].walk(), None) is None
        if entries or (is_ambiguous and self.property_classes()):
            printer.print_string(" {" + ", ".join(entries) + "}")
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(
                self.positional_results,
                lambda v: (
                    printer.print_string("_") if v is None else printer.print_attribute(v.type)
                ),
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operand_list(
            parser, lambda: None if parser.parse_optional_keyword("_") else parse_value(parser)
        )
        return cls.parse_tail(parser, operands)

    @classmethod
    def parse_tail(cls, parser: Parser, operands: Sequence[SSAValue | None], **shown: Any) -> Self:
        """Parses all that follows the operands, and builds the op with the properties `shown`."""

        def entry() -> tuple[str, Attribute]:
            name = parser.parse_identifier()
            if name not in classes:
                parser.raise_error(f"{cls.name} has no property {name!r}")
            parser.parse_punctuation("=")
            holder = classes[name]
            return name, holder(holder.parse_bare(parser)) if holder else parser.parse_attribute()

        start, classes = parser.pos, cls.property_classes()
        if classes and not (cls.get_irdl_definition().regions and _is_at_region(parser)):
            entries = parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
            shown.update(entries or ())
        regions = list(iter(parser.parse_optional_region, None))
        attributes = parser.parse_optional_attr_dict_with_keyword()
        types: list[Attribute | None] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(
                parser.Delimiter.NONE,
                lambda: None if parser.parse_optional_keyword("_") else parser.parse_type(),
            )
        try:
            op = cls.make(operands, types, regions, **shown)
        except VerifyException as error:
            parser.raise_error(str(error), start)
        op.attributes.update(attributes.data if attributes else {})
        return op


def _format_property(value: Attribute) -> str:
    return value.format_bare() if isinstance(value, PlainAttr) else str(value)


def parse_operand_list(parser: Parser, parse_item: Callable[[], _T]) -> list[_T]:
    """Parses items that start with an operand or `_`, with commas between. There may be none."""
    if next_character(parser) not in ("%", "_") or _is_at_results(parser):
        return []
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_item)


def _is_at_region(parser: Parser) -> bool:
    """Whether the next tokens are a `{` that starts ops, and not properties. They stay unread."""
    start = parser.pos
    try:
        if parser.parse_optional_punctuation("{") is None or next_character(parser) == "}":
            return False
        return parser.parse_optional_identifier() is None or next_character(parser) != "="
    finally:
        rewind(parser, start)


def _is_at_results(parser: Parser) -> bool:
    """Whether the next tokens are `%a, %b:2 =`, and so start the next op. They stay unread."""
    start = parser.pos
    try:
        while parser.parse_optional_unresolved_operand() is not None:
            if parser.parse_optional_punctuation(":") and parser.parse_optional_integer() is None:
                return False
            if parser.parse_optional_punctuation(",") is None:
                return parser.parse_optional_punctuation("=") is not None
        return False
    finally:
        rewind(parser, start)


def parse_value(parser: Parser) -> SSAValue:
    """Parses a use of a value that is already defined."""
    operand = parser.parse_unresolved_operand()
    values = defined_values(parser, operand.operand_name)
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is used before it is defined", operand.span)
    return values[operand.index]
