"""The kernel that writes rows of a table in place, at indices that are known only at run time."""

from dataclasses import dataclass

from ....target.dtypes import INT64
from .builder import Builder
from .formulas import Access, Cursor, block, vectors
from .machine import Kernel


@dataclass(frozen=True)
class ReplaceRows(Kernel):
    """Copies each update of a block of tables to its row, in order. It skips a bad index."""

    lanes: int
    tables: Access
    indices: Access
    updates: Access

    def emit(self, b: Builder) -> None:
        zero, columns = b.constant(0), b.integer("columns")
        tables, updates = Cursor.start(b, "y", self.tables), Cursor.start(b, "x", self.updates)
        indices = Cursor.start(b, "indices", self.indices)
        for table in b.range(*block(b, "tables", b.task)):
            for update in b.range(0, b.integer("updates")):
                row = indices.at(table).load(update, 1).to(INT64)
                with b.when((row >= 0) & (row < b.integer("rows"))):
                    source, target = updates.at(table).at(update), tables.at(table).at(row)
                    for column in vectors(b, zero, columns, self.lanes):
                        target.store(column, source.load(column, self.lanes))
