"""Vertices that the user writes. A program holds their names, types and costs, but no code."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..errors import ExecutionError
from ..target import Target
from ..target.dtypes import Array, DType, Shape, kind
from .base import Codelet, Field, Signature, Site, expect, labels, register

_FEW_ROWS = 8
"""Up to this many rows, a call for each costs no more than testing a batched body."""


class Body(NamedTuple):
    """The Python function that implements a custom vertex."""

    function: Callable[..., Any]
    batched: bool = False
    """Whether it takes and gives arrays with a leading axis of tiles, and not single shards."""


BODIES: dict[str, Body] = {}
"""The bodies that this process has declared, by the name of their primitive."""


@dataclass(frozen=True)
class Shard:
    """The shape and element type of one tile's part of an operand or result."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Setting:
    """A named attribute of a custom vertex, which its body receives as a keyword argument."""

    name: str
    value: bool | int | float | str | tuple[int, ...] | tuple[float, ...] | None


def _agree(first: Array, second: Array, loosely: bool = False) -> bool:
    """Whether two results are equal but for rounding, which may depend on the size of a batch.

    Floats may differ by a millionth of their row's largest or, `loosely`, by 1% of any row's.
    """
    if (is_equal := np.array_equal(first, second)) or kind(first.dtype) != "f":
        return is_equal
    a, b = (x.reshape(len(x), -1).astype(np.float32) for x in (first, second))
    largest = abs(b).max(1, keepdims=True, where=np.isfinite(b), initial=0)
    slack = 1e-2 * largest.max() if loosely else 1e-6 * largest
    return bool(np.isclose(a, b, rtol=0, atol=slack, equal_nan=True).all())


@register
@dataclass(frozen=True)
class Custom(Codelet):
    """Runs the user's function on each shard. Operands and results are `[tiles, *shard]`."""

    NAME = "ipuc::Custom"

    primitive: str
    vertex: str
    inputs: tuple[Shard, ...]
    outputs: tuple[Shard, ...]
    cost: int = 0
    constants: tuple[str, ...] = ()
    """The keywords by which the last few of `inputs` are passed to the body."""
    attributes: tuple[Setting, ...] = ()
    scratch: tuple[Shard, ...] = ()
    """Further results that nothing reads, and so take memory only while the vertex runs."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(self.outputs, "a vertex needs an output")
        expect(self.cost >= 0, "the cost cannot be negative")
        expect(len(self.constants) <= len(self.inputs), "each constant must be an input")
        extents: dict[str, int] = {}
        fields: list[Field] = []
        for number, shard in enumerate((*self.inputs, *self.outputs, *self.scratch)):
            names = labels(shard.ndim, f"f{number}_")
            extents.update(zip(names, shard.shape, strict=True))
            fields.append(Field(shard.dtype, ("tile", *names)))
        count = len(self.inputs)
        return Signature(tuple(fields[:count]), tuple(fields[count:]), extents=extents)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return self.cost * results[0][0]

    def run(self, site: Site, *operands: Array) -> Array | tuple[Array, ...]:
        grid = site.origin(0, 0).shape
        count = math.prod(leading := (*grid, site.shapes[0][0]))
        rows = [x.reshape(count, *s.shape) for x, s in zip(operands, self.inputs, strict=True)]
        made = self._outputs(rows, count, is_checked=bool(grid))
        made += [np.zeros((count, *s.shape), s.dtype) for s in self.scratch]
        results = tuple(x.reshape(*leading, *x.shape[1:]) for x in made)
        return results if results[1:] else results[0]

    def _outputs(self, rows: Sequence[Array], count: int, is_checked: bool) -> list[Array]:
        """Returns what the body makes of each of `count` rows alone, as a tile sees no other."""
        if not self._body().batched:
            return self._in_parts(rows, count, range(count))
        together = self._all_at_once(rows, count) if count > _FEW_ROWS else None
        if together is not None and not is_checked:
            return together
        alone = self._in_parts(rows, count, [slice(row, row + 1) for row in range(count)])
        # The fast run must not give another answer unnoticed.
        if together is not None and not all(map(partial(_agree, loosely=True), together, alone)):
            raise self._failure("mixes the rows of different tiles: declare it without `batched`")
        return alone

    def _all_at_once(self, rows: Sequence[Array], count: int) -> list[Array] | None:
        """Returns the outputs of one call of a batched body, or None if it is seen to mix rows.

        To see that, each row is computed again: the first and the last alone, and the rest in
        groups that part all neighbours. Of 9 rows, those are 1, 3, 5 and 7, then 2 and 6, then 4.
        """
        whole = self._in_parts(rows, count, [slice(None)])
        inner = (slice(2**bit, -1, 2 ** (bit + 1)) for bit in range((count - 2).bit_length()))
        again = self._in_parts(rows, count, [slice(1), *inner, slice(-1, None)])
        return whole if all(map(_agree, whole, again)) else None

    def _in_parts(
        self, rows: Sequence[Array], count: int, parts: Sequence[int | slice]
    ) -> list[Array]:
        """Returns the outputs of one call of the body for each part of the rows."""
        body, made = self._body(), [np.zeros((count, *s.shape), s.dtype) for s in self.outputs]
        for part in parts:
            returned = self._call(body, [x[part, ...] for x in rows])
            self._store(returned, [result[part, ...] for result in made])
        return made

    def _body(self) -> Body:
        if self.primitive not in BODIES:
            raise self._failure(
                "has no body in this process; import the module that declares it before the run"
            )
        return BODIES[self.primitive]

    def _failure(self, cause: str) -> ExecutionError:
        return ExecutionError(f"the vertex {self.vertex} of {self.primitive!r} {cause}")

    def _call(self, body: Body, arrays: list[Array]) -> Any:
        for array in arrays:
            array.flags.writeable = False
        count = len(arrays) - len(self.constants)
        keywords: dict[str, Any] = dict(zip(self.constants, arrays[count:], strict=True))
        keywords.update((setting.name, setting.value) for setting in self.attributes)
        try:
            return body.function(*arrays[:count], **keywords)
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}: {error}") from error

    def _store(self, returned: Any, places: Sequence[Array]) -> None:
        """Checks what the body returned against the declared outputs, and writes it to `places`."""
        values = cast(Sequence[Any], returned if isinstance(returned, tuple | list) else [returned])
        if len(values) != len(places):
            raise self._failure(f"declares {len(places)} outputs, but returned {len(values)}")
        for number, (value, place) in enumerate(zip(values, places, strict=True)):
            found = f"a {type(value).__name__}, not a numpy value"
            if hasattr(value, "__array__"):  # as JAX's arrays have too
                array = np.asarray(value)
                if (array.shape, array.dtype) == (place.shape, place.dtype):
                    place[...] = array
                    continue
                found = f"{array.dtype} of shape {array.shape}"
            raise self._failure(
                f"declares output {number} as {place.dtype} of shape {place.shape}, "
                f"but returned {found}"
            )
