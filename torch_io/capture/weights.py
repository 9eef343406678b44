"""The tensors that a module holds: their names, their ties and their data."""

# pyright: basic, reportMissingImports=false

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ...dialects.blobs import Absent, Blob
from ...dialects.types import Spec
from ...errors import UnsupportedError
from ...evaluator.pytorch import numpy_dtype, to_array
from ..graph import Var
from ..internals import is_fake
from .attributes import Attributes
from .recorder import Recorder


class Weight(NamedTuple):
    """A parameter, a buffer or another tensor of a module, as it was when it was captured."""

    name: str
    tied: tuple[str, ...]
    data: Blob
    learns: bool
    """Whether it is a parameter that requires a gradient."""


@dataclass(eq=False)
class HeldTensor:
    """A tensor of a module, with all its names."""

    real: torch.Tensor
    is_parameter: bool
    is_registered: bool
    names: list[str] = field(default_factory=list)
    aliases: list[torch.Tensor] = field(default_factory=list)
    """Other parameters that have the very same memory."""
    var: Var | None = None

    def __post_init__(self) -> None:
        self.spec = self.real.shape, self.real.dtype

    def introduce(self, recorder: Recorder) -> None:
        """Gives a parameter or a buffer its place in the graph, even if no op should read it."""
        if self.is_registered and self.real.grad_fn is None and self.real.layout == torch.strided:
            self.var = recorder.var(self.real)
            for alias in self.aliases:
                recorder.tie(alias, self.real)

    def find(self, recorder: Recorder) -> bool:
        """Looks for the tensor among those that the recorder has met, and says if it is there."""
        met = recorder.graph.constants.items()
        self.var = next((var for var, real in met if real is self.real), None)
        return self.var is not None


def named_tensors(module: torch.nn.Module, attributes: Attributes) -> list[HeldTensor]:
    """Returns the module's parameters, then its buffers, and then its other tensors."""
    held: dict[object, HeldTensor] = {}
    by_id: dict[int, HeldTensor] = {}
    for is_parameter, is_registered, named in (
        (True, True, module.named_parameters(remove_duplicate=False)),
        (False, True, module.named_buffers(remove_duplicate=False)),
        (False, False, attributes.tensors()),
    ):
        for name, real in named:
            if is_fake(real) or (id(real) in by_id and not is_registered):
                continue
            key = _memory(real) if is_parameter and _has_memory(real) else id(real)
            tensor = by_id.get(id(real)) or held.setdefault(
                key, HeldTensor(real, is_parameter, is_registered)
            )
            if by_id.setdefault(id(real), tensor).real is not real:
                tensor.aliases.append(real)
            tensor.names.append(name)
    return list(held.values())


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta and tensor.numel() > 0


def _memory(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad


def blob_of(tensor: torch.Tensor, name: str = "") -> Blob:
    """Returns a copy of the tensor's data, or only its type if it is on the meta device."""
    if tensor.is_meta:
        return Absent(Spec(tuple(tensor.shape), numpy_dtype(tensor.dtype)), name)
    return Blob.of(to_array(tensor))


def weights_of(
    tensors: Iterable[HeldTensor],
    left_out: Container[Var],
    data: Mapping[str, Blob],
    has_data: bool,
) -> dict[Var, Weight]:
    """Returns the tensors that are in the graph. One that `data` names takes that data."""
    weights: dict[Var, Weight] = {}
    for tensor in tensors:
        if tensor.var is not None and tensor.var not in left_out:
            name, *tied = tensor.names
            real = tensor.real if has_data or not tensor.is_parameter else tensor.real.to("meta")
            blob = data[name] if name in data else blob_of(real, name)
            learns = tensor.is_parameter and tensor.real.requires_grad
            weights[tensor.var] = Weight(name, tuple(tied), blob, learns)
    return weights


def require_own_memory(
    read: Mapping[Var, torch.Tensor], changing: Container[Var], name_of: Callable[[Var], str]
) -> None:
    """Raises if a tensor that changes overlaps another, which the graph would leave as it was."""
    by_storage = defaultdict[int, list[Var]](list)
    for var, real in read.items():
        if _has_memory(real):
            by_storage[real.untyped_storage().data_ptr()].append(var)
    for a, b in (pair for each in by_storage.values() for pair in itertools.combinations(each, 2)):
        if (a in changing or b in changing) and np.shares_memory(
            to_array(read[a]), to_array(read[b])
        ):
            first, second = sorted(map(name_of, (a, b)))
            raise UnsupportedError(
                f"{first!r} and {second!r} share memory, and one of them changes. Make them one "
                "parameter, or clone one"
            )
