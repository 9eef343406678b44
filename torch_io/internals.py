"""Each use of PyTorch's private API. The extra `torch` pins the versions for which they hold."""

# pyright: basic, reportMissingImports=false

import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.utils.checkpoint
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import no_python_dispatcher
from torch._higher_order_ops import utils as control_flow
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Op: TypeAlias = torch._ops.OpOverload
"""One overload of an operator, such as `aten.add.Tensor`."""
OpPacket = torch._ops.OpOverloadPacket
DispatchMode = TorchDispatchMode
ControlFlowOp = torch._ops.HigherOrderOperator
pytree: Any = _pytree
aten: Any = torch.ops.aten
NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
"""What a fake tensor raises when it is asked for something that its elements decide."""
_torch: Any = torch
ASSERT, PACK_SEQUENCE = _torch._assert, _torch._pack_padded_sequence
_COMPOSITE = _torch._C.DispatchKey.CompositeImplicitAutograd
_FUNCTION_APPLY = _torch.autograd.Function.apply.__func__.__code__


class Formal(NamedTuple):
    """One argument of an op's schema."""

    name: str
    default: Any
    is_keyword: bool
    is_written: bool


@cache
def formals_of(op: Op) -> tuple[Formal, ...]:
    return tuple(
        Formal(x.name, x.default_value, x.kwarg_only, bool(x.alias_info and x.alias_info.is_write))
        for x in op._schema.arguments
    )


def decomposition_of(op: Op) -> Callable[..., Any] | None:
    """Returns PyTorch's spelling of `op` in simpler ops, if it has one."""
    if is_composite(op):
        return partial(op._op_dk, _COMPOSITE)  # and not a Python kernel, which may differ
    if op.namespace == "prims":  # in which some decompositions end
        return getattr(op, "impl_aten", None)
    return _core_decompositions().get(op) or decomposition_table.get(op)


@cache
def _core_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions())


@cache
def is_composite(op: Op) -> bool:
    """Returns whether eager PyTorch itself runs `op` as other ops."""
    is_known = _torch._C._dispatch_has_kernel(op.name())
    return is_known and _torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)


def new_fake_mode() -> Any:
    """Returns a mode whose tensors have no data, and may have extents that data would decide."""
    return fake_tensor.FakeTensorMode(shape_env=ShapeEnv())


def is_fake(tensor: torch.Tensor) -> bool:
    """Returns whether a tensor is fake, or is what `torch.vmap` and its kin make of a fake one."""
    return isinstance(tensor, fake_tensor.FakeTensor) or fake_tensor.is_fake(tensor)


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return _torch._C._is_alias_of(first, second)


def expression_of(number: Any) -> Any:
    """Returns the sympy expression of a `SymInt`, a `SymFloat` or a `SymBool`."""
    return number.node.expr


@contextmanager
def without_modes() -> Generator[None]:
    """A context in which ops run for real, and unseen."""
    with _disable_current_modes(), without_function_modes():
        yield


def without_function_modes() -> Any:
    return _torch._C.DisableTorchFunction()


def with_lazy_conjugates() -> Any:
    """Returns a context in which an op gets a conjugated or negated view as it is.

    PyTorch would copy it below autograd, where the copy would seem to need no gradient.
    """
    keys = _torch._C.DispatchKey
    both = _torch._C.DispatchKeySet(keys.Conjugate).add(keys.Negative)
    return _torch._C._ExcludeDispatchKeyGuard(both)


@contextmanager
def above_autograd() -> Generator[None]:
    """A context that undoes what a dispatch mode, or a caller that traces, has switched off."""
    none = _torch._C.DispatchKeySet(_torch._C.DispatchKey.Undefined)
    keys = _torch._C.DispatchKey
    default = none.add(keys.BackendSelect).add(keys.ADInplaceOrView)
    no_autocast = none.add(keys.AutocastCPU).add(keys.AutocastCUDA)
    with (
        no_python_dispatcher(),
        torch.inference_mode(False),
        _torch._C._ForceDispatchKeyGuard(default, no_autocast),
    ):
        yield


def has_own_derivatives() -> bool:
    """Returns whether `torch.func` or forward-mode differentiation is at work."""
    in_dual_level = _torch.autograd.forward_ad._current_level >= 0
    return _torch._C._are_functorch_transforms_active() or in_dual_level


@contextmanager
def functionalising() -> Generator[None]:
    """A context in which an op that writes to a `wrapped` tensor runs as ops that write nothing."""
    _torch._enable_functionalization(reapply_views=True)
    try:
        yield
    finally:
        _torch._disable_functionalization()


def wrapped(tensor: torch.Tensor) -> torch.Tensor:
    return _torch._to_functional_tensor(tensor)


def present_value(wrapper: torch.Tensor) -> torch.Tensor:
    """Returns what a `wrapped` tensor holds, after all writes to its aliases."""
    _torch._sync(wrapper)
    return _torch._from_functional_tensor(wrapper)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor of which autograd takes this one to be a view, or else the tensor."""
    return tensor if tensor._base is None else tensor._base


def hooks_of(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values())


def has_hooks_after_accumulation(tensor: torch.Tensor) -> bool:
    return bool(tensor._post_accumulate_grad_hooks)


def has_saved_tensor_hooks() -> bool:
    return _torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def node_hooks(node: Any) -> tuple[list[Callable[..., Any]], list[Callable[..., Any]]]:
    """Returns the hooks that run before a node of autograd's graph, and those that run after it."""

    def registered(register: Callable[..., Any]) -> list[Callable[..., Any]]:
        handle = register(lambda *_: None)  # whose dict holds the others
        hooks = handle.hooks_dict_ref()
        handle.remove()
        return list(hooks.values())

    return registered(node.register_prehook), registered(node.register_hook)


def is_function_node(node: Any) -> bool:
    """Returns whether a node of autograd's graph belongs to a `torch.autograd.Function`."""
    return isinstance(node, _torch.autograd.function.BackwardCFunction)


def output_count(node: Any) -> int:
    """Returns how many results the op of a node of autograd's graph has."""
    return len(node._input_metadata)


def runs_function(frame: FrameType) -> bool:
    """Returns whether this is the frame of `torch.autograd.Function.apply`."""
    return frame.f_code is _FUNCTION_APPLY


def function_arguments(frame: FrameType) -> Sequence[Any]:
    """Returns the arguments of the frame of which `runs_function` holds."""
    return frame.f_locals["args"]


def node_number(node: Any) -> int:
    """Returns the position of a node among those that this thread has made."""
    return node._sequence_nr()


def next_node_number() -> int:
    return _torch._C._autograd._get_sequence_nr()


def saved_by(node: Any) -> Iterator[Any]:
    """Yields what a node of autograd's graph keeps for the backward pass."""
    if is_function_node(node):
        yield from node.saved_tensors
    yield from (getattr(node, name) for name in dir(node) if name.startswith("_saved_"))


TABLES = "_parameters", "_buffers", "_modules"
"""The attributes of a module whose entries pass for attributes themselves."""


def pre_hooks_of(module: torch.nn.Module) -> dict[int, Any]:
    """Returns the module's own table of the hooks that run before its `forward`."""
    return module._forward_pre_hooks


def without_subclasses() -> Any:
    """Returns a context in which a subclass of `Tensor` is not asked about the calls on it."""
    return _torch._C.DisableTorchFunctionSubclass()


NOT_INTERCEPTED = _torch._C._disabled_torch_function_impl
"""The `__torch_function__` of a subclass on which ops give plain tensors."""


def note_step(optimizer: torch.optim.Optimizer) -> None:
    """Tells the optimizer's schedulers that it has stepped, or they would warn."""
    vars(optimizer)["_opt_called"] = True


def aot_backend(compiler: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a backend for `torch.compile`, whose `compiler` gets functional graphs of ATen ops.

    AOTAutograd differentiates, and restores the aliases of the results and the writes to inputs.
    """
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func

    def boxed(graph: Any, example_inputs: Any) -> Any:
        return make_boxed_func(compiler(graph))

    return aot_autograd(fw_compiler=boxed)


_patching = threading.RLock()


@contextmanager
def _replaced(owner: Any, name: str, replacement: Callable[..., Any]) -> Generator[None]:
    """A context in which a call of `owner.name` goes to `replacement`, in this thread alone."""
    original, own, thread = getattr(owner, name), vars(owner).get(name), threading.get_ident()

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (replacement if threading.get_ident() == thread else original)(*args, **kwargs)

    setattr(owner, name, choose)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def tracing(checkpointed: Callable[[], Any]) -> Generator[None]:
    """A context in which this thread's code takes the paths that suit tensors without data.

    A checkpointed function runs plainly, inside the context that `checkpointed` returns.
    `torch.cond` calls its op without compiling the branches. PyTorch logs no failures.
    """

    def reentrant(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        # PyTorch gives such a function no gradients unless an argument needs one.
        needs = any(torch.is_tensor(x) and x.requires_grad for x in args)
        with checkpointed(), torch.set_grad_enabled(needs and torch.is_grad_enabled()):
            return function(*args)

    def non_reentrant(*_: Any, **__: Any) -> Iterator[None]:
        with checkpointed():
            yield

    def call_directly(function: Callable[..., Any], args: Any, kwargs: Any = None) -> Any:
        return function(*args, **(kwargs or {}))

    checkpoint = _torch.utils.checkpoint
    with _patching, ExitStack() as stack:
        for owner, name, replacement in (
            (torch.compiler, "is_compiling", lambda: True),
            (torch.compiler, "is_exporting", lambda: True),
            (checkpoint.CheckpointFunction, "apply", reentrant),
            (checkpoint, "_checkpoint_without_reentrant_generator", non_reentrant),
            (control_flow, "_hop_compile_and_call", call_directly),
        ):
            stack.enter_context(_replaced(owner, name, replacement))
        yield


@contextmanager
def unlogged() -> Generator[None]:
    """A context in which this thread's failures on fake tensors are raised, and not logged too."""
    thread = threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    modules = "_subclasses.fake_tensor", "fx.experimental.symbolic_shapes"
    with ExitStack() as stack:
        for name in (*modules, "fx.experimental.recording"):
            (logger := logging.getLogger(f"torch.{name}")).addFilter(is_of_another_thread)
            stack.callback(logger.removeFilter, is_of_another_thread)
        yield
