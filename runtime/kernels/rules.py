"""Which ops of a vertex program have compiled kernels, and the steps that compute each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, singledispatchmethod

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...codelets import expression
from ...codelets.base import Codelet
from ...codelets.bits import CODES, Unpack, codes_per_byte
from ...codelets.chance import Dropout
from ...codelets.conv.base import ConvPartial
from ...codelets.conv.expand import ExpandKernel
from ...codelets.conv.mac import ConvPartialHorizontalMac
from ...codelets.elementwise import Cast, Map
from ...codelets.indexing import MultiUpdate, UpdateAlong
from ...codelets.packed_product import PackedProduct
from ...codelets.reduction import Extremes, Normalise, Pool, Reduce, RmsNormalise, Softmax
from ...codelets.split_rows import FinishRows, RowFunction, SummariseRows
from ...codelets.transposed import Transpose
from ...codelets.window import Window
from ...dialects import vertex
from ...dialects.vertex import layout_of
from ...dialects.views import chain_shape
from ...target.dtypes import (
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    Shape,
    compute_dtype,
    is_quarter,
    widen,
)
from ..overflow import QuarterWatch, Watch, watches_of
from ..work import is_alias
from .code.formulas import NIBBLE
from .code.maths import has_vector_form
from .dropout import Masks
from .plan import Plan, apply, cast, rounded
from .products import convolve
from .steps import Apply, Expression, Rounding, Scalar, Update
from .tensors import Tensor, require

_MAX_TERMS = 128
_WITH_FLOAT8 = Map | expression.Expression | ConvPartial | Transpose
"""The codelets whose kernels may meet float8, which they hold as float32."""
_ROW_FUNCTIONS: dict[type[Codelet], RowFunction] = {
    Softmax: "softmax",
    Normalise: "normalise",
    RmsNormalise: "rms_normalise",
}


def held_shape(value: SSAValue) -> Shape:
    """Returns the shape of a variable's array in the fast run.

    That is its `whole_shape`, but for half partials that a reduction has already joined.
    """
    op, layout = value.owner, layout_of(value)
    if layout.combiner == "add" and layout.dtype == FLOAT16:
        if isinstance(op, vertex.IpuCopyOp):
            return held_shape(op.source)
        if isinstance(op, vertex.ExchangeOp):
            return chain_shape(held_shape(op.operands[0]), op.pieces.data[0].views)
        if isinstance(op, vertex.RunOp) and isinstance(codelet := op.codelet.data, Reduce):
            shape = held_shape(op.operands[0])
            return tuple(1 if a - len(shape) in codelet.axes else n for a, n in enumerate(shape))
    return layout.whole_shape


def has_parts(value: SSAValue) -> bool:
    """Returns whether the fast run holds several half partials for each element of a variable."""
    layout = layout_of(value)
    if layout.combiner is None:
        return False
    return any(a.partial and n > 1 for a, n in zip(layout.axes, held_shape(value), strict=True))


def _is_plain(dtype: DType) -> bool:
    return dtype.kind in "iub" or dtype in (FLOAT16, FLOAT32)


def _has_term(codelet: Codelet) -> bool:
    if isinstance(codelet, Map):
        return _is_plain(codelet.dtype) and has_vector_form(codelet.function, codelet.dtype)
    if not isinstance(codelet, Cast):
        return isinstance(codelet, Dropout) and _is_plain(codelet.dtype)
    # numpy's results for negative floats differ from those of the CPU's own instruction.
    is_wide_unsigned = codelet.dtype.kind == "u" and codelet.dtype.itemsize >= INT32.itemsize
    return _is_plain(codelet.dtype) and not (codelet.source.kind == "f" and is_wide_unsigned)


def _has_rule(op: vertex.RunOp) -> bool:
    match codelet := op.codelet.data:
        case Map() | Cast() | Dropout():
            return _has_term(codelet)
        case expression.Expression():
            return len(codelet.terms) <= _MAX_TERMS and all(map(_has_term, codelet.codelets))
        case Reduce(combiner, source, dtype):
            combines = combiner in ("max", "min") or (combiner == "add" and source.kind != "b")
            return combines and _has_term(Cast(source, dtype)) and not has_parts(op.results[0])
        case ConvPartial():
            is_plain = codelet.dtype in (FLOAT16, FLOAT32, INT32)
            return (is_plain or codelet.takes_float8) and not codelet.shard_ranks
        case MultiUpdate(combiner):
            return combiner == "replace"
        case Unpack(codes):
            return all(isinstance(value, int) for value in CODES[codes])
        case Pool(combiner, dtype):
            return combiner == "max" or dtype.kind != "b"
        case SummariseRows() | FinishRows() | Softmax() | Normalise() | RmsNormalise():
            return codelet.dtype.kind == "f"
        case _:
            return isinstance(
                codelet, Extremes | ExpandKernel | PackedProduct | Transpose | UpdateAlong
            )


def has_kernel(op: Operation) -> bool:
    """Returns whether `Translator` can translate `op`."""
    if not isinstance(op, vertex.RunOp | vertex.ExchangeOp | vertex.IpuCopyOp | vertex.ConstantOp):
        return False
    layouts = [layout_of(value) for value in (*op.operands, *op.results)]
    may_be_float8 = not isinstance(op, vertex.RunOp) or isinstance(op.codelet.data, _WITH_FLOAT8)
    for layout in layouts:
        is_held = _is_plain(layout.dtype) or (may_be_float8 and is_quarter(layout.dtype))
        if not (is_held and all(layout.shape)):
            return False
    if isinstance(op, vertex.ExchangeOp):
        return op.rows is None and all(all(ranges) for _, _, ranges in op.placed_pieces())
    return not isinstance(op, vertex.RunOp) or is_alias(op) or _has_rule(op)


def _term(codelet: Codelet, operands: Sequence[Expression], watch: Watch | None) -> Expression:
    if isinstance(codelet, Cast):
        return cast(operands[0], codelet.dtype, watch)
    assert isinstance(codelet, Map)
    remaining, dtypes = iter(operands), codelet.definition.operand_dtypes(codelet.dtype)
    arguments = [
        next(remaining) if scalar is None else Scalar(widen(np.array(scalar, dtype)))
        for scalar, dtype in zip(codelet.scalars, dtypes, strict=False)
    ]
    value = Apply(codelet.function, tuple(arguments or operands), compute_dtype(codelet.dtype))
    if isinstance(watch, QuarterWatch):
        return replace(value, watch=watch)
    return value if codelet.is_exact else rounded(value, codelet.result_dtype, watch)


def _finished(
    function: RowFunction, x: Tensor, summaries: Sequence[Tensor], length: int, epsilon: float
) -> tuple[Expression, Expression]:
    """Returns a softmax or a norm as a numerator, and a denominator for each row."""
    if function in ("softmax", "guarded_softmax"):
        top, total, *powers = summaries
        return powers[0] if powers else _powers(x, top), total
    deviation = apply("sqrt", apply("add", apply("div", summaries[-1], length), epsilon))
    return x if function == "rms_normalise" else _centred(x, summaries[0], length), deviation


def _powers(x: Tensor, top: Tensor) -> Expression:
    return apply("exp", apply("sub", x, top))


def _centred(x: Tensor, total: Tensor, length: int) -> Expression:
    return apply("sub", x, apply("div", total, length))


class Translator:
    """Translates ops, in order, into the steps of `plan`. `tensors` must hold what they read."""

    def __init__(self, tensors: dict[SSAValue, Tensor], watches: bool = False) -> None:
        self.plan, self.tensors, self._is_watching = Plan(), tensors, watches
        self._masks = Masks()
        self._parts: dict[Tensor, list[Tensor]] = {}
        self._expanded: dict[Tensor, tuple[Tensor, Window]] = {}
        """What the results of `SummariseRows` and `ExpandKernel` are made from.

        Their readers take these, which leaves the copies dead.
        """

    def translate(self, op: Operation) -> None:
        # The array of an update in place is already there, under the name of its result.
        given = [y for y in op.results if y in self.tensors]
        operands = [self.tensors[value] for value in (*given, *op.operands[len(given) :])]
        if isinstance(op, vertex.ConstantOp):
            array = op.value.array
            results = Tensor.of(widen(array) if is_quarter(array.dtype) else array)
        elif isinstance(op, vertex.ExchangeOp):
            results = self._exchange(op, operands)
        elif is_alias(op):
            results = operands[0]
        else:
            assert isinstance(op, vertex.RunOp)
            results = self._run(op.codelet.data, op, *operands)
        each = [results] if isinstance(results, Tensor) else results
        for value, tensor in zip(op.results, each, strict=True):
            # Half partials are added up as they are made, so their axis has extent 1.
            matches = tensor.shape == held_shape(value) or has_parts(value)
            require(matches, f"its result would be {list(tensor.shape)}")
            self.tensors[value] = tensor

    def _exchange(self, op: vertex.ExchangeOp, sources: Sequence[Tensor]) -> Tensor:
        plan, layout = self.plan, layout_of(op.result)
        pieces = [plan.view(x, *p.views) for x, p in zip(sources, op.pieces.data, strict=True)]
        if op.is_view:
            return pieces[0]
        order = max(pieces, key=lambda x: x.size).order if pieces else None
        if layout.shape[-1:] > (1,) and _is_expanded(op.result):
            order = None
        result = Tensor.empty(layout.shape, compute_dtype(layout.dtype), order)
        places = [ranges for _, _, ranges in op.placed_pieces()]
        if op.fill is not None:
            for part in _uncovered(result, places):
                plan.store(part, Scalar(widen(op.fill.array)))
        for piece, ranges in zip(pieces, places, strict=True):
            plan.store(result.take(ranges), piece)
        return result

    def _watch(self, op: Operation, term: int = 0) -> Watch | None:
        assert isinstance(op, vertex.RunOp)
        return watches_of(op)[term] if self._is_watching else None

    def _stored(self, op: Operation, value: Expression) -> Tensor:
        return self.plan.compute(value, compute_dtype(layout_of(op.results[0]).dtype))

    def _term(
        self, op: Operation, number: int, codelet: Codelet, operands: Sequence[Expression]
    ) -> Expression:
        """Returns the value of one of an elementwise op's functions."""
        watch = self._watch(op, number)
        if not isinstance(codelet, Dropout):
            return _term(codelet, operands, watch)
        value = self._masks.dropped(codelet, operands[0], operands[1], held_shape(op.results[0]))
        return rounded(value, codelet.dtype, watch)

    @singledispatchmethod
    def _run(self, codelet: Codelet, op: Operation, *operands: Tensor) -> Tensor | Sequence[Tensor]:
        """Returns the results of a `vertex.run`, each in a new buffer."""
        raise NotImplementedError(codelet.NAME)

    @_run.register
    def _map(self, codelet: Map | Cast | Dropout, op: Operation, *operands: Tensor) -> Tensor:
        return self._stored(op, self._term(op, 0, codelet, operands))

    @_run.register
    def _expression(self, codelet: expression.Expression, op: Operation, *given: Tensor) -> Tensor:
        values: list[Expression] = list(given)
        for n, (term, each) in enumerate(zip(codelet.terms, codelet.codelets, strict=True)):
            values.append(self._term(op, n, each, [values[x] for x in term.reads]))
        return self._stored(op, values[-1])

    @_run.register
    def _transpose(self, codelet: Transpose, op: Operation, x: Tensor) -> Tensor:
        axes = list(range(len(x.shape)))
        axes[codelet.axis], axes[-1] = axes[-1], axes[codelet.axis]
        return self._stored(op, x.transpose(axes))

    @_run.register
    def _unpack(self, codelet: Unpack, op: Operation, x: Tensor) -> Tensor:
        return self._stored(op, _code_values(x, codelet.codes))

    @_run.register
    def _packed(self, codelet: PackedProduct, op: Operation, x: Tensor, *stored: Tensor) -> Tensor:
        plan, (*_, rows, blocks, block) = self.plan, x.shape
        scales, *zeros = (each.expand(len(x.shape)) for each in stored[1:])
        zero = zeros[0] if codelet.zero is None else codelet.zero
        value = apply("mul", apply("sub", _code_values(stored[0], codelet.codes), zero), scales)
        dtype = codelet.dtype if codelet.engine else FLOAT32
        weights = plan.compute(rounded(value, dtype), order=range(len(scales.shape)))
        groups, outputs = math.prod(x.shape[:-3]), stored[0].shape[-3]
        weights = plan.reshape(weights, groups, outputs, blocks * block).transpose((0, 2, 1))
        x = plan.reshape(x, groups, rows, blocks * block).transpose((1, 0, 2))
        plain = ConvPartialHorizontalMac(dtype, FLOAT32)
        sums = convolve(plan, plain, x, weights, (rows, groups, outputs), None)
        return plan.reshape(sums.transpose((1, 0, 2)), *held_shape(op.results[0]))

    @_run.register
    def _reduce(self, codelet: Reduce, op: Operation, x: Tensor) -> Tensor:
        if any(x.shape[axis] > 1 for axis in codelet.axes):
            x = self.plan.reduce(codelet.combiner, x, codelet.axes, codelet.source)
        return self._stored(op, x if codelet.is_exact else cast(x, codelet.dtype, self._watch(op)))

    @_run.register
    def _extremes(self, codelet: Extremes, op: Operation, x: Tensor, y: Tensor) -> list[Tensor]:
        return [self.plan.reduce("min", x, codelet.axes), self.plan.reduce("max", y, codelet.axes)]

    @_run.register
    def _pool(self, codelet: Pool, op: Operation, x: Tensor) -> Tensor:
        shape, rank = held_shape(op.results[0]), codelet.window.rank
        windows, taps = x.slide(codelet.window, shape[1:-1]), range(-1 - rank, -1)
        pooled = self.plan.reduce(codelet.combiner, windows, taps, codelet.dtype)
        pooled = self.plan.reshape(pooled, *shape)
        value = pooled if codelet.is_exact else rounded(pooled, codelet.dtype, self._watch(op))
        return self._stored(op, value)

    def _table(self, op: Operation, table: Tensor) -> Tensor:
        """Returns the table that an update writes to: a copy, unless it works in place."""
        if op.results[0] in self.tensors:
            return table
        result = Tensor.empty(table.shape, compute_dtype(table.dtype), table.order)
        self.plan.store(result, table)
        return result

    @_run.register
    def _update(self, codelet: MultiUpdate, op: Operation, *operands: Tensor) -> Tensor:
        table, indices, updates = self._table(op, operands[0]), *operands[1:]
        self.plan.add(table, Update(indices.expand(1).broadcast(updates.shape[:3]), updates))
        return table

    @_run.register
    def _update_along(self, codelet: UpdateAlong, op: Operation, *operands: Tensor) -> Tensor:
        table, indices, x = self._table(op, operands[0]), *operands[1:]
        # An axis of extent 1 in front, for the columns if the indices vary along every other.
        y, indices, x = (each.expand(0) for each in (table, indices.broadcast(x.shape), x))
        rows = len(y.shape) + codelet.axis
        alike = [a for a in y.order if a != rows and y.strides[a] and not indices.strides[a]]
        columns = alike[-1] if alike else 0
        axes = [*(axis for axis in y.order if axis not in (rows, columns)), rows, columns]
        self.plan.add(y.transpose(axes), Update(indices.transpose(axes[:-1]), x.transpose(axes)))
        return table

    def _summaries(self, function: RowFunction, x: Tensor, axis: int) -> list[Tensor]:
        """Returns the summaries of each row. A softmax adds its powers, which it needs again."""
        total = partial(self.plan.reduce, "add", axes=[axis])
        if function == "rms_normalise":
            return [total(_square(x))]
        if function == "normalise":
            return [sums := total(x), total(_square(_centred(x, sums, x.shape[axis])))]
        top = self.plan.reduce("max", x, [axis])
        powers = self.plan.compute(_powers(x, top))
        return [top, total(powers), powers]

    def _finish(
        self, op: Operation, function: RowFunction, numerator: Expression, denominator: Expression
    ) -> Tensor:
        divisor = self.plan.compute(denominator)
        quotient = apply("div", numerator, divisor)
        if function == "guarded_softmax":
            is_lost = Apply("is_nan", (divisor,), FLOAT32)
            quotient = Apply("where", (is_lost, Scalar(np.zeros((), FLOAT32)), quotient), FLOAT32)
        return self._stored(op, rounded(quotient, layout_of(op.results[0]).dtype))

    @_run.register
    def _rows(
        self, codelet: Softmax | Normalise | RmsNormalise, op: Operation, x: Tensor
    ) -> Tensor:
        function, length = _ROW_FUNCTIONS[type(codelet)], x.shape[codelet.axis]
        if isinstance(codelet, Softmax) and codelet.guarded:
            function = "guarded_softmax"
        summaries, epsilon = (
            self._summaries(function, x, codelet.axis),
            getattr(codelet, "epsilon", 0),
        )
        return self._finish(op, function, *_finished(function, x, summaries, length, epsilon))

    @_run.register
    def _summarise(self, codelet: SummariseRows, op: Operation, x: Tensor) -> Tensor:
        result, rank = Tensor.empty(held_shape(op.results[0]), FLOAT32), len(x.shape)
        summaries = self._summaries(codelet.function, x, codelet.axis)
        for number, summary in enumerate(summaries[: result.shape[-1]]):
            self.plan.store(result.cut(-1, number, number + 1), summary.expand(rank))
        self._parts[result] = [x, *summaries]
        return result

    @_run.register
    def _finish_rows(self, codelet: FinishRows, op: Operation, x: Tensor, joined: Tensor) -> Tensor:
        rows = range(len(x.shape))
        source, *summaries = self._parts.get(joined, [joined])
        if source != x or not summaries:
            summaries = [joined.cut(-1, n, n + 1).transpose(rows) for n in range(joined.shape[-1])]
        function, length, epsilon = codelet.function, codelet.length, codelet.epsilon
        return self._finish(op, function, *_finished(function, x, summaries, length, epsilon))

    @_run.register
    def _expand(self, codelet: ExpandKernel, op: Operation, x: Tensor) -> Tensor:
        shape = held_shape(op.results[0])
        if x.shape[-1] > 1 and x.strides[-1] != 1:
            x = self.plan.row_major(x)
        windows = x.slide(codelet.window, shape[1:-2])
        result = self.plan.reshape(self.plan.row_major(windows, compute_dtype(x.dtype)), *shape)
        self._expanded[result] = x, codelet.window
        return result

    @_run.register
    def _convolve(self, codelet: ConvPartial, op: Operation, x: Tensor, w: Tensor) -> Tensor:
        shape, held = held_shape(op.results[0]), layout_of(op.operands[0]).block[-1]
        rounding = None
        if not codelet.float_partials:
            rounding = Rounding(x.shape[-1], held, codelet.rounding_group(held))
        if codelet.log2_scale:
            w = self.plan.compute(apply("mul", w, 2.0**codelet.log2_scale))
        is_pointwise = math.prod(codelet.window.kernel + codelet.window.strides) == 1
        x, window = (is_pointwise and self._expanded.get(x)) or (x, None)
        sums = convolve(self.plan, codelet, x, w, shape[1:], rounding, window, self._watch(op))
        return sums.expand(0)


def _is_expanded(image: SSAValue) -> bool:
    """Returns whether only `ExpandKernel` reads a variable, which needs it in row-major order."""
    readers = (use.operation for use in image.uses)
    return all(
        isinstance(op, vertex.RunOp) and isinstance(op.codelet.data, ExpandKernel) for op in readers
    )


def _code_values(x: Tensor, codes: str) -> Expression:
    """Returns the values of the integer `codes` in each byte, along a new last axis."""
    x = x.expand(len(x.shape))
    if codes not in CODES:
        return cast(x, FLOAT32)
    values, count = CODES[codes], codes_per_byte(codes)

    def integers(function: str, a: Expression, b: int) -> Apply:
        return Apply(function, (a, Scalar(np.array(b, INT32))), INT32)

    shifts = Tensor.of(np.arange(0, 8, 8 // count, dtype=INT32))
    code = Apply(NIBBLE, (cast(x, INT32), shifts), INT32)
    if count > 2:
        code = integers("and", code, len(values) - 1)
    if sign := -int(min(values)):
        code = integers("sub", integers("xor", code, sign), sign)
    return cast(code, FLOAT32)


def _square(x: Expression) -> Expression:
    return apply("mul", x, x)


def _uncovered(result: Tensor, places: Sequence[Sequence[range]]) -> list[Tensor]:
    """Returns parts of `result` that hold all that the pieces at `places` leave unwritten."""
    if len(places) != 1 or any(kept.step > 1 for kept in places[0]):
        return [result]
    parts: list[Tensor] = []
    for axis in result.order:
        kept = places[0][axis]
        borders = (0, kept.start), (kept.stop, result.shape[axis])
        sides = [result.cut(axis, start, stop) for start, stop in borders if start < stop]
        if len(sides) == 2 and (first := sides[0]).shape == sides[1].shape:
            gap = sides[1].offset - first.offset
            sides = [first.restrided((2, *first.shape), (gap, *first.strides))]
        parts += sides
        result = result.cut(axis, kept.start, kept.stop)
    return parts
