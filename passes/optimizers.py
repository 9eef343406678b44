"""The optimizers: their settings as plain data, and one weight's step in `ipu` ops."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, Field, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute

from ..dialects.attributes import Text
from ..dialects.ipu import Tensor
from ..dialects.ipu.updates import (
    ADAM_MODES,
    AccumulateOp,
    AccumulatorScaleOp,
    AdamUpdaterOp,
    AdamVarUpdateOp,
    LambSquareOp,
)
from ..dialects.module import Node
from ..dialects.origins import OPTIMIZER
from ..errors import InvalidInputError
from . import optimizer_arguments as arguments

_T = TypeVar("_T")

_STEP_OP = "Optimizer"
"""The kind of node that messages and the report show for the ops of a step."""
OPTIMIZER_OP = "OptimizerState"
"""The kind of node that they show for what the optimizer keeps for a weight."""
STATE_PREFIX = "Optimizer___"
"""How the names start under which users see the optimizer's state. `ipu.ports` says what is."""

ClipGroup: TypeAlias = tuple[Sequence[str] | None, float]
"""The weights (None for all) whose gradients are clipped together, and their largest norm."""
ReplicaGroup: TypeAlias = tuple[str, int]
"""A collective's `group` and `group_size`."""


def state_name(what: str, weight: str | None = None) -> str:
    """Returns the name of the parameter for a hyperparameter or state, shared or of `weight`."""
    return STATE_PREFIX + (what if weight is None else f"{what}___{weight}")


def origin_in_step(weight: str = "", scope: str = "") -> tuple[LocationAttr, dict[str, Attribute]]:
    """Returns the location and the attributes for the ops of one weight's step, or of all's."""
    return Node(weight or "all weights", _STEP_OP, scope).location(), {OPTIMIZER: Text(weight)}


_RARE = "half_state", "sums_replicas", "replica_groups", "as_popart", "velocities", "no_masters"
"""The settings that an optimizer's text leaves out unless they are used."""
LOSS_SCALE = state_name("loss_scaling")
"""The parameter that holds a loss scaling which is dynamic."""
OVERFLOWED = state_name("overflowed")
"""The parameter that is 1 if the gradients of the last run's step were not finite, and else 0."""
ACCUMULATED = state_name("micro_batches")
"""The parameter that counts the runs whose gradients wait for the next step."""


class OptimizerInputs(NamedTuple):
    """The tensors that an optimizer's step for one weight is computed from, in float32."""

    weight: Tensor
    gradient: Tensor
    state: Sequence[Tensor]
    steps_taken: Tensor
    """The number of steps before this one, as an int32."""
    number: Callable[[str], Tensor]
    """Returns this weight's value of the hyperparameter with the given name."""
    clip: Callable[[Tensor], Tensor]
    """Scales a tensor by the factors of the weight's groups in `clip_norm`."""
    loss_scale: Tensor | float
    """What the gradient has been divided by."""


def _default(argument: Field[Any]) -> Any:
    if argument.default_factory is not MISSING:
        return argument.default_factory()
    if argument.default is MISSING:
        raise InvalidInputError(f"{argument.name} has no default, so it cannot be None")
    return argument.default


@dataclass(frozen=True)
class Optimizer(ABC):
    """The base class of the optimizers. `str` gives the text that `--optimizer` takes."""

    NUMBERS: ClassVar[tuple[str, ...]] = ()
    """The hyperparameters. They live on the device, so may differ by weight and between runs."""

    learning_rate: float
    _: KW_ONLY
    overrides: Mapping[str, Mapping[str, float]] = field(default_factory=dict[str, Any])
    clip_norm: Sequence[ClipGroup] = ()
    half_state: Sequence[str] = ()
    """The names, from `state`, of what is kept in float16."""
    sums_replicas: bool = False
    """Whether a step takes the sum of the replicas' gradients, and not their mean."""
    replica_groups: Mapping[str, ReplicaGroup] = field(default_factory=dict[str, Any])
    """For a weight that not all replicas share, the groups of those that do."""
    as_popart: bool = False
    """Whether PopART's rules hold: no weight has a master, and clipping acts on other tensors."""
    velocities: Mapping[str, float] = field(default_factory=dict[str, Any])
    """The weights that keep a velocity even at a momentum of 0, each with PopART's scaling."""
    no_masters: bool = False
    """Whether a narrow weight takes its updates itself, and so loses those that are too small."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is None:
                value = _default(each)
            vars(self)[each.name] = self._checked(each.name, value)

    def _checked(self, name: str, value: Any) -> Any:
        """Returns the argument `name` in its normal form, or raises."""
        if name in self.NUMBERS:
            return arguments.number(name, value)
        if name == "overrides":
            return arguments.overrides(value, self.NUMBERS)
        return arguments.OTHERS.get(name, arguments.switch)(name, value)

    @property
    def patterns(self) -> list[str]:
        """The names of weights, and the patterns for them, in all the settings."""
        clipped = (name for names, _ in self.clip_norm for name in names or ())
        return [*self.overrides, *self.replica_groups, *clipped]

    def resolved(self, matching: Callable[[str], Sequence[str]]) -> Self:
        """Returns a copy in which each pattern that is `matching` weights is replaced by them.

        Where entries meet at one weight, its own name wins, and otherwise the later pattern.
        """

        def spread(entries: Mapping[str, _T]) -> list[tuple[str, _T]]:
            keys = sorted(entries, key=lambda key: "*" not in key)
            return [(name, entries[key]) for key in keys for name in matching(key) or [key]]

        overrides: dict[str, dict[str, float]] = {}
        for weight, own in spread(self.overrides):
            overrides.setdefault(weight, {}).update(own)
        clip_norm = [
            (names and sorted(dict(spread(dict.fromkeys(names)))), limit)
            for names, limit in self.clip_norm
        ]
        groups = dict(spread(self.replica_groups))
        return replace(self, overrides=overrides, clip_norm=clip_norm, replica_groups=groups)

    def __str__(self) -> str:
        names = (f.name for f in fields(self) if f.name not in _RARE or getattr(self, f.name))
        settings = ",".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__.lower()}:{settings}"

    def number(self, name: str, weight: str | None = None) -> float:
        """Returns the hyperparameter `name`, or its override for `weight` if there is one."""
        if weight is not None and name in self.overrides.get(weight, ()):
            return self.overrides[weight][name]
        return getattr(self, name)

    def numbers(self, layout: "Optimizer | None" = None) -> dict[str, float]:
        """Returns the hyperparameters by their names in a program compiled for `layout`."""
        values = {state_name(name): self.number(name) for name in self.NUMBERS}
        for weight, own in (layout or self).overrides.items():
            values |= {state_name(name, weight): self.number(name, weight) for name in own}
        if self.as_popart and self.clip_norm:
            values[state_name("velocity_scaling")] = 1
            values |= {state_name("velocity_scaling", w): x for w, x in self.velocities.items()}
        limits = enumerate(limit for _, limit in self.clip_norm)
        return values | {state_name(f"clip_norm_{index}"): limit for index, limit in limits}

    @property
    def _family(self) -> type["Optimizer"]:
        """The class of the optimizers that take the same steps, given the same settings."""
        return type(self)

    def obstacle(self, new: "Optimizer", weights: Iterable[str]) -> str | None:
        """Returns why a program compiled with this optimizer cannot switch to `new`, or None."""
        if new.NUMBERS != self.NUMBERS or not issubclass(type(new), self._family):
            return f"{type(new).__name__} takes other steps than {type(self).__name__}"
        for name in (f.name for f in fields(self)):
            is_switch = name not in (
                *self.NUMBERS,
                "overrides",
                "clip_norm",
                "as_popart",
                "velocities",
            )
            if is_switch and getattr(new, name) != getattr(self, name):
                return f"{name} was {getattr(self, name)!r}"
        if [names for names, _ in new.clip_norm] != [names for names, _ in self.clip_norm]:
            return "clip_norm had other groups"
        for weight, own in new.overrides.items():
            if added := own.keys() - self.overrides.get(weight, {}).keys():
                return f"{weight!r} had no {min(added)} of its own"
        for weight in weights:
            if added := {*new.state(weight)} - {*self.state(weight)}:
                return f"{weight!r} has no {min(added)}"
        return None

    @abstractmethod
    def state(self, weight: str) -> tuple[str, ...]:
        """The names of the tensors that are kept for a weight."""

    def initial(self, what: str) -> float:
        """The value with which the state of this name starts."""
        return 0

    def _has_velocity(self, weight: str) -> bool:
        return weight in self.velocities or self.number("momentum", weight) != 0

    def limited(self, given: OptimizerInputs) -> Tensor:
        """Builds the tensor whose norm `clip_norm` limits. `step` clips it, or a multiple of it."""
        return given.gradient

    @abstractmethod
    def step(self, given: OptimizerInputs) -> list[Tensor]:
        """Builds the step for one weight. Returns the next weight, then its next state."""


def _accumulate(mode: str, variable: Tensor, update: Tensor, factor: Tensor) -> Tensor:
    return variable.builder.op(AccumulateOp, variable, update, factor, mode=mode)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, as in PyTorch.

    PyTorch dampens neither the first step nor one without momentum; `dampen_first_step` does both.
    """

    NUMBERS = ("learning_rate", "momentum", "dampening", "weight_decay")

    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    dampen_first_step: bool = False

    def state(self, weight: str) -> tuple[str, ...]:
        return ("velocity",) if self._has_velocity(weight) else ()

    def limited(self, given: OptimizerInputs) -> Tensor:
        """PopART limits what its update reads, in the scale that it has there."""
        if not self.as_popart:
            return given.gradient
        if not given.state:
            return given.gradient * given.loss_scale
        return self._direction(given, given.gradient)[0] * given.number("velocity_scaling")

    def _direction(self, given: OptimizerInputs, gradient: Tensor) -> list[Tensor]:
        """Returns what the learning rate multiplies, and then the next state."""
        weight, _, state, count, number, _, _ = given
        momentum, share = number("momentum"), 1 - number("dampening")
        gradient = _accumulate("dampened_add", gradient, weight, number("weight_decay"))
        if not state:
            return [gradient]
        if not self.dampen_first_step:
            share = (count.equal(0) | momentum.equal(0)).where(1, share)
        kept = weight.builder.op(AccumulatorScaleOp, state[0], momentum)
        direction = velocity = _accumulate("dampened_add", kept, gradient, share)
        if self.nesterov:
            direction = _accumulate("dampened_add", gradient, velocity, momentum)
        return [direction, velocity]

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        if self.as_popart and given.state:
            direction, *state = self._direction(given, given.gradient)
            direction = given.clip(direction)
        else:
            direction, *state = self._direction(given, given.clip(given.gradient))
        rate = given.number("learning_rate")
        if not state and self.dampen_first_step and not self.nesterov:
            rate = rate * (1 - given.number("dampening"))
        return [rate.builder.op(AdamVarUpdateOp, given.weight, direction, rate), *state]


@dataclass(frozen=True)
class Adam(Optimizer):
    """The Adam optimizer. Weight decay is added to the gradient, or if `decoupled`, to the step."""

    NUMBERS = ("learning_rate", "beta1", "beta2", "epsilon", "weight_decay")
    MODES: ClassVar[tuple[str, ...]] = tuple(m for m in ADAM_MODES if m.startswith("adam"))

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0
    mode: str = "adam"
    decoupled: bool = False

    def _checked(self, name: str, value: Any) -> Any:
        if name != "mode":
            return super()._checked(name, value)
        if not isinstance(value, str) or value not in self.MODES:
            raise InvalidInputError(f"mode must be {' or '.join(self.MODES)}, not {value!r}")
        return value

    @property
    def _family(self) -> type[Optimizer]:
        return Adam

    def state(self, weight: str) -> tuple[str, ...]:
        return ("first_moment", "second_moment")

    def limited(self, given: OptimizerInputs) -> Tensor:
        return self._decayed(given, given.gradient) if self.as_popart else given.gradient

    def _decayed(self, given: OptimizerInputs, gradient: Tensor) -> Tensor:
        if self.decoupled:
            return gradient
        return _accumulate("dampened_add", gradient, given.weight, given.number("weight_decay"))

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        weight, _, (first, second), count, number, clip, _ = given
        graph, decay = weight.builder, number("weight_decay")
        beta1, beta2, epsilon = map(number, ("beta1", "beta2", "epsilon"))
        gradient = clip(self.limited(given))
        gradient = gradient if self.as_popart else self._decayed(given, gradient)
        first = _accumulate("moving_average", first, gradient, beta1)
        spread = "infinity" if self.mode == "adamax" else "moving_average_square"
        second = _accumulate(spread, second, gradient, beta2)
        decayed = (weight, decay) if self.decoupled else ()
        updater, _ = graph.ops(
            AdamUpdaterOp, first, second, count, beta1, beta2, epsilon, *decayed, mode=self.mode
        )
        factors = number("learning_rate"), *self._trust(given, updater)
        return [graph.op(AdamVarUpdateOp, weight, updater, *factors), first, second]

    def _trust(self, given: OptimizerInputs, updater: Tensor) -> list[Tensor]:
        """Returns the operands from which `ipu.adam_var_update` computes Lamb's trust ratio."""
        return []


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay."""

    weight_decay: float = 0.01
    decoupled: bool = True


@dataclass(frozen=True)
class Lamb(Adam):
    """AdamW, with each weight's step scaled by min(|weight|, max_weight_norm) / |step|."""

    NUMBERS = (*Adam.NUMBERS, "max_weight_norm")
    MODES = tuple(m for m in ADAM_MODES if m.startswith("lamb"))

    epsilon: float = 1e-6
    mode: str = "lamb"
    decoupled: bool = True
    max_weight_norm: float = 10.0

    def _trust(self, given: OptimizerInputs, updater: Tensor) -> list[Tensor]:
        squares = [updater.builder.op(LambSquareOp, x) for x in (given.weight, updater)]
        return [*squares, given.number("max_weight_norm")]


@dataclass(frozen=True)
class Adaptive(Optimizer):
    """The base class of the optimizers that divide a gradient by the root of its past squares.

    Weight decay is added to the gradient, or if `decoupled`, to the step.
    """

    NUMBERS = ("learning_rate", "alpha", "momentum", "epsilon", "weight_decay")

    learning_rate: float = 0.01
    alpha: float = 0.99
    momentum: float = 0
    epsilon: float = 1e-8
    weight_decay: float = 0
    decoupled: bool = False

    @property
    def _averages(self) -> tuple[str, ...]:
        """The names of the state that `_scaled` keeps."""
        return ("squares",)

    @property
    def _momentum_holds_rate(self) -> bool:
        return False

    @abstractmethod
    def _scaled(self, gradient: Tensor, given: OptimizerInputs) -> list[Tensor]:
        """Returns the scaled gradient, and then the next `_averages`."""

    def state(self, weight: str) -> tuple[str, ...]:
        return (*self._averages, *(["velocity"] if self._has_velocity(weight) else []))

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        weight, gradient, state, _, number, clip, _ = given
        gradient = clip(gradient)
        rate, decay = number("learning_rate"), weight * number("weight_decay")
        direction, *kept = self._scaled(gradient if self.decoupled else gradient + decay, given)
        if has_momentum := len(state) > len(kept):
            added = direction * rate if self._momentum_holds_rate else direction
            kept.append(direction := state[-1] * number("momentum") + added)
        direction = direction + decay if self.decoupled else direction
        is_scaled = has_momentum and self._momentum_holds_rate
        return [weight - (direction if is_scaled else direction * rate), *kept]


@dataclass(frozen=True)
class AdaGrad(Adaptive):
    """AdaGrad, which sums all past squares, and so has no use for `alpha`."""

    epsilon: float = 1e-10

    def _scaled(self, gradient: Tensor, given: OptimizerInputs) -> list[Tensor]:
        squares = given.state[0] + gradient.map("square")
        return [gradient / (squares.map("sqrt") + given.number("epsilon")), squares]


@dataclass(frozen=True)
class RMSProp(Adaptive):
    """RMSProp, which averages the squares. If `centered`, it takes their variance.

    In the `tensorflow` form the average starts at one, epsilon lies under the root, and the
    momentum includes the learning rate.
    """

    centered: bool = False
    tensorflow: bool = False

    @property
    def _averages(self) -> tuple[str, ...]:
        return ("squares", "mean") if self.centered else ("squares",)

    @property
    def _momentum_holds_rate(self) -> bool:
        return self.tensorflow

    def initial(self, what: str) -> float:
        return float(self.tensorflow and what == "squares")

    def _scaled(self, gradient: Tensor, given: OptimizerInputs) -> list[Tensor]:
        alpha, epsilon = given.number("alpha"), given.number("epsilon")
        kept = [spread := _accumulate("moving_average_square", given.state[0], gradient, alpha)]
        if self.centered:
            kept.append(mean := _accumulate("moving_average", given.state[1], gradient, alpha))
            spread = (spread - mean.map("square")).maximum(0)  # rounding may take it below
        root = (spread + epsilon).map("sqrt") if self.tensorflow else spread.map("sqrt") + epsilon
        return [gradient / root, *kept]


@dataclass(frozen=True)
class AdaDelta(Adaptive):
    """AdaDelta, which also averages the squares of its steps. `alpha` is PyTorch's `rho`."""

    learning_rate: float = 1.0
    alpha: float = 0.9
    epsilon: float = 1e-6

    @property
    def _averages(self) -> tuple[str, ...]:
        return ("squares", "step_squares")

    def _scaled(self, gradient: Tensor, given: OptimizerInputs) -> list[Tensor]:
        alpha, epsilon = given.number("alpha"), given.number("epsilon")
        squares, steps = given.state[:2]
        squares = _accumulate("moving_average_square", squares, gradient, alpha)
        step = gradient * (steps + epsilon).map("sqrt") / (squares + epsilon).map("sqrt")
        return [step, squares, _accumulate("moving_average_square", steps, step, alpha)]


STATE = ("velocity", "first_moment", "second_moment", "squares", "mean", "step_squares")
"""All that any optimizer keeps for a weight."""
OPTIMIZERS = {
    kind.__name__.lower(): kind for kind in (SGD, Adam, AdamW, Lamb, AdaGrad, RMSProp, AdaDelta)
}


def parse_optimizer(text: str) -> Optimizer:
    """Reads `sgd:0.01,momentum=0.9`: a name, then the arguments as Python literals."""
    name, _, given = text.partition(":")
    if name.lower() not in OPTIMIZERS:
        raise ValueError(f"there is no optimizer {name!r}, only {', '.join(OPTIMIZERS)}")
    try:
        call = ast.parse(f"f({given})", mode="eval").body
        if not isinstance(call, ast.Call):
            raise SyntaxError("expected arguments")
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        return OPTIMIZERS[name.lower()](*map(ast.literal_eval, call.args), **keywords)
    except (SyntaxError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot read {text!r}: {error}") from None
