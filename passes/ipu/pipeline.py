"""The `ipu-pipeline` pass, which follows the plan of `support/micro_batches.py`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.attributes import Int
from ...dialects.base import values_read_by
from ...dialects.batch import MICRO_BATCHES
from ...dialects.effects import is_pure
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import DEVICE, Node, io_tiles_of, ipu_of, node_of, set_ipu
from ...dialects.naming import relabelled
from ...dialects.origins import stepped_weight
from ...dialects.types import Spec, spec_of
from ...errors import UnsupportedError
from ...target.dtypes import FLOAT32, INT32
from ..rewriting import erase_dead_ops, replace_op
from .support.micro_batches import PipelinePlan, Term, plan_pipeline


class _Counter(NamedTuple):
    """Counts the turns on one IPU. With `slots`, it goes round the stashes of that many slots."""

    ipu: int
    slots: int | None = None


_Key: TypeAlias = tuple[str, SSAValue] | _Counter
"""What a pipeline carries: a counter, or a value's "stash", "sum", "next" or "outbox"."""
_STORED = ipu.ConstantOp | ipu.ParameterOp | ipu.IpuCopyOp | ipu.FunctionOp
"""The ops that run once, before the pipeline, unless they read a micro-batch."""
_OFF_CHIP = ipu.SendOp | ipu.ReceiveOp | ipu.HostLoadOp | ipu.HostStoreOp | ipu.RemoteBufferOp


def _owner(value: SSAValue) -> Operation:
    assert isinstance(value.owner, Operation)
    return value.owner


def _copy_from(source: Operation, readers_of: Operation) -> None:
    """Makes the readers of an op's result read that of `source`, which may be on another IPU."""
    here, there = ipu_of(source), ipu_of(readers_of)
    graph = GraphBuilder(InsertPoint.before(readers_of), source.location, {DEVICE: Int(there)})
    value = graph.tensor(source.results[0])
    if here != there:
        value = graph.op(ipu.IpuCopyOp, value, source=here, destination=there)
    replace_op(readers_of, [value.value])


def _draw_once(module: ModuleOp) -> None:
    """Leaves one op for each input, and puts the seeds on IPU 0, which draws them in order."""
    first: dict[str, Operation] = {}
    for op in sorted((op for op in module.ops if isinstance(op, ipu.InputOp)), key=ipu_of):
        if (source := first.setdefault(op.tensor.data, op)) is op:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.at_start(module.body.block))
        else:
            _copy_from(source, op)
    for op in [op for op in module.ops if isinstance(op, ipu.SeedOp) and ipu_of(op)]:
        Rewriter.insert_op(drawn := op.clone(), InsertPoint.before(op))
        set_ipu(drawn, 0)
        _copy_from(drawn, op)


class _Pipeline:
    """Builds the `ipu.pipeline`, at the end of a module."""

    def __init__(self, module: ModuleOp, plan: PipelinePlan, count: int) -> None:
        self._plan, self._count = plan, count
        self._location = Node("pipeline", "Pipeline").location()
        self._graph = GraphBuilder(InsertPoint.at_end(module.body.block), self._location)
        self._segments: dict[tuple[int, int], list[Operation]] = defaultdict(list)
        """The ops of each stage on each IPU. A copy belongs to its source's."""
        for op, stage in plan.stages.items():
            number = op.source.data if isinstance(op, ipu.IpuCopyOp) else ipu_of(op)
            self._segments[stage, number].append(op)
        self._slots = {
            value: slots
            for value, stage in plan.last_reads.items()
            if (slots := stage - plan.stages[_owner(value)])
        }
        """How many micro-batches of each stashed value are on their way at once."""
        self._terms = defaultdict[tuple[int, int], list[tuple[SSAValue, Term]]](list)
        """The terms that each stage adds on each IPU, each with its gradient."""
        for gradient, terms in plan.gradients.items():
            for term in terms:
                self._segments.setdefault(place := (term.stage, ipu_of(_owner(gradient))), [])
                self._terms[place].append((gradient, term))
        self._weights = {
            ipu.viewed_source(value)[0]: inner
            for op in reversed(plan.step)
            for inner in op.walk()
            if stepped_weight(inner)
            for value in inner.operands
        }
        """For each gradient, an op of the step of its weight."""
        rings = (
            _Counter(ipu_of(_owner(x)), slots) for x, slots in self._slots.items() if slots > 1
        )
        turns = map(_Counter, sorted({number for _, number in self._segments}))
        self._counters = list(dict.fromkeys([*turns, *rings]))

    def _on(self, number: int) -> GraphBuilder:
        self._graph.attributes = {DEVICE: Int(number)}
        self._graph.location = self._location
        return self._graph

    def location_of(self, key: _Key) -> LocationAttr:
        """Returns the location that says what a carried value is, and whose."""
        if isinstance(key, _Counter):
            return self._location
        kind, value = key
        if kind == "sum":
            return relabelled(self._weights.get(value, _owner(value)), "GradientAccumulator")
        return _owner(value).location if kind == "next" else relabelled(_owner(value), "Stash")

    def _name_arguments(self, body: Region, keys: Sequence[_Key]) -> None:
        for argument, key in zip(reversed(body.block.args), reversed(keys), strict=False):
            argument.location = self.location_of(key)

    def _initial(self, key: _Key) -> Tensor:
        if isinstance(key, _Counter):
            return self._on(key.ipu).full((), 0, INT32)
        kind, value = key
        graph, (shape, dtype) = self._on(ipu_of(_owner(value))), spec_of(value)
        if kind == "next":
            return graph.tensor(value)
        ring = (self._slots[value],) if kind == "stash" and self._slots[value] > 1 else ()
        return graph.full((*ring, *shape), 0, FLOAT32 if kind == "sum" else dtype)

    def build(self) -> dict[_Key, Tensor]:
        """Adds the op, and returns the final value of all that it carries."""
        plan = self._plan
        keys: list[_Key] = [
            *self._counters,
            *(("stash", value) for value in self._slots),
            *(("sum", value) for value in plan.gradients),
            *(("next", op.result) for op in plan.stages if isinstance(op, ipu.ParameterOp)),
        ]
        initial = list(map(self._initial, keys))
        ipus = [key.ipu if isinstance(key, _Counter) else ipu_of(_owner(key[1])) for key in keys]

        def turn(_: Tensor, *carried: Tensor) -> list[Tensor]:
            held = dict(zip(keys, carried, strict=True))
            self._turn(held)
            return [held[key] for key in keys]

        turns = self._count + max(stage for stage, _ in self._segments)
        body = self._graph.region([Spec((), INT32), *(spec_of(x.value) for x in initial)], turn)
        self._name_arguments(body, keys)
        settings = {"turns": turns, "micro_batches": self._count, "ipus": ipus}
        final = self._on(0).ops(ipu.PipelineOp, *initial, regions=[body], **settings)
        return dict(zip(keys, final, strict=True))

    def _turn(self, held: dict[_Key, Tensor]) -> None:
        # The later stages go first, so each slot of a stash is read before it is written again.
        for stage, number in sorted(self._segments, reverse=True):
            self._stage(held, stage, number)
        for op in self._plan.stages:
            if isinstance(op, ipu.IpuCopyOp):
                graph = self._on(ipu_of(op))
                graph.location = op.location
                arrived = graph.op(ipu.IpuCopyOp, held["outbox", op.result], **op.settings())
                self._stash(held, op.result, arrived)
        for counter in self._counters:
            self._on(counter.ipu)
            # An integer division would take a tile thousands of cycles.
            after = held[counter] + 1
            held[counter] = after.equal(counter.slots).where(0, after) if counter.slots else after

    def _slot(self, held: dict[_Key, Tensor], value: SSAValue) -> Tensor:
        """Returns the slot of a value's stash that this turn writes."""
        return held[_Counter(ipu_of(_owner(value)), self._slots[value])]

    def _stash(self, held: dict[_Key, Tensor], value: SSAValue, x: Tensor) -> None:
        if self._slots[value] > 1:
            ring, slot = held["stash", value], self._slot(held, value).reshape(1)
            x = self._graph.op(ipu.DynamicUpdateOp, ring, slot, x[None], axes=[0])
        held["stash", value] = x

    def _restored(self, held: dict[_Key, Tensor], value: SSAValue, stage: int) -> Tensor:
        ring, slots = held["stash", value], self._slots[value]
        if slots == 1:
            return ring
        slot, age = self._slot(held, value), stage - self._plan.stages[_owner(value)]
        if age < slots:
            slot = slot + (slot < age).where(self._graph.constant(slots - age, INT32), -age)
        entry = self._graph.op(ipu.DynamicSliceOp, ring, slot.reshape(1), axes=[0], sizes=[1])
        return entry.reshape(*ring.shape[1:])

    def _stage(self, held: dict[_Key, Tensor], stage: int, number: int) -> None:
        """Adds the `ipu.stage` that runs the ops of a stage on the IPU `number`."""
        graph, ops = self._on(number), self._segments[stage, number]
        copies = [op for op in ops if isinstance(op, ipu.IpuCopyOp)]
        made = [y for op in ops if op not in copies for y in op.results]
        summed = dict.fromkeys(gradient for gradient, _ in self._terms[stage, number])
        for op in copies:
            held["outbox", op.result] = graph.full(
                spec_of(op.result).shape, 0, spec_of(op.result).dtype
            )
        keys: list[_Key] = [
            (kind, y) for y in made for kind in ("stash", "next") if (kind, y) in held
        ]
        keys += [*(("sum", x) for x in summed), *(("outbox", op.result) for op in copies)]
        batch = held[_Counter(number)] - stage

        def run(*carried: Tensor) -> list[Tensor]:
            inner = held | dict(zip(keys, carried, strict=True))
            self._emit(inner, stage, number)
            self._on(number)  # for the yield
            return [inner[key] for key in keys]

        is_due = batch.map("greater_equal", 0).map("and", batch < self._count)
        initial = [held[key] for key in keys]
        body = graph.region([spec_of(x.value) for x in initial], run)
        self._name_arguments(body, keys)
        final = self._on(number).ops(ipu.StageOp, is_due, *initial, regions=[body], number=stage)
        held.update(zip(keys, final, strict=True))

    def _emit(self, held: dict[_Key, Tensor], stage: int, number: int) -> None:
        """Adds the ops of a stage on the IPU `number`, and updates what they change of `held`."""
        graph, values = self._graph, dict[SSAValue, SSAValue]()
        waiting = defaultdict[SSAValue, list[tuple[SSAValue, Term]]](list)
        for gradient, term in self._terms[stage, number]:
            waiting[term.value].append((gradient, term))

        def repeat(op: Operation) -> None:
            for value in values_read_by(op):
                read(value)
            graph.inserter.insert(op.clone(values))

        def read(value: SSAValue) -> Tensor:
            op = value.owner
            if value not in values and isinstance(op, Operation):
                if op in self._plan.stages:
                    values[value] = self._restored(held, value, stage).value
                elif is_pure(op) and not isinstance(op, _STORED):
                    repeat(op)
            return graph.tensor(values.get(value, value))

        def add(value: SSAValue) -> None:
            for gradient, term in waiting.pop(value):
                x, around = read(value), graph.location
                graph.location = self.location_of(("sum", gradient))
                held["sum", gradient] += x.view(*term.views).widen()
                graph.location = around

        for op in self._segments[stage, number]:
            self._on(number).location = op.location
            match op:
                case ipu.InputOp():
                    spec, name = spec_of(op.result), op.tensor.data
                    loaded = graph.op(
                        ipu.HostLoadOp, stream=name, shape=spec.shape, dtype=spec.dtype
                    )
                    values[op.result] = loaded.value
                case ipu.OutputOp():
                    graph.ops(ipu.HostStoreOp, read(op.value), stream=op.tensor.data)
                case ipu.ParameterOp():
                    values[op.result] = held["next", op.result].value
                case ipu.AssignOp():
                    held["next", op.parameter] = read(op.value)
                case ipu.IpuCopyOp():
                    held["outbox", op.result] = read(op.input)
                    continue
                case _:
                    repeat(op)
            for value in op.results:
                if value in self._slots:
                    self._stash(held, value, read(value))
                if value in waiting:
                    add(value)
        for value in list(waiting):
            add(value)


def _at_end(module: ModuleOp, like: SSAValue) -> GraphBuilder:
    """Returns a builder at the end of `module`, with the node and the IPU of `like`."""
    source = _owner(like)
    attributes: dict[str, Attribute] = {DEVICE: Int(ipu_of(source))}
    return GraphBuilder(InsertPoint.at_end(module.body.block), source.location, attributes)


def _step_with(plan: PipelinePlan, totals: dict[SSAValue, Tensor], module: ModuleOp) -> None:
    """Moves the optimizer's ops to the end, where they read `totals` in place of the gradients."""
    block, new = module.body.block, dict[SSAValue, SSAValue]()
    for op in plan.step:
        block.add_op(block.detach_op(op))
        for inner in op.walk():
            for position, value in enumerate(inner.operands):
                source, views = ipu.viewed_source(value)
                if source in totals:
                    graph = GraphBuilder.before(inner)
                    graph.attributes = graph.attributes | {DEVICE: Int(ipu_of(_owner(source)))}
                    total = graph.tensor(totals[source].value).view(*views)
                    if isinstance(op, ipu.CastOp):  # so that the sum is not rounded on its way
                        new[op.result] = total.astype(op.to.data).value
                    inner.operands[position] = total.astype(spec_of(value).dtype).value
    for old, value in new.items():
        old.replace_all_uses_with(value)


@dataclass(frozen=True)
class IpuPipeline(ModulePass):
    """Runs the graph for several micro-batches, with its IPUs working on different ones at once.

    Inputs and outputs become streams. One op fills the pipeline, keeps it full and flushes it, so
    the program does not grow with the count. The optimizer then steps once, with the mean of the
    gradients. With `io_tiles`, loads and stores are stages of their own, which overlap the others.
    For five micro-batches, `tanh(exp(x))` on two IPUs becomes, in outline:

        ipu.pipeline %stash {turns = 6, micro_batches = 5} {
          ipu.stage %has_work_1 {number = 1} { ipu.host_store(ipu.tanh(%stash)) }
          %outbox = ipu.stage %has_work_0 {number = 0} { ipu.exp(ipu.host_load) }
          ipu.yield ipu.ipu_copy(%outbox)
        }
    """

    name = "ipu-pipeline"

    micro_batches: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.micro_batches is None:
            return
        for inner in op.walk():
            if isinstance(inner, _OFF_CHIP) or inner.dialect_name() in ("host", "tile"):
                raise UnsupportedError(
                    f"{node_of(inner)}: micro_batches needs all work and weights on the tiles, "
                    f"and cannot take {inner.name}"
                )
        erase_dead_ops(op)
        _draw_once(op)
        plan = plan_pipeline(op.body.block, overlaps=bool(io_tiles_of(op)))
        final = (pipeline := _Pipeline(op, plan, self.micro_batches)).build()
        totals = {x: _at_end(op, x).tensor(final["sum", x].value) for x in plan.gradients}
        for x, total in totals.items():
            total.builder.location = pipeline.location_of(("sum", x))
        _step_with(plan, {x: total / self.micro_batches for x, total in totals.items()}, op)
        for old in reversed(list(op.ops)):
            is_view = isinstance(old, ipu.ViewOp) and not old.result.uses
            is_staged = old in plan.stages and not isinstance(old, ipu.ParameterOp)
            if is_view or is_staged or old in plan.absorbed:
                Rewriter.erase_op(old)
        for changed in (x.result for x in plan.stages if isinstance(x, ipu.ParameterOp)):
            graph = _at_end(op, changed)
            graph.assign(graph.tensor(changed), graph.tensor(final["next", changed].value))
        op.attributes[MICRO_BATCHES] = Int(self.micro_batches)
        erase_dead_ops(op)
