"""Measures a training step of a perceptron beside PyTorch, from the same weights and batch."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
from measure import best_times
from onnx import ModelProto, TensorProto, helper, numpy_helper
from processes import NOT_INSTALLED

import ipuc

BATCH, WIDTHS, LEARNING_RATE = 128, (784, 1024, 1024, 10), 0.01
TITLE = f"SGD on a {'-'.join(map(str, WIDTHS))} perceptron, batch {BATCH}"
Arrays = dict[str, np.ndarray]


def _weights_and_batch() -> tuple[Arrays, Arrays]:
    random, weights = np.random.default_rng(0), {}
    for layer, (before, after) in enumerate(pairwise(WIDTHS)):
        weights[f"w{layer}"] = random.standard_normal((after, before), np.float32) * before**-0.5
        weights[f"b{layer}"] = np.zeros(after, np.float32)
    x = random.standard_normal((BATCH, WIDTHS[0]), np.float32)
    return weights, {"x": x, "labels": random.integers(WIDTHS[-1], size=BATCH)}


def _perceptron(weights: Arrays) -> ModelProto:
    nodes, source = [], "x"
    for n in range(len(WIDTHS) - 1):
        nodes.append(helper.make_node("Gemm", [source, f"w{n}", f"b{n}"], [f"y{n}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"y{n}"], [source := f"r{n}"]))
    nodes[-1] = helper.make_node("SoftmaxCrossEntropyLoss", [*nodes[-1].input, "labels"], ["loss"])
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, [BATCH, WIDTHS[0]]),
        helper.make_tensor_value_info("labels", TensorProto.INT64, [BATCH]),
    ]
    loss = helper.make_tensor_value_info("loss", TensorProto.FLOAT, [])
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    return helper.make_model(helper.make_graph(nodes, "perceptron", inputs, [loss], stored))


def _has_torch(python: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    return shutil.which(python) is not None and subprocess.call([python, "-c", probe]) == 0


@contextmanager
def _torch_stepper(python: str, arrays: Arrays, threads: int) -> Iterator[Callable[[], list[str]]]:
    """Yields a function that takes one step in PyTorch, and returns its loss and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "arrays.npz"), **arrays)
        script, pipe = Path(__file__).with_name("training_torch.py"), subprocess.PIPE
        command = [python, script, path, str(LEARNING_RATE), str(threads)]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:

            def step() -> list[str]:
                print(file=peer.stdin, flush=True)
                if not (answer := peer.stdout.readline()):
                    raise RuntimeError(f"{script.name} failed in {python}")
                return answer.split()

            yield step


def training_figures(python: str, threads: int) -> dict[str, list[str]]:
    """The rows of the table, each with a cell for ipuc and one for PyTorch."""
    weights, batch = _weights_and_batch()
    executable = ipuc.compile(_perceptron(weights), loss="loss", optimizer=f"sgd:{LEARNING_RATE}")
    losses, their_steps = [], []
    engines = [lambda: losses.append(float(executable.run(batch)["loss"]))]
    if _has_torch(python):
        with _torch_stepper(python, weights | batch, threads) as step:
            seconds, _ = best_times(*engines, lambda: their_steps.append(step()))
    else:
        (seconds,) = best_times(*engines)

    def column(losses: list[float], step: float) -> list[str]:
        return [f"{step * 1e3:.1f} ms", f"{losses[0]:.6f}", f"{losses[-1]:.6f}"]

    ours, theirs = [*column(losses, seconds), "-"], [NOT_INSTALLED, "-", "-", "-"]
    if their_steps:
        # PyTorch's own clock leaves out the time of the pipe.
        their_losses, their_times = np.array(their_steps, float).T
        theirs = [*column(their_losses, their_times.min()), "1.00"]
        ours[-1] = f"{seconds / their_times.min():.2f}"
    figures = ("Step", "Loss, step 1", f"Loss, step {len(losses)}", "Step / PyTorch")
    return {figure: cells for figure, *cells in zip(figures, ours, theirs, strict=True)}
