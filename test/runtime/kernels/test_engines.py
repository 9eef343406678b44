"""When the fast run compiles kernels, and how they behave with threads, signals and features."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ipuc
from ipuc.runtime.kernels import pool
from ipuc.runtime.kernels.pool import thread_count
from ipuc.runtime.kernels.segment import Segment
from ipuc.runtime.kernels.tensors import Tensor
from ipuc.target.dtypes import FLOAT32

from support import DEMO, RANDOM, ROOT, assert_same, make_model, node, normal, reference
from support.cli import ipuc as command
from support.contrib import Weight, contrib_model
from support.replicas import BATCHES, trainer


def block(rows=160, width=512):
    """A model that is large enough for compiled kernels, and its inputs."""
    nodes = [
        node("MatMul", "x w", "h"),
        node("Gelu", "h", "g"),
        node("LayerNormalization", "g scale", "n"),
        node("MatMul", "n w", "s"),
        node("Softmax", "s", "y"),
    ]
    inputs = {"x": normal(rows, width)}
    weights = {"w": normal(width, width) / np.float32(width**0.5), "scale": normal(width)}
    return make_model(nodes, inputs, weights=weights), inputs


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in ("IPUC_ENGINE", "IPUC_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def segments(monkeypatch):
    """The segments that have been run and have given a result."""
    found, call = [], Segment.__call__

    def spy(self, *operands):
        results = call(self, *operands)
        found.extend([self] * bool(results))
        return results

    monkeypatch.setattr(Segment, "__call__", spy)
    return found


def script(tmp_path, text, before=""):
    """Runs `text` in a new process, with `block()` as `exe` and `inputs`. Returns its output."""
    model, inputs = block()
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **inputs)
    start = "import numpy as np, ipuc\nexe, inputs = ipuc.compile('m.onnx'), dict(np.load('x.npz'))"
    code = "\n".join(("import os, sys, time", before, start, textwrap.dedent(text)))
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split() + done.stderr.splitlines()


def test_large_work_is_compiled_unless_numpy_is_asked_for(segments):
    model, inputs = block()
    executable, expected = ipuc.compile(model), reference(model, inputs)
    assert_same(executable.run(inputs, engine="numpy"), expected)
    assert not segments
    assert_same(executable.run(inputs), expected)
    assert len(segments) == 1


def test_the_flag_and_the_setting_choose_the_engine(segments, monkeypatch):
    arguments = ("run", DEMO, "--dim", "batch=1", "--tiles", "16", "--random-inputs", "--compare")
    command(*arguments)
    assert not segments
    command(*arguments, "--engine", "native")
    assert (count := len(segments))
    monkeypatch.setenv("IPUC_ENGINE", "native")
    command(*arguments, "--engine", "numpy")
    assert len(segments) == count
    command(*arguments)
    assert len(segments) > count


@pytest.mark.parametrize(("name", "value"), [("IPUC_ENGINE", "gpu"), ("IPUC_NUM_THREADS", "0")])
def test_a_bad_setting_is_named(name, value, monkeypatch):
    model, inputs = block()
    executable = ipuc.compile(model)
    with pytest.raises(ipuc.InvalidInputError, match="engine must be one of auto, native, numpy"):
        executable.run(inputs, engine="fast")
    monkeypatch.setenv(name, value)
    with pytest.raises(ipuc.InvalidInputError, match=f"{name} must be .*, not '{value}'"):
        executable.run(inputs)


def test_small_work_never_loads_llvm(tmp_path):
    text = f"""
        small = ipuc.compile({str(DEMO)!r}, dims={{"batch": 1}})
        small.run({{"image": np.ones((1, 3, 32, 32), np.float32)}})
        exe.run(inputs, checked=True)
        import ipuc.cli.main, ipuc.cli.opt
        print("llvmlite" in sys.modules)
        exe.run(inputs)
        print("llvmlite" in sys.modules)
    """
    assert script(tmp_path, text) == ["False", "True"]


@pytest.mark.parametrize(
    "damage",
    [
        "sys.modules['llvmlite'] = None",
        "import llvmlite.binding as b; p = b.parse_assembly; b.parse_assembly = lambda t: p('?')",
    ],
    ids=["absent", "failing"],
)
def test_without_llvm_there_is_one_warning_and_numpy_runs(damage, tmp_path):
    text = """
        import warnings
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = [each.run(inputs)["y"] for each in (exe, exe, ipuc.compile("m.onnx"))]
        print(len(caught), "numpy" in str(caught[0].message))
        print(all((y == exe.run(inputs, engine="numpy")["y"]).all() for y in found))
    """
    assert script(tmp_path, text, damage) == ["1", "True", "True"]


def test_results_do_not_depend_on_the_threads(monkeypatch):
    model, inputs = block()
    executable, results = ipuc.compile(model), set()
    for threads in ("1", "2", "7", "3"):
        monkeypatch.setenv("IPUC_NUM_THREADS", threads)
        results.update(executable.run(inputs)["y"].tobytes() for _ in range(5))
    assert len(results) == 1


def test_several_python_threads_run_one_executable():
    executable, batch = ipuc.compile(block()[0]), [{"x": normal(160, 512)} for _ in range(24)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(executable.run, batch))
    for inputs, outputs in zip(batch, together, strict=True):
        np.testing.assert_array_equal(outputs["y"], executable.run(inputs)["y"])


def test_the_threads_follow_the_affinity_the_quota_and_the_ranks(monkeypatch):
    monkeypatch.setattr(pool, "_share_of_cores", pool._share_of_cores.__wrapped__)
    monkeypatch.setattr("ipuc.utils.cores._quotas", lambda: [])
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    assert thread_count() == 6
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    assert thread_count() == 4
    monkeypatch.setattr("ipuc.utils.cores._quotas", lambda: [8])
    assert thread_count() == 2
    monkeypatch.setenv("IPUC_NUM_THREADS", "9")
    assert thread_count() == 9


def test_the_pool_sleeps_and_works_after_fork(tmp_path):
    text = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        expected = exe.run(inputs)["y"]
        helpers = lambda: [t for t in threading.enumerate() if t.name.startswith("ipuc")]
        while not all(helper._is_asleep for helper in helpers()):
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            os._exit(not ((exe.run(inputs)["y"] == expected).all() and len(helpers()) == 2))
        print(len(helpers()), os.waitpid(child, 0)[1], (exe.run(inputs)["y"] == expected).all())
    """
    assert script(tmp_path, text, "os.environ['IPUC_NUM_THREADS'] = '3'") == ["2", "0", "True"]


def test_ctrl_c_stops_a_run_between_batches_and_the_next_is_right(tmp_path):
    text = """
        import signal
        from ipuc.runtime.kernels import pool, segment
        from ipuc.runtime.kernels.code import machine
        segment._BATCH_WORK = 100_000
        expected, the_pool, calls = exe.run(inputs)["y"], pool.pool_for(machine.host_machine()), []
        lead = the_pool._lead

        def interrupted(*arguments):
            calls.append(lead(*arguments))
            if len(calls) == 3:
                signal.raise_signal(signal.SIGINT)

        the_pool._lead = interrupted
        try:
            exe.run(inputs)
        except KeyboardInterrupt:
            print(len(calls))
        print((exe.run(inputs)["y"] == expected).all(), len(calls) > 20)
    """
    before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    assert script(tmp_path, text, before) == ["3", "True", "True"]


def test_ranks_train_with_compiled_kernels(tmp_path):
    launcher = [os.path.join(os.path.dirname(sys.executable), "mpiexec"), "-n", "2", sys.executable]
    subprocess.run(
        [*launcher, ROOT / "test/support/replicas.py", "trains", tmp_path],
        env=os.environ | {"IPUC_ENGINE": "native"},
        stdin=subprocess.DEVNULL,
        timeout=120,
        check=True,
    )
    alone = trainer(1)
    for batch in BATCHES:
        alone.run({"x": batch}, checked=True)
    assert_same(dict(np.load(tmp_path / "weights2_1.npz")), alone.weights())


@pytest.mark.parametrize(
    "options",
    [
        {"ipus": 2},
        {"constant_weights": False},
        {"precision": "float16"},
        {"precision": "float16", "partials": "float16"},
        {"host_nodes": ["Gelu_g"], "outputs": ["h"]},
    ],
    ids=str,
)
def test_with_other_features_and_after_loading(options, segments, tmp_path):
    model, inputs = block(24, 96)
    ipuc.compile(model, tiles=16, **options).save(tmp_path / "m.ipux")
    executable = ipuc.load(tmp_path / "m.ipux")
    share = 4e-3 if "precision" in options else 1e-5
    assert_same(executable.run(inputs, engine="native"), executable.run(inputs, True), share)
    assert segments


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_packed_weights_stay_packed_for_a_few_rows(rows, segments):
    codes = RANDOM.integers(0, 256, (75, 8, 16), np.uint8)
    operands = [normal(rows, 256), Weight(codes), Weight(normal(75 * 8))]
    model, inputs = contrib_model("MatMulNBits", operands, K=256, N=75, bits=4, block_size=32)
    assert_same(ipuc.compile(model, tiles=8).run(inputs, engine="native"), reference(model, inputs))
    largest = max(array.nbytes for array in segments[0]._arrays)
    assert (largest == codes.nbytes) == (rows <= 4)


def test_no_tensor_reaches_outside_its_buffer():
    x = Tensor.empty((4, 6), FLOAT32)
    for shape, strides, offset in (((5, 6), (6, 1), 0), ((4, 6), (6, 1), 1), ((2,), (-1,), 0)):
        with pytest.raises(ipuc.ExecutionError, match="outside its buffer"):
            x.restrided(shape, strides, offset)


def test_a_segment_refuses_an_array_of_another_shape_or_type(segments):
    model, inputs = block()
    ipuc.compile(model).run(inputs)
    for wrong in (inputs["x"][1:], inputs["x"].astype(np.float16)):
        with pytest.raises(ipuc.ExecutionError, match="not as declared"):
            segments[0](wrong)
