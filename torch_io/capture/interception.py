"""The function mode that sees the user's calls above autograd, before PyTorch takes them apart."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode, redispatch_function

from ...errors import UnsupportedError
from .. import internals
from ..graph import Marker, bind, leaves, map_leaves
from ..internals import Op, aten, formals_of, pytree
from .backwards import DifferentiatingRecorder
from .ctc import ctc_loss
from .recorder import Recorder, UnseenTensorError

_WHOLE: dict[Any, Op] = {
    spelling: op
    for op, *spellings in (
        (aten.linear.default, F.linear),
        (aten.matmul.default, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__),
        (aten.scaled_dot_product_attention.default, F.scaled_dot_product_attention),
        (aten.rms_norm.default, torch.rms_norm),
        (aten.dropout.default, torch.dropout),
        (aten.lstm.input, torch.lstm),
        (aten.gru.input, torch.gru),
        (aten.rnn_tanh.input, torch.rnn_tanh),
        (aten.rnn_relu.input, torch.rnn_relu),
    )
    for spelling in (op, *spellings)
}
"""The ops that are recorded whole, by each function that calls one."""
_WHOLE_BY_NAME = {"transformers.grouped_mm_fallback"}
"""Libraries' own ops that have a translation, whose gradient then serves for their backward."""
_DROPOUTS = {
    F.scaled_dot_product_attention: "dropout_p",
    torch.dropout: "p",
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), "dropout"),
}
_DIFFERENTIATE = torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward
_DATA: Any = torch.Tensor.data
_INDEX_TYPES, _MASK_TYPES = (torch.int32, torch.int64), (torch.bool, torch.uint8)


def whole_op(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Op | None:
    """Returns the op that a call of `function` is, if that is one to record whole."""
    if (op := _WHOLE.get(function)) is None:
        is_known = isinstance(function, internals.OpPacket) and str(function) in _WHOLE_BY_NAME
        return function.default if is_known else None
    formals = formals_of(op)
    is_packed = len(formals) > 8 and len(args) > 3 and not isinstance(args[3], bool)
    return None if is_packed or kwargs.keys() - {formal.name for formal in formals} else op


def dropout_argument(op: Any) -> str | None:
    """Returns the name of the argument of a whole op that gives its share of dropout."""
    return next((name for function, name in _DROPOUTS.items() if _WHOLE[function] is op), None)


def _number(index: Any) -> Any:
    """Returns a scalar tensor of integers as a number, which is a symbol if only a run knows it."""
    is_scalar = torch.is_tensor(index) and not index.ndim and index.dtype in _INDEX_TYPES
    return index.item() if is_scalar and not internals.has_own_derivatives() else index


def _axes_indexed(index: Any) -> int:
    if index is None or index is Ellipsis or isinstance(index, bool):
        return 0
    if isinstance(index, list | np.ndarray):
        index = _tensor(index)
    return index.ndim if torch.is_tensor(index) and index.dtype in _MASK_TYPES else 1


def _select_symbols(tensor: torch.Tensor, key: Any) -> tuple[torch.Tensor, Any]:
    """Applies the scalar indices of `key` whose values PyTorch would insist on knowing.

    For example, `x[:, n, 1]` becomes the tensor `x.select(1, n)` and the key `[:, 1]`.
    """
    indices = [_number(index) for index in (key if isinstance(key, tuple) else (key,))]
    for position, index in reversed(list(enumerate(indices))):
        if isinstance(index, slice):
            indices[position] = slice(*map(_number, (index.start, index.stop, index.step)))
        elif isinstance(index, torch.SymInt):
            before, rest = indices[:position], indices[position:]
            from_end = any(earlier is Ellipsis for earlier in before)
            axis = -sum(map(_axes_indexed, rest)) if from_end else sum(map(_axes_indexed, before))
            tensor = tensor.select(axis, indices.pop(position))
    return tensor, tuple(indices) if isinstance(key, tuple) or not indices else indices[0]


def _get_item(tensor: torch.Tensor, key: Any) -> torch.Tensor:
    tensor, key = _select_symbols(tensor, key)
    return tensor[key]


def _set_item(tensor: torch.Tensor, key: Any, value: Any) -> None:
    tensor, key = _select_symbols(tensor, key)
    tensor[key] = value


def _tensor(data: Any, *, requires_grad: bool = False, **settings: Any) -> torch.Tensor:
    """Does what `torch.tensor` does, which would insist on the values of tensors in a list."""
    if not (isinstance(data, list | tuple) and any(map(torch.is_tensor, leaves(data)))):
        return torch.tensor(data, requires_grad=requires_grad, **settings)
    items = (x.detach().reshape(()) if torch.is_tensor(x) else _tensor(x) for x in data)
    return torch.stack(list(items)).to(settings.get("dtype")).requires_grad_(requires_grad)


def _refuse_packing(*_: Any) -> None:
    raise UnsupportedError("a packed sequence has no fixed shape. Use the padded one, and a mask")


class OpenMode(TorchFunctionMode):
    """A function mode that also sees the calls which `torch.nn.functional` makes."""

    def proceed(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(function, FunctionType) and function.__module__ == F.__name__:
            with self:
                return redispatch_function(function, types, args, kwargs)
        return function(*args, **kwargs)


class Interception(OpenMode):
    """Swaps real tensors for fake ones, keeps layers whole, and passes on what autograd is told."""

    def __init__(self, recorder: Recorder, keeps_whole: bool) -> None:
        super().__init__()
        self._recorder, self._keeps_whole = recorder, keeps_whole
        self._handlers: dict[Any, Callable[..., Any]] = {
            _DATA.__get__: self._get_data,
            _DATA.__set__: self._set_data,
            torch.Tensor.register_hook: self._register_hook,
            internals.ASSERT: lambda *_, **__: None,
            internals.PACK_SEQUENCE: _refuse_packing,
            torch.tensor: _tensor,
            torch.ctc_loss: ctc_loss,
            torch.Tensor.__getitem__: _get_item,
            torch.Tensor.__setitem__: _set_item,
            torch.Tensor.numpy: self._numpy,
            torch.Tensor.__array__: lambda x, *args, **kwargs: self._numpy(x).__array__(*args),
            torch.ops.higher_order.cond: self._cond,
        }

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        recorder = self._recorder
        args, kwargs = map_leaves(recorder.substitute, (tuple(args), kwargs or {}))
        if func in _DIFFERENTIATE and self._keeps_whole:
            raise UnseenTensorError("the backward pass of a whole op reads what is not recorded")
        if handler := self._handlers.get(func):
            return handler(*args, **kwargs)
        if isinstance(func, internals.ControlFlowOp):
            raise UnsupportedError(f"torch.{func.name()} has no translation. Use a Python loop")
        if not self._keeps_whole or (op := whole_op(func, args, kwargs)) is None:
            return self.proceed(func, types, args, kwargs)
        arguments = bind(op, args, kwargs)
        is_identity = op is aten.dropout.default and not (arguments["train"] and arguments["p"])
        if is_identity or torch.is_autocast_enabled("cpu") or internals.has_own_derivatives():
            return func(*args, **kwargs)
        with recorder.paused():
            returned = func(*args, **kwargs)
        recorder.record(op, arguments, returned)
        return returned

    def _get_data(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(self._recorder, DifferentiatingRecorder):
            self._recorder.expose(tensor)
        return tensor.data

    def _set_data(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        recorder = self._recorder
        if (tensor.shape, tensor.dtype) != (value.shape, value.dtype):
            raise UnsupportedError("it gives a tensor `.data` of another shape or type")
        if isinstance(recorder, DifferentiatingRecorder):
            recorder.replace_data(tensor, value)
        else:
            recorder.assign(tensor, recorder.var(value))
        with recorder.paused():
            tensor.data = value

    def _register_hook(self, tensor: torch.Tensor, hook: Callable[..., Any]) -> Any:
        if isinstance(self._recorder, DifferentiatingRecorder):
            return self._recorder.add_hook(tensor, hook)
        return tensor.register_hook(hook)

    def _numpy(self, tensor: torch.Tensor, force: bool = False) -> Any:
        if (known := self._recorder.known.value_of(self._recorder.var(tensor))) is None:
            raise UnsupportedError("numpy needs data that only a run has. Use PyTorch's functions")
        with internals.without_modes():
            array = known.numpy(force=True).copy()
        array.flags.writeable = False  # the graph would miss a write
        return array

    def _cond(self, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        recorder = self._recorder
        if not isinstance(condition, torch.Tensor):
            condition = torch.full((), condition, dtype=torch.bool)
        start, holds = len(recorder.graph.calls), condition.reshape(()).bool()
        with self:
            chosen, tree = pytree.tree_flatten(then(*operands))
            other, other_tree = pytree.tree_flatten(otherwise(*operands))
        types = [[(x.shape, x.dtype) for x in side] for side in (chosen, other)]
        if tree != other_tree or types[0] != types[1]:
            raise UnsupportedError("the branches of torch.cond must give the same shapes and types")
        calls = recorder.graph.calls[start:]
        own = {*recorder.literals, *(var for call in calls for var in call.results)}
        if any(var.storage not in own for call in calls for var in call.written):
            raise UnsupportedError("a branch of torch.cond may change no tensor from outside")
        sides = [list(map(recorder.snapshot, side)) for side in (chosen, other)]
        with recorder.paused():  # which tells autograd that each result comes from both sides
            results = [torch.where(holds, a, b) for a, b in zip(chosen, other, strict=True)]
        made = [recorder.adopt(tensor) for tensor in results]
        recorder.mark(
            Marker.CHOOSE, made, condition=recorder.var(holds), chosen=sides[0], otherwise=sides[1]
        )
        return pytree.tree_unflatten(results, tree)
