"""One executable on several threads, the arrays that it returns, and Ctrl-C."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ipuc

from support import assert_same, make_model, node, normal, reference
from support.graphs import compile_graph


@pytest.mark.parametrize("checked", [False, True])
def test_runs_on_several_threads_keep_their_own_results(checked):
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1, 1, 1]),
        node("Add", "c x", "a"),
        node("Cast", "a", "wide", to=11),
        node("Cast", "wide", "b", to=1),
        node("Softmax", "b", "y"),
    ]
    batches = [{"x": normal(1, 32, 28, 28)} for _ in range(24)]
    model = make_model(nodes, batches[0], "y a x", w=normal(32, 32, 3, 3) / 17)
    with pytest.warns(ipuc.CompileWarning):
        executable = ipuc.compile(model, tiles=16)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda inputs: executable.run(inputs, checked), batches))
    # Only now, so that a later run would have had the time to change an earlier result.
    for found, inputs in zip(results, batches, strict=True):
        assert_same(found, reference(model, inputs))
        assert not np.shares_memory(found["x"], inputs["x"])


def test_runs_that_change_a_parameter_take_turns():
    def build(graph):
        count = graph.parameter("count", np.zeros(5000, np.int32))
        graph.assign(count, count + 1)
        return count

    executable = compile_graph(build)
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(lambda _: executable.run()["y0"], range(200)))
    assert sorted(each[-1] for each in seen) == list(range(200))


ENDLESS = """
import signal, sys
import numpy as np
from onnx import parser
import ipuc

signal.signal(signal.SIGINT, signal.default_int_handler)
model = parser.parse_model('''
<ir_version: 8, opset_import: ["": 17]>
endless (bool go, float[4] x) => (float[4] y) {
    y = Loop("", go, x) <body = turn (int64 i, bool on, float[4] v) => (bool more, float[4] w) {
        more = Identity(on)
        w = Neg(v)
    }>
}''')
executable = ipuc.compile(model, host_fallback=False)
x = np.ones(4, np.float32)
executable.run({"go": False, "x": x})
try:
    print("running", flush=True)
    executable.run({"go": True, "x": x}, checked=sys.argv[1] == "checked")
except KeyboardInterrupt:
    print("stopped, then", executable.run({"go": False, "x": x})["y"].sum())
"""


@pytest.mark.parametrize("run", ["fast", "checked"])
def test_a_loop_that_never_ends_stops_at_ctrl_c(run):
    command = [sys.executable, "-c", ENDLESS, run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "stopped, then 4.0\n"
        finally:
            process.kill()
