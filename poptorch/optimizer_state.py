"""The state that a program keeps for an optimizer, as that one's `state_dict` shows it."""

# pyright: basic, reportMissingImports=false

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..evaluator.pytorch import to_array, to_tensor
from ..passes import optimizers as ours
from ..passes.optimizers import LOSS_SCALE, state_name
from ..target.dtypes import Array
from .errors import Error

IPU_KEYS = "ipu_state", "ipu_param"
_CARRIED = "ipu"
"""Where `state` holds the entries for `IPU_KEYS`, as an optimizer of PyTorch's would drop those
if it loads them before any model has it."""
LOSS_SCALING = "lossScaling_FLOAT"
_STEPS, _SCALE_FACTOR = state_name("steps"), "lossScaleUpdateFactor"
_PREFIXES = {
    **dict.fromkeys(("first_moment", "squares"), "Accl1"),
    **dict.fromkeys(("second_moment", "mean"), "Accl2"),
    "velocity": "Accl3",
}


class Link:
    """Connects an optimizer's `state_dict` and `load_state_dict` with the program that uses it."""

    def __init__(self) -> None:
        self.read: Callable[[], dict[str, Any]] | None = None
        """Returns the state of the program that uses the optimizer, if one does."""
        self.pending: dict[str, Any] | None = None
        """A state that has been loaded, or left by a program, and waits for the next call."""
        self.is_loaded = False
        """Whether `load_state_dict` has set hyperparameters that no program has taken yet."""

    def saved(self) -> dict[str, Any]:
        """Returns the entries for `IPU_KEYS`."""
        layers = (self.read() if self.read else {}), copy.deepcopy(self.pending or {})
        return {
            key: {name: x for layer in layers for name, x in (layer.get(key) or {}).items()} or None
            for key in IPU_KEYS
        }

    def release(self) -> None:
        """Keeps the program's state, as the optimizer leaves that program."""
        self.pending, self.read = self.saved(), None

    def _add_to(self, optimizer: Any, state: dict[str, Any]) -> None:
        state.update(saved := self.saved())
        if not hasattr(optimizer, "variable_attrs"):
            state["state"][_CARRIED] = saved

    def _receive(self, optimizer: Any, state: dict[str, Any]) -> None:
        if any(key in state for key in IPU_KEYS):
            state["state"] = state["state"] | {_CARRIED: {key: state.get(key) for key in IPU_KEYS}}

    def _accept(self, optimizer: Any) -> None:
        self.pending = copy.deepcopy(optimizer.state.pop(_CARRIED, dict.fromkeys(IPU_KEYS)))
        self.is_loaded = True


def link_of(optimizer: Any) -> Link:
    if "_ipu_link" not in vars(optimizer):
        link = vars(optimizer)["_ipu_link"] = Link()
        link.pending = optimizer.state.pop(_CARRIED, None)
        optimizer.register_state_dict_post_hook(link._add_to)
        optimizer.register_load_state_dict_pre_hook(link._receive)
        optimizer.register_load_state_dict_post_hook(link._accept)
    return vars(optimizer)["_ipu_link"]


def _tensors(optimizer: ours.Optimizer, trained: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Yields each tensor of the state: its key in `ipu_state`, what it is, and its weight."""
    for weight in trained:
        for what in optimizer.state(weight):
            prefix = "Accl" if isinstance(optimizer, ours.SGD) else _PREFIXES[what]
            yield f"{prefix}___{weight}", what, weight


def initial_state(
    optimizer: ours.Optimizer, trained: Collection[str], held: Mapping[str, Array]
) -> dict[str, Array]:
    """Returns what a program that has `held` its state would start with."""
    first = {state_name(x, w): optimizer.initial(x) for _, x, w in _tensors(optimizer, trained)}
    first[_STEPS] = 0
    return {name: np.full_like(held[name], x) for name, x in first.items() if name in held}


def to_poptorch(
    optimizer: ours.Optimizer, scaling: float, trained: Collection[str], held: Mapping[str, Array]
) -> dict[str, Any]:
    """Returns the entries for `IPU_KEYS`, from the state that a program has `held`."""
    state = {key: to_tensor(held[state_name(x, w)]) for key, x, w in _tensors(optimizer, trained)}
    numbers = {LOSS_SCALING: scaling}
    if LOSS_SCALE in held:
        state[_SCALE_FACTOR] = torch.tensor(float(held[LOSS_SCALE]) / scaling)
    for weight in trained:
        rate, decay = (optimizer.number(x, weight) for x in ("learning_rate", "weight_decay"))
        own = {"learningRate": rate, "weightDecay": decay}
        if isinstance(optimizer, ours.SGD) and not optimizer.state(weight):
            own = {
                "scaledLearningRate0": rate / scaling,
                "weightDecayScaleFactor0": 1 - rate * decay,
            }
        numbers |= {f"{name}___specific___{weight}": x for name, x in own.items()}
        if isinstance(optimizer, ours.Adam):
            state[f"Step___{weight}"] = torch.tensor(float(held[_STEPS]))
    return {"ipu_state": state, "ipu_param": {k: torch.tensor(x) for k, x in numbers.items()}}


def from_poptorch(
    optimizer: ours.Optimizer,
    scaling: float,
    trained: Collection[str],
    known: Collection[str],
    state: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns an `ipu_state` under a program's names. Each entry must be for a `known` weight."""
    for key in state.keys() - {_SCALE_FACTOR}:
        if key.partition("___")[2] not in known:
            raise Error(f"the optimizer's state has {key!r}, and the model has no such weight")
    names = {key: state_name(what, weight) for key, what, weight in _tensors(optimizer, trained)}
    found: dict[str, Any] = {
        own: to_array(state[key]) for key, own in names.items() if key in state
    }
    steps = {int(state[key]) for weight in trained if (key := f"Step___{weight}") in state}
    if len(steps) > 1:
        raise Error("the optimizer's weights have taken different numbers of steps")
    if _SCALE_FACTOR in state:
        found[LOSS_SCALE] = np.float32(float(state[_SCALE_FACTOR]) * scaling)
    return found | ({_STEPS: np.int32(steps.pop())} if steps else {})
