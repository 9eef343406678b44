"""The `onnx-keep-parameters` pass, which saves initializers from `onnx-freeze-parameters`."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu, onnx
from ...dialects.module import node_of
from ...dialects.training import (
    GRADIENT_MARKER,
    UNTRAINED,
    record_names,
    recorded_names,
    warn_untrained,
)
from ...errors import InvalidInputError, UnsupportedError
from ...passes.rewriting import replace_op
from ...target.dtypes import kind, on_tiles
from ..onnx_rules.registry import rule_for


@dataclass(frozen=True)
class OnnxKeepParameters(ModulePass):
    """Makes an `ipu.parameter` of each float initializer that is trained, settable or asked for.

    That includes the initializers of subgraphs, which move to the top level.

    With an optimizer, it also assigns the running statistics of each BatchNormalization in training
    mode, and records which parameters are not to be trained.
    """

    name = "onnx-keep-parameters"

    gradients: tuple[str, ...] = ()
    constant_weights: bool = True
    optimizer: str | None = None
    frozen: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        trains = self.optimizer is not None
        if self.constant_weights and not trains and not self.gradients:
            return
        only = None if trains or not self.constant_weights else self.gradients
        lifted = _lift_subgraph_weights(op, only)
        named = {p.tensor.data: p for p in op.ops if isinstance(p, onnx.ParameterOp)}
        own = {p.tensor.data for p in op.ops if isinstance(p, ipu.ParameterOp)}
        if unknown := set(self.frozen) - named.keys() - own:
            raise InvalidInputError(f"the model has no weight {min(unknown)!r} to freeze")
        norms = [inner for inner in op.walk() if isinstance(inner, onnx.BatchNormalizationOp)]
        statistics = _source_parameters(
            _independent_of_inputs(op, (v for n in norms for v in n.operands[3:]))
        )
        untrained = statistics | _quantiser_scales(op) | set(self.frozen)
        untrained |= recorded_names(op, UNTRAINED)
        wanted = _source_parameters(
            _independent_of_inputs(op, (m.results[0] for m in _gradient_markers(op)))
        )
        if not self.constant_weights:
            wanted |= named.keys()
        if trains:
            wanted |= named.keys() - untrained
            outer = (norm for norm in norms if not lifted.issuperset(norm.operands[3:]))
            wanted |= _source_parameters(_assign_statistics(op, outer))
            record_names(op, UNTRAINED, untrained)
        wanted -= _source_parameters(_independent_of_inputs(op, _compile_time_operands(op)))
        too_wide: set[str] = set()
        for name, parameter in named.items():
            dtype = parameter.value.data.spec.dtype
            if kind(dtype) != "f" or not (name in wanted or name in self.gradients):
                continue
            if on_tiles(dtype):
                kept = ipu.ParameterOp.of(tensor=name, value=parameter.value)
                kept.location = parameter.location
                Rewriter.replace_op(parameter, kept)
            elif trains and name not in untrained:
                too_wide.add(name)
        warn_untrained(too_wide, "the tiles cannot hold the type of")


def _lift_subgraph_weights(module: ModuleOp, only: Container[str] | None) -> set[SSAValue]:
    """Makes top-level parameters of the subgraphs' float initializers, or `only` of some.

    The importer leaves such an initializer as a constant, whose location names the weight.
    Returns the new parameters.
    """
    lifted: dict[str, SSAValue] = {}
    for op in list(module.walk()):
        if not isinstance(op, onnx.ConstantOp) or op.parent_op() is module:
            continue
        name, role = node_of(op).name, node_of(op).op
        is_weight = role == "Parameter" and kind(op.value.data.spec.dtype) == "f"
        if not is_weight or (only is not None and name not in only):
            continue
        if name not in lifted:  # a function's weight is shared by its calls
            parameter = onnx.ParameterOp.make((), op.result_types, tensor=name, value=op.value)
            parameter.location = op.location
            Rewriter.insert_op(parameter, InsertPoint.at_start(module.body.block))
            lifted[name] = parameter.result
        replace_op(op, [lifted[name]])
    return set(lifted.values())


def _quantiser_scales(module: ModuleOp) -> set[str]:
    """The parameters that are scales of quantise-dequantise pairs, which calibration has set."""
    pairs: list[Operation] = []
    for op in module.walk():
        source = op
        if isinstance(op, onnx.DequantizeLinearOp):
            while isinstance(source, Operation) and source.operands and not source.regions:
                if isinstance(source := source.operands[0].owner, onnx.QuantizeLinearOp):
                    pairs += source, op
                    break
    scales = (op.operands[1].owner for op in pairs)
    return {scale.tensor.data for scale in scales if isinstance(scale, onnx.ParameterOp)}


def _gradient_markers(module: ModuleOp) -> Iterator[Operation]:
    """The gradient markers. Their initializers must stay parameters, or they would fold away."""
    return (op for op in module.ops if GRADIENT_MARKER in op.attributes)


def _compile_time_operands(module: ModuleOp) -> Iterator[SSAValue]:
    """The operands that an ONNX rule needs as constants."""
    for op in module.walk():
        if isinstance(op, onnx.OnnxOp) and (rule := rule_for(op)):
            operands = enumerate(op.positional_operands)
            yield from (v for index, v in operands if v is not None and index in rule.constants)


def _data_operands(op: Operation) -> list[SSAValue]:
    """The operands whose elements matter, and not their type alone."""
    if isinstance(op, onnx.ShapeOp | onnx.SizeOp):
        return []
    return list(op.operands[:1] if isinstance(op, onnx.CastLikeOp) else op.operands)


def _independent_of_inputs(module: ModuleOp, values: Iterable[SSAValue]) -> list[SSAValue]:
    """Those of `values` that do not depend on the elements of any input of the program."""
    independent: set[SSAValue] = set()
    for op in module.walk():
        is_source = isinstance(op, onnx.ParameterOp)
        if is_source or (
            isinstance(op, onnx.OnnxOp) and independent.issuperset(_data_operands(op))
        ):
            independent.update(() if op.regions else op.results)
    return [value for value in values if value in independent]


def _source_parameters(values: Iterable[SSAValue]) -> set[str]:
    """The names of the parameters from whose elements `values` are computed."""
    seen: set[Operation] = set()
    worklist = list(values)
    while worklist:
        if isinstance(op := worklist.pop().owner, Operation) and op not in seen:
            seen.add(op)
            worklist += _data_operands(op)
    return {op.tensor.data for op in seen if isinstance(op, onnx.ParameterOp)}


def _assign_statistics(
    module: ModuleOp, norms: Iterable[onnx.BatchNormalizationOp]
) -> list[SSAValue]:
    """Makes each run store the running mean and variance, and returns their parameters."""
    assigned: list[SSAValue] = []
    for norm in norms:
        if not norm.settings().get("training_mode"):
            continue
        running, factors = zip(*map(_without_factor, norm.operands[3:]), strict=True)
        if not any(isinstance(value.owner, onnx.ParameterOp) for value in running):
            continue
        if norm.parent_op() is not module or any(value in assigned for value in running):
            raise UnsupportedError(
                f"{node_of(norm)}: running statistics cannot be kept up "
                "inside a subgraph, or by two nodes"
            )
        types = [onnx.UNKNOWN, *(value.type for value in running)]
        whole = type(norm).make(norm.operands, types, **norm.settings())
        whole.location, whole.attributes = norm.location, norm.attributes
        module.body.block.insert_op_before(whole, norm)
        pairs = zip(norm.positional_results, whole.results, strict=False)
        replace_op(norm, [new for old, new in pairs if old is not None])
        for parameter, factor, value in zip(running, factors, whole.results[1:], strict=True):
            if isinstance(parameter.owner, onnx.ParameterOp):
                if factor is not None:
                    module.body.block.add_op(undo := onnx.DivOp.make([value, factor], [value.type]))
                    undo.location, value = whole.location, undo.results[0]
                module.body.block.add_op(assign := ipu.AssignOp.make([parameter, value]))
                assign.location = whole.location
                assigned.append(parameter)
    return assigned


def _without_factor(statistic: SSAValue) -> tuple[SSAValue, SSAValue | None]:
    """The parameter and the factor, if `statistic` is their product. Otherwise itself, and None.

    A factor of (n - 1)/n makes the parameter an unbiased variance, as PyTorch's is.
    """
    if isinstance(product := statistic.owner, onnx.MulOp):
        parameter, factor = product.operands
        if isinstance(parameter.owner, onnx.ParameterOp):
            return parameter, factor
    return statistic, None
