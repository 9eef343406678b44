"""Named dimensions, among them those whose name is a formula of others, such as `past + seq`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

_MAX_LENGTH = 300
"""The longest name that is read as a formula. It bounds the depth, and the size of the numbers."""
_CHARACTERS = re.compile(r"[\w .,()+\-*/%]+")
_PART = re.compile(r"[^\W\d][\w.]*+(?! *\()")
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction.__truediv__,
    ast.FloorDiv: Fraction.__floordiv__,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}
"""The functions that exporters write, which print their formulas with SymPy."""


@dataclass(frozen=True)
class Formula:
    """The arithmetic by which a dimension follows from others, its parts."""

    parts: tuple[str, ...]
    tree: ast.expr
    """Its syntax, in which the parts are called `_0`, `_1` and so on."""

    def _at(self, extents: Mapping[str, int]) -> Fraction | None:
        try:
            return _evaluate(self.tree, {f"_{i}": extents[p] for i, p in enumerate(self.parts)})
        except (KeyError, TypeError, ZeroDivisionError):
            return None

    def extent(self, known: Mapping[str, int]) -> int | None:
        """The formula's value, or None if a part is not `known` or the value is no extent."""
        return _as_extent(self._at(known))

    def solve(self, whole: int, known: Mapping[str, int]) -> dict[str, int]:
        """The one part that is not `known`, if the formula is linear in it and can give `whole`."""
        if len(missing := [part for part in self.parts if part not in known]) != 1:
            return {}

        def at(extent: int) -> Fraction | None:
            return self._at({**known, missing[0]: extent})

        if (start := at(0)) is None or (second := at(1)) is None or start == second:
            return {}
        found = _as_extent((whole - start) / (second - start))
        if found is None or at(found) != whole or whole in (at(found - 1), at(found + 1)):
            return {}
        return {missing[0]: found}


def _as_extent(value: Fraction | None) -> int | None:
    return int(value) if value is not None and value.denominator == 1 and value >= 0 else None


def _evaluate(node: ast.expr, parts: Mapping[str, int]) -> Fraction:
    """The value of `node`. Raises KeyError or TypeError if it is more than arithmetic."""
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.Name(id=name):
            return Fraction(parts[name])
        case ast.UnaryOp(op=op, operand=operand):
            function, operands = _OPERATORS[type(op)], [operand]
        case ast.BinOp(left=left, op=op, right=right):
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            function = _FUNCTIONS[name.lower()]
        case _:
            raise TypeError
    return Fraction(function(*(_evaluate(operand, parts) for operand in operands)))


@lru_cache(maxsize=1024)
def formula_of(name: str) -> Formula | None:
    """The formula that a dimension's name spells, or None if it is just a name."""
    if len(name) > _MAX_LENGTH or not _CHARACTERS.fullmatch(name) or _PART.fullmatch(name):
        return None
    parts = tuple(dict.fromkeys(_PART.findall(name)))
    text = _PART.sub(lambda part: f" _{parts.index(part[0])} ", name)
    try:
        return Formula(parts, ast.parse(text.strip(), mode="eval").body) if parts else None
    except SyntaxError:
        return None


def parts_of(name: str) -> tuple[str, ...]:
    """The dimensions that the dimension `name` is a formula of, if it is one."""
    return formula.parts if (formula := formula_of(name)) else ()


def with_solved_parts(known: Mapping[str, int]) -> dict[str, int]:
    """The `known` extents, and those of the parts that follow from the formulas among them."""
    extents, count = dict(known), 0
    while count != len(extents):
        count = len(extents)
        for name, whole in known.items():
            if formula := formula_of(name):
                extents |= formula.solve(whole, extents)
    return extents


def extent_of(name: str, known: Mapping[str, int]) -> int | None:
    """The extent of the dimension `name`, if it is `known` or follows from what is."""
    if name in known:
        return known[name]
    return formula.extent(known) if (formula := formula_of(name)) else None
