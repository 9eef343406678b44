"""Compiles the groups of one program into segments."""

from collections.abc import Container, Sequence
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import vertex
from ...dialects.vertex import layout_of
from ...errors import ExecutionError
from ...target.dtypes import Array, compute_dtype
from ..common import error_at
from .code.machine import Machine
from .layouts import adopt_layouts, order_for_host
from .lowering import Lowering
from .plan import Plan
from .rules import Translator, held_shape
from .schedule import Group, Unit, schedule
from .segment import Segment, Workspaces
from .tensors import Pliable, Tensor


class GroupCompiler:
    """Compiles groups in the order in which they run, so each knows the layouts of earlier ones."""

    def __init__(self, machine: Machine, least_work: int, watches: bool) -> None:
        """With `watches`, a segment raises where `precision=` makes a value overflow."""
        self._watches = watches
        self._machine, self._least_work, self._workspaces = machine, least_work, Workspaces()
        self._orders: dict[SSAValue, Sequence[int]] = {}

    def schedule(self, block: Block, in_place: Container[Operation]) -> dict[Unit, list[SSAValue]]:
        """Returns the ops and groups of `block` in order, each with the values that die there."""
        return schedule(block, self._least_work, in_place)

    def _expected(self, value: SSAValue) -> Tensor:
        """Returns a tensor that lies as the array for `value` is likely to. Any other is copied."""
        dtype, order, op = (
            compute_dtype(layout_of(value).dtype),
            self._orders.get(value),
            value.owner,
        )
        if isinstance(op, vertex.InputOp):
            order = Plan().view(Tensor.empty(op.spec.shape, dtype), *op.views.data).order
        return Tensor.empty(held_shape(value), dtype, order)

    def compile(
        self, group: Group, constants: Sequence[Array | None], pliable: Container[SSAValue]
    ) -> Segment:
        """Returns a segment that takes those operands of `group` for which `constants` has None.

        It chooses the layouts of those that are `pliable`.
        """
        tensors = {
            value: self._expected(value) if constant is None else Tensor.of(constant)
            for value, constant in zip(group.operands, constants, strict=True)
        }
        given = [value for value, x in tensors.items() if not x.is_constant]
        for value in given:
            if value in pliable and value not in self._orders:
                x = tensors[value]
                tensors[value] = replace(x, buffer=Pliable(x.dtype, x.size))
        translator = Translator(tensors, self._watches)
        for op in group.ops:
            try:
                translator.translate(op)
            except ExecutionError as error:
                raise error_at(op, error) from None
        plan, outputs = translator.plan, list[Tensor]()
        for value in group.results:
            y = tensors[value]
            if (order := order_for_host(value, y)) is not None:
                plan.store(y := Tensor.empty(y.shape, y.dtype, order), tensors[value])
            elif y.is_constant:
                plan.store(y := Tensor.empty(y.shape, y.dtype), tensors[value])
            outputs.append(y)
            self._orders[value] = y.order
        inputs = adopt_layouts(plan.steps, [tensors[value] for value in given])
        self._orders.update(
            (v, x.order) for v, x in zip(given, inputs, strict=True) if v in pliable
        )
        lowering = Lowering(self._machine)
        written = [*outputs, *(tensors[value] for value in group.updated)]
        lowering.lower_plan(plan, [y.buffer for y in written])
        lowering.make_constants()
        return Segment(lowering.calls, inputs, outputs, self._machine, self._workspaces)
