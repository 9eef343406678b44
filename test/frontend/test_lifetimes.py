"""What the frontends free, what they keep, and what happens at exit."""

import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import ipuc
from ipuc import eager, ops
from ipuc.frontend.jit import CACHED_TRACES

X = np.float32([1, 2])


def adder():
    """Returns a function with a callback, and a weak reference to what the callback closes over."""
    held = np.float32([10, 20])
    return lambda x: ops.callback(lambda v: v + held, x, returns=x), weakref.ref(held)


@pytest.mark.parametrize(
    "wrap", [ipuc.jit, lambda f: ipuc.jit(f, "cpu"), lambda f: f], ids=["ipu", "cpu", "eager"]
)
def test_a_callback_is_freed_with_its_function(wrap):
    function, held = adder()
    function = wrap(function)
    np.testing.assert_array_equal(function(X), [11, 22])
    del function
    gc.collect()
    assert held() is None


def test_a_callback_lives_as_long_as_its_program():
    function, held = adder()
    program = ipuc.jit(function, tiles=2).compile(X)
    program.report()
    del function
    gc.collect()
    for checked in (False, True):
        np.testing.assert_array_equal(program.run({"arg0": X}, checked)["result0"], [11, 22])
    del program
    gc.collect()
    assert held() is None


def test_jit_keeps_the_traces_that_it_used_last():
    traced = []
    double = ipuc.jit(lambda x: traced.append(len(x)) or x + x, "cpu")
    sizes = range(1, CACHED_TRACES + 1)
    for size in (*sizes, 1, CACHED_TRACES + 1, 1, 2):
        assert double(np.ones(size)).sum() == 2 * size
    assert traced == [*sizes, CACHED_TRACES + 1, 2]


def test_an_exit_finishes_the_queue_and_shows_its_error_without_a_traceback():
    script = """
import atexit, sys, time
atexit.register(lambda: ops.print("handler", eager.constant(1) + 1))
from ipuc import eager, jit, ops
sys.kept = jit(lambda x: x + 1, "cpu"), list(sys.modules.values())
sys.kept[0](1)
eager.set_execution_mode(eager.ASYNC)
eager.context().executor.submit(lambda: time.sleep(0.3))
x = eager.constant([1.0, 2.0])
ops.print("queued", x * 2)
failed = x + eager.constant([1.0, 2.0, 3.0])
eager.set_context(eager.Context(execution_mode=eager.ASYNC))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=sys.prefix
    )
    assert done.stdout == "queued [2 4]\nhandler 2\n"
    (line,) = done.stderr.splitlines()
    assert "an asynchronous op failed" in line and "Add" in line


@pytest.mark.parametrize("is_read", [False, True])
def test_the_error_of_a_thread_that_ended_is_raised_or_printed(is_read, capsys):
    context, results = eager.Context(), []
    thread = threading.Thread(target=lambda: results.append(context.executor.submit(lambda: 1 / 0)))
    thread.start()
    thread.join()
    if is_read:
        with pytest.raises(ZeroDivisionError):
            results[0].result()
    results.clear()
    for worker in threading.enumerate():
        if worker.name == "ipuc-eager":
            worker.join()
    gc.collect()
    assert ("ZeroDivisionError" in capsys.readouterr().err) != is_read


def test_another_error_does_not_hide_that_of_a_queued_op(capsys):
    with pytest.raises(KeyError), eager.execution_mode(eager.ASYNC):
        ops.add(X, np.float32([1, 2, 3]))
        raise KeyError
    assert "Add" in capsys.readouterr().err
