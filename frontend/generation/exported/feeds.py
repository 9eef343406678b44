"""The inputs of one program. They include each control that its fixed sizes would make wrong."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import onnx
from ....dialects.module import node_of
from ....dialects.onnx.types import shape_of, tensor_of
from ....dialects.traits import OutputPort
from ....driver.options.declarations import Options
from ....errors import ExecutionError, UnsupportedError
from ....passes.ipu.fix_caches import SLOTS
from ....passes.onnx.fix_shapes import OnnxFixShapes
from ....target.dtypes import Array, Shape, kind
from ....utils.xdsl_internals import copy_of
from ..model import MASK, POSITIONS, TOKENS, Span, refuse
from .controls import ControlFunction
from .extents import Sizes, types_at
from .lengths import Crossing, Lengths, true_values

_DENSE = 64
"""The lengths up to this are all compared before compiling, and as many of the longer ones."""
_LONGEST_SQUARE = 512
"""The longest prompt for which masks, of a size that is its square, are compared then."""
_LOWEST_HALF = float(np.finfo(np.float16).min)


class _Fed(NamedTuple):
    """A crossing that the host computes."""

    crossing: Crossing
    shape: Shape
    batch_axis: int | None
    """Where the rows' values are joined, or None if the rows share one."""


class Feeds:
    """Makes the inputs of a program that takes `width` tokens for each of `batch` rows."""

    def __init__(self, lengths: Lengths, batch: int, width: int, is_narrow: bool) -> None:
        """`is_narrow` says that the program computes in less than float32."""
        if width > 1 and not lengths.takes_prompts:
            raise UnsupportedError("the model's shapes allow only one new token")
        self._lengths, self._batch, self.width, self._is_narrow = lengths, batch, width, is_narrow
        self._decoder, self._context = lengths.decoder, lengths.context
        self.sizes = self._decoder.sizes(width, self._context)
        self._all = lengths.function([x.value for x in lengths.crossings])
        self._empty = self._computed(self._all, Span([0] * width, 0))
        wrong = self._wrong_crossings()
        if batch > 1 and self._decoder.has_one_row and (wrong or self._decoder.appends):
            refuse(f"its batch is fixed at 1: export it with an open one, to take {batch} prompts")
        self._fed = {f"control_{n}": fed for n, fed in enumerate(self._as_fed(wrong))}
        self._function = lengths.function([x.value for x in wrong])
        self._calls: dict[Sizes, list[Array]] = {}
        """The true values that the latest run needed, as the next chunk needs them again."""

    def module(self) -> ModuleOp:
        """Returns the decoder at its sizes. For a chunk, it gives only the caches."""
        module, shapes = self._with_fed_inputs(), self._decoder.shapes(self._batch, self.sizes)
        OnnxFixShapes(shapes=Options(shapes=shapes).for_pass("shapes")).apply(Context(), module)
        for name, port in list(OutputPort.find_all(module)) if self.width > 1 else ():
            if name not in self._decoder.state.values():
                Rewriter.erase_op(port)
        return module

    def _with_fed_inputs(self) -> ModuleOp:
        """Returns a copy of the model, with an input in the place of each wrong control."""
        if not self._fed:
            return self._lengths.original.restore()
        module = copy_of(self._lengths.module)
        copies = dict(zip(self._lengths.module.walk(), module.walk(), strict=True))
        for name, (crossing, shape, _) in self._fed.items():
            dtype = self._empty[self._all.places[crossing.value]].dtype
            port = onnx.InputOp.make((), [tensor_of(shape, dtype)], tensor=name)
            port.location = crossing.uses[0][0].location
            Rewriter.insert_op(port, InsertPoint.at_start(module.body.block))
            for op, index in crossing.uses:
                copies[op].operands[index] = port.result
        return module

    def runs(self, spans: Sequence[Span]) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Yields the rows and the inputs of each run that it takes to add `spans`.

        That is one run, unless rows need different values of a control that they share.
        """
        earlier, self._calls = self._calls, {}
        active = {n: self._controls(x, earlier) for n, x in enumerate(spans) if x.tokens}
        shared = [name for name, fed in self._fed.items() if fed.batch_axis is None]

        def needs(row: int) -> list[bytes]:
            return [active[row][name].tobytes() for name in shared]

        for _, group in groupby(sorted(active, key=needs), needs):
            rows = list(group)
            now = [x if n in rows else Span((), x.start) for n, x in enumerate(spans)]
            each = [
                active[n] if x.tokens else self._controls(x, earlier) for n, x in enumerate(now)
            ]
            inputs = self._ports(now)
            for name, fed in self._fed.items():
                replicas = (each[n : n + self._batch] for n in range(0, len(each), self._batch))
                if (axis := fed.batch_axis) is None:
                    values = [active[rows[0]][name] for _ in replicas]
                else:
                    values = [np.concatenate([row[name] for row in x], axis) for x in replicas]
                inputs[name] = np.stack(values)
            yield rows, inputs

    def _ports(self, spans: Sequence[Span]) -> dict[str, Array]:
        """Returns the model's own inputs, and the slots to write.

        A row may have fewer tokens than the program takes, or none. The rest is padding, which
        comes later and so is not attended to, and which is written only to unused slots.
        """
        slots, width, tail = np.arange(self._context), self.width, self.sizes.past
        start, count = np.array([[[x.start], [len(x.tokens)]] for x in spans]).swapaxes(0, 1)
        offsets = slots[:width]
        inputs = {
            TOKENS: np.array([[*x.tokens, *[0] * (width - len(x.tokens))] for x in spans]),
            POSITIONS: np.where(offsets < count, start + offsets, 0),
        }
        if self._decoder.appends:
            inputs[MASK] = (slots < start) | (slots >= tail)
            ends = np.broadcast_to(tail + offsets, inputs[TOKENS].shape)
            inputs[SLOTS] = np.hstack([np.where(offsets < count, start + offsets, ends), ends])
        else:
            inputs[MASK] = slots < np.minimum(start, tail) + width
        return inputs

    def _computed(self, function: ControlFunction, span: Span) -> list[Array]:
        """Returns the controls as the program would compute them."""
        ports = self._ports([span])
        try:
            return function(self.sizes, ports[MASK], ports[POSITIONS])
        except ExecutionError as error:
            refuse(f"it cannot take a context of {self._context}: {error}")

    def _call(self, crossing: Crossing, span: Span) -> Sizes:
        """Returns the call of the model from which a row takes the value of `crossing`."""
        if crossing.is_offset:
            return Sizes(min(span.start, self.sizes.past), self.width)
        return self._lengths.call(span.start, span.prompt) if span.tokens else Sizes(0, 1)

    def _slots(self, start: int, count: int) -> Array:
        """Returns the slot in which a run finds each token so far."""
        first = self.sizes.past if self._decoder.appends else start
        return np.r_[:start, first : first + count]

    def _laid_out(self, crossing: Crossing, true: Array, call: Sizes, span: Span) -> Array:
        """Returns the part of a true value that a run needs, with its keys in their slots."""
        start, count = (span.start, len(span.tokens)) if span.tokens else (0, 1)
        queries = start - call.past + np.minimum(np.arange(self.width), count - 1)
        for axis in crossing.query_axes:
            true = true.take(queries, axis)
        empty = self._empty[self._all.places[crossing.value]]
        for axis in crossing.key_axes:
            # The last slot that an empty cache leaves unused shows how the model hides a key.
            hidden = empty.take([self.sizes.past - 1 if self._decoder.appends else -1], axis)
            order = np.full(self._context, true.shape[axis])
            order[self._slots(start, count)] = np.arange(start + count)
            true = np.concatenate([true, hidden], axis).take(order, axis)
        return true

    def _controls(self, span: Span, earlier: Mapping[Sizes, list[Array]]) -> dict[str, Array]:
        """Returns the value of each wrong control for one row."""
        values: dict[str, Array] = {}
        for name, (crossing, *_) in self._fed.items():
            if (call := self._call(crossing, span)) not in self._calls:
                self._calls[call] = earlier.get(call) or true_values(self._function, call)
            true = self._calls[call][self._function.places[crossing.value]]
            values[name] = value = self._laid_out(crossing, true, call, span)
            if self._is_narrow and crossing.key_axes and kind(value.dtype) == "f":
                values[name] = np.where(value < _LOWEST_HALF, -np.inf, value)
        return values

    def _longest_text(self) -> int:
        """Returns the most tokens that are ever read. A model's tables may end first."""

        def fails(start: int) -> bool:
            try:
                true_values(self._all, Sizes(start, 1))
            except ExecutionError:
                return True
            return False

        most = self._context - 1
        return max(bisect_left(range(most), True, key=fails), 1) if fails(most - 1) else most

    def _trials(self) -> Iterator[Span]:
        """Yields runs that are spread over the steps of a text, and over prompts of all sizes."""
        tokens, longest = [0] * self.width, self._longest_text()
        if self.width == 1:
            spread = np.linspace(0, longest - 1, _DENSE).round().astype(int).tolist()
            yield from (Span(tokens, n) for n in sorted({*range(min(_DENSE, longest)), *spread}))
        prompts = {min(2**n + 1, longest) for n in range(longest.bit_length() + 1)}
        for prompt in sorted(n for n in prompts if n >= self.width):
            last = min(prompt, self.sizes.past) - self.width
            yield from (Span(tokens, start, prompt) for start in sorted({0, last // 2, last}))

    def _wrong_crossings(self) -> list[Crossing]:
        """Returns those that the program would give other values than the usual calls give them."""
        crossings, wrong = self._lengths.crossings, set[int]()
        lean = [n for n, x in enumerate(crossings) if not (x.query_axes and x.key_axes)]
        for_long = self._lengths.function([crossings[n].value for n in lean])
        truth = lru_cache(2)(true_values)  # The runs of one prompt come together.
        for span in self._trials():
            is_long = span.prompt > _LONGEST_SQUARE
            function, numbers = (for_long, lean) if is_long else (self._all, range(len(crossings)))
            calls = {n: self._call(crossings[n], span) for n in numbers if n not in wrong}
            try:
                true = {call: truth(function, call) for call in {*calls.values()}}
            except ExecutionError as error:
                refuse(f"it fails on a text of {max(span.start + 1, span.prompt)} tokens: {error}")
            computed = self._computed(function, span) if calls else []
            for number, call in calls.items():
                crossing = crossings[number]
                place = function.places[crossing.value]
                pair = self._laid_out(crossing, true[call][place], call, span), computed[place]
                for axis in () if crossing.is_mask else crossing.key_axes:
                    pair = [x.take(self._slots(span.start, self.width), axis) for x in pair]
                if pair[0].tobytes() != pair[1].tobytes():
                    wrong.add(number)
        return [crossings[number] for number in sorted(wrong)]

    def _as_fed(self, crossings: Sequence[Crossing]) -> Iterator[_Fed]:
        shapes = self._decoder.shapes(self._batch, self.sizes)
        types = types_at(self._lengths.module, shapes) if crossings and self._batch > 1 else {}
        for crossing in crossings:
            one = self._empty[self._all.places[crossing.value]].shape
            shape = (shape_of(types[crossing.value]) or one) if types else one
            axes = [axis for axis, extent in enumerate(shape) if one[axis : axis + 1] != (extent,)]
            if len(axes) > 1 or any(axis and one[axis] > 1 for axis in axes):
                refuse(f"{node_of(crossing.uses[0][0])} reads a tensor that mixes a batch's rows")
            yield _Fed(crossing, shape, axes[0] if axes else None)
