"""Rules for If, Loop and Scan. The ops of a subgraph are lowered before its rule moves them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Region

from ...dialects import ipu, onnx
from ...dialects.base import require, yielded
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import spec_of
from ...passes.onnx.support.subgraph_types import trip_count
from ...target.dtypes import BOOL, INT64
from .registry import RuleContext, known_value, rule

_MAX_COUNT = 2**31 - 1
"""The largest trip count of an `ipu.loop`. Exporters write a larger limit to mean none."""


def _inline(body: Region, arguments: Sequence[Tensor], builder: GraphBuilder) -> list[Tensor]:
    """Moves the ops of `body` to the builder, and returns what it yields."""
    for formal, actual in zip(body.block.args, arguments, strict=True):
        expected, found = spec_of(formal), spec_of(actual.value)
        require(expected == found, f"its subgraph takes a {expected}, but is given a {found}")
        formal.replace_all_uses_with(actual.value)
    for op in list(body.ops)[:-1]:
        op.detach()
        builder.inserter.insert(op)
    return [builder.tensor(value) for value in yielded(body, onnx.YieldOp)]


def _scalar(x: Tensor, what: str) -> Tensor:
    require(x.size == 1, f"{what} must be one value, not {x.size}")
    return x.reshape()


def _row(stack: Tensor, index: Tensor) -> Tensor:
    return stack.builder.op(ipu.DynamicSliceOp, stack, index[None], axes=[0], sizes=[1])[0]


def _with_rows(stacks: Sequence[Tensor], index: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    """Each of `stacks` with its row at `index` replaced by the matching one of `rows`."""
    return [
        stack.builder.op(ipu.DynamicUpdateOp, stack, index[None], row[None], axes=[0])
        for stack, row in zip(stacks, rows, strict=True)
    ]


def _blank_results(site: RuleContext, first: int) -> list[Tensor]:
    """Zeros of the declared type of each result from `first` on, for scan outputs to fill."""
    specs = map(spec_of, site.op.results[first:])
    return [site.builder.full(shape, 0, dtype) for shape, dtype in specs]


@rule("If")
def branch(condition: Tensor, *, site: RuleContext) -> list[Tensor]:
    builder, (then, otherwise) = site.builder, site.op.regions
    return builder.branch(
        _scalar(condition, "the condition"),
        lambda: _inline(then, [], builder),
        lambda: _inline(otherwise, [], builder),
    )


@rule("Loop")
def loop(
    limit: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    site: RuleContext,
) -> list[Tensor]:
    op, builder, states = site.op, site.builder, len(initial)
    assert isinstance(op, onnx.LoopOp)
    counter_shape, condition_shape = (spec_of(value).shape for value in op.body.block.args[:2])

    def run_body(iteration: Tensor, carried: Sequence[Tensor]) -> list[Tensor]:
        counter = iteration.astype(INT64).reshape(*counter_shape)
        running = builder.full(condition_shape, True, BOOL)
        return _inline(op.body, [counter, running, *carried], builder)

    def counted(iteration: Tensor, *carried: Tensor) -> list[Tensor]:
        _, *outputs = run_body(iteration, carried[:states])
        return [*outputs[:states], *_with_rows(carried[states:], iteration, outputs[states:])]

    count = trip_count(op, known_value)
    if count != DYNAMIC_INDEX and count <= _MAX_COUNT:
        start = [*initial, *_blank_results(site, states)]
        return builder.loop(count, start, counted) if count else start

    always = builder.constant(True)
    bound = None if limit is None else _scalar(limit, "the trip count")
    max_count = None
    if bound is not None and bound.constant is not None:
        max_count, bound = max(int(bound.constant), 0), None

    def continues(requested: Tensor | None, done: Tensor) -> Tensor:
        requested = always if requested is None else _scalar(requested, "the condition")
        return requested if bound is None else requested & (done < bound)

    def conditional(iteration: Tensor, _: Tensor, *carried: Tensor) -> list[Tensor]:
        again, *outputs = run_body(iteration, carried)
        return [continues(again, iteration.astype(INT64) + 1), *outputs]

    start = [continues(condition, builder.constant(0, INT64)), *initial]
    max_count = None if max_count is None or max_count > _MAX_COUNT else max_count
    return builder.loop(max_count, start, conditional, conditional=True)[1:]


@rule("Scan")
def scan(
    *operands: Tensor,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    site: RuleContext,
) -> list[Tensor]:
    builder, states = site.builder, len(operands) - num_scan_inputs
    blanks = _blank_results(site, states)
    reads = _axes_and_directions(num_scan_inputs, scan_input_axes, scan_input_directions)
    writes = _axes_and_directions(len(blanks), scan_output_axes, scan_output_directions)
    sources = [
        _directed(x.moveaxis(axis, 0), backwards)
        for x, (axis, backwards) in zip(operands[states:], reads, strict=True)
    ]

    def body(iteration: Tensor, *carried: Tensor) -> list[Tensor]:
        rows = [_row(source, iteration) for source in sources]
        outputs = _inline(site.op.regions[0], [*carried[:states], *rows], builder)
        return [*outputs[:states], *_with_rows(carried[states:], iteration, outputs[states:])]

    stacks = [x.moveaxis(axis, 0) for x, (axis, _) in zip(blanks, writes, strict=True)]
    values = [*operands[:states], *stacks]
    if count := sources[0].shape[0]:
        values = builder.loop(count, values, body)
    scanned = zip(values[states:], writes, strict=True)
    return [
        *values[:states],
        *(_directed(x, back).moveaxis(0, axis) for x, (axis, back) in scanned),
    ]


def _axes_and_directions(
    count: int, axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[int, int]]:
    """The axis and the direction of each scanned tensor."""
    axes, directions = axes or [0] * count, directions or [0] * count
    require(len(axes) == len(directions) == count, "each scanned tensor needs one direction")
    return list(zip(axes, directions, strict=True))


def _directed(x: Tensor, backwards: int) -> Tensor:
    return x.flip(0) if backwards else x
