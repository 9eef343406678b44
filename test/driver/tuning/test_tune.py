"""`ipuc.tune` on small models. Each trial must be what its options compile to."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

import ipuc
from ipuc.driver import importers
from ipuc.driver.tuning import search
from ipuc.driver.tuning.subject import SourceSubject

from support import DEMO, decoders, make_model, node, normal

CHIP = ipuc.Target(tiles=8, tile_bytes=40_000)
pytestmark = pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")


def layers(batch="batch", loss=False):
    nodes = [node("MatMul", "x v", "a"), node("Tanh", "a", "b"), node("MatMul", "b w", "y")]
    nodes += [node("ReduceSumSquare", "y", "loss", keepdims=0)] * loss
    return make_model(nodes, {"x": (batch, 32)}, v=normal(32, 64), w=normal(64, 4))


def tune(model, **keywords):
    trials = ipuc.tune(model, **{"target": CHIP, "progress": False} | keywords)
    assert not multiprocessing.active_children()
    return trials


def assert_reproduced(model, trials, build=ipuc.compile):
    for trial in trials[:2] + trials[-1:]:
        assert build(model, **trial.options).report() == trial.report


@pytest.mark.parametrize("batch", ["batch", "N", None, 1])
def test_inference_within_a_latency(batch):
    trials = tune(model := layers(batch), max_latency=8e-6, memory_share=0.6)
    assert_reproduced(model, trials)
    assert trials[0].report["time"]["batch"] == trials[0].settings["batch"] > 4
    assert all(trial.report["time"]["latency_seconds"] <= 8e-6 for trial in trials)
    assert trials[0] in trials.front and trials.stopped is None


def test_training_on_several_ipus():
    trials = tune(model := layers(loss=True), max_ipus=2, batch=16, loss="loss", optimizer="adam")
    assert_reproduced(model, trials)
    assert trials[0].row.ipus == 2 and trials[0].options["dims"] == {"batch": 16}


@pytest.mark.parametrize(
    ("batch", "given"), [("n", {"dims": {"n": 3}}), ("n", {"shapes": {"x": (3, 32)}}), (3, {})]
)
def test_what_is_given_is_fixed(batch, given):
    trials = tune(layers(batch), ipus=2, micro_batches=5, memory_share=0.5, **given)
    [trial] = trials.tried
    assert trial.settings == {} and trial.report["time"]["batch"] == 15


def test_the_precision_is_searched_only_if_it_is_listed():
    model, example = layers(), normal(1, 32)
    listed = {"precision": ["float32", "float16"], "batch": [2, 64], "memory_share": [0.6]}
    trials = tune(model, search=listed, example_inputs=example)
    assert_reproduced(model, trials)
    assert trials[0].settings == {"batch": 64, "precision": "float16"}


@pytest.mark.parametrize("phase", ["onnx", "ipu", "vertex"])
def test_ir_is_searched_as_far_as_it_is_open(phase, tmp_path):
    nodes = [node("Tanh", "x", "a"), node("Exp", "a", "y")]
    text = ipuc.compile(make_model(nodes, {"x": (4, 8)}), target=CHIP).ir(phase)
    (path := tmp_path / "model.mlir").write_text(text)
    assert_reproduced(path, trials := tune(path, max_ipus=2))
    assert trials[0].row.ipus == (2 if phase == "onnx" else 1)


def test_generation():
    model, listed = decoders.optimum(), {"batch": [1, 4], "memory_share": [0.6]}
    trials = tune(model, context=16, search=listed, replicas=2, target="mk2", tiles=16)
    assert_reproduced(model, trials[:1], ipuc.Generator)
    rate = trials[0].report["generation"]["tokens_per_second_with_transfers"]
    assert trials[0].options["batch"] == 4 and trials[0].row.rate == rate


def test_it_says_what_came_nearest():
    with pytest.raises(ipuc.Error, match=r"nothing within 1 IPU and 0.1 us.*\n  batch=1.*too slow"):
        tune(layers(), max_latency=1e-7)
    with pytest.raises(ipuc.OutOfMemoryError, match="does not fit") as caught:
        tune(layers(), batch=10_000)
    assert not caught.value.report["memory"]["fits"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_latency": "2ms"}, "max_latency: expected a positive number of seconds"),
        ({"max_latency": float("nan")}, "max_latency: expected a positive"),
        ({"time_budget": 0}, "time_budget: expected a positive"),
        ({"max_ipus": 0}, "max_ipus .* at least 1"),
        ({"max_ipus": 2, "ipus": 2, "replicas": 2}, "take 4 IPUs, and max_ipus is 2"),
        ({"search": {"precison": ["float16"]}}, "cannot search 'precison', only batch,"),
        ({"search": "precision"}, "search: expected something like"),
        ({"search": {"precision": "float16"}}, "expected a list of the values"),
        ({"search": {"precision": ["half"]}}, "precision: expected 'float32' or"),
        ({"search": {"batch": []}}, "at least one value"),
        ({"search": {"ipus": [1, 2]}, "ipus": 2}, "ipus is also given"),
        ({"search": ["recompute"]}, "cannot apply to this model"),
        ({"max_ipu": 2}, "there is no option 'max_ipu'"),
        ({"dims": {"depth": 2}}, "depth"),
    ],
)
def test_bad_requests(keywords, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        tune(layers(), **keywords)


def after_the_first_batch(monkeypatch, act):
    report = SourceSubject.report

    def patched(self, keywords):
        return report(self, keywords) if keywords["dims"]["batch"] == 1 else act()

    monkeypatch.setattr(SourceSubject, "report", patched)


needs_fork = pytest.mark.skipif(not search.can_fork(), reason="there are no workers here")


@needs_fork
def test_it_gives_what_it_has_when_the_time_is_up(monkeypatch):
    after_the_first_batch(monkeypatch, lambda: time.sleep(600))
    record, now = search.Search._record, time.monotonic

    def record_and_age(*arguments):
        record(*arguments)
        monkeypatch.setattr(search.time, "monotonic", lambda: now() + 299.9)

    monkeypatch.setattr(search.Search, "_record", record_and_age)
    trials = tune(layers(), time_budget=300)
    assert trials.stopped == "time_budget" and trials[0].settings["batch"] == 1


@needs_fork
def test_a_worker_that_dies_costs_only_its_trial(monkeypatch):
    after_the_first_batch(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert {trial.settings["batch"] for trial in tune(layers()).tried} == {1}


def test_it_works_without_workers_and_reads_the_model_once(monkeypatch):
    monkeypatch.setattr(search, "can_fork", lambda: False)
    (accepts, read), reads = importers._IMPORTERS[-1], []
    counted = accepts, lambda *arguments, **more: reads.append(1) or read(*arguments, **more)
    monkeypatch.setattr(importers, "_IMPORTERS", [counted])
    assert len(tune(layers(), max_latency=8e-6).tried) > 2 and len(reads) == 1


SCRIPT = """
import multiprocessing, sys, time
import numpy as np
import ipuc
from ipuc.driver.tuning.subject import SourceSubject

print("started")
exe = ipuc.compile(sys.argv[1], dims={"batch": 1}, tiles=8)
exe.run({"image": np.zeros((1, 3, 32, 32), np.float32)}, engine="native")
report = SourceSubject.report
SourceSubject.report = lambda s, k: report(s, k) if k["dims"]["batch"] == 1 else time.sleep(600)
trials = ipuc.tune(sys.argv[1], tiles=8)
print(trials.stopped, len(trials), multiprocessing.active_children())
"""


@needs_fork
def test_ctrl_c_in_a_script_without_a_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, DEMO], process_group=0, **pipes) as process:
        assert "batch=1" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == ("started\ninterrupt 1 []\n", "")
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
