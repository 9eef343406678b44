"""Device names, scopes and settings, compared with TensorFlow's with the IPU for the GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import ipuc
from ipuc import eager
from ipuc.eager import Context, DeviceSpec

LOCAL = "/job:localhost/replica:0/task:0"
CPU0, IPU0 = f"{LOCAL}/device:CPU:0", f"{LOCAL}/device:IPU:0"


@contextmanager
def raises_error(kind, message):
    with pytest.raises(kind, match=message) as caught:
        yield
    assert isinstance(caught.value, ipuc.Error)


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("", ""),
        ("ipu", "/device:IPU:*"),
        ("/Cpu:1", "/device:CPU:1"),
        ("IPU:*", "/device:IPU:*"),
        ("/device:ipu:2", "/device:IPU:2"),
        ("/device:mine:*", "/device:mine:*"),
        ("/IPU:0/task:3/job:w/replica:1", "/job:w/replica:1/task:3/device:IPU:0"),
    ],
)
def test_names(name, printed):
    spec = DeviceSpec.from_string(name)
    assert spec.to_string() == printed
    assert {spec} == {DeviceSpec.from_string(printed)}
    assert spec != DeviceSpec(job="other")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("/x:1", "Unknown attribute: 'x' in '/x:1'"),
        ("device:IPU", "Unknown attribute: 'device'"),
        ("/cpu:0/device:IPU:0", "Cannot specify multiple device types"),
        ("IPU:one", "must be an integer"),
        ("/task:-1", "must be an integer"),
    ],
)
def test_bad_names(name, message):
    with raises_error(ValueError, message):
        DeviceSpec.from_string(name)


def test_defaults():
    ctx = Context()
    assert ctx.executing_eagerly() and ctx.in_eager_mode() and not ctx.in_graph_mode()
    assert (ctx.scope_name, ctx.device_name, ctx.execution_mode) == ("", "", eager.SYNC)
    assert ctx.device_policy == eager.DEVICE_PLACEMENT_SILENT
    assert ctx.soft_device_placement
    assert ctx.devices() == [CPU0, IPU0]
    ctx.scope_name = "foo"
    assert ctx.scope_name == "foo"


def test_async_context_has_devices():
    ctx = Context(execution_mode=eager.ASYNC)
    ctx.ensure_initialized()
    assert ctx.is_async() and CPU0 in ctx.devices()


def test_scopes_nest_and_merge():
    ctx = Context()

    def check(name):
        assert ctx.device_name == ctx.device_spec.to_string() == name

    with ctx.device("IPU:0"):
        check(IPU0)
        with ctx.device(None):
            check("")
            with ctx.device("CPU:1"), ctx.device("IPU"):
                check(f"{LOCAL}/device:IPU:1")
        with ctx.device("/job:worker"):
            check("/job:worker/replica:0/task:0/device:IPU:0")
        check(IPU0)
    check("")


def test_scopes_take_specs_and_logical_devices():
    ctx = Context()
    assert ctx.list_logical_devices() == [("/device:CPU:0", "CPU"), ("/device:IPU:0", "IPU")]
    for name, logical in zip([CPU0, IPU0], ctx.list_logical_devices(), strict=True):
        for device in (logical, DeviceSpec.from_string(name)):
            with ctx.device(device):
                assert ctx.device_name == name
    scope = ctx.device(0)
    with raises_error(ValueError, "Expecting a string device name"):
        scope.__enter__()


def test_scopes_must_be_left_in_order():
    ctx = Context()
    outer, inner = ctx.device("CPU:0"), ctx.device("IPU:0")
    with outer, inner, raises_error(RuntimeError, "without proper scope nesting"):
        outer.__exit__(None, None, None)
    assert ctx.device_name == ""


def test_device_count():
    assert Context(config=eager.ConfigProto(device_count={"IPU": 0})).num_ipus() == 0
    ctx = Context(device_count={"CPU": 3, "IPU": 2})
    assert (len(ctx.list_logical_devices("CPU")), ctx.num_ipus()) == (3, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"device_count": {"CPU": 0}},
        {"device_count": {"IPU": 1.5}},
        {"device_count": {"GPU": 1}},
        {"device_count": 2},
        {"config": {}},
        {"device_policy": "loud"},
        {"execution_mode": 2},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ipuc.InvalidInputError):
        Context(**settings)


def test_logical_cpus_are_set_once():
    ctx = Context()
    ctx.ensure_initialized()
    ctx.set_logical_cpu_devices(4)
    assert len(ctx.list_logical_devices("CPU")) == 4
    with raises_error(RuntimeError, "Virtual CPUs already set"):
        ctx.set_logical_cpu_devices(8)


def test_remote_cpus_do_not_count_as_set():
    ctx = Context()
    ctx._logical_devices.append(eager.LogicalDevice("/job:worker/replica:0/task:1", "CPU"))
    assert len(ctx.list_logical_devices("CPU")) == 2
    ctx.set_logical_cpu_devices(4)
    assert len(ctx.list_logical_devices("CPU")) == 4


def test_visible_devices_are_fixed_by_first_use():
    ctx = Context(device_count={"IPU": 3})
    ctx.set_visible_devices(["IPU:2"])
    with ctx.device("IPU:0"), raises_error(RuntimeError, "after being initialized"):
        ctx.set_visible_devices([])
    assert ctx.devices() == [CPU0, IPU0]


def test_execution_mode_is_shared_only_before_first_use():
    ctx = Context()
    ctx.execution_mode = eager.ASYNC
    assert ctx.execution_mode == in_thread(lambda: ctx.execution_mode) == eager.ASYNC
    ctx.ensure_initialized()
    ctx.execution_mode = None
    assert (ctx.execution_mode, in_thread(lambda: ctx.execution_mode)) == (eager.SYNC, eager.ASYNC)


def test_a_thread_starts_from_the_defaults():
    ctx = Context()

    def state():
        return ctx.in_eager_mode(), ctx.scope_name, ctx.device_name, ctx.device_policy

    defaults = state()
    ctx.scope_name, ctx.device_policy, ctx.soft_device_placement = "foo", "explicit", False
    with ctx.device("IPU:0"):
        assert in_thread(state) == defaults != state()
    assert in_thread(lambda: (ctx.num_ipus(), ctx.soft_device_placement)) == (1, False)


def test_seeds():
    ctx = Context()

    def drawn(seed):
        ctx.set_global_seed(seed)
        return ctx.next_op_seed(), in_thread(ctx.next_op_seed)

    assert drawn(123) == drawn(np.array(123)) == drawn(eager.constant(123)) != drawn(-123)
    assert drawn([1, 2]) == drawn((1, 2)) == drawn(np.array([1, 2])) != drawn([2, 1])
    for bad in (1.5, "one", [], [1, None]):
        with raises_error(ValueError, "a seed must be"):
            ctx.set_global_seed(bad)


def test_the_queue_keeps_order_and_drops_what_follows_a_failure():
    executor, gate, done = Context().executor, threading.Event(), []
    tasks = [gate.wait, lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)]
    results = [executor.submit(task) for task in tasks]
    assert not results[1].done()
    gate.set()
    for step in (executor.wait, results[3].result, lambda: executor.submit(list)):
        with pytest.raises(ZeroDivisionError):
            step()
    executor.clear_error()
    executor.submit(lambda: done.append(3)).result()
    assert done == [1, 3]


def test_the_worker_is_a_daemon_and_ends_when_idle():
    worker = Context().executor.submit(threading.current_thread).result()
    worker.join(30)
    assert worker.daemon and not worker.is_alive()
