"""Follows an optimizer of `torch.optim`, with its groups, as one of ipuc's."""

# pyright: basic, reportMissingImports=false

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import InvalidInputError, UnsupportedError
from ..evaluator.pytorch import to_array
from ..passes import optimizers as ours
from ..passes.optimizers import Optimizer, state_name
from ..target.dtypes import Array
from .internals import note_step


class Kind(NamedTuple):
    """One of our optimizers, as the counterpart of one of PyTorch's."""

    optimizer: type[Optimizer]
    switches: Mapping[str, Any] = {}
    """Settings of ours that have no key in PyTorch's groups."""


_KINDS: dict[type, Kind] = {
    torch.optim.SGD: Kind(ours.SGD),
    torch.optim.Adam: Kind(ours.Adam),
    torch.optim.AdamW: Kind(ours.AdamW),
    torch.optim.Adamax: Kind(ours.Adam, {"mode": "adamax"}),
    torch.optim.Adagrad: Kind(ours.AdaGrad),
    torch.optim.RMSprop: Kind(ours.RMSProp),
    torch.optim.Adadelta: Kind(ours.AdaDelta),
}
_SETTINGS = {
    **{
        key: key
        for key in ("momentum", "dampening", "weight_decay", "nesterov", "alpha", "centered")
    },
    **{"lr": "learning_rate", "eps": "epsilon", "rho": "alpha"},
    "decoupled_weight_decay": "decoupled",
    "max_weight_norm": "max_weight_norm",
}
"""Our name for each key of a group, but for `betas`."""
_LACKING = "amsgrad", "maximize", "lr_decay"
"""The keys that change a step, and that ours have no counterpart of."""
_STATE = {
    "momentum_buffer": "velocity",
    "exp_avg": "first_moment",
    **dict.fromkeys(("exp_avg_sq", "exp_inf"), "second_moment"),
    **dict.fromkeys(("sum", "square_avg"), "squares"),
    "grad_avg": "mean",
    "acc_delta": "step_squares",
}


class Follower:
    """A `torch.optim` optimizer, whose present hyperparameters can be read as one of ours.

    Those of its largest group are the optimizer's own, and the other groups are `overrides`.
    """

    def __init__(self, optimizer: Any, names: Mapping[int, str], kind: Kind | None = None) -> None:
        """`names` has the weight that each parameter is, by its id. `kind` overrides the class."""
        if kind is None and type(optimizer) not in _KINDS:
            known = ", ".join(kind.__name__ for kind in _KINDS)
            raise UnsupportedError(f"ipuc takes {known}, but not {type(optimizer).__name__}")
        self._optimizer, self._kind = optimizer, kind or _KINDS[type(optimizer)]
        self._groups = [[names.get(id(x)) for x in g["params"]] for g in optimizer.param_groups]
        sizes = list(map(len, self._groups))
        self._main = sizes.index(max(sizes))
        self._last: tuple[list[dict[str, Any]], Optimizer] | None = None

    @property
    def weights(self) -> set[str | None]:
        """The weights that it trains, with None for any parameter that is not the module's."""
        return {name for group in self._groups for name in group}

    def name_like(self, compiled: Optimizer, shapes: Mapping[str, Sequence[int]]) -> None:
        """Names its parameters by their places, where they are not those that were compiled.

        That needs the groups which `compiled` was made from, in weights of these `shapes`.
        """
        given = iter(compiled.overrides)
        for number, group in enumerate(self._optimizer.param_groups):
            if number != self._main:
                self._groups[number] = own = [next(given, None) for _ in group["params"]]
                pairs = zip(own, group["params"], strict=True)
                if any(
                    not x or tuple(shapes.get(x, real.shape)) != real.shape for x, real in pairs
                ):
                    raise _other_groups()
        if len(self._groups) > 1 and next(given, None):
            raise _other_groups()

    def present(self, layout: Optimizer | None = None) -> Optimizer:
        """Returns the optimizer as it is now.

        For a program that is yet to be compiled, and so has no `layout`, each group but the largest
        overrides all its numbers, as a scheduler may come to set any of them apart.
        """
        if len(groups := self._optimizer.param_groups) != len(self._groups):
            raise _other_groups()
        settings = list(map(_settings_of, groups))
        if layout is not None and self._last and self._last[0] == settings:
            return self._last[1]
        main, numbers = settings[self._main], self._kind.optimizer.NUMBERS
        overrides: dict[str, dict[str, float]] = {}
        for names, own in zip(self._groups, settings, strict=True):
            differing = {key: value for key, value in own.items() if value != main[key]}
            if switches := differing.keys() - numbers:
                raise UnsupportedError(f"the optimizer's groups must agree on {min(switches)}")
            kept = differing if layout else {key: own[key] for key in numbers if key in own}
            overrides |= {name: kept for name in names if name and kept and own is not main}
        optimizer = self._kind.optimizer(**main, **self._kind.switches, overrides=overrides)
        self._last = (settings, optimizer) if layout else None
        return optimizer

    def state(self) -> dict[str, Array]:
        """Returns what the optimizer has kept from earlier steps, under a program's names."""
        found, steps = dict[str, Array](), set[int]()
        for names, group in zip(self._groups, self._optimizer.param_groups, strict=True):
            for name, parameter in zip(names, group["params"], strict=True):
                kept = self._optimizer.state.get(parameter, {})
                tensors = {k: x for k, x in kept.items() if k in _STATE and x is not None}
                found |= {
                    state_name(_STATE[k], name): to_array(x.float()) for k, x in tensors.items()
                }
                steps |= {int(kept.get("step", 1))} if tensors else set()
        if len(steps) > 1 and issubclass(self._kind.optimizer, ours.Adam):
            raise UnsupportedError("the optimizer's weights have taken different numbers of steps")
        return found | ({state_name("steps"): np.array(max(steps), np.int32)} if steps else {})

    def note_step(self) -> None:
        note_step(self._optimizer)


def _settings_of(group: Mapping[str, Any]) -> dict[str, Any]:
    if lacking := [key for key in _LACKING if group.get(key)]:
        raise UnsupportedError(f"ipuc's optimizers have no {lacking[0]}")
    given = {own: group[key] for key, own in _SETTINGS.items() if key in group}
    given |= zip(("beta1", "beta2"), group.get("betas", ()), strict=False)
    return {key: value if isinstance(value, bool) else float(value) for key, value in given.items()}


def _other_groups() -> InvalidInputError:
    return InvalidInputError(
        "this optimizer needs a new compilation: its groups are not those that were compiled"
    )
