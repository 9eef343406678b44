"""The controls of a decoder: the values that follow from its mask, its positions and its shapes.

Causal masks, rotary angles and their scaling are such. They depend on no token, so the host can
compute them for any length without running the model.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure

from ....dialects import onnx
from ....dialects.base import values_read_by
from ....dialects.module import node_of
from ....dialects.onnx.types import dtype_of
from ....dialects.weight_store import WeightStore
from ....evaluator import can_evaluate, run_block
from ....target.dtypes import FLOAT32, Array, DType
from ..model import MASK, POSITIONS, refuse
from .extents import Extent, Extents, Sizes

MEASURES = (onnx.ShapeOp, onnx.SizeOp)


def element_sources(op: Operation) -> list[SSAValue]:
    """Returns the values whose elements `op` reads, and not only their types."""
    if isinstance(op, MEASURES):
        return []
    return [op.input] if isinstance(op, onnx.CastLikeOp) else values_read_by(op)


def _is_computable(op: Operation) -> bool:
    leaves = (inner for inner in op.walk() if not inner.regions)
    return all(inner.has_trait(Pure) for inner in leaves) and can_evaluate(op)


class Controls:
    """Sorts a decoder's values into constants, controls and the rest, which is its data."""

    def __init__(self, module: ModuleOp) -> None:
        self.constants, self.values = set[SSAValue](), set[SSAValue]()
        self.from_mask = set[SSAValue]()
        """The controls that depend on the elements of the attention mask."""
        self.data_ops: list[Operation] = []
        self.order = {op: number for number, op in enumerate(module.ops)}
        for op in module.ops:
            read = element_sources(op)
            if isinstance(op, onnx.InputOp):
                self.values.update(op.results if op.tensor.data in (MASK, POSITIONS) else ())
                self.from_mask.update(op.results if op.tensor.data == MASK else ())
            elif isinstance(op, onnx.ConstantOp | onnx.ParameterOp):
                self.constants.update(op.results)
            elif not (all(map(self.is_known, read)) and _is_computable(op)):
                self.data_ops += [op] if op.results else []
            elif self.constants.issuperset(values_read_by(op)):
                self.constants.update(op.results)
            else:
                self.values.update(op.results)
                self.from_mask.update(() if self.from_mask.isdisjoint(read) else op.results)

    def is_known(self, value: SSAValue) -> bool:
        return value in self.values or value in self.constants

    def ops_for(self, values: Iterable[SSAValue]) -> list[Operation]:
        """Returns the ops that compute some controls or constants, in order."""
        found, waiting = set[Operation](), list(values)
        while waiting:
            op = waiting.pop().owner
            if isinstance(op, Operation) and op not in found:
                found.add(op)
                waiting += filter(self.is_known, values_read_by(op))
        return sorted(found, key=self.order.__getitem__)


class ControlFunction:
    """Computes some controls on the host, for one row. What layers repeat is computed once."""

    def __init__(
        self, controls: Controls, values: Sequence[SSAValue], extents: Extents | None = None
    ) -> None:
        """Without `extents`, the values must be constants."""
        self._block = block = Block(arg_types=[onnx.UNKNOWN] * 2)
        self._dtypes = [FLOAT32, FLOAT32]
        self._stand_ins: dict[tuple[tuple[Extent, ...], DType], SSAValue] = {}
        """The arguments that stand for data of which only the type is read."""
        copies, computed = dict[SSAValue, SSAValue](), dict[Hashable, Sequence[SSAValue]]()
        for op in controls.ops_for(values):
            if isinstance(op, onnx.InputOp):
                place = (MASK, POSITIONS).index(op.tensor.data)
                copies[op.result] = block.args[place]
                self._dtypes[place] = dtype_of(op.result.type) or FLOAT32
                continue
            for data in (x for x in op.operands if not controls.is_known(x)):
                assert extents is not None
                copies[data] = self._stand_in(data, op, extents)
            operands = tuple(copies[x] for x in op.operands)
            key = op if op.regions else (op.name, operands, len(op.results), *op.properties.items())
            if key not in computed:
                is_weight = isinstance(op, onnx.ParameterOp)
                block.add_op(
                    copy := onnx.ConstantOp.of(op.value) if is_weight else op.clone(copies)
                )
                computed[key] = copy.results
            copies.update(zip(op.results, computed[key], strict=True))
        results = list(dict.fromkeys(copies[value] for value in values))
        block.add_op(onnx.YieldOp.make(results))
        self._weights = WeightStore([block])
        self.places = {value: results.index(copies[value]) for value in values}
        """Where each value is among the results. Equal values share a place."""

    def _stand_in(self, data: SSAValue, reader: Operation, extents: Extents) -> SSAValue:
        shape = extents.linear(data) if isinstance(reader, MEASURES) else ()
        if shape is None:
            refuse(f"{node_of(reader)} reads a shape that is not linear in the number of tokens")
        key = shape, extents.dtype(data) or FLOAT32
        if key not in self._stand_ins:
            self._stand_ins[key] = self._block.insert_arg(onnx.UNKNOWN, len(self._block.args))
        return self._stand_ins[key]

    def __call__(self, sizes: Sizes, mask: Array, positions: Array) -> list[Array]:
        stand_ins = (
            np.broadcast_to(np.zeros((), dtype), [extent.at(sizes) for extent in shape])
            for shape, dtype in self._stand_ins
        )
        given = map(np.asarray, (mask, positions), self._dtypes)
        with np.errstate(all="ignore"):
            return run_block(self._block, [*given, *stand_ins])
