"""`builder.aiGraphcore`: the ops of the domain `ai.graphcore`, as a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from onnx import AttributeProto

from .enums import ReductionType, ScatterReduction
from .errors import popart_exception
from .graph import GRAPHCORE, as_ids
from .methods import REQUIRED, Opset, infer_attribute, make_attribute, make_method
from .opsets import check_operand_count
from .types import DebugContext


@dataclass(frozen=True)
class _Parameter:
    """A parameter that becomes an attribute. None leaves the attribute off the node."""

    kind: int
    default: Any = REQUIRED
    attribute: str | None = None
    spellings: Mapping[Any, str] | None = None

    def encode(self, name: str, value: Any) -> AttributeProto:
        if self.spellings is not None:
            if type(value) is not type(self.default):
                raise TypeError(f"{name} must be a {type(self.default).__name__}, not {value!r}")
            value = self.spellings[value]
        return make_attribute(self.attribute or name, self.kind, value)


_int = partial(_Parameter, AttributeProto.INT)
_ints = partial(_Parameter, AttributeProto.INTS)
_float = partial(_Parameter, AttributeProto.FLOAT)
_text = partial(_Parameter, AttributeProto.STRING)


@dataclass(frozen=True)
class _Row:
    """A row of the table of ops, from which a method of `AiGraphcore` is made.

    `operands` is the minimum and maximum count. `results` is None where the parameter `num_outputs`
    gives it. `context` names the parameter that takes the debug context.
    """

    op_type: str
    operands: tuple[int, int] = (1, 1)
    parameters: Mapping[str, _Parameter] = field(default_factory=dict[str, _Parameter])
    results: int | None = 1
    context: str = "debugContext"


_UNARY = "Gelu GeluErf Detach Round NearbyInt Expm1 Log1p Nop Swish BitwiseNot"
_BINARY = "BitwiseAnd BitwiseOr BitwiseXor BitwiseXnor Atan2 Fmod Remainder CopyVarUpdate"
_ONE, _TWO, _THREE = (1, 1), (2, 2), (3, 3)

_LOSS_REDUCTION = _text(
    ReductionType.Mean, spellings=dict(zip(ReductionType, ("Sum", "Mean", "None"), strict=True))
)
_SCATTER = {
    "axis_size": _int(),
    "axis": _int(-1),
    "reduction": _text(
        ScatterReduction.Sum,
        spellings=dict(zip(ScatterReduction, ("sum", "max", "min", "mul", "none"), strict=True)),
    ),
}
_BROADCAST = {"enable_index_broadcast": _int(1)}
_WINDOW = {"axes": _ints(), "sizes": _ints()}
_EPSILON = {"epsilon": _float(1e-5)}

_NAMED_BY_TYPE = [
    *(_Row(name) for name in _UNARY.split()),
    *(_Row(name, _TWO) for name in _BINARY.split()),
    _Row("Scale", _ONE, {"scale": _float()}),
    _Row("ScaledAdd", (2, 4), {"scale0": _float(1.0), "scale1": _float(1.0)}),
    _Row("IncrementMod", _ONE, {"increment": _float(), "modulus": _float()}),
    _Row("IdentityLoss", _ONE, {"reduction": _LOSS_REDUCTION}),
    _Row("GroupNormalization", _THREE, {"num_groups": _int(), **_EPSILON}, results=3),
    _Row("BatchNormalization", (5, 5), {**_EPSILON, "momentum": _float(0.9)}, results=None),
    _Row("LSTM", (2, 5), {"outputFullSequence": _int(1, "output_full_sequence")}, results=2),
    _Row("ShapedDropout", _ONE, {"shape": _ints(), "ratio": _float(0.5)}),
    _Row("Reshape", _ONE, {"shape": _ints()}),
    _Row("Slice", _ONE, {"ends": _ints(), "starts": _ints(), "axes": _ints()}),
    _Row("Reverse", _ONE, {"dimensions": _ints()}),
    _Row("Subsample", _ONE, {"strides": _ints()}),
    _Row("DepthToSpace", _ONE, {"blocksize": _int(), "mode": _text("DCR")}),
    _Row("DynamicSlice", (2, 3), {**_WINDOW, "noOverlap": _int(0)}),
    _Row("DynamicUpdate", _THREE, {**_WINDOW, "noOverlap": _int(0)}),
    _Row("DynamicZero", _TWO, _WINDOW),
    _Row("DynamicAdd", _THREE, _WINDOW),
    _Row("SequenceSlice", (5, 5), {"zeroUnused": _int(0)}),
    _Row("ScatterReduce", (2, 3), {**_SCATTER, **_BROADCAST}),
    _Row("GroupedGather", _TWO, {"axis": _int(0), "group_size": _int(1)}),
    _Row("ReduceMedian", _ONE, {"axes": _ints(None), "keepdims": _int(1)}, results=2),
    _Row("Sort", _ONE, {"axis": _int(-1), "descending": _int(0), "stable": _int(0)}, results=2),
    _Row("Bucketize", _TWO, {"right": _int(0)}),
    _Row("TensorRemap", _ONE, {"remap_type": _int(0)}, context="debugPrefix"),
    _Row("Abort", (0, 1), results=0),
]
GRAPHCORE_OPS = {
    **{op.op_type.lower(): op for op in _NAMED_BY_TYPE},
    "l1loss": _Row("L1", _ONE, {"lambda": _float(), "reduction": _LOSS_REDUCTION}),
    "nllloss": _Row(
        "Nll",
        _TWO,
        {"reduction": _LOSS_REDUCTION, "ignoreIndex": _int(None), "inputIsLogProbability": _int(0)},
    ),
    "ctcloss": _Row(
        "Ctc",
        (4, 4),
        {
            "reduction": _LOSS_REDUCTION,
            "blank": _int(0),
            "outDataType": _text("UNDEFINED"),
            "zeroInfinity": _int(0),
        },
    ),
    "normalize_image": _Row("NormalizeImage", _THREE, {"scale": _float(1.0)}),
    "groupedscatterreduce": _Row(
        "ScatterReduce", (2, 3), {**_SCATTER, "group_size": _int(1), **_BROADCAST}
    ),
    "printtensor": _Row(
        "PrintTensor",
        _ONE,
        {
            "print_gradient": _int(1),
            "debugContext": _text(""),
            "title": _text(""),
            "summariseThreshold": _int(1000),
            "edgeItems": _int(3),
            "maxLineWidth": _int(75),
            "digits": _int(8),
            "floatFormat": _int(0),
            "separator": _text(" "),
            "openBracket": _text("["),
            "closeBracket": _text("]"),
        },
    ),
}
_UNSUPPORTED = (
    "ctcbeamsearchdecoder",
    "splinebasis",
    "splineweighting",
    "packedDataBlock",
)


def _raise_unsupported(name: str, *_args: Any, **_keywords: Any) -> NoReturn:
    raise popart_exception(f"aiGraphcore.{name} is not supported by ipuc")


def _parameters(op: _Row) -> dict[str, Any]:
    """Returns the parameters of an op's method, in order, with their defaults."""
    return {
        "args": REQUIRED if op.operands[0] else [],
        **({"num_outputs": REQUIRED} if op.results is None else {}),
        **{name: parameter.default for name, parameter in op.parameters.items()},
        op.context: "",
    }


class AiGraphcore(Opset):
    """`builder.aiGraphcore`. Each method adds one node, and returns the ids of its results."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _UNSUPPORTED:
            return partial(_raise_unsupported, name)
        if (op := GRAPHCORE_OPS.get(name)) is None:
            raise AttributeError(f"aiGraphcore has no op {name!r}")
        return make_method(name, _parameters(op), partial(self._add_from_table, op))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *GRAPHCORE_OPS, *_UNSUPPORTED]

    def _add(
        self,
        op_type: str,
        inputs: Sequence[str],
        count: int,
        attributes: Sequence[AttributeProto],
        context: object,
    ) -> list[str]:
        self.graph.use_opset(GRAPHCORE, self.version)
        return self.graph.add_node(GRAPHCORE, op_type, inputs, count, attributes, context)

    def _add_from_table(self, op: _Row, values: dict[str, Any]) -> str | list[str] | None:
        args = values.pop("args")
        inputs = as_ids([args] if op.op_type == "Reshape" and isinstance(args, str) else args)
        count = values.pop("num_outputs", op.results)
        context = values.pop(op.context)
        attributes = [
            op.parameters[name].encode(name, value)
            for name, value in values.items()
            if value is not None or op.parameters[name].default is not None
        ]
        check_operand_count(op.op_type, inputs, *op.operands)
        if not all(inputs[: op.operands[0]]):
            raise popart_exception(f"Input {inputs.index('')} of {op.op_type} is required")
        if op.op_type == "Subsample" and 0 in values["strides"]:
            raise popart_exception("Strides invalid. 0 stride is not allowed")
        outputs = self._add(op.op_type, inputs, count, attributes, context)
        return outputs[0] if op.results == 1 else outputs or None

    def call(
        self, args: list[str], num_outputs: int, callee: Any, debugName: str = ""
    ) -> list[str]:
        """Adds a call of the subgraph that the builder `callee` holds."""
        body = make_attribute("callee", AttributeProto.GRAPH, callee)
        inputs = as_ids(args)
        for role, given, wanted in (
            ("inputs", len(inputs), len(body.g.input)),
            ("outputs", num_outputs, len(body.g.output)),
        ):
            if given != wanted:
                raise popart_exception(
                    f"For CallOp '{debugName}', number of {role} ({given}) does not match that "
                    f"of the callee ({wanted})"
                )
        return self._add("Call", inputs, num_outputs, [body], debugName)

    def init(
        self,
        shape: Sequence[int],
        data_type: int,
        init_type: int,
        batch_axis: int | str | DebugContext = -1,
        debugContext: str | DebugContext = "",
    ) -> str:
        """Adds a node that makes a tensor of zeros."""
        if isinstance(batch_axis, str | DebugContext):
            batch_axis, debugContext = -1, batch_axis
        numbers = {"data_type": data_type, "init_type": init_type, "batch_axis": batch_axis}
        attributes = [
            make_attribute("shape", AttributeProto.INTS, shape),
            *(make_attribute(name, AttributeProto.INT, n) for name, n in numbers.items()),
        ]
        return self._add("Init", [], 1, attributes, debugContext)[0]

    def multiconv(
        self,
        args: Sequence[Sequence[str]],
        dilations: Sequence[Sequence[int]] = (),
        inDilations: Sequence[Sequence[int]] = (),
        pads: Sequence[Sequence[int]] = (),
        outPads: Sequence[Sequence[int]] = (),
        strides: Sequence[Sequence[int]] = (),
        availableMemoryProportions: Sequence[float] = (),
        partialsTypes: Sequence[str] = (),
        planType: str | None = None,
        perConvReservedTiles: int | None = None,
        cycleBackOff: float | None = None,
        enableConvDithering: Sequence[int] = (),
        debugContext: str | DebugContext = "",
    ) -> list[str]:
        """Adds several convolutions as one node. Each list has an entry for each, or is empty."""
        inputs: list[str] = []
        for operands in map(as_ids, args):
            check_operand_count("Each convolution of MultiConv", operands, 2, 3)
            inputs += [*operands, ""][:3]
        windows = {
            "dilations": dilations,
            "inDilations": inDilations,
            "pads": pads,
            "outPads": outPads,
            "strides": strides,
        }
        hints = {
            "__available_memory": [float(share) for share in availableMemoryProportions],
            "__partials_type": partialsTypes,
            "__enable_conv_dithering": enableConvDithering,
        }
        for name, entries in (windows | hints).items():
            if len(entries) not in (0, len(args)):
                raise popart_exception(
                    f"MultiConv has {len(args)} convolutions, but {len(entries)} entries of {name}"
                )
        flat = {name: [n for entry in lists for n in entry] for name, lists in windows.items()}
        planning = {
            "numConvs": len(args),
            "planType": planType,
            "perConvReservedTiles": perConvReservedTiles,
            "cycleBackOff": None if cycleBackOff is None else float(cycleBackOff),
        }
        attributes = [
            *(infer_attribute(name, value) for name, value in (flat | hints).items() if len(value)),
            *(
                infer_attribute(name, value)
                for name, value in planning.items()
                if value is not None
            ),
        ]
        return self._add("MultiConv", inputs, len(args), attributes, debugContext)

    def _collective(
        self,
        op_type: str,
        args: list[str],
        collectiveOperator: int | None = None,
        commGroup: Any = None,
        debugContext: str | DebugContext = "",
    ) -> str:
        inputs = as_ids(args)
        check_operand_count(op_type, inputs, 1, 1)
        attributes: list[AttributeProto] = []
        if collectiveOperator is not None:
            attributes.append(infer_attribute("__collectiveOperator", collectiveOperator))
        if commGroup is not None:
            group = [commGroup.type, commGroup.replicaGroupSize]
            attributes.append(infer_attribute("__collectiveCommGroup", group))
        return self._add(op_type, inputs, 1, attributes, debugContext)[0]

    @property
    def replicatedallreduce(self) -> Callable[..., str]:
        return partial(self._collective, "ReplicatedAllReduce")

    @property
    def replicatedreducescatter(self) -> Callable[..., str]:
        return partial(self._collective, "ReplicatedReduceScatter")
