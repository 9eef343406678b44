"""`Option`, which declares one option, and `OptionSet`, the base of a dataclass of them."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Any, Generic, Protocol, Self, SupportsFloat, SupportsIndex, overload

from typing_extensions import TypeVar

from ...errors import InvalidInputError
from .kinds import Kind

_Checked = TypeVar("_Checked")
_Given = TypeVar("_Given", default=_Checked)


@dataclass(eq=False)
class Option(Generic[_Checked, _Given]):
    """The declaration of one option, and the descriptor that checks and stores its value.

    `Option[A, B]` accepts a `B`, or None for the default, and reads as an `A`. Type checkers take
    the dataclass's constructor argument from `__set__`, and the attribute from `__get__`.
    """

    flag: str | None
    """None if no single flag stands for the option. A switch is written `--x/--no-x`."""
    help: str
    """Shown by `--help` and by `help(ipuc.compile)`."""
    kind: Kind[_Checked]
    _: KW_ONLY
    default: _Checked
    inert: _Checked | None = None
    """A value that asks for no work, and only overrules what the compiler would choose or ask."""
    phase: str | None = None
    """The last phase that reads the option. IR that is past that phase cannot honour it."""
    needs: str | None = None
    """Another option, without which this one means nothing."""
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> None: ...
    @overload
    def __get__(self, instance: object, owner: type) -> _Checked: ...
    def __get__(self, instance: object, owner: type) -> _Checked | None:
        # `dataclass` reads the class's attribute to find the default of the argument.
        return None if instance is None else vars(instance)[self.name]

    def __set__(self, instance: object, value: _Given | None) -> None:
        try:
            vars(instance)[self.name] = self.default if value is None else self.kind.check(value)
        except ValueError as error:
            raise InvalidInputError(f"{self}: {error}") from None

    def __str__(self) -> str:
        """The name and the flag, as error messages give them to users of either."""
        return f"{self.name} ({self.flag})" if self.flag else self.name


class _Strings(Protocol):
    """A collection of strings. A `str` is not one, as its `__contains__` takes only a `str`."""

    def __iter__(self) -> Iterator[str]: ...
    def __contains__(self, item: object, /) -> bool: ...


Integer = Option[int, SupportsIndex]
Real = Option[float, SupportsFloat]
Names = Option[tuple[str, ...], _Strings | Iterator[str]]
NamesOrNone = Option[tuple[str, ...] | None, _Strings | Iterator[str]]


class OptionSet:
    """The base of a frozen dataclass whose fields are all `Option`s."""

    @classmethod
    @cache
    def declarations(cls) -> dict[str, Option[Any, Any]]:
        """Each option by its name, in the order of the class."""
        members: Mapping[str, Any] = vars(cls)
        return {name: member for name, member in members.items() if isinstance(member, Option)}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The options from a user's keywords. An unknown name is an error that lists the known."""
        for name in given:
            if name not in cls.declarations():
                known = ", ".join(cls.declarations())
                raise InvalidInputError(f"there is no option {name!r}; the options are {known}")
        return cls(**given)

    @classmethod
    def describe(cls) -> str:
        """A paragraph for each option, for a docstring."""
        paragraphs: list[str] = []
        for name, option in cls.declarations().items():
            example = f" For example, {option.kind.example}." if option.kind.example else ""
            text = f"{name}: {option.help}{example}"
            paragraphs.append(textwrap.fill(text, 92, subsequent_indent="    "))
        return "\n".join(paragraphs)

    def __post_init__(self) -> None:
        changed = self.changed()
        for option in changed:
            if option.needs and (needed := self.declarations()[option.needs]) not in changed:
                raise InvalidInputError(f"{option} needs {needed}")

    def changed(self) -> list[Option[Any, Any]]:
        """The options that ask for something: they are neither at their default nor inert."""
        return [option for option in self.given() if getattr(self, option.name) != option.inert]

    def given(self) -> list[Option[Any, Any]]:
        """The options that are not at their default."""
        declared = self.declarations().values()
        return [option for option in declared if getattr(self, option.name) != option.default]

    def for_pass(self, name: str) -> Any:
        """The value that a pass receives in its field `name`."""
        value, option = getattr(self, name), self.declarations().get(name)
        return value if option is None or value is None else option.kind.for_pass(value)
