"""Turns steps into calls. The work on constants, such as packing weights, is done at once."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ...target.dtypes import BOOL, FLOAT32, Array, DType, compute_dtype
from . import winograd
from .calls import Call
from .code.machine import Machine
from .code.products import steps_at_once
from .fusion import fuse, without_dead_steps
from .integers import with_integer_products
from .plan import Plan, apply
from .segment import Segment, Workspaces, aligned_array
from .steps import Derived, Product, Reduction, Step, Update, core_of
from .sweeps import elementwise_call, reduction_call, update_call
from .tensors import Buffer, Tensor
from .tiles import Tile, packing, product_call, tile_for

_SHALLOW, _ALIASING = 256, 256
"""An unpacked panel this deep stays in the cache, unless its rows are a multiple of this apart."""


class Lowering:
    """The calls for the steps so far."""

    def __init__(self, machine: Machine) -> None:
        self.calls: list[Call] = []
        self._machine = machine
        self._folded: dict[Buffer, Buffer] = {}
        self._packed: dict[tuple[Tensor, int], Tensor] = {}

    def lower_plan(self, plan: Plan, outputs: Collection[Buffer]) -> None:
        """Adds the calls that fill `outputs`, once the plan's steps have been improved."""
        steps = with_integer_products(without_dead_steps(plan.steps, outputs), self._machine)
        self.lower(fuse(steps, outputs))

    def lower(self, steps: Iterable[Step], condition: Tensor | None = None) -> None:
        for step in steps:
            core = core_of(step.value)
            if isinstance(core, Reduction):
                self._add(reduction_call(step, core, self._machine.lanes), condition)
            elif isinstance(core, Update):
                self._add(update_call(step, core, self._machine.lanes), condition)
            elif core is None:
                self._add(elementwise_call(step, self._machine.lanes), condition)
            elif not self._try_winograd(step, core):
                self._multiply(step, core, condition)

    def _add(self, call: Call, condition: Tensor | None) -> None:
        for name, x in call.arguments.items():
            if isinstance(x, Tensor) and isinstance(x.buffer, Derived):
                if x.buffer not in self._folded:
                    self._folded[x.buffer] = self._evaluate([x.buffer.recipe])
                call.arguments[name] = replace(x, buffer=self._folded[x.buffer])
        self.calls.append(call._replace(condition=condition))

    def _evaluate(self, steps: Sequence[Step]) -> Buffer:
        """Runs steps that fill one buffer from constants, and returns a constant with its data."""
        buffer, lowering = steps[0].result.buffer, Lowering(self._machine)
        data = aligned_array(buffer.size, buffer.dtype)
        if sum(y.size for y, _ in steps) < buffer.size:
            data.fill(0)
        constant = Buffer(buffer.dtype, buffer.size, data)
        lowering.lower(Step(replace(y, buffer=constant), value) for y, value in steps)
        Segment(lowering.calls, [], [], self._machine, Workspaces())()
        return constant

    def _array(self, x: Tensor) -> Array:
        """Returns the values of a constant, in float32."""
        if x.buffer.data is not None and x.dtype == FLOAT32:
            return x.within(x.buffer.data)
        copy = Tensor.empty(x.shape, FLOAT32)
        data = self._evaluate([Step(copy, x)]).data
        assert data is not None
        return copy.within(data)

    def _panels(self, w: Tensor, tile: Tile, dtype: DType, condition: Tensor | None) -> Tensor:
        """Returns weights as panels: packed now if they are constant, and else by further calls."""
        if (key := (w, tile.width)) in self._packed:
            return self._packed[key]
        panels, steps = packing(w, tile.width, dtype if w.is_constant else compute_dtype(dtype))
        if w.is_constant:
            panels = replace(panels, buffer=self._evaluate(steps))
        else:
            self.lower(steps, condition)
        if condition is None:
            self._packed[key] = panels
        return panels

    def _multiply(self, step: Step, core: Product, condition: Tensor | None) -> None:
        w, (_, depth, columns) = core.w, core.w.shape
        tile = tile_for(core.rows, columns, core.dtype, self._machine)
        stays = depth <= _SHALLOW and w.strides[1] % _ALIASING != 0
        is_cheap = not w.is_constant and (stays or core.rows <= 2 * tile.height)
        in_place = is_cheap and w.strides[-1] == 1 and steps_at_once(core.dtype) == 1
        panels = None if in_place else self._panels(w, tile, core.dtype, condition)
        self._add(product_call(step, core, tile, panels), condition)

    def _try_winograd(self, step: Step, core: Product) -> bool:
        """Lowers a convolution by Winograd's method if that is faster, and returns whether it did.

        Each run still takes the direct sum if its image does not suit the method.
        """
        if (side := winograd.side_for(core)) is None or core.image is None:
            return False
        if (weights := winograd.transformed_weights(self._array(core.w), core, side)) is None:
            return False
        plan, image, lanes, rows = Plan(), core.image[0], self._machine.lanes, core.x.shape[1:4]
        if image.is_constant:
            return False
        suits = winograd.suits_input(plan, image)
        otherwise = plan.compute(apply("not", suits), BOOL)
        self.lower(fuse(plan.steps, [suits.buffer, otherwise.buffer]))

        call, spectrum = winograd.input_call(image, rows[1:], side, lanes)
        self._add(call, suits)
        products = Tensor.empty((*spectrum.shape[:2], weights.shape[-1]), FLOAT32)
        by_point = Product(spectrum.transpose((1, 0, 2)), Tensor.of(weights), 1, FLOAT32)
        self._multiply(Step(products.transpose((1, 0, 2)), by_point), by_point, suits)
        self._add(winograd.output_call(step, products, rows, side, lanes), suits)

        # This way is seldom taken, so it is not worth a packed copy of the weights.
        if core.w.strides[-1] == 1:
            tile = tile_for(core.rows, core.w.shape[-1], core.dtype, self._machine)
            self._add(product_call(step, core, tile, None), otherwise)
        else:
            self._multiply(step, core, otherwise)
        return True
