"""The optimizers: their settings as plain data, and one weight's step in `ipu` ops."""

import ast
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeAlias

from ..dialects.ipu import Tensor
from ..dialects.ipu.updates import (
    ADAM_MODES,
    AccumulateOp,
    AccumulatorScaleOp,
    AdamUpdaterOp,
    AdamVarUpdateOp,
    LambSquareOp,
)
from ..errors import InvalidInputError

OPTIMIZER_OP = "Optimizer"
"""The kind of node that the ops of a step belong to. One weight's node has that weight's name."""
STATE_PREFIX = "Optimizer___"

ClipGroup: TypeAlias = tuple[Sequence[str] | None, float]
"""The weights (None for all) whose gradients are clipped together, and their largest norm."""
ReplicaGroup: TypeAlias = tuple[str, int]
"""A collective's `group` and `group_size`."""


def state_name(what: str, weight: str | None = None) -> str:
    """Returns the name of the parameter for a hyperparameter or state, shared or of `weight`."""
    return STATE_PREFIX + (what if weight is None else f"{what}___{weight}")


_RARE = ("half_state", "sums_replicas", "replica_groups", "as_popart")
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


def _checked_number(name: str, value: Any) -> float:
    below = 1 if name.startswith("beta") else math.nextafter(1, 2) if name == "alpha" else math.inf
    is_real = not isinstance(value, bool) and isinstance(value, numbers.Real)
    if not is_real or not 0 <= float(value) < below:
        raise InvalidInputError(f"{name} must be a number in [0, {below:g}), not {value!r}")
    return float(value)


def _clip_group(group: Any) -> ClipGroup:
    try:
        names, limit = group
        if not isinstance(names, str):
            return None if names is None else tuple(names), _checked_number("a clip norm", limit)
    except TypeError:
        pass
    raise InvalidInputError(f"clip_norm holds pairs of ([names] or None, norm), not {group!r}")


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
    """Whether PopART's rules hold, as in its sessions: there, no weight has a master."""

    def __post_init__(self) -> None:
        validated: dict[str, Any] = {n: _checked_number(n, getattr(self, n)) for n in self.NUMBERS}
        for weight, own in self.overrides.items():
            if unknown := own.keys() - self.NUMBERS:
                raise InvalidInputError(
                    f"{weight!r} cannot have its own {min(unknown)!r}, "
                    f"only its own {', '.join(self.NUMBERS)}"
                )
        validated["overrides"] = {
            weight: {name: _checked_number(name, value) for name, value in own.items()}
            for weight, own in self.overrides.items()
        }
        given: Any = self.clip_norm
        groups: Iterable[Any] = [(None, given)] if isinstance(given, numbers.Real) else given
        validated["clip_norm"] = tuple(map(_clip_group, groups))
        validated["half_state"] = tuple(self.half_state)
        validated["replica_groups"] = {w: tuple(g) for w, g in self.replica_groups.items()}
        vars(self).update(validated)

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
            is_switch = name not in (*self.NUMBERS, "overrides", "clip_norm")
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
        return ("velocity",) if self.number("momentum", weight) else ()

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        weight, gradient, state, count, number = given
        graph, momentum, share = weight.builder, number("momentum"), 1 - number("dampening")
        gradient = _accumulate("dampened_add", gradient, weight, number("weight_decay"))
        rate = number("learning_rate")
        if not state:
            if self.dampen_first_step and not self.nesterov:
                rate = rate * share
            return [graph.op(AdamVarUpdateOp, weight, gradient, rate)]
        if not self.dampen_first_step:
            share = (count.equal(0) | momentum.equal(0)).where(1, share)
        kept = graph.op(AccumulatorScaleOp, state[0], momentum)
        direction = velocity = _accumulate("dampened_add", kept, gradient, share)
        if self.nesterov:
            direction = _accumulate("dampened_add", gradient, velocity, momentum)
        return [graph.op(AdamVarUpdateOp, weight, direction, rate), velocity]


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

    def __post_init__(self) -> None:
        if self.mode not in self.MODES:
            raise InvalidInputError(f"mode must be {' or '.join(self.MODES)}, not {self.mode!r}")
        super().__post_init__()

    @property
    def _family(self) -> type[Optimizer]:
        return Adam

    def state(self, weight: str) -> tuple[str, ...]:
        return ("first_moment", "second_moment")

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        weight, gradient, (first, second), count, number = given
        graph, decay = weight.builder, number("weight_decay")
        beta1, beta2, epsilon = map(number, ("beta1", "beta2", "epsilon"))
        if not self.decoupled:
            gradient = _accumulate("dampened_add", gradient, weight, decay)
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
        return (*self._averages, *(["velocity"] if self.number("momentum", weight) else []))

    def step(self, given: OptimizerInputs) -> list[Tensor]:
        weight, gradient, state, _, number = given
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


OPTIMIZERS = {
    kind.__name__.lower(): kind for kind in (SGD, Adam, AdamW, Lamb, AdaGrad, RMSProp, AdaDelta)
}


def parse_optimizer(text: str) -> Optimizer:
    """Reads `sgd:0.01,momentum=0.9`: a name, then the arguments as Python literals."""
    name, _, arguments = text.partition(":")
    if name.lower() not in OPTIMIZERS:
        raise ValueError(f"there is no optimizer {name!r}, only {', '.join(OPTIMIZERS)}")
    try:
        call = ast.parse(f"f({arguments})", mode="eval").body
        if not isinstance(call, ast.Call):
            raise SyntaxError("expected arguments")
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        return OPTIMIZERS[name.lower()](*map(ast.literal_eval, call.args), **keywords)
    except (SyntaxError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot read {text!r}: {error}") from None
