"""PopTorch's own ops. All but `custom_op` also work outside a model that is being compiled."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import reduce
from typing import Any, Self

import torch

from ..torch_io.capture import marks
from ..torch_io.graph import leaves
from .enums import MatMulSerializationMode, MultiConvPlanType, OutputMode, OverlapMode
from .errors import Error, require
from .strategies import ShardedExecution
from .tracing import Trace, current_trace

_REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "none": torch.clone}


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Marks `x` as a loss, after reducing it by "sum", "mean" or "none", and returns that."""
    require(reduction in _REDUCTIONS, f"the reduction is sum, mean or none, not {reduction!r}")
    loss = _REDUCTIONS[reduction](x)
    if trace := current_trace():
        trace.mark_loss(loss)
    return loss


def recomputationCheckpoint(*tensors: Any) -> Any:
    """Returns its arguments, which recomputation then keeps."""
    if not all(map(torch.is_tensor, leaves(tensors))):
        raise ValueError("recomputationCheckpoint takes tensors, or lists of them")
    if trace := current_trace():
        trace.has_checkpoints = True
        marks.checkpoint()
    return tensors[0] if len(tensors) == 1 else tensors


def custom_op(
    inputs: Sequence[torch.Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[torch.Tensor],
    attributes: Mapping[str, Any] | None = None,
) -> list[torch.Tensor]:
    """Applies an operator that `ipuc.register_op` has registered. One in C++ cannot run."""
    return marks.custom_op(
        name, *inputs, returns=example_outputs, domain=domain, attributes=attributes
    )


def serializedMatMul(
    lhs: torch.Tensor,
    rhs: torch.Tensor,
    mode: MatMulSerializationMode,
    factor: int = 0,
    keep_precision: bool = False,
) -> torch.Tensor:
    """Returns `lhs @ rhs`, computed in `factor` pieces."""
    kinds = MatMulSerializationMode
    require(isinstance(mode, kinds), f"expected a MatMulSerializationMode, not {mode!r:.60}")
    if mode == kinds.Disabled or factor < 2 or min(lhs.ndim, rhs.ndim) < 2:
        return lhs @ rhs
    if mode == kinds.InputChannels:
        return torch.cat([rows @ rhs for rows in lhs.chunk(factor, -2)], -2)
    if mode == kinds.OutputChannels:
        return torch.cat([lhs @ columns for columns in rhs.chunk(factor, -1)], -1)
    terms = [a @ b for a, b in zip(lhs.chunk(factor, -1), rhs.chunk(factor, -2), strict=True)]
    return reduce(torch.add, (x.float() if keep_precision else x for x in terms)).to(terms[0].dtype)


def _inference_trace(op: str, *inputs: Any) -> Trace | None:
    for given in inputs:
        if not isinstance(given, list) or not all(map(torch.is_tensor, given)):
            raise ValueError(f"the inputs of {op} must be a list of tensors")
    if (trace := current_trace()) and trace.trains:
        raise Error(f"{op} is for inference only")
    return trace


def for_loop(
    count: int, body: Callable[..., Any], inputs: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Feeds `body` copies of `inputs` and then its own results, `count` times in all."""
    _inference_trace("for_loop", inputs)
    return marks.repeat(count, body, *inputs)


def cond(
    condition: torch.Tensor,
    then_body: Callable[..., Any],
    then_inps: list[torch.Tensor],
    else_body: Callable[..., Any],
    else_inps: list[torch.Tensor],
) -> list[torch.Tensor]:
    """Returns the results of one of the bodies, on its inputs. Each run chooses anew."""
    trace = _inference_trace("cond", then_inps, else_inps)

    def side(body: Callable[..., Any], inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        with trace.semantics() if trace else nullcontext():
            return tuple(leaves([body(*(x.clone() for x in inputs))]))

    sides = lambda: side(then_body, then_inps), lambda: side(else_body, else_inps)
    if marks.current_marks() is None:
        return list(sides[not condition]())
    return list(torch.ops.higher_order.cond(condition, *sides, ()))


def _positions(tensor: torch.Tensor, dim: int, start: Any, size: int, step: int) -> torch.Tensor:
    if size < 1 or tensor.shape[dim] % size:
        raise Error(f"the size {size} does not divide the extent {tensor.shape[dim]}")
    return torch.as_tensor(start).reshape(()).long() + torch.arange(0, size, step)


def dynamic_slice(
    tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int
) -> torch.Tensor:
    """Returns `[start : start + size : step]` along `dim`, for a `start` that is a tensor."""
    return tensor.index_select(dim, _positions(tensor, dim, start, size, step))


def dynamic_update(
    input: torch.Tensor, src: torch.Tensor, dim: int, start: torch.Tensor, size: int
) -> torch.Tensor:
    """Returns `input` with `src` in the place of `[start : start + size]` along `dim`."""
    if (input.ndim, input.dtype) != (src.ndim, src.dtype):
        raise Error("the input and the source of dynamic_update must have one rank and one type")
    return input.index_copy(dim, _positions(input, dim, start, size, 1), src)


class CPU:
    """A function or a module that the host runs in each inference. A file names it by `ID`."""

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        self.layer, self.ID = layer_to_call, ID

    def __call__(self, *tensors: torch.Tensor) -> Any:
        return marks.callback(self.layer, *tensors, name=self.ID)


def ipu_print_tensor(
    tensor: torch.Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: str = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
) -> torch.Tensor:
    """Returns `tensor`, which each call then prints to stderr, if anything uses the result."""
    settings = {name: value for name, value in locals().items() if name != "tensor"}
    if (trace := current_trace()) is None:
        return tensor
    has_gradient = print_gradient and trace.trains and tensor.requires_grad
    trace.prints[name := f"Print___{len(trace.prints)}"] = settings | {
        "print_gradient": has_gradient
    }
    return marks.mark(tensor, name)


def nop(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    """Returns `tensor`. All ops have the share of `setAvailableMemoryProportion`."""
    if not torch.is_tensor(tensor):
        raise Error(f"set_available_memory takes a tensor, not {type(tensor).__name__}")
    if trace := current_trace():
        trace.left_out.add("set_available_memory")
    return tensor


def _overlapping(mode: OverlapMode) -> Trace | None:
    """Returns the trace, if there is one and `mode` asks it to overlap transfers with work."""
    require(isinstance(mode, OverlapMode), f"expected an OverlapMode, not {mode!r:.60}")
    if (trace := current_trace()) is None or mode == OverlapMode.NoOverlap:
        return None
    options, trace.overlaps_transfers = trace.options, True
    if not (
        options.TensorLocations.io_tiles
        and isinstance(options._execution_strategy, ShardedExecution)
        and options.output_mode in (OutputMode.All, OutputMode.Sum)
    ):
        raise Error("overlap needs numIOTiles, ShardedExecution, and the output mode All or Sum")
    return trace


def set_overlap_for_input(input_tensors: Any, mode: OverlapMode) -> Any:
    """Returns the model's inputs, whose transfers then overlap its work."""
    trace = _overlapping(mode)
    if trace and any(all(x is not y for y in trace.inputs) for x in leaves([input_tensors])):
        raise Error("set_overlap_for_input takes only the model's own inputs")
    return input_tensors


def set_overlap_for_output(output_tensors: Any, mode: OverlapMode) -> Any:
    """Returns the model's outputs, whose transfers then overlap its work."""
    if trace := _overlapping(mode):
        trace.overlapped_outputs += leaves([output_tensors])
    return output_tensors


class MultiConv:
    """A context of convolutions that PopTorch plans together. Here each is planned alone."""

    _has_float_partials = False

    def _accept(self, *_: Any, **__: Any) -> Self:
        return self

    availableMemoryProportions = enableConvDithering = _accept
    perConvReservedTiles = cycleBackOff = _accept

    def partialsTypes(self, value: Any) -> Self:
        """If any is float32, all the program's partials are, as it has one type for them."""
        if not (types := {*leaves([value])}) <= {torch.float16, torch.float32}:
            raise ValueError(f"partials are torch.float16 or torch.float32, not {value!r}")
        self._has_float_partials = torch.float32 in types
        return self

    def planType(self, value: MultiConvPlanType | None) -> Self:
        require(isinstance(value, MultiConvPlanType | None), "expected a MultiConvPlanType")
        return self

    def __enter__(self) -> None:
        if trace := current_trace():
            if trace.in_multi_conv:
                raise Error("a MultiConv cannot be within another")
            trace.in_multi_conv, self._start = True, len(trace.marks.recorder.graph.calls)
            trace.left_out.add("MultiConv")
            trace.needs_float_partials |= self._has_float_partials

    def __exit__(self, failure: type | None, *_: object) -> None:
        if (trace := current_trace()) and failure is None:
            trace.in_multi_conv, calls = False, trace.marks.recorder.graph.calls[self._start :]
            if not any(call.kind == "aten.convolution" for call in calls):
                raise Error("a MultiConv needs a convolution")


class NameScope:
    """A context whose nodes are named as if they were in a submodule of this name."""

    def __init__(self, name: str) -> None:
        require(isinstance(name, str), f"a scope's name must be a string, not {name!r:.60}")
        self._name, self._stack = name, ExitStack()

    def __enter__(self) -> None:
        self._stack.enter_context(marks.name_scope(self._name))

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)


def _push_name_scope(name: str) -> None:
    if trace := current_trace():
        trace.scopes.append(scope := ExitStack())
        scope.enter_context(marks.name_scope(name))


def _pop_name_scope() -> None:
    if (trace := current_trace()) and trace.scopes:
        trace.scopes.pop().close()


def _internal_cast(tensor: torch.Tensor, dtype: str) -> torch.Tensor:
    return tensor.to({"FLOAT16": torch.float16, "FLOAT": torch.float32}[dtype], copy=True)


_LIBRARY = torch.library.Library("poptorch", "DEF")
for _schema, _function in (
    ("push_name_scope(str name) -> ()", _push_name_scope),
    ("pop_name_scope() -> ()", _pop_name_scope),
    ("internal_cast(Tensor tensor, str dtype) -> Tensor", _internal_cast),
):
    _LIBRARY.impl(_LIBRARY.define(_schema), _function, "CompositeImplicitAutograd")
