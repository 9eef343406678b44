"""Marks where PyTorch's gradients stop, so that they stop there in the captured graph too.

In a graph without writes, a gradient follows the data. In PyTorch it follows a tensor and its
views, and the same memory may also be reached through `detach`, `.data` or `no_grad`. So each
storage has an owner: the tensor whose history the graph follows. Any other way in is marked.
"""

# pyright: basic, reportMissingImports=false

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ...errors import UnsupportedError
from ..graph import Call, Marker, Origin, Var, leaves, vars_in
from ..internals import Op, aten, base_of, formals_of
from .recorder import Recorder


class StoppingRecorder(Recorder):
    """A recorder whose graph has the gradients that autograd would give."""

    def __init__(self, origin: Callable[[], Origin], fake_mode: Any = None) -> None:
        super().__init__(origin, fake_mode)
        self._owners: dict[Var, torch.Tensor] = {}
        self._displaced: dict[int, torch.Tensor] = {}
        """The owners that have lost their storage to a detached alias, by their ids."""
        self._cut = set[Var]()
        """The views that were taken under `no_grad`. They claim to need gradients, and get none."""
        self._rerouted: dict[Var, Var] = {}
        self._twins = defaultdict[Var, set[Var]](set)
        """The storages that are one in PyTorch and two in the graph."""
        self._stale = set[Var]()
        """The storages that have missed a write to a twin."""

    def fake(self, var: Var, requires_grad: bool = False) -> torch.Tensor:
        if (tensor := super().fake(var, requires_grad)).requires_grad:
            self._owners[var] = tensor
            self.known.forget(var)
        return tensor

    def adopt(self, tensor: torch.Tensor) -> Var:
        var = super().adopt(tensor)
        if tensor.requires_grad:
            self._owners[var] = tensor
        return var

    def _base(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.substitute(base_of(tensor))  # TorchScript takes views of the real weights

    def routed(self, tensor: torch.Tensor) -> Var:
        """Returns the tensor of the graph that now takes the gradient of `tensor`."""
        var = self.var(tensor)
        while var in self._rerouted:
            var = self._rerouted[var]
        if var.storage in self._stale:
            raise UnsupportedError(
                "it reads a tensor that has changed in place, and that shares its memory with one "
                "that has a hook, a custom backward or new `.data`. Change a clone instead"
            )
        return var

    def carries_gradient(self, tensor: torch.Tensor) -> bool:
        """Whether a gradient of `tensor` would go on towards an input or a weight."""
        var, base = self.routed(tensor), self._base(tensor)
        owner = self._owners.get(var.storage)
        # What a node has saved comes back as another tensor, with the owner's history.
        is_owned = owner is base or (owner is not None and base.grad_fn is not None)
        return tensor.requires_grad and is_owned and var not in self._cut

    def _is_live(self, tensor: torch.Tensor) -> bool:
        if not torch.is_grad_enabled():
            return False
        if tensor.requires_grad and id(self._base(tensor)) in self._displaced:
            raise UnsupportedError(
                "it reads a tensor whose detached alias has been changed in place, by an operand "
                "that needs a gradient. Change a clone of the alias instead"
            )
        return self.carries_gradient(tensor)

    def operand(self, tensor: torch.Tensor, is_aliased: bool = False) -> Var:
        var = self.routed(tensor)
        if is_aliased or var.storage not in self._owners or self._is_live(tensor):
            return var
        return self.mark(Marker.STOP, [var.copy()], x=var)[0]

    def record(self, op: Op, arguments: dict[str, Any], returned: Any) -> Call:
        if op.is_view:
            source = next(iter(arguments.values()))
            is_cut = not torch.is_grad_enabled() or self.routed(source) in self._cut
            call = super().record(op, arguments, returned)
            if is_cut and source.requires_grad:
                self._cut.update(vars_in(call.results))
            return call
        tensors = [x for x in leaves(arguments.values()) if isinstance(x, torch.Tensor)]
        is_live = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        written = leaves(arguments[formal.name] for formal in formals_of(op) if formal.is_written)
        written = [x for x in written if isinstance(x, torch.Tensor)]
        unseen = [old for x in written if (old := self._before_write(x, is_live))]
        call = super().record(op, arguments, returned)
        for var, old in unseen:
            self._overwrite(var, Marker.THROUGH, x=var, stand_in=old)
        for tensor in written:
            self._stale |= self._twins.get(self.routed(tensor).storage, set())
        if is_live and call.read:
            for tensor in (*written, *leaves([returned])):
                if isinstance(tensor, torch.Tensor) and (var := self.routed(tensor)).is_inexact:
                    self._owners[var.storage] = self._base(tensor)
        return call

    def _before_write(self, tensor: torch.Tensor, is_seen: bool) -> tuple[Var, Var] | None:
        """Prepares a write. If autograd will miss it, returns the tensor and its old value."""
        var, base = self.routed(tensor), self._base(tensor)
        if (owner := self._owners.get(var.storage)) is None or self._is_live(tensor):
            return None
        if not is_seen:
            return var, self.mark(Marker.TAP, [var.copy()], x=var)[0]
        # The tensor starts a history of its own, in which the old elements are constants.
        self._overwrite(whole := self.routed(base), Marker.STOP, x=whole)
        if owner is not base:
            self._displaced[id(owner)] = owner
        return None

    def _overwrite(self, var: Var, marker: Marker, **arguments: Any) -> None:
        (marked,) = self.mark(marker, [var.copy()], **arguments)
        self.mark(aten.copy_.default, [], **{"self": var, "src": marked, "non_blocking": False})

    def reroute(self, tensor: torch.Tensor, stand_in: Var) -> None:
        """Sends the gradient that `tensor` gets from now on to `stand_in`."""
        var = self.routed(tensor)
        is_source = var in self.graph.constants or var in self.graph.inputs
        if var.viewed is None and self._base(tensor) is tensor and not is_source:
            self._overwrite(var, Marker.THROUGH, x=var, stand_in=stand_in)
            self._owners[var] = tensor
        else:  # the other tensors on its storage keep their own ways
            self._rerouted[var] = self._twin(tensor, var, stand_in)

    def replace_data(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        """Does what `tensor.data = value` does: the tensor keeps only its history."""
        new = self.routed(value)
        if self.carries_gradient(tensor):
            new = self._twin(tensor, new, self.routed(tensor))
        self.assign(tensor, new)

    def _twin(self, tensor: torch.Tensor, value: Var, stand_in: Var) -> Var:
        """Returns a copy of `value`, which `tensor` owns, and whose gradient goes to `stand_in`."""
        (new,) = self.mark(Marker.THROUGH, [value.copy()], x=value, stand_in=stand_in)
        for twin in (value.storage, *self._twins[value.storage]):
            self._twins[twin].add(new)
            self._twins[new].add(twin)
        self._owners[new] = self._base(tensor)
        return new
