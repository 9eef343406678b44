"""The forward sweep behind `onnx-fold` and `onnx-expand-functions`.

Types decide what folds, and folded values decide types. Both flow forward, so one visit to each op
in order settles them. What replaces an op is visited next.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from ....dialects import host, onnx
from ....dialects.base import require
from ....dialects.limits import check_held_type, check_type
from ....dialects.onnx import UNKNOWN, OnnxOp
from ....dialects.onnx.types import contradicts, dtype_of, tensor_of
from ....dialects.types import is_static, spec_of
from ....errors import CompileWarning, InvalidInputError
from ....evaluator.functions import lookup_op
from ....onnx_io.contrib import contrib_op_of, expand_contrib
from ....onnx_io.functions import expand_function
from ....onnx_io.inference import Inference
from ....utils.xdsl_internals import QuickBlock, set_type
from ...rewriting import blamed_on, erase_dead_ops, replace_op
from .constants import ConstantFolder
from .custom_types import custom_result_types, declared_type
from .misfit_branches import MisfitBranchError, keep_sound_branch
from .shape_constants import ShapeConstants
from .simplifiers import SIMPLIFIERS, Replacement, add_constant, unroll
from .subgraph_types import infer_through_regions


class Sweep:
    """Infers types, simplifies and folds `onnx` ops, in one visit to each in program order."""

    def __init__(
        self,
        should_expand: Callable[[OnnxOp], bool] | None = None,
        graphcore_types: Callable[[onnx.GraphcoreOp], Sequence[Attribute]] | None = None,
    ) -> None:
        """Takes the hooks by which `onnx-expand-functions` does more than `onnx-fold`.

        `should_expand` picks the ops to replace by their function bodies. `graphcore_types` infers
        the result types of `ai.graphcore` ops, which otherwise stay as they are.
        """
        self._graphcore_types = graphcore_types
        self._should_expand = should_expand
        self._inference = Inference()
        self._folder = ConstantFolder()
        self.is_known = self._folder.is_known

    def run(self, module: ModuleOp) -> None:
        """Sweeps the module, erases unused ops, and checks the outputs' declared types."""
        self.visit(module.body.block)
        erase_dead_ops(module)
        for op in module.ops:
            if isinstance(op, onnx.OutputOp):
                _forget_stale_shape(op)
                try:
                    op.verify_()
                except VerifyException as error:
                    raise InvalidInputError(str(error)) from None

    def visit(self, block: Block) -> None:
        """Types and folds a block whose arguments are typed."""
        op, new, shapes = block.first_op, QuickBlock(), ShapeConstants()
        while op is not None:
            values = None
            with blamed_on(op):
                if isinstance(op, OnnxOp):
                    values = shapes.replacement(op, partial(self._replacement, op, new))
                elif isinstance(op, host.RegionOp):
                    self._infer(op, self._visit_host_code)
                elif isinstance(op, onnx.InputOp):
                    check_held_type(op.result.type)
            if values is None:
                op = op.next_op
                continue
            following = new.first_op or op.next_op
            while (added := new.first_op) is not None:
                added.detach()
                added.attributes = op.attributes | added.attributes
                block.insert_op_before(added, op)
            replace_op(op, values)
            op = following

    def _visit_host_code(self, block: Block) -> None:
        """Infers the types in host code, which is not folded, as it must run as it is written."""
        for op in block.ops:
            if isinstance(op, OnnxOp):
                with blamed_on(op):
                    self._infer(op, self._visit_host_code)

    def _replacement(self, op: OnnxOp, new: Block) -> Replacement:
        """Types `op`. If other values can stand for it, adds the ops that they need to `new`."""
        if (rule := SIMPLIFIERS.get(type(op))) and (values := rule(op, new)) is not None:
            return values
        if isinstance(op, onnx.CustomOp) and contrib_op_of(op) and not lookup_op(op):
            declared = [declared_type(result) for result in op.results]
            return _all_or_none(new, lambda b: expand_contrib(op, b, self._inference, declared))
        try:
            self._infer(op, self.visit)
        except MisfitBranchError as misfit:
            if misfit.op is not op:  # in host code, which stays as it is written
                raise
            return keep_sound_branch(misfit, new)
        if isinstance(op, onnx.LoopOp) and (values := unroll(op, new)) is not None:
            return values
        if (arrays := self._folder.fold(op)) is not None:
            return [add_constant(array, op, new) for array in arrays]
        if self._should_expand is not None and self._should_expand(op):
            specs = [spec_of(type) for type in op.result_types if is_static(type)]
            if op.OP_TYPE and sum(0 in spec.shape for spec in specs) == len(op.results):
                # A body's Reshape to -1 would fail on them.
                return [add_constant(np.zeros(*spec), op, new) for spec in specs]
            return _all_or_none(new, lambda body: expand_function(op, body))
        return None

    def _infer(self, op: OnnxOp | host.RegionOp, visit: Callable[[Block], None]) -> None:
        if not op.regions and all(map(is_static, op.result_types)):
            return
        if isinstance(op, onnx.CustomOp):
            types = custom_result_types(op)
        elif isinstance(op, onnx.GraphcoreOp):
            types = self._graphcore_types(op) if self._graphcore_types else op.result_types
        elif isinstance(op, host.RegionOp) or op.regions:
            types = infer_through_regions(op, visit)
        else:
            types = self._inference.result_types(op)
        for result, type in zip(op.results, types, strict=True):
            check_type(type)
            if not is_static(result.type) and (is_static(type) or type != UNKNOWN):
                set_type(result, type)
            elif contradicts(result.type, type):
                require(False, f"the result should be {type}, not {result.type}")


def _all_or_none(new: Block, expand: Callable[[Block], Replacement]) -> Replacement:
    """What `expand` returns. The ops that it makes are added to `new`, unless it gives up."""
    if (values := expand(body := Block())) is None:
        body.drop_all_references()
    else:
        Rewriter.inline_block(body, InsertPoint.at_end(new))
    return values


def _forget_stale_shape(op: onnx.OutputOp) -> None:
    """Warns of an output whose declared shape is wrong, as onnxruntime does, and drops that."""
    declared, found = op.declared, op.value.type
    if declared is None or (dtype := dtype_of(declared)) is None or dtype_of(found) is None:
        return
    if dtype == dtype_of(found) and contradicts(declared, found):
        message = f"output {op.tensor.data!r} is declared as {declared}, but comes out as {found}"
        warnings.warn(message, CompileWarning, stacklevel=2)
        op.declared = tensor_of(None, dtype)
