"""Multiplies small integers as bytes or as int16, whatever type the program holds them in.

The chip multiplies quantised codes as floats. A CPU takes four pairs of bytes, or two of int16, in
the time of one pair of floats, and its sums are exact.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...codelets.expression import CAST
from ...target.dtypes import INT16, INT32, UINT8, DType, compute_dtype, finite_range
from .calls import ceil_div
from .code.machine import Machine
from .code.products import INT8, steps_at_once
from .plan import Plan, cast
from .ranges import Ranges
from .steps import Apply, Derived, Expression, Product, Scalar, Step, core_of
from .tensors import Buffer, Tensor, merged_axes

_CODES = 256


class _Encoding(NamedTuple):
    """How the input of a product is stored: as `x + zero_point - least`, in `dtype`."""

    dtype: DType
    least: int = 0
    zero_point: Tensor | None = None
    """The one element that was taken from all codes, if it is known only at run time."""

    def encode(self, x: Expression, shape: tuple[int, ...]) -> Expression:
        if self.least or self.zero_point:
            x = Apply("sub", (cast(x, INT32), self.offset(shape)), INT32)
        return cast(x, self.dtype)

    def offset(self, shape: tuple[int, ...]) -> Expression:
        """Returns the value that the code 0 stands for."""
        least = Scalar(np.array(self.least, INT32))
        if self.zero_point is None:
            return least
        return Apply("sub", (least, cast(self.zero_point.broadcast(shape), INT32)), INT32)


def _is_wide(dtype: DType) -> bool:
    """Returns whether `dtype` holds any difference of two bytes."""
    return dtype.kind in "fi" and dtype.itemsize > 1


def with_integer_products(steps: Sequence[Step], machine: Machine) -> list[Step]:
    """Returns steps for the same results. They must not have been fused yet."""
    narrowing = _Narrowing(machine)
    for step in steps:
        narrowing.add(step)
    return narrowing.plan.steps


class _Narrowing:
    """Copies steps to `plan`. Those that fill a product's wide input are left there to die."""

    def __init__(self, machine: Machine) -> None:
        self.plan, self._ranges, self._machine = Plan(), Ranges(), machine
        self._writers: dict[Buffer, list[Step]] = defaultdict(list)
        self._encoded: dict[tuple[Buffer, _Encoding], Buffer] = {}

    def add(self, step: Step) -> None:
        result, value = step
        if isinstance(value, Product) and (encoding := self._encoding(value)):
            sums = self._multiplied(value, encoding, result.shape)
            self.plan.add(result, cast(sums, result.dtype))
        else:
            self.plan.add(result, value)
        self._ranges.note(step)
        self._writers[result.buffer].append(step)

    def _encoding(self, core: Product) -> _Encoding | None:
        """Returns the narrowest form of the input in which the product is exact, if it has one."""
        if core.rounding or not (x := self._ranges[core.x]).is_whole:
            return None
        if not (w := self._ranges[core.w]).is_whole:
            return None
        if x.magnitude * w.magnitude * core.w.shape[1] > finite_range(INT32)[1]:
            return None
        if self._machine.multiplies_bytes and w.are_integers_within(*finite_range(INT8)):
            if x.are_integers_within(0, _CODES - 1):
                return _Encoding(UINT8)
            if x.high - x.low < _CODES:
                return _Encoding(UINT8, int(x.low))
            if encoding := self._centred(core.x.buffer):
                return encoding
        fits = all(each.are_integers_within(*finite_range(INT16)) for each in (x, w))
        return _Encoding(INT16) if fits else None

    def _centred(self, buffer: Buffer) -> _Encoding | None:
        """Returns the encoding of bytes less one zero point, which may be copied or padded by 0."""
        found: set[_Encoding | None] = set()
        for _, value in self._writers.get(buffer, ()):
            while isinstance(value, Apply) and value.function == CAST and _is_wide(value.dtype):
                value = value.arguments[0]
            match value:
                case Scalar(fill) if fill == 0:
                    pass
                case Tensor():
                    found.add(self._centred(value.buffer))
                case Apply("sub", (codes, Tensor() as zero), dtype) if _is_wide(dtype) and not any(
                    zero.strides
                ):
                    found.add(self._with_zero_point(codes, zero.transpose(())))
                case _:
                    return None
        return found.pop() if len(found) == 1 else None

    def _with_zero_point(self, codes: Expression, zero_point: Tensor) -> _Encoding | None:
        for least in (0, -_CODES // 2):
            both = (self._ranges[x] for x in (codes, zero_point))
            if all(x.are_integers_within(least, least + _CODES - 1) for x in both):
                return _Encoding(UINT8, least, zero_point)
        return None

    def _multiplied(self, core: Product, encoding: _Encoding, shape: tuple[int, ...]) -> Expression:
        """Returns the int32 sums of `core`, whose step has this `shape`."""
        dtype = INT8 if encoding.dtype == UINT8 else INT16
        x = core.x
        rows = len(x.shape) - core.depth_axes
        taps = [(n, x.strides[axis]) for n, axis in merged_axes([x], range(rows, len(x.shape)))]
        run = taps.pop()[0] if taps and taps[-1][1] == 1 else 1
        # A run is lengthened to whole words. What it then reads beyond its end meets weights of 0.
        padded = ceil_div(run, steps_at_once(dtype)) * steps_at_once(dtype)
        if padded >= steps_at_once(dtype) * run:
            return core
        extents, strides = zip(*taps, (padded, 1), strict=True)
        buffer = self._encode(x.buffer, encoding)
        x = Tensor(buffer, x.offset, x.shape[:rows] + extents, x.strides[:rows] + strides)
        w = core.w if padded == run else self._with_longer_runs(core.w, run, padded)
        sums = Product(x, w, len(extents), dtype)
        if not (encoding.least or encoding.zero_point):
            return sums
        totals = self.plan.reduce("add", cast(core.w, INT32), [1], INT32)
        if core.w.is_constant:
            totals = replace(totals, buffer=Derived(self.plan.steps.pop()))
        lost = self.plan.compute(Apply("mul", (totals, encoding.offset(())), INT32), INT32)
        return Apply("add", (sums, lost.expand(1, len(shape) - 3).broadcast(shape)), INT32)

    def _encode(self, wide: Buffer, encoding: _Encoding) -> Buffer:
        """Returns a buffer that holds the elements of `wide` at the same places, and a few more."""
        if buffer := self._encoded.get((wide, encoding)):
            return buffer
        buffer = Buffer(encoding.dtype, wide.size + steps_at_once(INT8))
        writers = self._writers.get(wide, ())
        # Each piece of a padded tensor is encoded where it is made.
        if len(writers) < 2 or any(core_of(step.value) for step in writers):
            whole = Tensor(wide, 0, (wide.size,), (1,))
            writers = [Step(whole, whole)]
        steps = [Step(replace(y, buffer=buffer), encoding.encode(x, y.shape)) for y, x in writers]
        if wide.is_constant:
            buffer = Derived(*steps)
        else:
            self.plan.steps += steps
        self._encoded[wide, encoding] = buffer
        return buffer

    def _with_longer_runs(self, w: Tensor, run: int, padded: int) -> Tensor:
        """Returns weights that have zeros after each `run` of their depth, up to `padded`."""
        (groups, depth, columns), (by_group, by_depth, by_column) = w.shape, w.strides
        shape = groups, depth // run, run, columns
        source = w.restrided(shape, (by_group, run * by_depth, by_depth, by_column))
        longer = Tensor.empty((groups, depth // run, padded, columns), compute_dtype(w.dtype))
        if w.is_constant:
            longer = replace(longer, buffer=Derived(Step(longer.cut(2, 0, run), source)))
        else:
            self.plan.store(longer.cut(2, run, padded), Scalar(np.zeros((), longer.dtype)))
            self.plan.store(longer.cut(2, 0, run), source)
        return self.plan.reshape(longer, groups, longer.size // (groups * columns), columns)
