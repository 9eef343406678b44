"""Programs with replicas. As a script, it is one rank of a job: `replicas.py CASE DIR`."""

import atexit
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects import ipu

RNG = np.random.default_rng(0)
BATCHES = RNG.normal(size=(4, 8, 3)).astype(np.float32)
WEIGHTS = {"w": RNG.normal(size=(3, 5)), "v": RNG.normal(size=(5, 2))}


def new_graph():
    module = ModuleOp([])
    return module, ipu.GraphBuilder(InsertPoint.at_end(module.body.block))


def model_of(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return model


def trainer(replicas, **options):
    model = model_of(
        """g (float[n,3] x) => (float[n,2] y) {
            h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, v)  s = Mul(y, y)
            loss = ReduceMean<keepdims=0>(s) }""",
        **WEIGHTS,
    )
    options |= {"loss": "loss", "optimizer": ipuc.SGD(0.1, 0.9, clip_norm=[(None, 3)])}
    return ipuc.compile(model, dims={"n": 8 // replicas}, tiles=4, replicas=replicas, **options)


def train(executable, batches=BATCHES, checked=False):
    for batch in batches:
        if executable.replicas > 1:
            batch = batch.reshape(executable.replicas, -1, 3)[executable.local_replicas]
        executable.run({"x": batch}, checked)
    return executable.weights()


def seeds(replicas):
    module, graph = new_graph()
    graph.output("seed", graph.seed())
    return ipuc.compile(module, tiles=4, replicas=replicas)


def summed_loads(replicas):
    """A replica fails, before the collective, if its stream is empty and `load` is set."""
    module, graph = new_graph()
    x = graph.input("x", ())

    def load():
        return [graph.op(ipu.HostLoadOp, stream="items", shape=(), dtype=x.dtype)]

    [term] = graph.branch(graph.input("load", (), bool), load, lambda: [x])
    graph.output("y", graph.op(ipu.ReplicatedAllReduceOp, term, replicas=replicas))
    return ipuc.compile(module, tiles=4, replicas=replicas)


def _rank_trains(folder):
    for replicas in (2, 4):
        first = trainer(replicas)
        train(first, BATCHES[:2])
        first.save(folder / f"half{replicas}.ipux")
        weights = train(ipuc.load(folder / f"half{replicas}.ipux"), BATCHES[2:])
        np.savez(folder / f"weights{replicas}_{first.local_replicas[0]}.npz", **weights)
    sharded = trainer(4, shard_optimizer=True, remote_optimizer=True)
    train(sharded)
    np.savez(folder / f"state{sharded.local_replicas[0]}.npz", **sharded.optimizer_state())
    drawing = seeds(4)
    np.save(folder / f"seeds{drawing.local_replicas[0]}.npy", drawing.run()["seed"])


_logs = []


def _rank_fails(how, folder):
    """Rank 1 ends early. Its log is whole only if Python runs its handlers and closes its files."""
    if os.environ["PMI_RANK"] == "1":
        _logs.append(open(Path(folder, "log"), "w"))  # noqa: SIM115
        atexit.register(_logs[0].write, "handled")
        if how == "starts":
            raise ValueError("the model is missing")
        if how == "never starts":
            sys.exit(0)
    if how == "never starts":
        os.environ["IPUC_MPI_TIMEOUT"] = "1"
    executable = summed_loads(2)
    fails = 1 in executable.local_replicas
    if fails and how == "raises":
        raise ValueError("the data set is missing")
    if fails and how == "exits":
        sys.exit(0)
    executable.run({"x": [1.0], "load": [False], "items": np.zeros((1, 0), np.float32)})


def _rank_is_refused(folder):
    """Rank 1 makes one bad call after another. Writes what each raised, and the final weights."""
    executable, loads = trainer(2), summed_loads(2)
    [rank] = executable.local_replicas
    x, zeros = BATCHES[0, None, :4], np.zeros((3, 5), np.float32)
    doubled = ipuc.jit(lambda x: x + x, replicas=2, tiles=4)
    tanh = model_of("g (float[n,3] x) => (float[n,3] y) { y = Tanh(x) }")
    prepared = ipuc.backend.prepare(tanh, replicas=2, tiles=4)
    items = np.zeros((1, 0), np.float32)
    frozen = ipuc.SGD(0.0, 0.9, clip_norm=[(None, 3)])
    calls = {
        "input": lambda: executable.run({"x": [x, x[:, :3]][rank]}),
        "weights": lambda: executable.set_weights({"w": [zeros, zeros.T][rank]}),
        "seed": lambda: executable.set_seed([1, "one"][rank]),
        "optimizer": lambda: executable.set_optimizer([frozen, None][rank]),
        "rate": lambda: executable.set_learning_rate([0.0, "none"][rank]),
        "save": lambda: executable.save(folder / ["p.ipux", "absent/p.ipux"][rank]),
        "jit": lambda: doubled([x, 1.0][rank]),
        "backend": lambda: prepared.run([x, x[..., :2]][rank]),
        "stream": lambda: loads.run({"x": [1.0], "load": [rank == 1], "items": items}),
        "order": lambda: executable.set_seed(1) if rank else executable.run({"x": x}),
        "runs": lambda: executable.run({"x": x}, checked=True, check_overflow=rank == 1),
    }
    raised = dict.fromkeys(calls, "nothing")
    for name, call in calls.items():
        try:
            call()
        except ipuc.Error as error:
            raised[name] = f"{type(error).__name__}: {error}"
    (folder / f"raised{rank}.json").write_text(json.dumps(raised))
    np.savez(folder / f"weights{rank}.npz", **train(executable))


if __name__ == "__main__":
    if scenario := {"trains": _rank_trains, "refused": _rank_is_refused}.get(sys.argv[1]):
        scenario(Path(sys.argv[2]))
    else:
        _rank_fails(*sys.argv[1:])
