"""The kinds of value that an option can have: how each is checked, and read from a flag."""

import json
import numbers
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, cast

from ...target import Target
from .target_file import find_target

if TYPE_CHECKING:
    from ...passes.optimizers import Optimizer
    from ..pipeline.edits import Pipeline

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_WORDS = re.compile(r'"[^"]*"|[A-Za-z]+')
_JSON_WORDS = {"true": "true", "false": "false", "nan": "NaN", "inf": "Infinity"}


@dataclass(frozen=True)
class Kind(Generic[_T_co]):
    """How the values of an option are checked, written on the command line and given to passes."""

    check: Callable[[Any], _T_co]
    """Returns a value in its normal form, which it must also accept, or raises ValueError."""
    metavar: str | None = None
    """What stands for the value in `--help`. None for a switch, whose flag takes no value."""
    parse: Callable[[str], Any] = str
    """Converts the text after the flag, or raises ValueError."""
    repeats: Literal["list", "mapping"] | None = None
    """What a repeated flag is collected into. Each entry of a mapping is written NAME=VALUE."""
    for_pass: Callable[[Any], Any] = lambda value: value
    """Converts a checked value to a type that xDSL allows in the field of a pass."""
    example: str | None = None
    """A value in Python's syntax, for `help(ipuc.compile)`."""


def integer(minimum: int, maximum: int, metavar: str = "N") -> Kind[int]:
    """An integer from `minimum` to `maximum`."""

    def check(value: Any) -> int:
        if (number := _integer(value, minimum)) > maximum:
            shown = number if number < 10**30 else "a number of over 30 digits"
            raise ValueError(f"expected at most {maximum}, not {shown}")
        return number

    return Kind(check, metavar, int)


def choice(*choices: str) -> Kind[str]:
    """One of a few strings."""
    return Kind(_one_of(*choices), "|".join(choices))


def names(metavar: str = "NAME") -> Kind[tuple[str, ...]]:
    """Any number of names, in order and without repeats."""
    return Kind(_names, metavar, repeats="list", example='["a", "b"]')


def _integer(value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"expected an integer of at least {minimum}, not {value!r}")
    return operator.index(value)


def _seed(value: Any) -> int:
    if (seed := _integer(value)) >= 2**64:
        raise ValueError(f"expected an integer below 2**64, not {seed}")
    return seed


def _is_real(value: Any) -> bool:
    return not isinstance(value, bool) and isinstance(value, numbers.Real)


def _share(value: Any) -> float:
    if not _is_real(value) or not 0 <= value <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {value!r}")
    return float(value)


def _factor(value: Any) -> float:
    if not _is_real(value) or not 2.0**-64 <= value <= 2.0**64:
        raise ValueError(f"expected a positive number, from 2**-64 to 2**64, not {value!r}")
    return float(value)


def _one_of(*choices: _T) -> Callable[[Any], _T]:
    def check(value: Any) -> _T:
        if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
            raise ValueError(f"expected {' or '.join(map(repr, choices))}, not {value!r}")
        return value

    return check


def _items(value: Any, example: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError(f"expected something like {example}, not {value!r}")
    return list(cast(Iterable[Any], value))


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"a name must be a string, not {value!r}")
    return value


def _names(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_name, _items(value, '["a", "b"]'))))


def _weights(value: Any) -> tuple[str, ...]:
    return tuple(filter(None, _names(value)))  # a flag gives the empty list as ""


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(map(EXTENT.check, _items(value, "(1, 3, 224, 224)")))


def _parse_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", "x").split("x"))) if text else ()


def _format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _value(value: Any) -> Any:
    if value is None or isinstance(value, Mapping):
        raise ValueError(f"expected a number, a list, an array or a file, not {value!r}")
    return value


def _parse_value(text: str) -> Any:
    """A path if the text names an .npy file, else the number, truth value or list that it spells.

    Any other text is a string.
    """
    if text.lower().endswith(".npy"):
        return Path(os.path.expanduser(text))
    spelled = _WORDS.sub(lambda word: _JSON_WORDS.get(word[0].lower(), word[0]), text)
    for candidate in (spelled, f"[{spelled}]"):
        with suppress(ValueError, RecursionError):
            return json.loads(candidate)
    with suppress(ValueError):
        floats = [float(part) for part in text.split(",")]  # such as ".5", which JSON lacks
        return floats if len(floats) > 1 else floats[0]
    return text


def by_name(entry: Kind[_T], example: str) -> Kind[Mapping[str, _T]]:
    """A dict from names to values of the kind `entry`. A pass receives NAME=VALUE strings."""

    def check(value: Any) -> dict[str, _T]:
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a dict, not {value!r}")
        given = cast(Mapping[Any, Any], value)
        return {_name(name): entry.check(item) for name, item in given.items()}

    def for_pass(value: Mapping[str, _T]) -> tuple[str, ...]:
        return tuple(f"{name}={entry.for_pass(item)}" for name, item in value.items())

    return Kind(check, f"NAME={entry.metavar}", entry.parse, "mapping", for_pass, example)


class Example(dict[str, Any]):
    """A module's example inputs as a sample. One on which the model cannot run is passed over."""


Sample: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | Path
Samples: TypeAlias = "Sample | str | Iterable[Sample | str]"


def _samples(value: Any) -> tuple[Sample, ...]:
    one: tuple[type, ...] = Mapping, str, os.PathLike
    samples: list[Any] = [value] if isinstance(value, one) else _items(value, '[{"x": x}]')
    if not all(isinstance(sample, (*one, tuple)) for sample in samples):
        raise ValueError("a sample is a dict of inputs by name, a tuple of them, or an .npz file")
    return tuple(Path(x) if isinstance(x, str) else x for x in samples)


def _optimizer(value: Any) -> "Optimizer":
    from ...passes.optimizers import Optimizer, parse_optimizer  # `ipuc --help` must not load xDSL

    if isinstance(value, str):
        return parse_optimizer(value)
    if not isinstance(value, Optimizer):
        raise ValueError(f"expected something like ipuc.SGD(0.01), not {value!r}")
    return value


def _pipeline(value: Any) -> "Pipeline":
    from ..pipeline.edits import Pipeline  # `ipuc --help` must not load xDSL

    if not isinstance(value, Pipeline):
        raise ValueError(f"expected ipuc.pipeline() or an edit of it, not {value!r}")
    return value


EXTENT = integer(0, 2**39)
"""No tensor can span more elements."""
SWITCH = Kind(_one_of(True, False))
BITS = Kind(lambda value: _one_of(4, 8)(_integer(value)), "4|8", int)
SEED = Kind(_seed, "N", int)
SHARE = Kind(_share, "SHARE", float)
FACTOR = Kind(_factor, "FACTOR", float)
NAME = Kind(_name, "NAME")
NAME_OR_NONE = Kind(lambda x: None if x is None else _name(x), "OUTPUT", lambda text: text or None)
WEIGHTS = Kind(_weights, "PATTERN", repeats="list", example='["head.bias", "*.lora_*"]')
SHAPE = Kind(_shape, "1x3x8x8", _parse_shape, for_pass=_format_shape)
VALUE = Kind(_value, "VALUE", _parse_value)
SAMPLES = Kind(_samples, "FILE.npz", repeats="list", example='{"x": x}, or a list of such')
TARGET: Kind[Target] = Kind(find_target, "CHIP", example='"bow" or ipuc.Target(tiles=64)')
OPTIMIZER = Kind(_optimizer, "sgd:0.01,momentum=0.9", for_pass=str, example="ipuc.SGD(0.01)")
PIPELINE = Kind(_pipeline, example='ipuc.pipeline().without("ipu-cse")')
