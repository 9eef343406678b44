"""The `onnx-keep-parameters` pass, which saves initializers from `onnx-freeze-parameters`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu, onnx
from ...dialects.attributes import Text
from ...dialects.base import values_read_by
from ...dialects.module import node_of
from ...dialects.ports import mark_ports, ports_with
from ...dialects.training import GRADIENT_MARKER, SUBGRAPH_WEIGHT, WeightNames, warn_untrained
from ...errors import InvalidInputError, UnsupportedError
from ...passes.onnx.support.statistics import without_factor
from ...passes.rewriting import replace_op
from ...target.dtypes import kind, on_tiles
from ...utils.patterns import matching
from ..onnx_rules.registry import rule_for
from .constant_roles import constant_role


@dataclass(frozen=True)
class OnnxKeepParameters(ModulePass):
    """Makes an `ipu.parameter` of each float initializer that is trained, settable or asked for.

    That includes the initializers of subgraphs, which move to the top level.

    With an optimizer, it also assigns the running statistics of each BatchNormalization in training
    mode, and records which parameters are not to be trained. Given neither `frozen` nor `trained`,
    it refuses to train an initializer that may be no weight.
    """

    name = "onnx-keep-parameters"

    gradients: tuple[str, ...] = ()
    constant_weights: bool = True
    optimizer: str | None = None
    frozen: tuple[str, ...] | None = None
    trained: tuple[str, ...] | None = None
    loss: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        trains = self.optimizer is not None
        only = None if trains or not self.constant_weights else self.gradients
        lifted = _lift_subgraph_weights(op, only)
        if self.constant_weights and not trains and not self.gradients:
            return
        named = {
            p.tensor.data: p
            for p in op.ops
            if isinstance(p, onnx.ParameterOp) and kind(p.value.data.spec.dtype) == "f"
        }
        fixed = _source_parameters(_independent_of_inputs(op, _compile_time_operands(op)))
        wanted = _source_parameters(
            _independent_of_inputs(op, (m.results[0] for m in _gradient_markers(op)))
        )
        wanted.update(*map(WeightNames(op, named).matching, self.gradients))
        if not self.constant_weights:
            wanted |= named.keys()
        if trains:
            norms = [inner for inner in op.walk() if isinstance(inner, onnx.BatchNormalizationOp)]
            untrained = self._untrained(op, norms)
            weights = {name: named[name] for name in named.keys() - untrained - fixed}
            self._check_weights(op, weights)
            outer = (norm for norm in norms if not lifted.issuperset(norm.operands[3:]))
            statistics = _source_parameters(_assign_statistics(op, outer))
            wanted |= weights.keys() | statistics
            mark_ports(op, "statistic", statistics)
            mark_ports(op, "untrained", untrained)
        for name in (wanted - fixed).union(self.gradients) & named.keys():
            if on_tiles((parameter := named[name]).value.data.spec.dtype):
                kept = ipu.ParameterOp.of(tensor=name, value=parameter.value)
                kept.location = parameter.location
                Rewriter.replace_op(parameter, kept)

    def _untrained(self, module: ModuleOp, norms: Iterable[Operation]) -> set[str]:
        """The parameters that are no weights, and those that the options leave out."""
        statistics = _independent_of_inputs(module, (v for n in norms for v in n.operands[3:]))
        untrained = _source_parameters(statistics) | _quantiser_scales(module)
        untrained |= ports_with(module, "untrained")
        held = (p for p in module.ops if isinstance(p, onnx.ParameterOp | ipu.ParameterOp))
        kinds = {p.tensor.data: kind(p.value.data.spec.dtype) for p in held}
        if self.trained is not None:
            weights = {name for name in kinds if kinds[name] == "f"} - untrained
            chosen = WeightNames(module, weights).select(
                self.trained, "trained (--train)", "trainable weight"
            )
            untrained |= weights - chosen
        return untrained | WeightNames(module, kinds).select(self.frozen or (), "frozen (--freeze)")

    def _check_weights(self, module: ModuleOp, weights: Mapping[str, onnx.ParameterOp]) -> None:
        """Raises, unless the options say what is trained, if any of `weights` is in doubt."""
        known, buffers = ports_with(module, "known"), ports_with(module, "maybe_buffer")
        mark_ports(module, "known", known, on=False)
        mark_ports(module, "maybe_buffer", buffers, on=False)
        outputs = (op for op in module.ops if isinstance(op, onnx.OutputOp))
        losses = (op.operands[0] for op in outputs if self.loss in (None, op.tensor.data))
        used = {name: weights[name] for name in _source_parameters(losses) & weights.keys()}
        too_wide = {name for name, p in used.items() if not on_tiles(p.value.data.spec.dtype)}
        if self.frozen is not None or self.trained is not None:
            warn_untrained(too_wide, "the tiles cannot hold the type of")
            return
        doubts = dict.fromkeys(buffers & used.keys(), "may be a buffer of the PyTorch module")
        unknown = {name: p for name, p in used.items() if name not in known}
        doubts |= {
            n: f"looks like {role}" for n, p in unknown.items() if (role := constant_role(p))
        }
        doubts |= dict.fromkeys(too_wide, "cannot learn, as the tiles lack its type")
        if doubts:
            # Whoever answers should see all that may be a constant, such as the 0.5 of a GELU.
            lone = (name for name, p in unknown.items() if p.value.array.size == 1)
            raise _question(dict.fromkeys(lone, "is a lone number") | doubts)


def _question(doubts: Mapping[str, str]) -> InvalidInputError:
    """The error that asks about initializers. It names all, as one answer settles them all."""
    by_cause: dict[str, list[str]] = {}
    for name in sorted(doubts):
        by_cause.setdefault(doubts[name], []).append(repr(name))
    lines = (f"\n  {', '.join(names)}: {cause}" for cause, names in by_cause.items())
    return InvalidInputError(
        f"the model does not say whether these initializers are weights to train:{''.join(lines)}\n"
        "List those that are not in frozen (--freeze), or all that is to learn in trained "
        "(--train). To train them all, give frozen=[] (--freeze '')"
    )


def _lift_subgraph_weights(module: ModuleOp, only: Sequence[str] | None) -> set[SSAValue]:
    """Makes top-level parameters of the subgraphs' float initializers, or `only` of some.

    The importer leaves such an initializer as a constant, with an attribute that names it. Those
    that stay constants lose the attribute. Returns the new parameters.
    """
    lifted: dict[str, SSAValue] = {}
    for op in list(module.walk()):
        weight = op.attributes.pop(SUBGRAPH_WEIGHT, None)
        if not (isinstance(op, onnx.ConstantOp) and isinstance(weight, Text)):
            continue
        name, is_weight = weight.data, kind(op.value.data.spec.dtype) == "f"
        if not is_weight or not (only is None or any(matching(each, [name]) for each in only)):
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
    return [op.operands[0]] if isinstance(op, onnx.CastLikeOp) else values_read_by(op)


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
        running, factors = zip(*map(without_factor, norm.operands[3:]), strict=True)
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
