"""Owns the large constants of some IR, so that they are freed without the cycle collector."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from xdsl.ir import Block, Operation

from ..utils.xdsl_internals import Snapshot
from .blobs import Blob
from .dense import INLINE_ELEMENTS, Dense

Root: TypeAlias = Operation | Block | Snapshot[Any]


class WeightStore:
    """Takes over the large constants under `roots`, whose ops then only refer to them.

    IR is full of reference cycles, so it lingers until the collector runs. The weights go as soon
    as the store does. A clone that is to outlive the store needs a store of its own.
    """

    def __init__(self, roots: Iterable[Root]) -> None:
        self._blobs: list[Blob] = []
        for root in roots:
            replace_constants(root, self._take)

    def _take(self, dense: Dense) -> Dense:
        if (blob := dense.data).size <= INLINE_ELEMENTS:
            return dense
        self._blobs.append(blob)
        return Dense.symbol(blob)


def replace_constants(root: Root, replacement: Callable[[Dense], Dense]) -> None:
    """Replaces each constant among the properties of the ops under `root`."""
    for op in root.walk():
        for name, attribute in op.properties.items():
            if isinstance(attribute, Dense):
                op.properties[name] = replacement(attribute)
