"""Runs one eager op: traces it, chooses its device, and executes or queues it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ...errors import Error
from ...target.dtypes import INT32, Array
from .current import context
from .devices import HOST, IPU
from .executor import EXITING
from .invocation import split_arguments
from .placement import check_copy, place, unsupported_dtype
from .state import Context
from .tensor import Tensor
from .traced_op import TracedOp, trace_op


def schedule(active: Context, task: Callable[[], list[Array]]) -> Future[list[Array]]:
    """Returns the future results of `task`, which is queued in async mode and else runs now."""
    if active.is_async():
        if not EXITING.is_set():
            return active.executor.submit(task)
        active.async_wait()
    results: Future[list[Array]] = Future()
    results.set_result(task())
    return results


def run_op(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Runs an op of `ipuc.ops` eagerly, and returns its results as tensors."""
    active = context()
    active.ensure_initialized()
    try:
        invocation, operands = split_arguments(name, function, args, kwargs)
        traced = TracedOp(invocation) if invocation.key is None else trace_op(invocation)
    except Error as error:
        return _failed_tensor(active, error)

    dtypes = [spec.dtype for spec in (*invocation.specs, *traced.specs)]
    device = place(
        active, active.device_spec, name, unsupported_dtype(dtypes) or traced.host_reason
    )
    for number, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            is_int32 = operand.dtype == INT32
            check_copy(active.device_policy, name, number, is_int32, operand.device_spec, device)

    def task() -> list[Array]:
        arrays = [x.storage() if isinstance(x, Tensor) else x for x in operands]
        return traced.run("ipu" if device.device_type == IPU else "cpu", arrays)

    results = schedule(active, task)
    return traced.pack([Tensor(results, n, spec, device) for n, spec in enumerate(traced.specs)])


def _failed_tensor(active: Context, error: Error) -> Tensor:
    """Raises `error` now or, in async mode, returns a tensor that raises it when it is read."""

    def task() -> list[Array]:
        raise error

    return Tensor(schedule(active, task), 0, error, HOST)
