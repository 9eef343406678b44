"""The memory effects that xDSL's own traits do not cover.

An op with no effect trait may do anything, so no pass removes, merges or reorders it. Inputs and
parameters are such ops: they are part of the program's interface even if nothing reads them.
"""

from collections.abc import Set
from functools import cache

from xdsl.ir import Operation
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryEffect,
    MemoryEffectKind,
    NoMemoryEffect,
    RecursiveMemoryEffect,
    SymbolOpInterface,
    is_side_effect_free,
)


class FreshResults(MemoryEffect):
    """The effect of an op that may be removed if unused, but never merged with an equal op."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        return {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}


class CalleeEffects(MemoryEffect):
    """The op has the effects of the body of the function that is its first operand."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        callee = op.operands[0].owner
        return RecursiveMemoryEffect.get_effects(callee) if isinstance(callee, Operation) else None


@cache
def is_always_pure(cls: type[Operation]) -> bool:
    """Whether every op of a class only computes its results, and may go if nothing reads them."""
    effects = cls.get_traits_of_type(MemoryEffect)
    is_structural = cls.has_trait(IsTerminator) or cls.has_trait(SymbolOpInterface)
    return (
        bool(effects) and all(isinstance(x, NoMemoryEffect) for x in effects) and not is_structural
    )


def is_pure(op: Operation) -> bool:
    """Whether `op` does nothing but compute its results from what it reads."""
    return is_always_pure(type(op)) or is_side_effect_free(op)
