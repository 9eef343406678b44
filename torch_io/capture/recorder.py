"""The dispatch mode that records each ATen op, just below autograd."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ...errors import UnsupportedError
from .. import internals
from ..graph import Call, Graph, Marker, Origin, Var, bind, leaves, map_leaves, unbind
from ..internals import Op, aten
from .known_values import KnownValues
from .numbers import SYMBOLIC, Symbols

_AS_VIEWS = {
    getattr(getattr(aten, f"{name}_"), overload): getattr(getattr(aten, name), view)
    for name, overload, view in (
        *((name, "default", "default") for name in ("t", "detach", "unsqueeze", "as_strided")),
        *(("squeeze", overload, overload) for overload in ("default", "dim", "dims")),
        ("transpose", "default", "int"),
    )
}
"""The ops that turn a tensor into a view of itself, each with the op that makes that view."""
_DEVICE = torch.ops.prim.device.default
_CPU = torch.device("cpu")


class UnseenTensorError(UnsupportedError):
    """An op reads a fake tensor whose making was not recorded."""


class Recorder(internals.DispatchMode):
    """Records the ops that run inside it, on fake tensors. A real one becomes a constant.

    It changes no real tensor, and only this thread's ops come to it.
    """

    def __init__(self, origin: Callable[[], Origin] = Origin, fake_mode: Any = None) -> None:
        super().__init__()
        self.origin, self.fake_mode = origin, fake_mode or internals.new_fake_mode()
        self.graph = Graph([], [], [], {})
        self.known, self.symbols = KnownValues(), Symbols(self)
        self.literals = set[Var]()
        """The constants that the code made itself, as by `torch.tensor`."""
        self.differentiated = set[int]()
        """The ids of real tensors that are to have gradients, whatever they say themselves."""
        self.strangers: dict[Var, torch.Tensor] | None = None
        """If this is a dict, it takes in the fake tensors whose making was not recorded."""
        self.expired = set[Var]()
        """The tensors of the bodies of loops that have ended, which it is an error to read."""
        self._vars: dict[int, tuple[torch.Tensor, Var]] = {}
        self._fakes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._is_paused = False

    @contextmanager
    def recording(self) -> Generator[None]:
        with internals.unlogged(), internals.with_lazy_conjugates(), self.fake_mode, self:
            yield

    @contextmanager
    def paused(self) -> Generator[None]:
        """A context whose ops run on the fake tensors, and are not recorded."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def fake(self, var: Var, requires_grad: bool = False) -> torch.Tensor:
        """Returns a new fake tensor that stands for `var`."""
        with internals.without_modes(), self.fake_mode, torch.inference_mode(False):
            tensor = torch.empty_strided(var.shape, var.strides, dtype=var.dtype, device=_CPU)
            if isinstance(var.offset, int) and var.offset:
                size = tensor.untyped_storage().nbytes() // var.dtype.itemsize + var.offset
                memory = tensor.new_empty(size)
                tensor = memory.as_strided(var.shape, var.strides, var.offset).detach()
            self.assign(tensor.requires_grad_(requires_grad and var.is_inexact), var)
        return tensor

    def add_input(self, var: Var, requires_grad: bool = False) -> torch.Tensor:
        self.graph.inputs.append(var)
        return self.fake(var, requires_grad)

    def add_constant(self, real: torch.Tensor) -> torch.Tensor:
        """Returns the fake tensor that stands for a real one which is met for the first time."""
        if real.layout != torch.strided or real.is_quantized or real.is_nested:
            raise UnsupportedError("only dense tensors of plain numbers can be compiled")
        self.graph.constants[var := Var.like(real)] = real
        self.known.add_constant(var, real)
        return self.fake(var, real.requires_grad or id(real) in self.differentiated)

    def substitute(self, value: Any) -> Any:
        """Returns `value`, or if it is a real tensor, the fake one that stands for it."""
        if not isinstance(value, torch.Tensor) or internals.is_fake(value):
            return value
        if id(value) not in self._fakes:
            with internals.without_modes():
                self._fakes[id(value)] = value, self.add_constant(value)
        return self._fakes[id(value)][1]

    def tie(self, real: torch.Tensor, first: torch.Tensor) -> None:
        """Makes `real` another name for the real tensor `first`."""
        self._fakes[id(real)] = real, self.substitute(first)

    def assign(self, tensor: torch.Tensor, var: Var) -> None:
        self._vars[id(tensor)] = tensor, var  # keeping the tensor keeps its id its own

    def adopt(self, tensor: torch.Tensor) -> Var:
        """Returns a new tensor of the graph for a fake one that was made while `paused`."""
        self.assign(tensor, var := Var.like(tensor))
        return var

    def var(self, tensor: torch.Tensor) -> Var:
        if (entry := self._vars.get(id(self.substitute(tensor)))) is not None:
            if entry[1] in self.expired:
                raise UnsupportedError("it uses a tensor from within a loop. Carry that out")
            return entry[1]
        if self.strangers is None:
            raise UnseenTensorError("it uses a tensor that is left from an earlier trace")
        self.strangers[var := self.adopt(tensor)] = tensor
        return var

    def operand(self, tensor: torch.Tensor, is_aliased: bool = False) -> Var:
        """Returns what an op gets for `tensor`. It `is_aliased` if the op views or writes it."""
        return self.var(tensor)

    def mark(self, op: Op | Marker, results: Iterable[Var], /, **arguments: Any) -> list[Var]:
        """Appends a call that the user's code did not make, and returns its results."""
        made = list(results)
        self.append(Call(op, arguments, [*made], self.origin()))
        return made

    def append(self, call: Call) -> None:
        self.graph.calls.append(call)
        self.known.follow(call)

    def record(self, op: Op, arguments: dict[str, Any], returned: Any) -> Call:
        """Appends the call of `op` on fake tensors that has `returned`."""
        formals = internals.formals_of(op)
        aliased = {x.name for x in formals if x.is_written or (op.is_view and x is formals[0])}

        def convert(value: Any, is_aliased: bool) -> Any:
            if isinstance(value, torch.Tensor):
                return self.operand(value, is_aliased)
            if isinstance(value, list | tuple):
                return [convert(item, is_aliased) for item in value]
            return self.symbols.argument(value) if isinstance(value, SYMBOLIC) else value

        converted = {name: convert(x, name in aliased) for name, x in arguments.items()}
        call = Call(op, converted, [], self.origin())
        viewed = call.operands[0].storage if op.is_view else None
        if op is aten.as_strided.default and viewed:  # which reads the memory, and not the view
            converted |= {"self": viewed, "storage_offset": returned.storage_offset()}
        written = {id(x) for x in leaves(arguments[x.name] for x in formals if x.is_written)}
        for result in leaves([returned]):
            is_new = isinstance(result, torch.Tensor) and id(result) not in written
            call.results.append(var := Var.like(result, viewed) if is_new else None)
            if var is not None:
                self.assign(result, var)
                self.symbols.note_extents(var)
        self.append(call)
        return call

    def run(self, op: Op, arguments: dict[str, Any]) -> Any:
        """Runs `op` on fake tensors, and records it."""
        args, kwargs = unbind(op, arguments)
        self.record(op, arguments, returned := op(*args, **kwargs))
        return returned

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with internals.without_function_modes():
            if func is _DEVICE or self._is_paused or func.namespace in ("prim", "profiler"):
                return func(*args, **(kwargs or {}))
            try:
                return self._dispatch(func, args, kwargs or {})
            except TypeError as error:  # after which Python would try another operator, in silence
                raise RuntimeError(str(error)) from error

    def _dispatch(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default and not internals.is_fake(args[0]):
            self.literals.add(self.var(literal := self.substitute(args[0])))
            return literal
        args, kwargs = map_leaves(self.substitute, (tuple(args), kwargs))
        if kwargs.get("device") is not None:
            kwargs["device"] = _CPU
        if op is aten.native_batch_norm.default and args[5] and args[3] is not None:
            op = aten._native_batch_norm_legit.default  # whose schema admits what it writes
        if op is aten._efficientzerotensor.default:
            op = aten.zeros.default  # ops on the efficient kind are rewritten below autograd
        if op is aten._local_scalar_dense.default:
            return self._item(args[0])
        if internals.is_composite(op) and (spelling := internals.decomposition_of(op)):
            with self:  # such an op comes here only under `inference_mode`
                return spelling(*args, **kwargs)
        if view := _AS_VIEWS.get(op):
            arguments = bind(view, args, kwargs)
            seen = self.run(view, arguments)
            self.assign(args[0], self.var(seen))
            return op(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags:
            raise UnsupportedError(f"{op.overloadpacket} gives a tensor other memory")
        return self.run(op, bind(op, args, kwargs))

    def settle(self) -> None:
        """Brings the graph up to date with what has happened since the last op."""

    def snapshot(self, tensor: torch.Tensor) -> Var:
        """Returns a tensor of the graph that keeps what `tensor` holds now."""
        self.settle()
        return self.mark(Marker.TAP, [self.var(tensor).copy()], x=self.operand(tensor))[0]

    def _item(self, tensor: torch.Tensor) -> Any:
        self.settle()
        if (known := self.known.value_of(self.var(tensor))) is not None:
            with internals.without_modes():
                return known.item()
        number = aten._local_scalar_dense.default(tensor)
        (var,) = self.mark(Marker.STOP, [self.var(tensor).copy()], x=self.operand(tensor))
        self.symbols.note_item(number, var)
        return number
