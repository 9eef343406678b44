"""PopART's optimizer classes, which translate to those of `ipuc.compile`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

from ...passes import optimizers as native
from .enums import AdamMode, SGDAccumulatorAndMomentum, WeightDecayMode
from .errors import popart_exception
from .options import warn_ignored
from .types import DataType


class OptimizerValue:
    """A hyperparameter's value, and whether it is constant for the length of a session."""

    def __init__(self, val: float | tuple[float, bool] = 0.0, isConst: bool = True) -> None:
        self._value, self._constant = val if isinstance(val, tuple) else (val, isConst)

    def val(self) -> float:
        return float(self._value)

    def isConst(self) -> bool:
        return bool(self._constant)


@dataclass(frozen=True)
class OptimizerValueMap:
    """A hyperparameter's default value, and the values that specific weights have instead."""

    default: OptimizerValue
    specific: Mapping[str, OptimizerValue]

    def getDefault(self) -> OptimizerValue:
        return self.default

    def get(self, id: str, /) -> OptimizerValue:
        return self.specific.get(id, self.default)


@dataclass(frozen=True)
class ClipNormSettings:
    """A limit on the joint norm of the gradients of some weights, or of all if that is None."""

    weightIds: list[str] | None
    maxNorm: float

    @classmethod
    def clipWeights(cls, weightIds: Iterable[str], maxNorm: float) -> Self:
        return cls(list(weightIds), maxNorm)

    @classmethod
    def clipAllWeights(cls, maxNorm: float) -> Self:
        return cls(None, maxNorm)


_Values = Mapping[str, tuple[float, bool] | OptimizerValue]
_UNPREFIXED = ("lossScaling", "nesterov")


def _parse_values(values: _Values, keys: Mapping[str, str]) -> dict[str, OptimizerValue]:
    """Returns the given hyperparameters as `OptimizerValue`s, renamed through `keys`."""
    read: dict[str, OptimizerValue] = {}
    for key, value in values.items():
        if key not in keys:
            raise popart_exception(f"Invalid optimizer key {key!r}; the keys are {list(keys)}")
        if not isinstance(cast(object, value), tuple | OptimizerValue):
            raise TypeError(f"{key} must be a tuple (number, isConst), not {value!r}")
        read[keys[key]] = value if isinstance(value, OptimizerValue) else OptimizerValue(value)
    return read


def _check_state_types(**types: DataType) -> None:
    for name, type in types.items():
        if type not in (DataType.UNDEFINED, DataType.FLOAT):
            raise popart_exception(
                f"ipuc does not support {name} = {type.name}, which changes results"
            )


class Optimizer(ABC):
    """The base class of PopART's optimizers: hyperparameters, with overrides for single weights."""

    _FIELDS: ClassVar[Mapping[str, tuple[str | None, float]]]
    """For each key, the field of our optimizer, if it has one, and PopART's default."""

    def __init__(self, values: _Values, clipping: Iterable[ClipNormSettings]) -> None:
        keys = {
            key if key in _UNPREFIXED else f"default{key[0].upper()}{key[1:]}": key
            for key in self._FIELDS
        }
        self._values = {key: OptimizerValue(default) for key, (_, default) in self._FIELDS.items()}
        self._values |= _parse_values(values, keys)
        self._specific: dict[str, dict[str, OptimizerValue]] = {}
        self._clipping = list(clipping)

    def insertSpecific(self, id: str, values: _Values, /) -> None:
        """Gives the weight `id` hyperparameters of its own."""
        keys = {key: key for key in self._FIELDS if key != "lossScaling"}
        self._specific[id] = _parse_values(values, keys)

    def getLossScalingVal(self) -> float:
        return self._values["lossScaling"].val()

    def lossScaling(self) -> OptimizerValue:
        return self._values["lossScaling"]

    def learningRates(self) -> OptimizerValueMap:
        return self._map("learningRate")

    def weightDecays(self) -> OptimizerValueMap:
        return self._map("weightDecay")

    def _map(self, key: str) -> OptimizerValueMap:
        specific = {id: values[key] for id, values in self._specific.items() if key in values}
        return OptimizerValueMap(self._values[key], specific)

    def check_replacement(self, new: "Optimizer") -> None:
        """Raises an error unless `new` can replace this optimizer in a compiled session."""
        cannot = "Can not replace the optimizer:"
        if new._FIELDS is not self._FIELDS:
            raise popart_exception(f"{cannot} {type(new).__name__} is not {type(self).__name__}")
        if new.getLossScalingVal() != self.getLossScalingVal():
            raise popart_exception(f"{cannot} ipuc fixes lossScaling when it compiles")
        for key in self._FIELDS:
            before, after = self._map(key), new._map(key)
            for id in ("", *before.specific, *after.specific):
                if before.get(id).isConst() and before.get(id).val() != after.get(id).val():
                    raise popart_exception(f"{cannot} its {key} is constant")

    @abstractmethod
    def translated(self) -> native.Optimizer:
        """Returns the equivalent `optimizer` argument of `ipuc.compile`."""

    def _arguments(self, kind: type[native.Optimizer]) -> dict[str, Any]:
        """Returns the hyperparameters as keyword arguments of the ipuc optimizer `kind`."""

        def numbers(values: Mapping[str, OptimizerValue]) -> dict[str, Any]:
            fields = {self._FIELDS[key][0]: value.val() for key, value in values.items()}
            return {field: fields[field] for field in kind.NUMBERS if field in fields}

        return numbers(self._values) | {
            "overrides": {id: numbers(values) for id, values in self._specific.items()},
            "clip_norm": [(clip.weightIds, clip.maxNorm) for clip in self._clipping],
        }


_COMMON: dict[str, tuple[str | None, float]] = {
    "learningRate": ("learning_rate", 0.1),
    "weightDecay": ("weight_decay", 0.0),
    "lossScaling": (None, 1.0),
}


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum, dampening and weight decay.

    `pyd` maps keys such as "defaultLearningRate" to pairs of a value and whether it is constant.
    """

    _FIELDS = _COMMON | {
        "momentum": ("momentum", 0.0),
        "dampening": ("dampening", 0.0),
        "nesterov": ("nesterov", 0.0),
        "velocityScaling": (None, 1.0),  # it cancels out of the update
    }

    def __init__(
        self,
        pyd: _Values | None = None,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: str = "sgd",
    ) -> None:
        super().__init__(pyd or {}, clip_norm_settings)
        _check_state_types(accumType=accumType, accl1Type=accl1Type)

    def momentums(self) -> OptimizerValueMap:
        return self._map("momentum")

    def dampenings(self) -> OptimizerValueMap:
        return self._map("dampening")

    def velocityScalings(self) -> OptimizerValueMap:
        return self._map("velocityScaling")

    def translated(self) -> native.SGD:
        nesterov = self._map("nesterov")
        if any(own.val() != nesterov.default.val() for own in nesterov.specific.values()):
            raise popart_exception("ipuc takes one value of nesterov for all weights")
        return native.SGD(
            **self._arguments(native.SGD),
            nesterov=bool(nesterov.default.val()),
            dampen_first_step=True,
        )


class ConstSGD(SGD):
    """Stochastic gradient descent without momentum, whose hyperparameters are all constant."""

    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0.0,
        loss_scaling: float = 1.0,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
    ) -> None:
        values = {
            "defaultLearningRate": (learning_rate, True),
            "defaultWeightDecay": (weight_decay, True),
            "lossScaling": (loss_scaling, True),
        }
        super().__init__(values, clip_norm_settings)


_ADAM_MODES: dict[AdamMode, tuple[type[native.Adam], str]] = {
    AdamMode.Adam: (native.Adam, "adam"),
    AdamMode.AdamNoBias: (native.Adam, "adam_no_bias"),
    AdamMode.AdaMax: (native.Adam, "adamax"),
    AdamMode.Lamb: (native.Lamb, "lamb"),
    AdamMode.LambNoBias: (native.Lamb, "lamb_no_bias"),
}


class Adam(Optimizer):
    """Adam, AdaMax or Lamb, as `mode` selects.

    `values` maps keys such as "defaultBeta1" to pairs of a value and whether it is constant.
    """

    _FIELDS = _COMMON | {
        "beta1": ("beta1", 0.9),
        "beta2": ("beta2", 0.999),
        "eps": ("epsilon", 1e-6),
        "maxWeightNorm": ("max_weight_norm", 10.0),
    }

    def __init__(
        self,
        values: _Values,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
        debugContext: str = "adam",
    ) -> None:
        super().__init__(values, clip_norm_settings)
        _check_state_types(accum_type=accum_type, accl1_type=accl1_type, accl2_type=accl2_type)
        if scaled_optimizer_state:
            warn_ignored("scaled_optimizer_state")
        self._mode, self._decoupled = mode, weight_decay_mode is WeightDecayMode.Decay

    def beta1s(self) -> OptimizerValueMap:
        return self._map("beta1")

    def beta2s(self) -> OptimizerValueMap:
        return self._map("beta2")

    def epss(self) -> OptimizerValueMap:
        return self._map("eps")

    def maxWeightNorms(self) -> OptimizerValueMap:
        return self._map("maxWeightNorm")

    def translated(self) -> native.Adam:
        kind, mode = _ADAM_MODES[self._mode]
        return kind(**self._arguments(kind), mode=mode, decoupled=self._decoupled)
