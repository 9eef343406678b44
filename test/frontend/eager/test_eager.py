"""Eager tensors: their values, their placement, and ops that run asynchronously."""

import threading
import warnings

import numpy as np
import pytest

import ipuc
from ipuc import eager, ops
from ipuc.frontend.eager.traced_op import TracedOp

from support import normal

LOCAL = "/job:localhost/replica:0/task:0"
CPU0, IPU0 = f"{LOCAL}/device:CPU:0", f"{LOCAL}/device:IPU:0"
on_both = pytest.mark.parametrize("device", [CPU0, IPU0])


@pytest.fixture(autouse=True)
def fresh_context():
    old = eager.context()
    eager.set_context(eager.Context())
    yield
    eager.set_context(old)


def test_constants():
    x = eager.constant(1.5)
    assert (x.device, x.shape, x.dtype, x.numpy()) == (CPU0, (), np.float32, 1.5)
    assert (float(x), int(x), bool(x), f"{x:.2f}") == (1.5, 1, True, "1.50")
    assert eager.constant([1, 2]).dtype == np.int32
    assert eager.constant(2**40).numpy() == 2**40
    assert eager.constant(7, "float16", shape=[2]).numpy().tolist() == [7, 7]
    assert "abc"[eager.constant(1)] == "b"
    with eager.device("IPU:0"):
        assert eager.constant(1.0).device == IPU0
    for convert in (bool, float, int):
        with pytest.raises(ipuc.Error, match="one element"):
            convert(eager.constant([1, 2]))
    for bad in ([[1], [2, 3]], None):
        with pytest.raises(ipuc.InvalidInputError):
            eager.constant(bad)


def test_a_tensor_shares_no_memory_with_its_user():
    source = np.ones(2, np.float32)
    x = eager.constant(source)
    source[0] = x.numpy()[1] = 5
    np.testing.assert_array_equal(x, [1, 1])


@on_both
def test_ops_agree_with_numpy(device):
    a, b = normal(3, 4), normal(4, 2)
    with eager.device(device):
        x = eager.constant(a)
        y = ops.tanh(2.0 - x @ b)[1:, ::-1] / 3
        z = b.T @ ops.transpose(x)
    assert y.device == z.device == device and y.dtype == np.float32
    np.testing.assert_allclose(y, np.tanh(2 - a @ b)[1:, ::-1] / 3, atol=1e-6)
    np.testing.assert_allclose(z, (a @ b).T, atol=1e-5)


def test_traced_ops_are_shared_by_scalars_of_one_type(monkeypatch):
    x = eager.constant(np.ones(7, np.float16))
    x * 2.0
    monkeypatch.delattr(TracedOp, "__init__")  # so that a new trace would fail
    for factor in (3.0, 0.5, -0.0):
        assert (x * factor).numpy().tobytes() == np.full(7, factor, np.float16).tobytes()


def test_ops_prefer_the_ipu():
    config = eager.ConfigProto(allow_soft_placement=True)
    eager.set_context(eager.Context(config, eager.DEVICE_PLACEMENT_SILENT))
    x = eager.constant(1.0)
    assert (x + x).device == IPU0
    assert (x + x.ipu()).numpy() == 2.0
    assert (x.ipu().device, x.ipu().cpu().device) == (IPU0, CPU0)


def test_a_missing_device():
    eager.set_context(eager.Context(device_count={"IPU": 0}))
    x = eager.constant(1.0)
    with pytest.raises(RuntimeError, match="unknown device"):
        x.ipu()
    with eager.device("IPU:0"):
        assert (x + x).device == CPU0
        eager.set_soft_device_placement(False)
        with pytest.raises(eager.InvalidArgumentError, match=f"Could not satisfy.*{CPU0}"):
            x + x


def test_float64_cannot_run_on_an_ipu():
    x, narrow = eager.constant(0.1, np.float64), eager.constant(1.0)
    with eager.device("IPU:0"):
        assert ((x + 0.2).device, (x + 0.2).numpy()) == (CPU0, 0.1 + 0.2)
        assert ops.cast(narrow, np.float64).device == x.ipu().device == CPU0
        eager.set_soft_device_placement(False)
        with pytest.raises(eager.InvalidArgumentError, match=r"no IPU kernel.*float64"):
            x + x
    assert (x + x).device == CPU0


@pytest.mark.parametrize(
    ("policy", "dtype", "outcome"),
    [
        ("silent", "float32", "copies"),
        ("warn", "float32", "warns"),
        ("explicit", "int32", "raises"),
        ("silent_for_int32", "int32", "copies"),
        ("silent_for_int32", "float32", "raises"),
    ],
)
def test_device_policies(policy, dtype, outcome):
    eager.set_device_policy(policy)
    x = eager.constant(1, dtype)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (x.ipu() + 1).numpy() == 2
        with eager.device("IPU:0"):
            assert eager.identity(x).device == IPU0
        if outcome == "raises":
            conflict = f"input #1 was expected to be on {IPU0} but is actually on {CPU0}"
            with pytest.raises(eager.InvalidArgumentError, match=conflict):
                x.ipu() + x
        else:
            assert (x.ipu() + x).numpy() == 2
    assert [warning.filename for warning in caught] == [__file__] * (outcome == "warns")


def test_tensors_outlive_their_context():
    old, x = eager.context(), eager.constant(9.5).ipu()
    eager.set_context(eager.Context(device_count={"IPU": 0}))
    y = eager.constant(9.5)
    assert ((x + y).numpy(), (x + y).device) == (19, CPU0)
    eager.set_context(old)
    assert x.numpy() == y.numpy() == 9.5


def test_async_ops_return_before_they_run():
    gate, x = threading.Event(), eager.constant([1.0, 2.0])
    with eager.execution_mode(eager.ASYNC):
        eager.context().executor.submit(lambda: gate.wait(30))
        y = (x + x) * x
        assert (y.device, y.shape, y.dtype, y.is_ready()) == (IPU0, (2,), np.float32, False)
        gate.set()
    assert y.is_ready() and y.numpy().tolist() == [2, 8]


def test_async_errors_stay_until_cleared():
    gate, x, y = threading.Event(), eager.constant([1.0, 2.0]), eager.constant([1.0, 2.0, 3.0])
    with pytest.raises(ipuc.Error) as in_sync:
        x + y
    eager.context().execution_mode = eager.ASYNC
    eager.context().executor.submit(lambda: gate.wait(30))
    failed = x + y
    dependent, dropped = failed * 2, x + x
    gate.set()
    for step in (eager.async_wait, failed.numpy, dependent.numpy, dropped.numpy, lambda: x + x):
        with pytest.raises(in_sync.type):
            step()
    eager.async_clear_error()
    assert (x + x).numpy().tolist() == [2, 4]
    with pytest.raises(in_sync.type):
        dropped.numpy()


def test_leaving_an_async_block_raises_its_error():
    reached = []
    with pytest.raises(ipuc.Error), eager.execution_mode(eager.ASYNC):
        reached.append(eager.constant([1.0, 2.0]) + eager.constant([1.0, 2.0, 3.0]))
    assert reached and not eager.is_async()
    assert (eager.constant(1) + 1).numpy() == 2


def test_tracing_is_not_eager():
    scale, modes = eager.constant(3.0), []

    def function(x):
        modes.append((eager.executing_eagerly(), eager.in_graph_mode()))
        return scale * x + x * (scale + 1)

    assert ipuc.jit(function)(eager.constant(2.0)) == 14
    assert modes == [(False, True)] and eager.in_eager_mode()


@on_both
def test_random_ops_follow_the_seed(device):
    def draw(seed):
        eager.set_global_seed(seed)
        with eager.device(device):
            drawn = [eager.random_uniform([4000], 2, 4), eager.random_normal([4000], 1, 3)]
            drawn.append(eager.random_normal([4000], 1, 3))
        assert {(x.device, x.dtype.name) for x in drawn} == {(device, "float32")}
        return np.array(drawn)

    uniform, first, second = drawn = draw([1, 2])
    assert (drawn == draw((1, 2))).all() and (drawn != draw(7)).mean() > 0.99
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() < 4
    assert abs(first.mean() - 1) < 0.2 and abs(first.std() - 3) < 0.2
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.07


def test_uniform_numbers_stay_below_their_bound():
    eager.set_global_seed(0)
    assert eager.random_uniform([50_000], dtype="float16").numpy().max() < 1
