"""Finds the types that a module would have for other inputs, and leaves the module as it is."""

from collections.abc import Hashable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ....dialects import onnx
from ....dialects.dense import Dense
from ....dialects.types import type_key
from ....target.dtypes import kind
from .shape_constants import MAX_SHAPE_ELEMENTS
from .sweep import Sweep


def infer_types(
    module: ModuleOp, given: Mapping[SSAValue, Attribute], sweep: Sweep
) -> dict[SSAValue, Attribute]:
    """Returns the type that `sweep` would give each value outside subgraphs.

    `given` has the types of the inputs. Each value gets a stand-in, which it shares with all that
    the sweep cannot tell from it. An op on the same stand-ins as an earlier one has the same
    results, so only the first of a model's equal layers is swept.
    """
    shared = _StandIns(sweep)
    stand_ins = {value: shared.unknown(type) for value, type in given.items()}
    swept: dict[Hashable, Sequence[SSAValue]] = {}
    for op in module.ops:
        if isinstance(op, onnx.ConstantOp | onnx.ParameterOp):
            stand_ins[op.results[0]] = shared.constant(op.value, op.results[0].type)
        elif op.results and op.results[0] not in given:
            operands = map(stand_ins.__getitem__, op.operands)
            types = map(id, op.result_types)
            key = op if op.regions else (type(op), *op.properties.items(), *types, *operands)
            if (results := swept.get(key)) is None:
                results = swept[key] = shared.after_sweep(op.clone(stand_ins))
            stand_ins.update(zip(op.results, results, strict=True))
    return {y: stand_ins[y].type for op in module.ops for y in op.results}


class _StandIns:
    """One value for each constant that could decide a shape, and one for each other type."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._values: dict[Hashable, SSAValue] = {}

    def unknown(self, type: Attribute) -> SSAValue:
        if (value := self._values.get(key := type_key(type))) is None:
            value = self._values[key] = Block(arg_types=[type]).args[0]
        return value

    def constant(self, dense: Dense, type: Attribute) -> SSAValue:
        blob = dense.data
        if blob.size > MAX_SHAPE_ELEMENTS and kind(blob.dtype) == "f":
            return self.unknown(type)
        if (value := self._values.get(blob)) is None:
            value = self._values[blob] = onnx.ConstantOp.of(dense).output
        return value

    def after_sweep(self, op: Operation) -> list[SSAValue]:
        """Sweeps an op that is in no block, and returns the stand-ins for its results."""
        self._sweep.visit(Block([op, end := onnx.YieldOp.make(op.results)]))
        return [self._of(value) for value in end.operands]

    def _of(self, value: SSAValue) -> SSAValue:
        if isinstance(op := value.owner, onnx.ConstantOp):
            return self.constant(op.value, value.type)
        return value if self._sweep.is_known(value) else self.unknown(value.type)
