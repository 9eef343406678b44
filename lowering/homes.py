"""Lets an entry point store a weight in the layout that an earlier entry point has given it."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation

from ..dialects import ipu, vertex
from ..dialects.dense import Dense
from ..dialects.entries import earlier_entries, entry_name
from ..dialects.module import chip_of, ipu_of
from ..dialects.residents import SOURCE, SOURCE_VIEWS, Resident
from ..dialects.vertex import Layout, layout_of
from ..dialects.vertex.attributes import ViewsAttr
from ..dialects.views import Chain


class Home(NamedTuple):
    """How a tensor lies on the tiles of its IPU: the layout, and the views of it that that has."""

    layout: Layout
    views: Chain
    value: Dense


class Homes:
    """The layouts of the constants and parameters in the entry points before `program`."""

    def __init__(self, program: ModuleOp) -> None:
        self._is_entry, tiles = bool(entry_name(program)), chip_of(program).tiles
        self._homes: dict[tuple[Attribute | None, int], Home] = {}
        ops = (op for entry in earlier_entries(program) for op in entry.walk())
        for op in (op for op in ops if isinstance(op, Resident)):
            if isinstance(op, vertex.ParameterOp):
                source, views = op.tensor, op.views
            else:
                source, views = op.attributes.get(SOURCE), op.attributes.get(SOURCE_VIEWS)
            layout = layout_of(op.result)
            if isinstance(views, ViewsAttr) and isinstance(layout.tiles, int):
                number, first = divmod(layout.tiles, tiles)
                home = Home(layout.starting_at(first), views.data, op.value)
                self._homes.setdefault((source, number), home)

    def of(self, op: Operation | Block) -> Home | None:
        """Returns the home of an `ipu.constant` or an `ipu.parameter` on its IPU, if it has one."""
        if not self._homes or not isinstance(op, ipu.ConstantOp | ipu.ParameterOp):
            return None
        source = op.value if isinstance(op, ipu.ConstantOp) else op.tensor
        home = self._homes.get((source, ipu_of(op)))
        # A parameter that has two types is left for the verifier to report.
        has_one_type = isinstance(op, ipu.ConstantOp) or (home and home.value == op.value)
        return home if has_one_type else None

    def record(self, op: Operation | Block, stored: Operation | Block, views: Chain) -> None:
        """Notes on a new `vertex.constant` that it holds `views` of the `ipu.constant` `op`."""
        if (
            self._is_entry
            and isinstance(op, ipu.ConstantOp)
            and isinstance(stored, vertex.ConstantOp)
        ):
            stored.attributes |= {SOURCE: op.value, SOURCE_VIEWS: ViewsAttr(views)}
            if home := self.of(op):
                stored.properties["value"] = home.value  # so that the two compare at once
