"""`ipuc tune`: its flags, the commands that it prints, and its page."""

import json
import shlex
from pathlib import Path

import onnx
import pytest

from ipuc.cli.search_flags import Duration
from ipuc.report.tuning import row

from support import decoders, make_model, node, normal
from support.cli import ipuc, refusal

NAME = "-it's a <b>$model.onnx"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("MatMul", "x w", "y", name="a b"), node("ReduceSumSquare", "y", "l", keepdims=0)]
    onnx.save(make_model(nodes, {"x": ("n", "the width")}, w=normal(32, 16)), NAME)


def tune(*flags, status=0):
    return ipuc("tune", f"./{NAME}", "--dim", "the width=32", "--tiles", "4", *flags, status=status)


def assert_commands_give_the_figures(trials):
    for trial in trials:
        program, *arguments = shlex.split(trial.pop("command"))
        report = json.loads(ipuc(*arguments, "--json").stdout)
        assert program == "ipuc" and row(trial["settings"], report)._asdict() == trial


@pytest.mark.parametrize(
    "flags",
    [
        "--search precision=float32,float16 --float32-node 'a b' --no-inplace --search batch=64",
        "--max-ipus 2 --batch 8 --loss l --optimizer sgd:0.1,momentum=0.9 --without ipu-cse",
        "--shape x=1x32 --search batch=2,3 --search target=mk1,bow --search stochastic-rounding",
    ],
)
def test_each_command_gives_its_trials_figures(flags):
    found = json.loads(tune(*shlex.split(flags), "--memory-share", "0.5", "--json").stdout)
    assert len(found["trials"]) > 1
    assert_commands_give_the_figures(found["trials"][:3])


def test_a_decoder_needs_no_context():
    onnx.save(decoders.optimum(), "decoder.onnx")
    flags = "--tiles", "16", "--batch", "2", "--memory-share", "0.6", "--json"
    found = json.loads(ipuc("tune", "decoder.onnx", *flags).stdout)
    assert found["trials"][0]["unit"] == "tokens/s"
    assert_commands_give_the_figures(found["trials"])


def test_the_text_and_the_page():
    result = tune("--max-latency", "0.005 ms", "--html", "front.html")
    assert "The front, of" in result.stdout and "  1  batch=1: " in result.stderr
    *_, figures, command = result.stdout.splitlines()
    rate = figures.removeprefix("The best: ").split()[0]
    assert f" {rate} with transfers" in ipuc(*shlex.split(command)[1:]).stdout
    page = Path("front.html").read_text("ascii")
    assert "<circle" in page and "&lt;b&gt;$model" in page and "<b>$" not in page
    assert "<script" not in page and "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize("text", ["2ms", "2 ms", "2MS", "2000us", "2000µs", ".002s", "2e-3 s"])
def test_ways_to_write_a_time(text):
    assert Duration("2ms").convert(text, None, None) == 2e-3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-latency 2", "needs one of the units"),
        ("--max-latency 2parsecs", "needs one of the units"),
        ("--max-latency -1ms", "expected a positive time"),
        ("--max-latency nan", "expected a positive time"),
        ("--time-budget 0", "expected a positive time"),
        ("--max-ipus 0", "not in the range"),
        ("--search speed=1", "cannot search 'speed', only batch,"),
        ("--search precision=half", "expected precision=float32|float16|float8, not 'half'"),
        ("--search batch=1,,2", "expected batch=N, not ''"),
    ],
)
def test_wrong_usage(flags, message):
    assert message in tune(*flags.split(), status=2).stderr


def test_errors():
    assert "The nearest was" in tune("--max-latency", "1ns", "--html", "a.html", status=1).stderr
    assert not Path("a.html").exists()
    assert "the width" in refusal("tune", f"./{NAME}")
    assert "already compiled" in refusal("tune", "model.ipux")
    assert "replace the input" in refusal("tune", f"./{NAME}", "--html", f"./{NAME}")
