"""The ops of the tile level. A variable is written once, by the op that defines it."""

import math
from collections.abc import Iterable, Sequence, Set
from typing import ClassVar, Self, TypeVar

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, EffectInstance, Pure
from xdsl.utils.exceptions import VerifyException

from ...codelets.expression import Expression
from ...target.dtypes import INT32, Array, Shape
from ...utils.memo import memoised
from ..attributes import Flag, Int, Ints
from ..base import BaseOp, parse_operand_list, parse_value, require
from ..blobs import Sliced
from ..dense import Dense
from ..effects import FreshResults
from ..module import Node, chip_of, ipus_of, node_of, outermost
from ..types import Spec, spec_of
from ..views import Transpose, chain_shape
from .attributes import CodeletAttr, NodesAttr, Piece, PiecesAttr, VariableType, layout_of
from .layout import ALIGNMENT, Layout
from .overlap import overlapping_pair
from .signatures import check_field, result_layouts, signature_of

_T = TypeVar("_T")

HAND_PLACED = "tile.placed"
"""The attribute of a `vertex.run` that the user wrote with `ipuc.tile`, and no pass may merge."""


class VertexOp(BaseOp):
    """The base class of the ops whose results are variables in tile memory."""

    SPANS_IPUS: ClassVar[bool] = False
    """Whether the op's variables may lie on different IPUs."""
    addresses = opt_prop_def(Ints)
    """The address of each of `variables`, once they are allocated."""

    @property
    def variables(self) -> Sequence[SSAValue]:
        """The variables that this op defines."""
        return self.results

    @property
    def is_permanent(self) -> bool:
        """Whether its variables are in memory before the program starts, and stay there."""
        return False

    @property
    def spans_ipus(self) -> bool:
        return self.SPANS_IPUS

    def check(self) -> None:
        """Verifies what is particular to the op. `verify_` calls it after the shared checks."""

    def _check_ipus(self, tiles: int) -> None:
        values = (v for v in (*self.operands, *self.variables) if isinstance(v.type, VariableType))
        spans = [layout_of(value).tile_span for value in values]
        for low, high in spans:
            require(low // tiles == (high - 1) // tiles, "a variable must lie on one IPU")
        ipus = sorted({low // tiles for low, _ in spans})
        if len(ipus) > 1 and not self.spans_ipus:
            require(False, f"only vertex.ipu_copy can cross from IPU {ipus[0]} to IPU {ipus[1]}")

    def verify_(self) -> None:
        root, variables = outermost(self), self.variables
        tiles = (each := chip_of(root).tiles) * ipus_of(root)
        for variable in variables:
            layout = layout_of(variable)
            layout.verify()
            if (last := layout.tile_span[1] - 1) >= tiles:
                require(False, f"tile {last} is out of range for {tiles} tiles")
        if tiles > each:
            self._check_ipus(each)
        if self.addresses is not None:
            if len(addresses := self.addresses.data) != len(variables):
                require(False, f"expected {len(variables)} addresses, not {len(addresses)}")
            if any(address < 0 or address % ALIGNMENT for address in addresses):
                require(False, f"addresses must be multiples of {ALIGNMENT}")
        self.check()


class PureUntilAllocated(FreshResults):
    """The effect of an op that is pure until its variables have addresses.

    After that it cannot replace an equal op: its variables would live longer, and their memory may
    belong to others by then.
    """

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        assert isinstance(op, VertexOp)
        return set() if op.addresses is None else super().get_effects(op)


class _RunEffects(PureUntilAllocated):
    """The effect of a `vertex.run`. One that others join is kept, or they would change sets."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        assert isinstance(op, RunOp)
        is_joined = op.starts_set and len(op.compute_set()) > 1
        return None if is_joined else super().get_effects(op)


def require_complete(layout: Layout) -> None:
    """Raises VerifyException if `layout` holds partial results that are not yet reduced."""
    require(layout.combiner is None, "partials must be reduced first")


@irdl_op_definition
class ConstantOp(VertexOp):
    """A variable that holds `value` for as long as the program is loaded."""

    name = "vertex.constant"
    result = result_def(VariableType)
    value = prop_def(Dense)
    traits = traits_def(ConstantLike(), PureUntilAllocated())

    @property
    def is_permanent(self) -> bool:
        return True

    def check(self) -> None:
        layout, spec = layout_of(self.result), self.value.data.spec
        if spec != layout.spec:
            raise VerifyException(f"a {spec} cannot fill a {layout.spec}")
        require_complete(layout)


@irdl_op_definition
class ExchangeOp(VertexOp):
    """Fills a variable with `fill`, then with a piece of each source in turn.

    vertex.exchange %a[transpose [1, 0]] at [1, 1] stride [2, 2], %b {fill = dense<f32, 0.0>}

    With `rows`, it is instead numpy's `take` of them along `axis` of one source. -1 takes `fill`.

    vertex.exchange %a {rows = dense<3xi32, [2, 0, 2]>, axis = 0}
    """

    name = "vertex.exchange"
    sources = var_operand_def(VariableType)
    result = result_def(VariableType)
    pieces = prop_def(PiecesAttr)
    fill = opt_prop_def(Dense)
    rows = opt_prop_def(Dense)
    axis = opt_prop_def(Int)
    traits = traits_def(PureUntilAllocated())

    @property
    def taken(self) -> tuple[Array, int] | None:
        """The `rows` and their `axis`, if the op has them."""
        return None if self.rows is None or self.axis is None else (self.rows.array, self.axis.data)

    def placed_pieces(self) -> list[tuple[SSAValue, Piece, tuple[range, ...]]]:
        """Each source and its piece, with the positions that it fills along each axis."""
        if self.rows is not None:
            return [(self.operands[0], Piece(), tuple(map(range, layout_of(self.result).shape)))]
        return [
            (source, piece, piece.ranges(chain_shape(layout_of(source).shape, piece.views)))
            for source, piece in zip(self.operands, self.pieces.data, strict=True)
        ]

    @property
    def is_view(self) -> bool:
        """Whether the result is all of one view of one source."""
        if len(self.pieces.data) != 1 or self.rows is not None:
            return False
        ((_, _, ranges),) = self.placed_pieces()
        return tuple(map(len, ranges)) == layout_of(self.result).shape

    def _check_rows(self) -> None:
        require(self.pieces.data == (Piece(),), "rows are taken from one source, without views")
        require(self.rows is not None and self.axis is not None, "rows go with an axis")
        assert self.rows is not None and self.axis is not None
        source, layout = layout_of(self.operands[0]), layout_of(self.result)
        blob, axis = self.rows.data, self.axis.data
        require(0 <= axis < len(source.shape), f"the source has no axis {axis}")
        is_list = blob.dtype == INT32 and blob.has_data and blob.size and blob.shape
        require(is_list and not isinstance(blob, Sliced), "the rows must be a list of i32")
        spec = Spec((*source.shape[:axis], *blob.shape, *source.shape[axis + 1 :]), source.dtype)
        require(layout.spec == spec, f"the rows make a {spec}, not a {layout.spec}")
        lowest, rows = 0 if self.fill is None else -1, blob.array
        inside = lowest <= rows.min() and rows.max() < source.shape[axis]
        require(inside, f"the rows must be from {lowest} to {source.shape[axis] - 1}")
        for each in (source, layout):
            require_complete(each)
            require(not each.has_copies, "rows cannot be taken from or into copies")

    def check(self) -> None:
        layout, pieces = layout_of(self.result), self.pieces.data
        require(len(pieces) == len(self.operands), "expected one piece for each source")
        if self.fill is not None:
            require(self.fill.data.spec == ((), layout.dtype), "the fill must be one element")
        if self.rows is not None or self.axis is not None:
            self._check_rows()
            return
        for source, piece in zip(map(layout_of, self.operands), pieces, strict=True):
            if source.dtype != layout.dtype:
                raise VerifyException(f"a {source.spec} cannot fill a {layout.spec}")
            _check_piece(piece, chain_shape(source.shape, piece.views), layout.shape)
            if source.combiner or layout.combiner:
                whole = len(pieces) == 1 and _keeps_partials(source, piece, layout)
                require(whole, "partials can only move whole, and stay partials")
        if self.fill is not None:
            require_complete(layout)
            return
        boxes = tuple(ranges for _, _, ranges in self.placed_pieces())
        filled, size = sum(math.prod(map(len, box)) for box in boxes), math.prod(layout.shape)
        require(filled == size, f"with no fill, the pieces must hold {size} elements, not {filled}")
        if len(boxes) > 1 and (pair := overlapping_pair(boxes)):
            raise VerifyException(
                f"pieces {pair[0]} and {pair[1]} overlap, and so leave part of the result "
                "unwritten: move one with `at`, or give a fill"
            )

    def print(self, printer: Printer) -> None:
        for number, (source, piece) in enumerate(
            zip(self.operands, self.pieces.data, strict=False)
        ):
            printer.print_string(", " if number else " ")
            printer.print_operand(source)
            printer.print_string(piece.format())
        self.print_tail(printer, shown=("pieces",))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        entries = parse_operand_list(parser, lambda: (parse_value(parser), Piece.parse(parser)))
        sources, pieces = [source for source, _ in entries], [piece for _, piece in entries]
        return cls.parse_tail(parser, sources, pieces=pieces)


def _keeps_partials(source: Layout, piece: Piece, result: Layout) -> bool:
    """Whether `result` is all of `source`, perhaps transposed, with the same axes partial."""
    axes = [(axis.partial, extent) for axis, extent in zip(source.axes, source.shape, strict=True)]
    for view in piece.views:
        if not isinstance(view, Transpose):
            return False
        axes = [axes[number] for number in view.perm]
    kept = [(axis.partial, extent) for axis, extent in zip(result.axes, result.shape, strict=True)]
    return source.combiner == result.combiner and axes == kept and piece == Piece(piece.views)


@memoised
def _check_piece(piece: Piece, viewed: Shape, shape: Shape) -> None:
    ranks = {len(viewed), len(piece.offset or shape), len(piece.strides or shape)}
    require(ranks == {len(shape)}, f"a piece of {list(viewed)} does not have {len(shape)} axes")
    require(min(piece.strides, default=1) >= 1, "a piece's strides must be positive")
    for positions, extent in zip(piece.ranges(viewed), shape, strict=True):
        inside = not positions or (positions[0] >= 0 and positions[-1] < extent)
        require(inside, f"a piece of {list(viewed)} reaches outside {list(shape)}")


def _paired(expected: Sequence[_T], results: Sequence[Layout]) -> Iterable[tuple[_T, Layout]]:
    require(len(expected) == len(results), f"expected {len(expected)} results, not {len(results)}")
    return zip(expected, results, strict=True)


@irdl_op_definition
class RunOp(VertexOp):
    """Runs one codelet on every tile of a grid.

        vertex.run "popops::Reduce<add,float,float>" {axes = [-1]}(%x)

    `inplace` names the operand whose address the result takes. With `joins`, the op shares the
    compute set of the run just before it, in which no two may use one tile.
    """

    name = "vertex.run"
    inputs = var_operand_def(VariableType)
    outputs = var_result_def(VariableType)
    codelet = prop_def(CodeletAttr)
    inplace = opt_prop_def(Int)
    joins = opt_prop_def(Flag)
    nodes = opt_prop_def(NodesAttr)
    """For each term of an expression, the node that it came from, if they are not all one."""
    traits = traits_def(_RunEffects())

    @property
    def starts_set(self) -> bool:
        """Whether the op is the first of its compute set."""
        return self.joins is None or not self.joins.data

    def compute_set(self) -> list["RunOp"]:
        """Returns this op and the runs after it that join its compute set."""
        members: list[RunOp] = [self]
        while isinstance(following := members[-1].next_op, RunOp) and not following.starts_set:
            members.append(following)
        return members

    @property
    def term_nodes(self) -> list[Node]:
        """The node of each term, if the codelet is an expression, or else the op's own."""
        if self.nodes is not None:
            return [Node(*names) for names in self.nodes.data]
        codelet = self.codelet.data
        return [node_of(self)] * (len(codelet.terms) if isinstance(codelet, Expression) else 1)

    def _check_set(self) -> None:
        # A vertex touches only its own tile, so disjoint tiles rule out dependences and overlaps.
        if not self.starts_set:
            require(isinstance(self.prev_op, RunOp), "only a run that follows another can join it")
        elif (members := self.compute_set())[1:]:
            busy: set[int] = set()
            for member in members:
                tiles = set[int]().union(
                    *(layout_of(y).tile_numbers.tolist() for y in member.results)
                )
                if shared := busy & tiles:
                    require(False, f"two runs of this compute set use tile {min(shared)}")
                busy |= tiles

    def check(self) -> None:
        self._check_set()
        codelet = self.codelet.data
        if self.nodes is not None:
            count = len(codelet.terms) if isinstance(codelet, Expression) else None
            whole = all(len(names) in (3, len(Node._fields)) for names in self.nodes.data)
            require(whole and len(self.nodes.data) == count, "expected a node for each term")
        operands, results = list(map(layout_of, self.operands)), list(map(layout_of, self.results))
        if operands:
            for expected, found in _paired(result_layouts(codelet, operands), results):
                if expected is not found and expected != found:
                    require(False, f"the result must be {VariableType(expected)}")
        else:
            signature = signature_of(codelet, operands)
            for field, layout in _paired(signature.results, results):
                check_field("the result", field, layout)
                if layout.combiner != signature.combiner:
                    require_complete(layout)
        try:
            codelet.check(chip_of(self), [layout.block for layout in operands])
        except ValueError as error:
            raise VerifyException(f"{codelet.NAME}: {error}") from None
        if self.inplace is not None:
            number = self.inplace.data
            require(
                0 <= number < len(operands) and results,
                f"there is no operand {number} to overwrite",
            )
            require(results[0].same_storage(operands[number]), "in-place needs equal layouts")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.codelet.format_bare()}")
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_operand)
        self.print_tail(printer, shown=("codelet",))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        codelet = CodeletAttr.parse_bare(parser)
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_value(parser)
        )
        return cls.parse_tail(parser, operands, codelet=codelet)


@irdl_op_definition
class IpuCopyOp(VertexOp):
    """Copies a variable over the links to another IPU."""

    name = "vertex.ipu_copy"
    SPANS_IPUS: ClassVar[bool] = True
    source = operand_def(VariableType)
    result = result_def(VariableType)
    traits = traits_def(PureUntilAllocated())

    def check(self) -> None:
        source, result = layout_of(self.source), layout_of(self.result)
        require(source.spec == result.spec, f"a {source.spec} cannot fill a {result.spec}")
        require_complete(source)
        require_complete(result)


@irdl_op_definition
class PlaceOp(BaseOp):
    """Turns an `ipu` tensor into a variable, so that a module can mix the two dialects."""

    name = "vertex.place"
    input = operand_def()
    result = result_def(VariableType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_same_value(spec_of(self.input), layout_of(self.result))


@irdl_op_definition
class ReadOp(BaseOp):
    """Turns a variable into an `ipu` tensor: the inverse of `vertex.place`."""

    name = "vertex.read"
    input = operand_def(VariableType)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_same_value(spec_of(self.result), layout_of(self.input))


def _require_same_value(spec: Spec, layout: Layout) -> None:
    require(spec == layout.spec, f"the tensor is a {spec}, but the variable a {layout.spec}")
    require_complete(layout)


OPS = (ConstantOp, ExchangeOp, RunOp, IpuCopyOp, PlaceOp, ReadOp)


def has_addresses(root: Operation) -> bool:
    """Returns whether any variable under `root` is allocated, and so relies on the ops' order."""
    return any(isinstance(op, VertexOp) and op.addresses for op in root.walk())
