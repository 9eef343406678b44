"""The way of one eager op: trace it, place it, and run it now or queue it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ...errors import Error
from ...target.dtypes import INT32, Array
from .calls import split_call
from .current import context
from .devices import HOST, IPU
from .kernels import traced_kernel
from .placement import check_copy, missing_type, place
from .state import Context
from .tensor import Tensor


def schedule(active: Context, task: Callable[[], list[Array]]) -> Future[list[Array]]:
    if active.is_async():
        return active.executor.submit(task)
    results: Future[list[Array]] = Future()
    results.set_result(task())
    return results


def run_op(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    active = context()
    active.ensure_initialized()
    try:
        call, operands = split_call(name, function, args, kwargs)
        kernel = traced_kernel(call)
    except Error as error:
        return _failed(active, error)

    dtypes = [spec.dtype for spec in (*call.specs, *kernel.specs)]
    device = place(active, active.device_spec, name, missing_type(dtypes) or kernel.needs_host)
    for number, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            is_int32 = operand.dtype == INT32
            check_copy(active.device_policy, name, number, is_int32, operand.device_spec, device)

    def task() -> list[Array]:
        arrays = [x.storage() if isinstance(x, Tensor) else x for x in operands]
        return kernel.run("ipu" if device.device_type == IPU else "cpu", arrays)

    results = schedule(active, task)
    return kernel.pack([Tensor(results, n, spec, device) for n, spec in enumerate(kernel.specs)])


def _failed(active: Context, error: Error) -> Tensor:
    """Raises the error when the op would have run, which in async mode is later."""

    def task() -> list[Array]:
        raise error

    return Tensor(schedule(active, task), 0, error, HOST)
