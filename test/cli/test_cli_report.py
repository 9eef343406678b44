import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ipuc as api
from ipuc.cli import mismatch
from ipuc.cli.report import title_of
from ipuc.driver.options.declarations import Options

from support import DEMO, make_model, node, normal
from support.cli import SMALL, assert_computes_the_demo, ipuc, refusal, save

ODD = "<script>[bold red]:smile:[/]\x1b[2J\x9b31m\r\u202e"
SHOWN = r"<script>[bold red]:smile:[/]\x1b[2J\x9b31m\r\u202e"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*arguments):
    return json.loads(ipuc("report", *arguments, "--json").stdout)


def relu(shape):
    return save([node("Relu", "x", "y")], {"x": shape})


def test_the_summary_gives_the_speed_and_the_host_bytes():
    text = ipuc("report", relu((5, 100)), "--tiles", "4").stdout
    assert "2,000 bytes from the host, 2,000 to it" in text
    assert "for a batch of 5" in text and "samples per second" in text


def test_a_model_that_does_not_fit_gets_advice_and_a_page():
    arguments = (relu((1024, 1024)), "--tiles", "2")
    advice = report(*arguments)["advice"]
    text, message = ipuc("report", *arguments, "--html", "a.html"), refusal("compile", *arguments)
    assert advice and all(line in text.stdout and line in message for line in advice)
    assert "<html" in Path("a.html").read_text()


@pytest.mark.parametrize(
    ("first", "name", "flags"),
    [
        ("batch", "batch", ()),
        ("n", "batch", ("--dim", "n=7")),
        ("n", "n", ("--shape", "x=7x512")),
        (None, "batch", ()),
    ],
)
def test_a_sweep_has_the_figures_of_each_compilation(first, name, flags):
    model = relu((first, 512))
    small, large = report(model, "--tiles", "2", "--sweep", f"{name}=3,4096", *flags)
    alone = api.compile(model, tiles=2, shapes={"x": (3, 512)}).report()
    assert small["peak_tile_bytes"] == alone["memory"]["peak_tile_bytes"]
    assert small["samples_per_second"] == alone["time"]["samples_per_second"]
    assert (small["fits"], large["fits"], large["samples_per_second"]) == (True, False, None)
    table = ipuc("report", model, "--tiles", "2", "--sweep", f"{name}=3,4096", *flags).stdout
    rows = [line.split()[:2] for line in table.splitlines()]
    assert rows == [[name, "fits"], ["3", "yes"], ["4096", "no"]]


def test_a_sweep_needs_one_open_dimension():
    assert "no open dimension" in refusal("report", relu((4, 4)), "--sweep", "batch=1")
    model = save([node("Add", "a b", "y")], {"a": ("m",), "b": ("n",)})
    assert "'m', 'n'" in refusal("report", model, "--sweep", "batch=1")


@pytest.mark.parametrize(
    "flags",
    [
        ("--sweep", "1,2"),
        ("--sweep", "batch=0"),
        ("--sweep", "batch=1", "--html", "a.html"),
        ("--against", "--absent"),
        ("--against", "'"),
        ("--against", ""),
    ],
)
def test_wrong_usage(flags):
    assert flags[0] in ipuc("report", DEMO, *flags, status=2).stderr


def test_against_other_flags_keeps_the_rest():
    first, second = report(DEMO, *SMALL, "--against", "--precision float16")
    assert first == report(DEMO, *SMALL)
    assert second == report(DEMO, *SMALL, "--precision", "float16") != first
    table = ipuc("report", DEMO, *SMALL, "--against", "--tiles 8").stdout
    assert ["tiles", "16", "8", "0.50"] in [line.split() for line in table.splitlines()]


def test_against_another_model_or_ir():
    ipuc("compile", relu((64,)), "--tiles", "4", "--emit", "vertex", "-o", "b c.mlir")
    assert report(DEMO, *SMALL, "--against", "b c.mlir")[1] == report("b c.mlir")
    assert report(DEMO, *SMALL, "--against", "model.onnx")[1] == report("model.onnx", "--tiles", 16)


def test_float16_has_its_own_tolerance():
    arguments = ("run", DEMO, *SMALL, "--random-inputs", "--compare", "--precision", "float16")
    assert "2e-02 allowed" in ipuc(*arguments).stdout
    assert "first to differ" in ipuc(*arguments, "--tolerance", "1e-7", status=1).stdout


def chain(middle, name="culprit"):
    return [
        node("Sin", "x", "a"),
        node("Cos", "a", "b"),
        node(middle, "b", "c", name=name),
        node("Exp", "c", "y"),
    ]


@pytest.mark.parametrize("batch", [1, 2, 256])
def test_the_first_node_that_differs_is_named(batch, monkeypatch):
    monkeypatch.setattr(mismatch, "_TENSORS_PER_RUN", batch)
    onnx.save(make_model(chain("Neg"), {"x": (9,)}), "other.onnx")
    model = save(chain("Abs"), {"x": (9,)})
    result = ipuc("run", model, "--random-inputs", "--reference", "other.onnx", status=1)
    assert "first to differ is node 'culprit' (Abs), in its result 'c'" in result.stdout


def test_the_search_asks_for_fewer_tensors_until_they_fit():
    onnx.save(make_model(chain("Neg"), {"x": (9,)}), "other.onnx")
    model, inputs = Path(save(chain("Abs"), {"x": (9,)})), {"x": normal(9)}

    def run(options):
        if len(options.outputs) > 1:
            raise api.OutOfMemoryError("too many")
        return api.compile(model, outputs=options.outputs).run(inputs)

    search = mismatch.MismatchSearch(
        model, Path("other.onnx"), inputs, mismatch.Options(), None, run
    )
    assert "'culprit'" in search.first_mismatch(["y"])


def test_an_overflow_is_found_past_a_mask():
    nodes = [
        node("Add", "x mask", "masked"),
        node("Softmax", "masked", "p"),
        node("MatMul", "p big", "large"),
        node("Mul", "large large", "y", name="square"),
    ]
    model = save(nodes, {"x": (3,)}, mask=np.float32([0, -3.4e38, 0]), big=np.float32([500.5] * 3))
    flags = ("--random-inputs", "--precision", "float16")
    bare = ipuc("run", model, *flags, "--compare", "--no-check-overflow", status=1)
    assert "node 'square'" in bare.stdout
    assert "'square'" in refusal("run", model, *flags)
    assert "'square'" in refusal("run", model, *flags, "--check-overflow")


def test_passes_are_timed_and_dumped():
    flags = ("--output-tensor", "stem", "--time-passes", "--print-ir-after-all", "--dump-ir", "ir")
    result = ipuc("compile", DEMO, *SMALL, *flags)
    names = list(api.pipeline())
    dumps = sorted(Path("ir").glob("*.mlir"))
    assert [path.stem[4:] for path in dumps] == names
    lines = result.stderr.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("// IR after")] == names
    assert [line.split()[-1] for line in lines[-len(names) - 1 : -1]] == names
    assert_computes_the_demo(dumps[0])
    assert_computes_the_demo(dumps[-1])


def test_names_stay_plain_text_everywhere():
    def odd(middle):
        nodes = [node("Exp", [ODD], ["a"]), node(middle, ["a"], [ODD + "y"], name=ODD)]
        return make_model(nodes, {ODD: (ODD, 64)})

    onnx.save(odd("Neg"), "other.onnx")
    onnx.save(odd("Sqrt"), "model.onnx")
    small = ("model.onnx", "--dim", f"{ODD}=2", "--tiles", "2")
    for arguments, status in [
        (("report", *small, "--explain-inplace"), 0),
        (("report", *small, "--host-node", ODD), 0),
        (("report", *small, "--sweep", f"{ODD}=1,2"), 0),
        (("report", *small, "--against", f"--dim '{ODD}=4'"), 0),
        (("compile", "model.onnx"), 1),
        (("compile", "model.onnx", "--dim", f"{ODD}=99999", "--tiles", "2"), 1),
        (("run", *small, "--random-inputs", "--reference", "other.onnx"), 1),
    ]:
        output = ipuc(*arguments, status=status).output
        assert SHOWN in output and output.replace("\n", "").isprintable(), arguments
    ipuc("compile", *small, "--dump-ir", "ir")
    for dump in Path("ir").glob("*.mlir"):
        assert dump.read_bytes().decode().replace("\n", "").isprintable(), dump


def test_an_op_type_and_a_printed_title_stay_plain_text():
    unknown = make_model([node(ODD, "x", "y", name="n", domain="custom")], {"x": (2,)})
    unknown.opset_import.add(domain="custom", version=1)
    with pytest.raises(api.Error) as refused:
        api.compile(unknown)
    assert SHOWN in str(refused.value) and "\x1b" not in str(refused.value)

    shown = node("PrintTensor", "x", "y", domain="ai.graphcore", title=ODD, print_gradient=0)
    model = make_model([shown], {"x": (2,)})
    model.opset_import.add(domain="ai.graphcore", version=1)
    onnx.save(model, "model.onnx")
    output = ipuc("run", "model.onnx", "--random-inputs").output
    assert SHOWN in output and "\x1b" not in output


SLOW_PASS = """
import time, warnings
from xdsl.passes import ModulePass
from ipuc.cli import progress
progress.QUIET_SECONDS = 0

class Slow(ModulePass):
    name = "slow-pass"
    def apply(self, ctx, op):
        warnings.warn(%r)
        time.sleep(0.6)
"""


def test_progress_shows_on_a_terminal_only():
    Path("slow.py").write_text(SLOW_PASS % ODD)
    model = Path(relu((4,))).rename("[red]\x1b[2J.onnx")
    arguments = ["compile", model, "--load", "slow.py", "--insert-after", "ipu-cse=slow-pass"]
    command = [Path(sys.executable).parent / "ipuc", *arguments]
    assert subprocess.run(command, capture_output=True).stderr.decode() == f"warning: {SHOWN}\n"

    reader, terminal = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    shown = b""
    os.set_blocking(reader, False)
    with pytest.raises(BlockingIOError):
        while True:
            shown += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    text = shown.decode()
    assert "slow-pass" in text and r"[red]\x1b[2J.onnx" in text and SHOWN in text
    assert "\x1b[2J" not in text and done.stdout.startswith(b"target")


def test_the_largest_batch_fits_and_the_next_does_not():
    model = relu(("batch", 1000))
    found = report(model, "--tiles", "2", "--largest", "batch")
    assert found["largest"] == 2 * (638_976 - 16_384) // 4000
    fits = {row["value"]: row["fits"] for row in found["tried"]}
    assert fits[found["largest"]] and not fits[found["largest"] + 1] and len(fits) < 16
    text = ipuc("report", model, "--tiles", "2", "--largest", "batch").stdout
    assert f"is {found['largest']}, but it is tight" in text
    huge = relu(("batch", 10**6))
    assert "Not even batch=1" in ipuc("report", huge, "--tiles", "2", "--largest", "batch").stdout
    assert "no open dimension 'depth'" in refusal("report", huge, "--largest", "depth")


def test_a_trace_and_a_titled_page_are_written():
    flags = "--tiles", "4", "--dim", "n=5", "--trace", "t.json", "--html", "a.html"
    ipuc("report", relu(("n", 100)), *flags)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["Relu_y"]
    assert ".onnx, n=5, tiles=4" in Path("a.html").read_text()


def test_a_title_leaves_out_the_settings_that_are_at_their_default():
    given = {"loss": "y", "target": "mk2", "memory_share": 0.6}
    titles = [
        title_of(Path("a.onnx"), Options.of(given | {"optimizer": optimizer}))
        for optimizer in ("adam", "sgd:0.5,momentum=0.9")
    ]
    assert titles == [
        "a.onnx, loss=y, Adam",
        "a.onnx, loss=y, SGD(learning_rate=0.5, momentum=0.9)",
    ]
