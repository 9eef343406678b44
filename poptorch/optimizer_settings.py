"""Reads the hyperparameters of an optimizer of PopTorch's or PyTorch's, as one of ipuc's."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ..passes import optimizers as ours
from ..torch_io.optimizers import Follower, Kind
from . import optim
from .errors import Error, require

_FIRST, _SECOND = "first_order_momentum_accum_type", "second_order_momentum_accum_type"
_MOMENTS = {_FIRST: "first_moment", _SECOND: "second_moment"}


class _Row(NamedTuple):
    optimizer: type[ours.Optimizer]
    typed_state: dict[str, str]
    """The state whose type each attribute gives."""
    defaults: Mapping[str, Any] = {}
    """The hyperparameters that are constants while one of PyTorch's has them at these values."""


_ADAM = {"eps": 1e-8, "weight_decay": 0}
_ROWS: dict[type, _Row] = {
    torch.optim.SGD: _Row(
        ours.SGD,
        {"velocity_accum_type": "velocity"},
        {"momentum": 0, "dampening": 0, "weight_decay": 0},
    ),
    torch.optim.AdamW: _Row(ours.AdamW, _MOMENTS, _ADAM | {"weight_decay": 0.01}),
    torch.optim.Adam: _Row(ours.Adam, _MOMENTS, _ADAM),
    torch.optim.RMSprop: _Row(
        ours.RMSProp, {_FIRST: "squares", _SECOND: "mean"}, _ADAM | {"momentum": 0}
    ),
    optim.LAMB: _Row(ours.Lamb, _MOMENTS),
}
_ALWAYS_CONSTANT = "betas", "alpha", "nesterov"
_OF_GROUPS = "lr momentum dampening weight_decay velocity_scaling eps max_weight_norm".split()  # noqa: SIM905
_OF_THE_PROGRAM = "centered", "bias_correction", "use_tf_variant", "use_combined_accum"
"""The settings that no call of `setOptimizer` can change, beside the types."""


def _row_of(optimizer: Any) -> _Row:
    rows = [_ROWS[kind] for kind in type(optimizer).__mro__ if kind in _ROWS]
    require(
        rows, f"PopTorch takes SGD, Adam, AdamW, RMSprop and LAMB, not {type(optimizer).__name__}"
    )
    return rows[0]


@dataclass(frozen=True)
class Hyperparameters:
    """An optimizer's settings, as they were when it was given to a model."""

    row: _Row
    groups: list[dict[str, Any]]
    defaults: dict[str, Any]
    own: dict[str, Any]
    """The settings that are attributes of one of PopTorch's."""

    @classmethod
    def of(cls, optimizer: Any) -> "Hyperparameters":
        def copied(group: dict[str, Any]) -> dict[str, Any]:
            numbers = {key: float(x) for key, x in group.items() if torch.is_tensor(x)}
            return group | numbers | {"params": list(group.get("params", ()))}

        row, own = _row_of(optimizer), getattr(optimizer, "OWN", ())
        groups, defaults = list(map(copied, optimizer.param_groups)), copied(optimizer.defaults)
        return cls(row, groups, defaults, {name: getattr(optimizer, name) for name in own})

    @property
    def loss_scaling(self) -> float:
        return float(self.own.get("loss_scaling", 1))

    def _values(self) -> dict[tuple[str, int | None], Any]:
        """Returns each setting by its name and the number of its group."""
        keys = *_OF_GROUPS, *_ALWAYS_CONSTANT, "centered"
        values: dict[tuple[str, int | None], Any] = {(k, None): x for k, x in self.own.items()}
        for number, group in enumerate(self.groups):
            values |= {(key, number): group[key] for key in keys if key in group}
        return {key: tuple(x) if isinstance(x, list) else x for key, x in values.items()}

    def constants(self, optimizer: Any) -> dict[tuple[str, int | None], Any]:
        """Returns the settings that are constants, if `optimizer` is compiled with these."""

        def is_constant(name: str, value: Any) -> bool:
            if name in _OF_THE_PROGRAM or name.endswith("_type"):
                return True
            if isinstance(optimizer, optim.Optimizer):
                return optimizer.variable_attrs.isConstant(name)
            return name in _ALWAYS_CONSTANT or value == self.row.defaults.get(name)

        return {key: x for key, x in self._values().items() if is_constant(key[0], x)}

    def require_like(self, compiled: "Hyperparameters", constants: dict[Any, Any]) -> None:
        """Raises unless a program that was compiled with these `constants` may switch to this."""
        if self.row != compiled.row or len(self.groups) != len(compiled.groups):
            raise Error(
                "a compiled model keeps the kind of its optimizer, and its number of groups"
            )
        for key, value in self._values().items():
            if (old := constants.get(key, value)) != value:
                raise (ValueError if key[0].endswith("_type") else Error)(
                    f"{key[0]} was compiled as the constant {old}, and cannot become {value}. "
                    "Pass it to one of poptorch.optim's optimizers, or call markAsVariable first"
                )

    def ungrouped(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Returns the parameters that learn, and are in no group."""
        grouped = {id(x) for group in self.groups for x in group["params"]}
        named = module.named_parameters()
        return {name: x for name, x in named if x.requires_grad and id(x) not in grouped}

    def translated(self, module: torch.nn.Module, **settings: Any) -> ours.Optimizer:
        """Returns our optimizer for the module's weights, with further `settings` of ours."""
        own, kind = self.own, self.row.optimizer
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        if any(id(x) not in names for group in self.groups for x in group["params"]):
            raise Error("the optimizer has a parameter that is not the model's")
        typed = self.row.typed_state.items()
        settings["half_state"] = [what for key, what in typed if own.get(key) == torch.float16]
        if (limit := own.get("max_grad_norm", math.inf)) != math.inf:
            settings["clip_norm"] = limit
        if kind is ours.SGD:
            settings["dampen_first_step"] = True
        if own.get("use_tf_variant"):
            settings["tensorflow"] = True
        if not own.get("bias_correction", True):
            settings["mode"] = "lamb_no_bias" if kind is ours.Lamb else "adam_no_bias"
        rest = [*self.ungrouped(module).values()]
        groups = self.groups + [self.defaults | {"params": rest}] * bool(rest)
        described = SimpleNamespace(param_groups=groups)
        return Follower(described, names, Kind(kind, settings | {"no_masters": True})).present()
