"""PopTorch's optimizers. A program reads their settings, and on the CPU they step as PyTorch's.

An argument that is left out takes its default, and is a constant of the program.
"""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch

from .errors import require
from .optimizer_state import IPU_KEYS, link_of

_IGNORED = "self", "params", "settings", "foreach", "differentiable", "capturable", "fused"
_OF_ALL = {"loss_scaling": 1.0, "accum_type": torch.float32}
_CLIPPING = {"max_grad_norm": math.inf}
_MOMENTS = dict.fromkeys(
    ("first_order_momentum_accum_type", "second_order_momentum_accum_type"), torch.float32
)


class VariableAttributes:
    """Says which hyperparameters `setOptimizer` may change, until the model is compiled."""

    def __init__(self, variables: Iterable[str], known: Iterable[str]) -> None:
        self._variables, self._known = set(variables), set(known)

    def isConstant(self, attr: str) -> bool:
        require(attr in self._known, f"the optimizer has no hyperparameter {attr!r}")
        return attr not in self._variables

    def markAsVariable(self, attr: str) -> None:
        self.isConstant(attr)
        self._variables.add(attr)

    def markAsConstant(self, attr: str) -> None:
        self.isConstant(attr)
        self._variables.discard(attr)


class Optimizer(torch.optim.Optimizer):
    """The base class of PopTorch's optimizers."""

    OWN: ClassVar[dict[str, Any]] = {}
    """The settings that are attributes of the optimizer, with their defaults."""
    OF_GROUPS: ClassVar[dict[str, Any]] = {}
    """The hyperparameters of a group that PyTorch's optimizer lacks, with their defaults."""

    def _initialise(self, base: Callable[..., None], arguments: dict[str, Any]) -> None:
        """Calls the constructor `base`, given the `arguments` of the subclass's by name."""
        named = (arguments | arguments.get("settings", {})).items()
        given = {k: x for k, x in named if x is not None and k not in _IGNORED}
        if given.get("amsgrad"):
            raise ValueError("PopTorch has no amsgrad")
        ours = self.OWN | self.OF_GROUPS
        base(self, arguments["params"], **{k: x for k, x in given.items() if k not in ours})
        vars(self).update({name: given.get(name, x) for name, x in self.OWN.items()})
        for name in (name for name in self.OWN if name.endswith("_type")):
            dtype = getattr(self, name)
            require(dtype in (torch.float16, torch.float32), f"{name} cannot be {dtype!r}")
        for name, default in self.OF_GROUPS.items():
            for group in (self.defaults, *self.param_groups):
                group.setdefault(name, given.get(name, default))
        self.variable_attrs = VariableAttributes(given, (*self.defaults, *self.OWN))
        link_of(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not all(key in state_dict for key in IPU_KEYS):
            raise RuntimeError(f"a state needs the keys {IPU_KEYS}, as state_dict() gives them")
        super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*self.OWN, "variable_attrs")}
        return super().__getstate__() | own | {"ipu": link_of(self).saved()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "ipu"})
        if "ipu" in state:
            link_of(self).pending = state["ipu"]


class SGD(Optimizer, torch.optim.SGD):
    """Stochastic gradient descent. Unlike PyTorch's, a program dampens the first step too."""

    OWN = _OF_ALL | _CLIPPING | {"use_combined_accum": False, "velocity_accum_type": torch.float32}
    OF_GROUPS: ClassVar = {"velocity_scaling": 1.0}

    def __init__(
        self,
        params: Any,
        lr: float,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        velocity_scaling: float | None = None,
        use_combined_accum: bool | None = None,
        accum_type: torch.dtype | None = None,
        velocity_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._initialise(torch.optim.SGD.__init__, locals())


class _Adam(Optimizer):
    _BASE: ClassVar[Any]

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        **settings: Any,
    ) -> None:
        self._initialise(self._BASE.__init__, locals())


class Adam(_Adam, torch.optim.Adam):
    """Adam, in which weight decay joins the gradient."""

    _BASE = torch.optim.Adam
    OWN = _OF_ALL | _CLIPPING | _MOMENTS


class AdamW(_Adam, torch.optim.AdamW):
    """Adam with decoupled weight decay."""

    _BASE = torch.optim.AdamW
    OWN = Adam.OWN | {"bias_correction": True}


class RMSprop(Optimizer, torch.optim.RMSprop):
    """RMSprop, as in PyTorch or, with `use_tf_variant`, as in TensorFlow."""

    OWN = _OF_ALL | _MOMENTS | {"use_tf_variant": False}
    use_tf_variant: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool | None = None,
        **settings: Any,
    ) -> None:
        self._initialise(torch.optim.RMSprop.__init__, locals())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if not self.use_tf_variant:
            return super().step(closure)
        return _step_each(self, closure, _tensorflow_step)


class LAMB(Optimizer):
    """AdamW, with each weight's step scaled by min(|weight|, max_weight_norm) / |step|."""

    OWN = _OF_ALL | _MOMENTS | {"bias_correction": True}
    OF_GROUPS: ClassVar = {"max_weight_norm": 65500.0}
    bias_correction: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        bias_correction: bool | None = None,
        loss_scaling: float | None = None,
        max_weight_norm: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
    ) -> None:
        self._initialise(_initialise_lamb, locals())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return _step_each(self, closure, self._step)

    def _step(self, weight: Any, state: dict[str, Any], group: dict[str, Any]) -> None:
        gradient, (beta1, beta2) = weight.grad, group["betas"]
        count = state["step"] = state.get("step", 0) + 1
        mean = state["exp_avg"] = beta1 * state.get("exp_avg", 0) + (1 - beta1) * gradient
        squares = beta2 * state.get("exp_avg_sq", 0) + (1 - beta2) * gradient**2
        state["exp_avg_sq"] = squares
        if self.bias_correction:
            mean, squares = mean / (1 - beta1**count), squares / (1 - beta2**count)
        step = mean / (squares.sqrt() + group["eps"]) + group["weight_decay"] * weight
        size = weight.norm().clamp(max=group["max_weight_norm"])
        trust = size / step.norm() if size and step.norm() else 1
        weight -= group["lr"] * trust * step


def _initialise_lamb(optimizer: LAMB, params: Any, **given: Any) -> None:
    defaults = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}
    torch.optim.Optimizer.__init__(optimizer, params, defaults | given)


def _tensorflow_step(weight: Any, state: dict[str, Any], group: dict[str, Any]) -> None:
    gradient, alpha = weight.grad + group["weight_decay"] * weight, group["alpha"]
    spread = state["square_avg"] = alpha * state.get("square_avg", 1) + (1 - alpha) * gradient**2
    if group["centered"]:
        state["grad_avg"] = alpha * state.get("grad_avg", 0) + (1 - alpha) * gradient
        spread = spread - state["grad_avg"] ** 2
    step = group["lr"] * gradient / (spread + group["eps"]).sqrt()
    state["momentum_buffer"] = group["momentum"] * state.get("momentum_buffer", 0) + step
    weight -= state["momentum_buffer"]


def _step_each(
    optimizer: Optimizer, closure: Callable[[], Any] | None, step: Callable[..., None]
) -> Any:
    with torch.enable_grad():
        loss = closure() if closure else None
    with torch.no_grad():
        for group in optimizer.param_groups:
            for weight in (x for x in group["params"] if x.grad is not None):
                step(weight, optimizer.state[weight], group)
    return loss
