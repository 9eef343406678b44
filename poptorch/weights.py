"""Keeps a module's tensors and a program's parameters in step, and copies only when it must."""

# pyright: basic, reportMissingImports=false

import hashlib
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..dialects.blobs import raw_bytes
from ..driver.executable.executable import Executable
from ..evaluator.pytorch import to_array, to_tensor
from ..passes.optimizers import STATE, state_name
from ..target.dtypes import Array
from ..torch_io import internals
from ..torch_io.capture.attributes import Attributes
from ..torch_io.graph import leaves
from .batches import NARROWED, replica_groups
from .enums import CommGroupType, VariableRetrievalMode
from .errors import Error

Groups = Sequence[Sequence[int]]
"""The replicas that share each slice of a weight."""
_GROUPINGS: Any = WeakIdKeyDictionary()
_NEWER = "_ipu_weights"
"""The attribute of a stale tensor that holds the `Weights` which have its value."""
_NEED_NO_DATA = {
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")),
    *(getattr(torch.Tensor, name).__get__ for name in ("grad", "requires_grad")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel),
}


def replicaGrouping(
    weight: torch.Tensor,
    comm_group_type: CommGroupType,
    shards: int,
    variable_retrieval_mode: VariableRetrievalMode,
) -> None:
    """Gives each group of replicas a weight of its own: one slice along the first axis of this."""
    _GROUPINGS[weight] = CommGroupType(comm_group_type), shards, variable_retrieval_mode


def grouping_of(name: str, weight: torch.Tensor, replicas: int) -> tuple[CommGroupType, int] | None:
    """Returns the kind and the size of the groups that each have a slice of a weight, if any do."""
    kind, shards, mode = _GROUPINGS.get(weight, (CommGroupType.All, 0, None))
    if kind == CommGroupType.All:
        return None
    count = weight.shape[0] if weight.ndim else 0
    fitting = [replicas] if kind == CommGroupType.NoGrouping else [shards, replicas / (shards or 1)]
    if count not in fitting or replicas % count:
        raise Error(f"the first axis of {name!r} does not index groups of {replicas} replicas")
    if mode != VariableRetrievalMode.OnePerGroup and count != replicas:
        raise Error(f"{name!r} can only come back to the host as OnePerGroup")
    return kind, replicas // count


def groups_by_weight(module: torch.nn.Module, replicas: int) -> dict[str, Groups]:
    found = {name: grouping_of(name, x, replicas) for name, x in module.named_parameters()}
    return {name: [*map(list, replica_groups(replicas, *x))] for name, x in found.items() if x}


def tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _narrowed(tensor: torch.Tensor) -> torch.Tensor:
    is_wide = tensor.is_floating_point() and tensor.dtype in NARROWED
    return tensor.detach().float() if is_wide else tensor.detach()


def digest_of(tensor: torch.Tensor) -> str:
    if tensor.is_meta:
        return ""
    return hashlib.sha256(raw_bytes(to_array(_narrowed(tensor))).data).hexdigest()


@contextmanager
def as_on_one_replica(module: torch.nn.Module, grouped: Collection[str]) -> Generator[None]:
    """A context in which a module's floats have PopTorch's types, and no axis for the groups."""
    sliced = {id(x) for name, x in module.named_parameters() if name in grouped}
    every = *tensors_of(module).values(), *(x for _, x in Attributes(module).tensors())
    changing = (x for x in every if id(x) in sliced or _narrowed(x).dtype != x.dtype)
    swapped = {id(x): (x, x.data) for x in changing}.values()
    try:
        for tensor, data in swapped:
            tensor.data = _narrowed(data[0] if id(tensor) in sliced else data)
        yield
    finally:
        for tensor, data in swapped:
            tensor.data = data


class _Stale:
    """The class that a tensor has while a program holds its value. Any use of it fetches that."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for operand in () if func in _NEED_NO_DATA else leaves([*args, *kwargs.values()]):
            _fresh(operand)
        with internals.without_subclasses():
            return func(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _fresh(self).__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _fresh(self).__reduce_ex__(protocol)


@cache
def _stale_class(kind: type) -> type:
    return type(kind.__name__, (_Stale, kind), {})


def _fresh(tensor: Any) -> Any:
    if isinstance(tensor, _Stale):
        vars(tensor)[_NEWER].download()
    return tensor


class Weights:
    """The parameters of a program, and the tensors of the module that they belong to."""

    _all: ClassVar = WeakSet["Weights"]()

    def __init__(
        self,
        module: torch.nn.Module,
        executable: Executable,
        changing: Collection[str],
        groups: Mapping[str, Groups],
    ) -> None:
        """Runs change the tensors that are named in `changing`."""
        self._module, self.executable, self._changing = module, executable, set(changing)
        self._groups = {state_name(x, name): own for name, own in groups.items() for x in STATE}
        self._groups |= groups
        self._names = {id(x): name for name, x in tensors_of(module).items()}
        self._stale: list[tuple[torch.Tensor, str]] = []
        self._is_newer = False
        self.outdated = set[str]()
        """The tensors that another program has trained since this one took them."""
        self._all.add(self)

    @classmethod
    def download_all(cls) -> None:
        """Brings every module up to date, as a capture reads tensors past their classes."""
        for weights in [x for x in cls._all if x._stale]:
            weights.download()

    def write(self, values: Mapping[str, Array]) -> None:
        """Sets parameters of the program. Those of groups have a first axis for them."""
        executable, grouped = self.executable, values.keys() & self._groups.keys()
        executable.set_weights({name: x for name, x in values.items() if name not in grouped})

        def of_replica(name: str, replica: int) -> Array:
            return next(
                x for x, g in zip(values[name], self._groups[name], strict=True) if replica in g
            )

        if grouped:
            each = executable.local_replicas
            executable.set_replica_weights([{x: of_replica(x, n) for x in grouped} for n in each])

    def with_groups(self, values: dict[str, Array]) -> dict[str, Array]:
        """Returns the first replica's `values`, with those of all groups where there are any."""
        grouped = values.keys() & self._groups.keys()
        each = self.executable.replica_weights() if grouped else []
        return values | {x: np.stack([each[g[0]][x] for g in self._groups[x]]) for x in grouped}

    def upload(self, names: Collection[str]) -> None:
        """Copies these of the module's tensors, which must be parameters, to the program."""
        tensors = tensors_of(self._module)
        self.write({name: to_array(_narrowed(tensors[name])) for name in names})
        self._names = {id(x): name for name, x in tensors.items()}
        self.outdated.difference_update(names)

    def download(self) -> None:
        """Copies into the module what runs have changed, unless another program's is newer."""
        with internals.without_modes():
            values = self.with_groups(self.executable.weights())
            stale, self._stale, self._is_newer = self._stale, [], False
            for tensor, _ in stale:
                tensor.__class__ = type(tensor).__bases__[1]
                del vars(tensor)[_NEWER]
            for tensor, name in stale or self._changed():
                tensor.detach().copy_(to_tensor(values[name]))

    def download_if_newer(self) -> None:
        """Downloads only after a run, so that what the user has since put in the module stays."""
        if self._is_newer:
            self.download()

    def _changed(self) -> list[tuple[torch.Tensor, str]]:
        """Returns each tensor with a changing parameter's memory, and that parameter's name."""
        tensors = tensors_of(self._module)
        with internals.without_subclasses():
            keys = {name: (x.data_ptr(), x.shape, x.stride()) for name, x in tensors.items()}
        names = {keys[name]: name for name in (self._changing - self.outdated) & keys.keys()}
        return [(x, names[keys[name]]) for name, x in tensors.items() if keys[name] in names]

    def note_run(self, trains: bool) -> None:
        """A run that `trains` makes the module's copies stale, and those of others outdated."""
        self._is_newer = True
        if not trains:
            return
        if not self._stale:
            self._stale = [(_fresh(tensor), name) for tensor, name in self._changed()]
            for tensor, _ in self._stale:
                vars(tensor)[_NEWER] = self
                tensor.__class__ = _stale_class(type(tensor))
        self.announce([id(tensor) for tensor, _ in self._stale])

    def announce(self, changed: Collection[int]) -> None:
        """Tells the other programs that the tensors with these ids have newer values."""
        for other in (x for x in self._all if x is not self):
            other.outdated.update(other._names[key] for key in other._names.keys() & changed)
