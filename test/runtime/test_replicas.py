"""Replicas and their collectives against numpy, in one process and under mpiexec."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ipuc
from ipuc.dialects import ipu
from ipuc.runtime import mpi

from support import cli
from support import replicas as replica_support
from support.replicas import BATCHES, model_of, new_graph, seeds, summed_loads, train, trainer

GROUPS = {
    ("all", 0): [[0, 1, 2, 3, 4, 5, 6, 7]],
    ("consecutive", 4): [[0, 1, 2, 3], [4, 5, 6, 7]],
    ("orthogonal", 2): [[0, 4], [1, 5], [2, 6], [3, 7]],
    ("orthogonal", 4): [[0, 2, 4, 6], [1, 3, 5, 7]],
    ("none", 0): [[replica] for replica in range(8)],
}
REDUCTIONS = {
    "add": np.sum,
    "mean": np.mean,
    "mul": np.prod,
    "min": np.min,
    "max": np.max,
    "and": np.all,
    "or": np.any,
    "square_add": lambda x, axis: np.sum(x * x, axis),
    "local": None,
}


def close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("shape", [(3, 5), (2, 8), (1, 3), (), (0, 2)])
@pytest.mark.parametrize(("group", "size"), GROUPS)
def test_collectives_agree_with_numpy(group, size, shape):
    module, graph = new_graph()
    x = graph.input("x", shape[::-1]).transpose(*reversed(range(len(shape))))
    among = {"group": group, "group_size": size, "replicas": 8}
    graph.output("gather", graph.op(ipu.ReplicatedAllGatherOp, x, **among))
    for name in REDUCTIONS:
        graph.output(name, graph.op(ipu.ReplicatedAllReduceOp, x, operator=name, **among))
        scattered = graph.op(ipu.ReplicatedReduceScatterOp, x, operator=name, **among)
        graph.output(f"scatter {name}", scattered)
    executable = ipuc.compile(module, tiles=4, replicas=8)
    given = np.random.default_rng(0).integers(-2, 4, (8, *shape[::-1])).astype(np.float32)
    data = np.stack([each.T for each in given])
    for checked in (False, True):
        outputs = executable.run({"x": given}, checked)
        assert {n: (y.shape, y.dtype) for n, y in outputs.items()} == executable.outputs
        for members in GROUPS[group, size]:
            for index, replica in enumerate(members):
                expected = {"gather": data[members].ravel()}
                for name, reduction in REDUCTIONS.items():
                    whole = reduction(data[members], axis=0) if reduction else data[replica]
                    padded = np.pad(np.ravel(whole), (0, -np.size(whole) % len(members)))
                    expected[name] = whole
                    expected[f"scatter {name}"] = np.split(padded, len(members))[index]
                close({name: y[replica] for name, y in outputs.items()}, expected)


def test_gradients_of_scatter_and_gather():
    module, graph = new_graph()
    x, scale = graph.input("x", (3,)), graph.input("scale", (4,))
    own = graph.op(ipu.ReplicatedReduceScatterOp, x, operator="local", replicas=2)
    graph.output("loss", (graph.op(ipu.ReplicatedAllGatherOp, own, replicas=2) * scale).sum([0]))
    executable = ipuc.compile(module, tiles=4, replicas=2, loss="loss", gradients=["x"])
    outputs = executable.run({"x": [[1, 2, 3], [4, 5, 6]], "scale": [[1, 2, 3, 4], [5, 6, 7, 8]]})
    close(outputs, {"loss": [23, 59], "Gradient___x": [[1, 2, 7]] * 2})


@pytest.mark.parametrize("options", [{}, {"accumulation": 2}, {"ipus": 2}])
@pytest.mark.parametrize("checked", [False, True])
def test_two_replicas_train_as_one_does(options, checked, tmp_path):
    expected, halves = train(trainer(1, **options)), trainer(2, **options)
    assert not np.allclose(expected["w"], halves.weights()["w"], atol=1e-2)
    train(halves, BATCHES[:1], checked)
    halves.save(tmp_path / "halves.ipux")
    close(train(ipuc.load(tmp_path / "halves.ipux"), BATCHES[1:], checked), expected)


def test_running_statistics_are_averaged():
    model = model_of(
        """g (float[4,3] x) => (float[4,3] y) {
            y, m, v = BatchNormalization<training_mode=1, momentum=0.5>(x, scale, bias, mean, var)
            loss = ReduceSumSquare<keepdims=0>(y) }""",
        **dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(3)),
    )
    executable = ipuc.compile(model, tiles=4, replicas=2, loss="loss", optimizer=ipuc.SGD(0.1))
    executable.run({"x": (x := BATCHES[0].reshape(2, 4, 3))})
    expected = {"mean": 0.5 + x.mean((0, 1)) / 2, "var": 0.5 + x.var(1).mean(0) / 2}
    close({name: executable.weights()[name] for name in expected}, expected)


def test_each_replica_draws_its_own_numbers():
    drawn = seeds(8).run()["seed"]
    assert len(set(drawn)) == 8
    assert drawn[0] == seeds(1).run()["seed"]


@pytest.mark.parametrize("seed", ["", "<seed=3.0>"])
def test_replicas_have_their_own_inputs_and_numbers_on_the_host(seed):
    text = f"g (float[3] x) => (float[3] y) {{ r = RandomUniformLike{seed}(x)  y = Add(r, x) }}"
    model = model_of(text)
    model.graph.node[0].name = "draw"
    x = BATCHES[0, :4]
    first, again = (
        ipuc.compile(model, tiles=4, replicas=4, host_nodes=["draw"]).run({"x": x})["y"] - x
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(first.round(4))) == 12
    assert first.min() >= 0 and first.max() <= 1


def test_a_traced_function_sees_one_slice():
    centred = ipuc.jit(lambda x, y: x - y[0], replicas=4, tiles=4)
    np.testing.assert_array_equal(centred(BATCHES, BATCHES), BATCHES - BATCHES[:, :1])
    with pytest.raises(ipuc.InvalidInputError, match="a first axis on every argument"):
        centred(BATCHES, 1.0)


def test_a_failing_replica_ends_the_run_and_the_next_one_works():
    executable = summed_loads(3)
    inputs = {"x": [1, 2, 3], "load": [False, True, False]}
    with pytest.raises(ipuc.ExecutionError, match=r"replica 1: .*no more than its 0 items"):
        executable.run(inputs | {"items": np.zeros((3, 0), np.float32)})
    assert executable.run(inputs | {"items": [[10], [20], [30]]})["y"].tolist() == [24] * 3
    with pytest.raises(ipuc.InvalidInputError, match=r"of shape \[3\]"):
        executable.run(inputs | {"x": 1, "items": [[1]] * 3})


def test_replicas_that_take_different_paths_do_not_hang():
    module, graph = new_graph()
    x = graph.input("x", ())
    [y] = graph.branch(
        x > 0, lambda: [graph.op(ipu.ReplicatedAllReduceOp, x, replicas=2)], lambda: [x]
    )
    graph.output("y", y)
    with pytest.raises(ipuc.ExecutionError, match="replica 1 is at the end"):
        ipuc.compile(module, tiles=4, replicas=2).run({"x": [1, -1]})


def test_one_program_serves_all_and_a_ring_is_charged():
    two, eight = summed_loads(2), summed_loads(8)
    assert len(two.ir().splitlines()) == len(eight.ir().splitlines())
    report = eight.report()
    # So little data goes both ways round, to meet in the middle: 4 steps a half, against 1.
    hops = 2 * (4 - 1) * report["target"]["link_cycles"]
    assert report["cycles"]["sync"] - two.report()["cycles"]["sync"] == hops
    time = report["time"]
    assert time["samples_per_second"] == pytest.approx(8 / time["latency_seconds"])


def test_the_command_compares_each_replica(tmp_path):
    np.save(tmp_path / "x.npy", BATCHES)
    model = model_of("g (float[n,3] x) => (float[n,3] y) { y = Tanh(x) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command = [Path(sys.executable).with_name("ipuc"), "run", "m.onnx", "-i", "x=x.npy"]
    printed = subprocess.check_output([*command, "--replicas=4", "--compare"], cwd=tmp_path)
    assert printed.count(b"y agrees with") == 4


def mpiexec(*arguments, flags=(), program=(replica_support.__file__,)):
    launcher = [Path(sys.executable).with_name("mpiexec"), *flags, "-n", "2"]
    return subprocess.run(
        [*launcher, sys.executable, *program, *arguments],
        env=os.environ | {"MPIEXEC_TIMEOUT": "80", "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )


def test_the_command_gives_all_replicas_once_under_mpiexec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", BATCHES)
    model = model_of(
        "g (float[n,3] x, float[2] r) => (float[n,3] y, float[2] s) { y = Neg(x) s = Neg(r) }"
    )
    Path("m.onnx").write_bytes(model.SerializeToString())
    command = ["run", "m.onnx", "-i", "x=x.npy", "--random-inputs", "--replicas=4", "--tiles=4"]
    alone = cli.ipuc(*command, "--compare", "-o", "alone.npz")
    job = mpiexec(*command, "--compare", "-o", "ranks.npz", program=["-m", "ipuc"])
    assert (job.returncode, job.stdout) == (0, alone.stdout), job.stderr
    np.testing.assert_array_equal(np.load("ranks.npz")["y"], -BATCHES)
    np.testing.assert_array_equal(np.load("ranks.npz")["s"], np.load("alone.npz")["s"])


def test_ranks_train_as_one_replica_does(tmp_path):
    job = mpiexec("trains", tmp_path)
    assert job.returncode == 0, job.stderr
    expected = train(trainer(1))
    for name in ("2_0", "2_1", "4_0", "4_2"):
        close(dict(np.load(tmp_path / f"weights{name}.npz")), expected)
    close(train(ipuc.load(tmp_path / "half4.ipux"), BATCHES[2:]), expected)
    train(alone := trainer(1))
    close(dict(np.load(tmp_path / "state2.npz")), alone.optimizer_state())
    drawn = np.concatenate([np.load(tmp_path / f"seeds{first}.npy") for first in (0, 2)])
    np.testing.assert_array_equal(drawn, seeds(4).run()["seed"])


def test_a_call_that_one_rank_refuses_fails_on_all_and_changes_nothing(tmp_path):
    job = mpiexec("refused", tmp_path, flags=["-pmi-port"])
    assert job.returncode == 0, job.stderr
    first, second = (json.loads((tmp_path / f"raised{rank}.json").read_text()) for rank in (0, 1))
    for name in ("order", "runs"):
        assert "must make the same calls" in first[name]
        assert first.pop(name) == second.pop(name)
    for name, error in second.items():
        kind = "ExecutionError" if name == "stream" else "InvalidInputError"
        assert error.startswith(kind), name
        assert first[name] == error.replace(": ", ": MPI rank 1 failed: ", 1)
    expected = train(trainer(1))
    for rank in (0, 1):
        close(dict(np.load(tmp_path / f"weights{rank}.npz")), expected)


@pytest.mark.parametrize(
    "variables",
    [{"PMI_SIZE": "2"}, {"OMPI_COMM_WORLD_SIZE": "4"}, {"PMI_PORT": "", "MPI_LOCALNRANKS": "2"}],
)
def test_a_launcher_of_another_mpi_library_is_an_error(variables, monkeypatch):
    alone = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", alone)
    monkeypatch.setattr(mpi, "_launched_job", mpi._launched_job.__wrapped__)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ipuc.UnsupportedError, match=f"{name}={value}, but MPI's own size is 1"):
        seeds(2)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("starts", "the model is missing"),
        ("raises", "the data set is missing"),
        ("exits", "MPI rank 1 has ended"),
        ("never starts", "One may have exited"),
    ],
)
def test_a_failing_rank_ends_the_job(how, message, tmp_path):
    job = mpiexec(how, tmp_path)
    assert job.returncode != 0
    assert message in job.stderr
    if how != "never starts":  # there, rank 0 may give up before a slow rank 1 has begun
        assert (tmp_path / "log").read_text() == "handled"
