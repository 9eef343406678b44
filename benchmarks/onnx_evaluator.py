"""Times one run of ONNX's reference evaluator, which can take minutes, under a time limit."""

import time
from multiprocessing.connection import Connection
from pathlib import Path

import onnx
from measure import inputs_of
from onnx.reference import ReferenceEvaluator
from processes import SPAWN


def _evaluate(path: Path, parent: Connection) -> None:
    try:
        evaluator, inputs = ReferenceEvaluator(onnx.load(path)), inputs_of(path)
        parent.send(None)  # loading counts toward neither the time nor the limit
        start = time.perf_counter()
        evaluator.run(None, inputs)
        parent.send(f"{(time.perf_counter() - start) * 1e3:,.0f} ms")
    except Exception as error:
        parent.send(f"fails: {type(error).__name__}")


def evaluator_time(path: Path, limit: float) -> str:
    """A table cell: the time of one run, or why there is none. `limit` is in seconds."""
    receiver, sender = SPAWN.Pipe(duplex=False)
    process = SPAWN.Process(target=_evaluate, args=(path, sender))
    process.start()
    sender.close()
    try:
        if failure := receiver.recv():
            return failure
        return receiver.recv() if receiver.poll(limit) else f"over {limit:g} s"
    except EOFError:
        return "fails: its process died"
    finally:
        process.kill()
        process.join()
