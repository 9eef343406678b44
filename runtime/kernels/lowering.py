"""Turns steps into calls. The work on constants, such as packing weights, is done only once."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from ...codelets.conv.winograd import suits_weights
from ...target.dtypes import BOOL, FLOAT32, Array, DType, compute_dtype
from . import winograd
from .calls import Call
from .code.machine import Machine
from .code.products import steps_at_once
from .fusion import fuse, without_dead_steps
from .integers import with_integer_products
from .plan import Plan, apply, with_recipes
from .pool import pool_for
from .segment import Segment, Workspaces, allocate, compile_calls
from .steps import Derived, Product, Reduction, Scalar, Step, Update, core_of
from .sweeps import elementwise_call, reduction_call, update_call
from .tensors import Buffer, Tensor
from .tiles import Tile, packing, product_call, tile_for

_SHALLOW, _ALIASING = 256, 256
"""An unpacked panel this deep stays in the cache, unless its rows are a multiple of this apart."""


class Lowering:
    """The calls for the steps so far. Their constants have no data until `make_constants`."""

    def __init__(self, machine: Machine, runs_once: bool = False) -> None:
        self.calls: list[Call] = []
        self._machine = machine
        self._once = self if runs_once else Lowering(machine, runs_once=True)
        """Where the work on constants goes."""
        self._made: set[Buffer] = set()
        self._packed: dict[tuple[Tensor, int, DType], Tensor] = {}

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

    def make_constants(self) -> None:
        """Computes the constants that the calls read, while another thread compiles the calls."""
        machine, once = self._machine, self._once.calls
        if not once:
            return
        made = {x for call in once for x in call.buffers()}
        read = dict.fromkeys(x for call in self.calls for x in call.buffers())
        allocate([x for x in read if x in made and x.data is None])
        make = Segment(once, [], [], machine, Workspaces())
        pool_for(machine).beside(make, partial(compile_calls, self.calls, machine))
        once.clear()

    def _add(self, call: Call, condition: Tensor | None) -> None:
        for buffer in call.buffers():
            if isinstance(buffer, Derived):
                self._once._make(buffer)
        self.calls.append(call._replace(condition=condition))

    def _make(self, constant: Derived) -> None:
        if constant not in self._made:
            self._made.add(constant)
            y, value = constant.recipe
            if y.size < constant.size:
                zero = Scalar(np.zeros((), constant.dtype))
                self.lower([Step(Tensor(constant, 0, (constant.size,), (1,)), zero)])
            self.lower([Step(replace(y, buffer=constant), value)])

    def _array(self, x: Tensor) -> Array:
        """Returns the values of a constant."""
        if x.buffer.data is not None:
            return x.within(x.buffer.data)
        now, y = Lowering(self._machine, runs_once=True), Tensor.empty(x.shape, x.dtype)
        now.lower([with_recipes(Step(y, x))])
        return Segment(now.calls, [], [y], self._machine, Workspaces())()[0]

    def _panels(self, w: Tensor, tile: Tile, dtype: DType, condition: Tensor | None) -> Tensor:
        """Returns weights as panels: packed once if they are constant, and else in each run."""
        if (key := (w, tile.width, dtype)) in self._packed:
            return self._packed[key]
        panels, steps = packing(w, tile, dtype if w.is_constant else compute_dtype(dtype))
        if w.is_constant:
            self._once.lower(map(with_recipes, steps))
        else:
            self.lower(steps, condition)
        if condition is None:
            self._packed[key] = panels
        return panels

    def _multiply(self, step: Step, core: Product, condition: Tensor | None) -> None:
        w, (_, depth, columns) = core.w, core.w.shape
        choose = partial(tile_for, core.rows, columns, core.dtype, self._machine)
        tile, panels = choose(packs=False), None
        stays = depth <= _SHALLOW and w.strides[1] % _ALIASING != 0
        is_reused = w.is_constant and self._once is not self
        is_cheap = not is_reused and (stays or core.rows <= 2 * tile.height)
        if not (is_cheap and w.strides[-1] == 1 and steps_at_once(core.dtype) == 1):
            tile = choose(packs=True)
            panels = self._panels(w, tile, core.dtype, condition)
        self._add(product_call(step, core, tile, panels), condition)

    def _try_winograd(self, step: Step, core: Product) -> bool:
        """Lowers a convolution by Winograd's method if that is faster, and returns whether it did.

        Each run still takes the direct sum if its image does not suit the method.
        """
        if (side := winograd.side_for(core)) is None or core.convolution is None:
            return False
        image, _, given = core.convolution
        if image.is_constant or not suits_weights(self._array(given), core.dtype):
            return False
        plan, lanes, rows = Plan(), self._machine.lanes, core.x.shape[1:4]
        weights = winograd.transformed_weights(plan, core.w, side)
        suits = winograd.suits_input(plan, image)
        otherwise = plan.compute(apply("not", suits), BOOL)
        self.lower(fuse(plan.steps, [suits.buffer, otherwise.buffer]))

        call, spectrum = winograd.input_call(image, rows[1:], side, lanes)
        self._add(call, suits)
        products = Tensor.empty((*spectrum.shape[:2], weights.shape[-1]), FLOAT32)
        by_point = Product(spectrum.transpose((1, 0, 2)), weights, 1, FLOAT32)
        self._multiply(Step(products.transpose((1, 0, 2)), by_point), by_point, suits)
        self._add(winograd.output_call(step, products, rows, side, lanes), suits)

        # This way is seldom taken, so it is not worth a packed copy of the weights.
        if core.w.strides[-1] == 1:
            tile = tile_for(core.rows, core.w.shape[-1], core.dtype, self._machine, packs=False)
            self._add(product_call(step, core, tile, None), otherwise)
        else:
            self._multiply(step, core, otherwise)
        return True
