"""PopART's optimizer classes, which translate to those of `ipuc.compile`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

from ...passes import optimizers as native
from .enums import AdamMode, AdaptiveMode, SGDAccumulatorAndMomentum, WeightDecayMode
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
    """A limit on the joint norm of what some weights' updates read, or all's if that is None."""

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


def _half_state(**types: DataType) -> list[str]:
    """Returns the names of the state whose type is FLOAT16. Any other is kept in float32."""
    for type in types.values():
        if type not in (DataType.UNDEFINED, DataType.FLOAT, DataType.FLOAT16):
            raise popart_exception(f"An optimizer's state is FLOAT or FLOAT16, not {type.name}")
    if types.pop("accumulator") == DataType.FLOAT16:
        warn_ignored("a FLOAT16 accumulator of gradients")
    return [name for name, type in types.items() if type == DataType.FLOAT16]


_Formula = Callable[[Mapping[str, float]], float]


class Optimizer(ABC):
    """The base class of PopART's optimizers: hyperparameters, with overrides for single weights."""

    _FIELDS: ClassVar[Mapping[str, tuple[str | None, float]]]
    """For each key, the field of our optimizer, if it has one, and PopART's default."""
    SCALARS: ClassVar[Mapping[str, str | _Formula]]
    """The hyperparameters that can be anchors: each is a key, or follows from the keys' values."""
    state_prefixes: dict[str, str]
    """For each state of our optimizer, the prefix of PopART's id for it."""

    def __init__(
        self, values: _Values, clipping: Iterable[ClipNormSettings], half_state: Iterable[str] = ()
    ) -> None:
        keys = {
            key if key in _UNPREFIXED else f"default{key[0].upper()}{key[1:]}": key
            for key in self._FIELDS
        }
        self._values = {key: OptimizerValue(default) for key, (_, default) in self._FIELDS.items()}
        self._values |= _parse_values(values, keys)
        self._specific: dict[str, dict[str, OptimizerValue]] = {}
        self._clipping, self._half_state = list(clipping), list(half_state)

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

    def scalar(self, name: str, weight: str = "") -> float:
        """Returns one of `SCALARS`, for a weight or by default."""
        values = {key: self._map(key).get(weight).val() for key in self._FIELDS}
        formula = self.SCALARS[name]
        return values[formula] if isinstance(formula, str) else formula(values)

    def state_scaling(self, weight: str) -> float:
        """Returns how many times larger PopART's state of a weight is than ours."""
        return 1

    def velocities(self, weights: Iterable[str]) -> dict[str, float]:
        """Returns each weight's velocity scaling, unless its momentum is a constant 0."""
        if "momentum" not in self._FIELDS:
            return {}
        momentums = self._map("momentum")
        moving = (id for id in weights if (m := momentums.get(id)).val() or not m.isConst())
        return {id: self.state_scaling(id) for id in moving}

    def check_replacement(self, new: "Optimizer") -> None:
        """Raises an error unless `new` can replace this optimizer in a compiled session."""
        cannot = "Can not replace the optimizer:"
        if new._FIELDS is not self._FIELDS:
            raise popart_exception(f"{cannot} {type(new).__name__} is not {type(self).__name__}")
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
            "overrides": {id: numbers(self._values | own) for id, own in self._specific.items()},
            "clip_norm": [(clip.weightIds, clip.maxNorm) for clip in self._clipping],
            "half_state": self._half_state,
            "as_popart": True,
        }


_COMMON: dict[str, tuple[str | None, float]] = {
    "learningRate": ("learning_rate", 0.1),
    "weightDecay": ("weight_decay", 0.0),
    "lossScaling": (None, 1.0),
}
_COMMON_SCALARS: dict[str, str | _Formula] = {key: key for key in _COMMON}


def _share(values: Mapping[str, float]) -> float:
    return 1 - values["dampening"]


def _unscaling(values: Mapping[str, float]) -> float:
    return 1 / values["lossScaling"]


_VELOCITY_SCALARS: dict[str, str | _Formula] = {
    "scaledWeightDecay": lambda v: _share(v) * v["weightDecay"] * v["velocityScaling"],
    "scaledLearningRate": lambda v: v["learningRate"] / v["velocityScaling"],
    "dampeningScaleFactor": lambda v: _share(v) * v["velocityScaling"] / v["lossScaling"],
    "scaledMomentum": "momentum",
}
_SGD_SCALARS: dict[str, str | _Formula] = {
    **_COMMON_SCALARS,
    "weightDecayScaleFactor0": lambda v: 1 - v["learningRate"] * _share(v) * v["weightDecay"],
    "scaledLearningRate0": lambda v: v["learningRate"] * _share(v) / v["lossScaling"],
    **{f"{name}{form}": each for name, each in _VELOCITY_SCALARS.items() for form in (1, 2)},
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
    SCALARS = _SGD_SCALARS

    def __init__(
        self,
        pyd: _Values | None = None,
        clip_norm_settings: Iterable[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: str = "sgd",
    ) -> None:
        half_state = _half_state(accumulator=accumType, velocity=accl1Type)
        super().__init__(pyd or {}, clip_norm_settings, half_state)
        is_separate = accumulatorAndMomentum == SGDAccumulatorAndMomentum.Separate
        self.state_prefixes = {"velocity": "Accl1___" if is_separate else "Accl___"}

    def state_scaling(self, weight: str) -> float:
        return self.velocityScalings().get(weight).val()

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
    SCALARS = _COMMON_SCALARS | {
        **{"adamBeta1": "beta1", "adamBeta2": "beta2", "adamEps": "eps"},
        **{"maxWeightNorm": "maxWeightNorm", "adamGradientScaling": _unscaling},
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
        half_state = _half_state(
            accumulator=accum_type, first_moment=accl1_type, second_moment=accl2_type
        )
        super().__init__(values, clip_norm_settings, half_state)
        self.state_prefixes = {"first_moment": "Accl1___", "second_moment": "Accl2___"}
        self.state_prefixes["steps"] = "Step___"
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


_ADAPTIVE_MODES: dict[AdaptiveMode, type[native.Adaptive]] = {
    AdaptiveMode.AdaGrad: native.AdaGrad,
    AdaptiveMode.RMSProp: native.RMSProp,
    AdaptiveMode.CenteredRMSProp: native.RMSProp,
    AdaptiveMode.AdaDelta: native.AdaDelta,
}


class Adaptive(Optimizer):
    """AdaGrad, RMSProp, centered RMSProp or AdaDelta, as `mode` selects.

    `values` maps keys such as "defaultAlpha" to pairs of a value and whether it is constant.
    """

    _FIELDS = _COMMON | {
        "learningRate": ("learning_rate", 0.01),
        "alpha": ("alpha", 0.99),
        "momentum": ("momentum", 0.0),
        "eps": ("epsilon", 1e-6),
    }
    SCALARS = _COMMON_SCALARS | {
        **{"adaptiveAlpha": "alpha", "adaptiveMomentum": "momentum", "adaptiveEps": "eps"},
        "adaptiveGradientScaling": _unscaling,
    }

    def __init__(
        self,
        values: _Values,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
        debugContext: str = "adaptive",
    ) -> None:
        second = "step_squares" if mode == AdaptiveMode.AdaDelta else "mean"
        types = {"squares": accl1_type, second: accl2_type, "velocity": accl3_type}
        super().__init__(values, (), _half_state(accumulator=accum_type, **types))
        self.state_prefixes = {name: f"Accl{n}___" for n, name in enumerate(types, 1)}
        self._kind = _ADAPTIVE_MODES[mode]
        self._settings: dict[str, Any] = {"decoupled": weight_decay_mode is WeightDecayMode.Decay}
        if self._kind is native.RMSProp:
            is_centered = mode == AdaptiveMode.CenteredRMSProp
            self._settings |= {"centered": is_centered, "tensorflow": rmsprop_tf_variant}
        elif rmsprop_tf_variant:
            raise popart_exception(
                "The rmsprop_tf_variant parameter is only valid with RMSProp and CenteredRMSProp"
            )

    def alphas(self) -> OptimizerValueMap:
        return self._map("alpha")

    def momentums(self) -> OptimizerValueMap:
        return self._map("momentum")

    def epss(self) -> OptimizerValueMap:
        return self._map("eps")

    def translated(self) -> native.Adaptive:
        return self._kind(**self._arguments(self._kind) | self._settings)
