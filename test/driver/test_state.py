"""`state=`: inputs that stay on the chip, against onnxruntime over the whole sequence."""

import signal
import threading
import time

import numpy as np
import pytest

import ipuc
from ipuc.runtime.in_place import Journal
from ipuc.runtime.state import Host

from support import assert_same, make_model, node, normal, reference
from support.cli import ipuc as command
from support.cli import save

STEPS, BATCH, WIDTH = 6, 3, 8
STATE = {"h": "next_h", "c": "next_c"}


def lstm(steps, weights):
    nodes = [
        node("LSTM", ["x", "w", "r", "", "", "h", "c"], "all next_h next_c", hidden_size=WIDTH),
        node("MatMul", "all v", "y"),
    ]
    inputs = {"x": (steps, BATCH, 5), "h": (1, BATCH, WIDTH), "c": (1, BATCH, WIDTH)}
    return make_model(nodes, inputs, "y next_h next_c", weights=weights)


@pytest.fixture
def weights():
    return {
        "w": normal(1, 4 * WIDTH, 5),
        "r": normal(1, 4 * WIDTH, WIDTH) / 3,
        "v": normal(WIDTH, 4),
    }


def whole(weights, x, **start):
    zeros = dict.fromkeys("hc", np.zeros((1, BATCH, WIDTH), np.float32))
    return reference(lstm(len(x), weights), {"x": x} | zeros | start)


@pytest.mark.parametrize("how", [{}, {"checked": True}, {"engine": "native"}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ipus": 2},
        {"precision": "float16"},
        {"host_nodes": ["LSTM_all"]},
        {"remote_weights": True},
    ],
    ids=str,
)
def test_step_by_step_equals_the_whole_sequence_across_save_and_load(
    weights, options, how, tmp_path
):
    x, found = normal(STEPS, BATCH, 5), []
    exe = ipuc.compile(lstm(1, weights), state=STATE, tiles=8, **options)
    assert (list(exe.inputs) + list(exe.host_inputs), list(exe.outputs)) == (["x"], ["y"])
    for step in range(STEPS):
        found.append(exe.run({"x": x[step : step + 1]}, **how)["y"])
        if step == 2:
            exe.save(tmp_path / "m.ipux")
            exe = ipuc.load(tmp_path / "m.ipux")
    actual = {"y": np.concatenate(found)} | {STATE[name]: x for name, x in exe.state().items()}
    assert_same(actual, whole(weights, x), 1e-2 if "precision" in options else None)
    assert exe.weights() == {} and exe.report()["memory"]["state_bytes"] >= 2 * BATCH * WIDTH * 2


def test_each_replica_has_its_own_state_to_set_and_reset(weights):
    exe = ipuc.compile(
        lstm(1, weights), state={"*h": "next_*h", "c": "next_c"}, tiles=4, replicas=2
    )
    x, h = normal(2, 2, BATCH, 5), normal(2, 1, BATCH, WIDTH)
    exe.set_state({"h": h})
    for step in range(2):
        exe.run({"x": x[:, step : step + 1]})
    for replica in range(2):
        expected = whole(weights, x[replica], h=h[replica])["next_c"]
        assert_same({"c": exe.state()["c"][replica]}, {"c": expected})
    exe.reset_state()
    assert not any(value.any() for value in exe.state().values())


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_state_without_an_output_is_sent_once(precision):
    model = make_model([node("MatMul", "q keys", "y")], {"q": (2, 32), "keys": (32, 64)})
    exe = ipuc.compile(model, state={"keys": None}, tiles=4, precision=precision)
    inputs = {"q": normal(2, 32), "keys": normal(32, 64)}
    exe.set_state({"keys": inputs["keys"]})
    for checked in (False, True):
        found = exe.run({"q": inputs["q"]}, checked)
        assert_same(found, reference(model, inputs), 3e-3 if precision == "float16" else None)
    report = exe.report()
    assert report["time"]["bytes_to_device"] == inputs["q"].nbytes
    assert report["memory"]["state_bytes"] == 32 * 64 * np.dtype(precision).itemsize


def cache_model(reads_old=False):
    nodes = [
        node("TensorScatter", "cache new at", "written", axis=1),
        node("MatMul", ["cache" if reads_old else "written", "w"], "p"),
        node("Gather", "p pick", "y", axis=1),
    ]
    inputs = {"cache": normal(2, 9, 8), "new": normal(2, 2, 8), "at": np.array([1, 6])}
    inputs["pick"] = np.array([2, 7])
    return make_model(nodes, inputs, "y written", opset=24, w=normal(8, 8)), inputs


@pytest.mark.parametrize("reads_old", [False, True])
@pytest.mark.parametrize("how", [{}, {"checked": True}, {"engine": "native"}], ids=str)
def test_rows_are_written_in_place_and_a_failed_run_changes_nothing(reads_old, how, monkeypatch):
    model, inputs = cache_model(reads_old)
    expected, start = reference(model, inputs), inputs.pop("cache")
    exe = ipuc.compile(model, state={"cache": "written"}, outputs=["written"], tiles=4)
    exe.set_state({"cache": start})
    with pytest.raises(ipuc.ExecutionError, match="out of range"):
        exe.run(inputs | {"pick": np.array([2, 99])}, **how)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Host, "state", property(lambda _: (_ for _ in ()).throw(KeyboardInterrupt)))
        exe.run(inputs, **how)
    np.testing.assert_array_equal(exe.state()["cache"], start)
    assert_same(first := exe.run(inputs, **how), expected)
    np.testing.assert_array_equal(exe.state()["cache"], expected["written"])
    exe.run(inputs | {"new": normal(2, 2, 8)}, **how)
    assert_same(first, expected)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_ctrl_c_waits_for_the_replicas_before_it_restores_the_rows(engine, monkeypatch, request):
    # A background job starts with Ctrl-C ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    inputs = {"rows": np.array([[1], [3]]), "x": normal(2, 8)}
    model = make_model([node("ScatterND", "cache rows x", "written")], {"cache": (4, 8), **inputs})
    inputs = {name: np.stack([x, x]) for name, x in inputs.items()}
    exe = ipuc.compile(model, state={"cache": "written"}, replicas=2, tiles=4)
    keep, replicas, first = Journal.keep, [], threading.Lock()

    def keep_late(*arguments):
        replicas.append(threading.current_thread())
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        keep(*arguments)

    monkeypatch.setattr(Journal, "keep", keep_late)
    with pytest.raises(KeyboardInterrupt):
        exe.run(inputs, engine=engine)
    for thread in replicas:
        thread.join()
    assert not exe.state()["cache"].any()


def test_state_is_not_trained_and_not_a_weight():
    nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "p h", "next_h"),
        node("ReduceSumSquare", "next_h", "loss", keepdims=0),
    ]
    x, w = normal(2, 3), normal(3, 4)
    model = make_model(nodes, {"x": x, "h": (2, 4)}, "next_h", w=w)
    exe = ipuc.compile(model, state={"h": "next_h"}, loss="loss", optimizer=ipuc.SGD(0.01), tiles=4)
    h = np.zeros((2, 4), np.float32)
    for _ in range(3):
        exe.run({"x": x})
        exe.set_learning_rate(0.01)
        h = x @ w + h
        w = w - 0.02 * x.T @ h
    assert_same(exe.weights() | exe.state(), {"w": w, "h": h})
    with pytest.raises(ipuc.InvalidInputError, match="no parameter 'h'"):
        exe.set_weights({"h": h})


def test_state_is_rebatched():
    model = make_model([node("Add", "x total", "y")], {"x": (1, 4), "total": (1, 4)})
    exe, x = ipuc.compile(model, state={"total": "y"}, dims={"batch": 3}, tiles=2), normal(3, 4)
    assert exe.run({"x": x}) == exe.run({"x": x}, checked=True) == {}
    np.testing.assert_array_equal(exe.state()["total"], 2 * x)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"g": None}, "no input 'g'"),
        ({"h": "last"}, "no output 'last'"),
        ({"z*": "next_*"}, r"no input 'z\*'"),
        ({"*": "next_h"}, r"must have a \* alike"),
        ({"h": "y"}, "cannot replace it"),
        ({"h": "next_h", "h*": "next_c*"}, "paired twice"),
    ],
)
def test_bad_pairs_are_named(weights, state, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(lstm(1, weights), state=state, tiles=4)


def test_bad_values_are_named_and_change_nothing(weights):
    exe, h = ipuc.compile(lstm(1, weights), state=STATE, tiles=4), normal(1, BATCH, WIDTH)
    with pytest.raises(ipuc.InvalidInputError, match="state 'c' must be float32 of shape"):
        exe.set_state({"h": h, "c": h[0]})
    with pytest.raises(ipuc.InvalidInputError, match="'h' is state, and no input"):
        exe.run({"x": normal(1, BATCH, 5), "h": h})
    assert not exe.state()["h"].any()


def test_the_command_takes_state_through_each_level(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("Add", "x h", "next"), node("Mul", "next k", "y")]
    model = save(nodes, {"x": (4,), "h": (4,), "k": (4,)}, outputs="y next")
    flags = ("--state", "h=next", "--state", "k=", "--tiles", "2")
    np.savez("in.npz", x=normal(4), k=normal(4))
    assert "state   " in command("report", model, *flags).stdout
    sources = [(model, *flags)]
    for level in ("onnx", "ipu", "vertex"):
        command("compile", model, *flags, "--emit", level, "-o", f"{level}.mlir")
        sources.append((f"{level}.mlir",))
    command("compile", model, *flags, "-o", "m.ipux")
    for source in (*sources, ("m.ipux",)):
        printed = command("run", *source, "-i", "in.npz", "--reference", model).stdout
        assert "y agrees with" in printed and "next" not in printed
