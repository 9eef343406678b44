import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ipuc.evaluator.comparison import compare

from support import DEMO, make_model, node, normal
from support.cli import SMALL, assert_computes_the_demo, ipuc, ipuc_opt, refusal, save


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("level", ["onnx", "ipu", "vertex"])
def test_ir_files_can_be_transformed_moved_and_run(level):
    Path("from").mkdir()
    ipuc("compile", DEMO, *SMALL, "--output-tensor", "stem", "--emit", level, "-o", "a.mlir")
    ipuc_opt("a.mlir", "-o", "from/b é.mlir")
    Path("a.weights.npz").unlink()
    shutil.move("from", "to")
    assert_computes_the_demo("to/b é.mlir")
    assert_computes_the_demo("to/b é.mlir", "--checked")


@pytest.mark.parametrize("level", ["onnx", "ipu", "vertex"])
def test_piped_ir_runs_from_another_folder(level, monkeypatch):
    emitted = ipuc("compile", DEMO, *SMALL, "--output-tensor", "stem", "--emit", level)
    (side_file,) = Path.cwd().iterdir()
    assert str(side_file) in emitted.stderr
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("piped.mlir").write_text(ipuc_opt(stdin=emitted.stdout).stdout)
    assert Path("piped.mlir").read_text() == emitted.stdout
    assert_computes_the_demo("piped.mlir")


def test_ir_that_passes_have_taken_further_than_it_records_runs():
    ipuc("compile", DEMO, *SMALL, "--output-tensor", "stem", "--emit", "onnx", "-o", "a.mlir")
    lowered = ipuc_opt("a.mlir", "-p", "onnx-to-ipu,ipu-fold-constants,ipu-fold-affine")
    Path("b.mlir").write_text(lowered.stdout)
    assert_computes_the_demo("b.mlir", "--checked")


def test_the_installed_commands_work_in_a_pipe():
    tools = Path(sys.executable).parent
    script = (
        '"$0/ipuc" compile "$1" --dim batch=1 --emit ipu | "$0/ipuc-opt" -p ipu-cse > a.mlir && '
        '"$0/ipuc" run a.mlir --random-inputs --reference "$1"'
    )
    done = subprocess.run(["sh", "-c", script, tools, DEMO], capture_output=True, text=True)
    assert done.returncode == 0 and "agrees with onnxruntime" in done.stdout, done.stderr


def test_a_missing_damaged_or_foreign_side_file_is_refused():
    ipuc("compile", DEMO, *SMALL, "--emit", "ipu", "-o", "a.mlir")
    side_file, run = Path("a.weights.npz"), ("run", "a.mlir", "--random-inputs")
    side_file.write_bytes(side_file.read_bytes()[:-100])
    assert "damaged" in refusal(*run)
    np.savez(side_file, other=np.zeros(3))
    assert "written for other IR" in refusal(*run)
    side_file.unlink()
    assert "missing: a.weights.npz" in refusal(*run)


def test_hand_written_ir_runs():
    Path("a.mlir").write_bytes(
        b'\xef\xbb\xbf%x = ipu.input {tensor = "x", shape = [2], dtype = "f32"} : tensor<2xf32>\r\n'
        b"%y = ipu.add %x, %x : tensor<2xf32>\r\n"
        b'ipu.output %y {tensor = "y"}\r\n'
    )
    np.save("x.npy", np.float32([1, 2.5]))
    assert ipuc("run", "a.mlir", "-i", "x.npy").stdout == "y: float32 [2]\n[2. 5.]\n"


def test_unsupported_ops_are_all_listed_with_their_nodes():
    nodes = [
        node("NonZero", "x", "found", name="search"),
        node("Relu", "x", "positive", name="harmless"),
        node("Unique", "positive", "distinct", name="sift"),
    ]
    model = save(nodes, {"x": (8,)}, outputs="found distinct")
    message = refusal("compile", model, "--no-host-fallback")
    assert all(word in message for word in ("NonZero", "search", "Unique", "sift"))
    assert "harmless" not in message


def test_an_open_dimension_is_refused_with_its_flag():
    assert "--dim batch=" in refusal("run", DEMO, "--random-inputs")


def test_a_shape_that_contradicts_the_model_is_refused():
    assert "image" in refusal("run", DEMO, "--random-inputs", "--shape", "image=1x3x64x64")
    np.save("x.npy", normal(1, 3, 64, 64))
    assert "image" in refusal("run", DEMO, "-i", "image=x.npy", "-o", "outputs.npz")
    np.save("x.npy", normal(2, 3, 32, 32))
    assert "batch" in refusal("run", DEMO, "-i", "image=x.npy", "--dim", "batch=1")
    assert not Path("outputs.npz").exists()


def test_a_model_that_does_not_fit_is_refused_but_reported():
    arguments = (DEMO, "--dim", "batch=256", "--tiles", "2")
    message = refusal("compile", *arguments)
    memory = json.loads(ipuc("report", *arguments, "--json").stdout)["memory"]
    assert not memory["fits"]
    assert f"tile {memory['fullest_tile']} needs {memory['peak_tile_bytes']:,} bytes" in message
    assert memory["largest_live"][0]["name"] in message
    assert "does not fit" in ipuc("report", *arguments).stdout


def test_odd_names_stay_plain_text_and_survive_ir():
    name = "[red]\x1b[2J\nnœud"
    model = save([node("Exp", ["a=b"], ["file"], name=name)], {"a=b": ("n",)})
    ipuc("compile", model, "--shape", "a=b=4", "--emit", "ipu", "-o", "a.mlir")
    assert name in [
        n["name"] for n in json.loads(ipuc("report", "a.mlir", "--json").stdout)["nodes"]
    ]
    assert r"[red]\x1b[2J\nnœud" in ipuc("report", "a.mlir").stdout
    np.save("c=d.npy", np.zeros(3, np.float32))
    ipuc("run", model, "-i", "a=b=c=d.npy", "-o", "outputs.npz")
    with np.load("outputs.npz") as outputs:
        assert outputs["file"].tolist() == [1, 1, 1]


def test_random_integers_are_valid_indices():
    model = save(
        [node("Gather", "table i", "y")], {"i": np.zeros(50, np.int64)}, table=normal(2, 3)
    )
    assert "agrees" in ipuc("run", model, "--random-inputs", "--compare").stdout


def test_a_result_that_differs_gives_status_1():
    onnx.save(make_model([node("Abs", "x", "y")], {"x": (9,)}), "other.onnx")
    model = save([node("Relu", "x", "y")], {"x": (9,)})
    result = ipuc("run", model, "--random-inputs", "--reference", "other.onnx", status=1)
    assert "y DIFFERS" in result.stdout


def test_compare_does_without_onnxruntime(monkeypatch):
    monkeypatch.setattr("ipuc.cli.compare.find_spec", lambda name: None)
    result = ipuc("run", DEMO, *SMALL, "--random-inputs", "--compare", "--output-tensor", "stem")
    assert "stem agrees with ONNX's reference evaluator" in result.stdout


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, -np.inf, 1.00001], [np.nan, -np.inf, 1.0], True),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([np.inf, 1.1], [np.inf, 1.0], False),
        ([2**60 + 1], [2**60], False),
        ([1.0], [[1.0]], False),
    ],
)
def test_what_counts_as_agreement(actual, expected, agrees):
    assert compare(np.array(actual), np.array(expected)).agrees == agrees


def test_a_printed_target_can_be_edited_and_used():
    text = ipuc("target", "mk1").stdout
    Path("chip.toml").write_text(text.replace("1_216", "24"))
    report = ipuc("report", DEMO, "--dim", "batch=1", "--target", "chip.toml", "--json").stdout
    assert json.loads(report)["target"].items() >= {"tiles": 24, "tile_bytes": 262_144}.items()
    Path("chip.toml").write_text("tile = 4")
    assert "no field 'tile'" in refusal("compile", DEMO, "--target", "chip.toml")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("compile", "absent.onnx"), "absent.onnx"),
        (("compile", "absent.mlir"), "absent.mlir"),
        (("compile", DEMO, *SMALL, "--emit", "ipu", "-o", "no/folder.mlir"), "cannot write"),
        (("run", DEMO), "--random-inputs"),
        (("run", DEMO, "-i", "image=absent.npy"), "cannot read absent.npy"),
        (("run", DEMO, "-i", DEMO), "not a whole .npy"),
        (("target", "mk9"), "mk1, mk2"),
    ],
)
def test_bad_files_are_refused(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize(
    "flags", [("--dim", "batch"), ("--shape", "x=1xa"), ("--tiles", "0"), ("--partials", "half")]
)
def test_wrong_usage_gives_status_2(flags):
    assert flags[0] in ipuc("compile", DEMO, *flags, status=2).stderr


def test_ipuc_opt_has_short_diagnostics():
    wrong = '%x = ipu.input {tensor = "x", shape = [2], dtype = "f32"} : tensor<3xf32>\n'
    message = "<stdin>:1:1: ipu.input: the result should be 2xf32, not 3xf32\n"
    assert ipuc_opt(stdin=wrong, status=1).stderr == f"error: {message}"
    assert ipuc_opt("--print-diagnostics", stdin=wrong).stdout == message
    both = f"{wrong}// -----\n%y = ?\n"
    flags = ("--split-input-file", "--print-diagnostics")
    assert "<stdin>:3:" in ipuc_opt(*flags, stdin=both, status=1).stderr
    assert "no pass 'absent'" in ipuc_opt("-p", "absent", status=2).stderr
    assert "ipu-cse" in ipuc_opt("--help").stdout


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("run", f"--stream-items={10**12}"),
        ("run", "--tolerance=nan"),
        ("run", "--tolerance=inf"),
        ("report", f"--context={10**12}"),
        ("report", f"--batch={10**12}"),
        ("report", f"--sweep=batch=1,{10**12}"),
        pytest.param("report", "--sweep=batch=" + ",".join(map(str, range(1, 2000))), id="long"),
        ("generate", f"--max-tokens={10**30}"),
        ("generate", f"--top-k={10**30}"),
        ("generate", "--temperature=inf"),
        ("generate", "--top-p=nan"),
    ],
)
def test_a_number_past_its_bound_is_wrong_usage(command, flag):
    message = ipuc(command, "absent.onnx", flag, status=2).stderr
    assert f"Invalid value for '{flag.partition('=')[0]}'" in message
