"""`builder.aiGraphcore`: the ops of the domain `ai.graphcore`, as a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from onnx import AttributeProto

from .enums import ReductionType, ScatterReduction
from .errors import popart_exception
from .graph import GRAPHCORE, ids_of
from .methods import REQUIRED, Opset, attribute_like, make_attribute, make_method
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
class _Op:
    """`results` is None where the parameter `num_outputs` gives it."""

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
    *(_Op(name) for name in _UNARY.split()),
    *(_Op(name, _TWO) for name in _BINARY.split()),
    _Op("Scale", _ONE, {"scale": _float()}),
    _Op("ScaledAdd", (2, 4), {"scale0": _float(1.0), "scale1": _float(1.0)}),
    _Op("IncrementMod", _ONE, {"increment": _float(), "modulus": _float()}),
    _Op("IdentityLoss", _ONE, {"reduction": _LOSS_REDUCTION}),
    _Op("GroupNormalization", _THREE, {"num_groups": _int(), **_EPSILON}, results=3),
    _Op("BatchNormalization", (5, 5), {**_EPSILON, "momentum": _float(0.9)}, results=None),
    _Op("LSTM", (2, 5), {"outputFullSequence": _int(1, "output_full_sequence")}, results=2),
    _Op("ShapedDropout", _ONE, {"shape": _ints(), "ratio": _float(0.5)}),
    _Op("Reshape", _ONE, {"shape": _ints()}),
    _Op("Slice", _ONE, {"ends": _ints(), "starts": _ints(), "axes": _ints()}),
    _Op("Reverse", _ONE, {"dimensions": _ints()}),
    _Op("Subsample", _ONE, {"strides": _ints()}),
    _Op("DepthToSpace", _ONE, {"blocksize": _int(), "mode": _text("DCR")}),
    _Op("DynamicSlice", (2, 3), {**_WINDOW, "noOverlap": _int(0)}),
    _Op("DynamicUpdate", _THREE, {**_WINDOW, "noOverlap": _int(0)}),
    _Op("DynamicZero", _TWO, _WINDOW),
    _Op("DynamicAdd", _THREE, _WINDOW),
    _Op("SequenceSlice", (5, 5), {"zeroUnused": _int(0)}),
    _Op("ScatterReduce", (2, 3), {**_SCATTER, **_BROADCAST}),
    _Op("GroupedGather", _TWO, {"axis": _int(0), "group_size": _int(1)}),
    _Op("ReduceMedian", _ONE, {"axes": _ints(None), "keepdims": _int(1)}, results=2),
    _Op("Sort", _ONE, {"axis": _int(-1), "descending": _int(0), "stable": _int(0)}, results=2),
    _Op("Bucketize", _TWO, {"right": _int(0)}),
    _Op("TensorRemap", _ONE, {"remap_type": _int(0)}, context="debugPrefix"),
    _Op("Abort", (0, 1), results=0),
]
GRAPHCORE_OPS = {
    **{op.op_type.lower(): op for op in _NAMED_BY_TYPE},
    "l1loss": _Op("L1", _ONE, {"lambda": _float(), "reduction": _LOSS_REDUCTION}),
    "nllloss": _Op(
        "Nll",
        _TWO,
        {"reduction": _LOSS_REDUCTION, "ignoreIndex": _int(None), "inputIsLogProbability": _int(0)},
    ),
    "normalize_image": _Op("NormalizeImage", _THREE, {"scale": _float(1.0)}),
    "groupedscatterreduce": _Op(
        "ScatterReduce", (2, 3), {**_SCATTER, "group_size": _int(1), **_BROADCAST}
    ),
    "printtensor": _Op(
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
_REFUSED = ("ctcloss", "ctcbeamsearchdecoder", "splinebasis", "splineweighting", "packedDataBlock")


def _refuse(name: str, *_args: Any, **_keywords: Any) -> NoReturn:
    raise popart_exception(f"aiGraphcore.{name} is not supported by ipuc")


def _parameters(op: _Op) -> dict[str, Any]:
    return {
        "args": REQUIRED if op.operands[0] else [],
        **({"num_outputs": REQUIRED} if op.results is None else {}),
        **{name: parameter.default for name, parameter in op.parameters.items()},
        op.context: "",
    }


class AiGraphcore(Opset):
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _REFUSED:
            return partial(_refuse, name)
        if (op := GRAPHCORE_OPS.get(name)) is None:
            raise AttributeError(f"aiGraphcore has no op {name!r}")
        return make_method(name, _parameters(op), partial(self._add_tabled, op))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *GRAPHCORE_OPS, *_REFUSED]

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

    def _add_tabled(self, op: _Op, values: dict[str, Any]) -> str | list[str] | None:
        args = values.pop("args")
        inputs = ids_of([args] if op.op_type == "Reshape" and isinstance(args, str) else args)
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
        body = make_attribute("callee", AttributeProto.GRAPH, callee)
        inputs = ids_of(args)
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
        inputs: list[str] = []
        for operands in map(ids_of, args):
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
            *(attribute_like(name, value) for name, value in (flat | hints).items() if len(value)),
            *(attribute_like(name, value) for name, value in planning.items() if value is not None),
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
        inputs = ids_of(args)
        check_operand_count(op_type, inputs, 1, 1)
        attributes: list[AttributeProto] = []
        if collectiveOperator is not None:
            attributes.append(attribute_like("__collectiveOperator", collectiveOperator))
        if commGroup is not None:
            group = [commGroup.type, commGroup.replicaGroupSize]
            attributes.append(attribute_like("__collectiveCommGroup", group))
        return self._add(op_type, inputs, 1, attributes, debugContext)[0]

    @property
    def replicatedallreduce(self) -> Callable[..., str]:
        return partial(self._collective, "ReplicatedAllReduce")

    @property
    def replicatedreducescatter(self) -> Callable[..., str]:
        return partial(self._collective, "ReplicatedReduceScatter")
