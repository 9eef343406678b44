"""The examples of the docs run and print what the pages show, and the links lead somewhere."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import fields
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import ipuc
import ipuc.lowering.vertex_rules  # Its rules must be registered before `sandbox` notes them.
from ipuc import eager, tile
from ipuc.cli import main, opt
from ipuc.codelets import CODELETS
from ipuc.codelets.custom import BODIES
from ipuc.driver.options.declarations import Options
from ipuc.evaluator import functions as host_functions
from ipuc.lowering import emitter, onnx_rules
from ipuc.passes.autodiff import tape

from support import DEMO, check_op, decoders, make_model, node, normal

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
NAMED = {page.stem: page for page in PAGES}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LOCATION = re.compile(r" loc\(.*\)$", re.MULTILINE)
COMMANDS = {"ipuc": main.main, "ipuc-opt": opt.main}

WITH_OUTPUT = ["README", "tour", "python-api", "extending"]
"""They are whole scripts, and their other blocks show what the last command printed."""
TESTED_ELSEWHERE = {
    "jax": "test_jax_tiles.py",
    "poptorch": "test_poptorch_examples.py",
    "pytorch": "test_pytorch.py",
    "transformers": "test_hub.py",
    "writing-a-pass": "test_pass_api.py",
}
NOT_RUN = re.compile(r"#|make |source |pip |mpiexec |optimum-cli |\S*python (benchmarks/|-m onnx)")
"""The commands that install, download, measure speed or start these tests."""
NEEDS = {"torch": "import torch", "hub": "HuggingFaceTB/"}
"""What marks the README's blocks that need more than `make test` has. Each has its own test."""


def need_of(text):
    return next((need for need, mark in NEEDS.items() if mark in text), None)


def blocks(page, need=None):
    found = BLOCK.findall(NAMED[page].read_text())
    return [block for block in found if page != "README" or need_of(block[1]) == need]


def python_blocks(page):
    return [text for language, text in blocks(page) if language == "python"]


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """A folder with the examples in it. Whatever a page registers is forgotten afterwards."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    context = eager.context()
    with (
        patch.dict(onnx_rules.ONNX_RULES),
        patch.dict(emitter.Emitter.VERTEX_RULES),
        patch.dict(CODELETS),
        patch.dict(tape._GRADIENT_RULES),
        patch.dict(BODIES),
        patch.dict(host_functions._OPS),
    ):
        yield
    eager.set_context(context)


def run_command(line):
    """Its standard output. Our own commands run in this process, which saves their start."""
    program, *arguments = shlex.split(line, comments=True)
    if program not in COMMANDS:
        command = [Path(sys.executable).with_name(program), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    result = CliRunner().invoke(COMMANDS[program], arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


def shows(shown, printed):
    """Whether they agree but for spacing and locations.

    `…` stands for a part of one line, or as the last line, for all the rest.
    """
    start = shown.removesuffix("\n…\n")
    parts = (r"\s+".join(map(re.escape, part.split())) for part in start.split("…"))
    pattern = ".*".join(parts) + r"\n[\s\S]+" * (start != shown)
    return re.fullmatch(pattern, LOCATION.sub("", printed).strip()) is not None


def run_page(page, need=None, **given):
    """Runs the blocks in order, as one script, and returns its variables."""
    names, printed = {"__name__": "__main__", **given}, ""
    for language, text in blocks(page, need):
        if language == "python":
            exec(compile(text, f"{page}.md", "exec"), names)
        elif language in ("sh", "console"):
            lines = text.splitlines() if language == "sh" else re.findall(r"^\$ (.*)", text, re.M)
            printed = "".join(run_command(line) for line in lines if not NOT_RUN.match(line))
        elif page in WITH_OUTPUT and language != "py":  # a "py" block is an edit of the source
            assert shows(text, printed), f"{page}.md is out of date. The tool prints:\n{printed}"
    return names


def classifier():
    """Writes the model.onnx that pages assume, and returns inputs for it."""
    nodes = [
        node("MatMul", "x v", "hidden"),
        node("MatMul", "hidden w", "scores"),
        node("SoftmaxCrossEntropyLoss", "scores label", "loss"),
    ]
    inputs = {"x": normal(64, 4), "label": np.arange(64) % 3}
    model = make_model(nodes, inputs, v=normal(4, 99), w=normal(99, 3))
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, "model.onnx")
    return inputs


def small_cnn():
    shutil.copy(DEMO, "model.onnx")
    np.savez("inputs.npz", image=normal(1, 3, 32, 32))
    return {"exe": ipuc.compile(DEMO, dims={"batch": 1}, tiles=4)}


def fixed_and_rebatched():
    pytest.importorskip("onnxscript")
    flag, image = {"use_cache_branch": np.array([True])}, {"x": normal(1, 3, 224, 224)}
    choice = make_model([node("Where", "use_cache_branch x w", "y")], flag | image, w=normal(1))
    onnx.save(choice, "decoder_model_merged.onnx")
    np.savez("step.npz", **image)
    onnx.save(make_model([node("GlobalMaxPool", "x", "y")], image), "model.onnx")
    np.save("images.npy", normal(8, 3, 224, 224))
    return {}


def generation():
    Path("smollm2").mkdir()
    with patch.multiple(decoders, VOCABULARY=4096, POSITIONS=256):
        onnx.save(decoders.optimum(), "smollm2/model.onnx")
    words = WordLevel({f"w{n}": n for n in range(4096)}, unk_token="w0")
    Tokenizer(words).save("smollm2/tokenizer.json")
    return {}


def training():
    x = normal(8, 4)
    nodes = [node("MatMul", "x w", "hidden"), node("ReduceSumSquare", "hidden", "loss", keepdims=0)]
    onnx.save(make_model(nodes, {"x": x}, w=normal(4, 3)), "model.onnx")
    return {"x": x, "batches": [{"x": x}] * 2}


def tile_programming():
    # The page, the example and another test's import all declare the same primitives.
    BODIES.clear()
    householder = runpy.run_path("examples/householder_qr.py")["householder"]
    BODIES.clear()
    a = normal(4, 3)
    return {"tile": tile, "householder": householder, "a": a, "rows": 4, "columns": 3}


ASSUMED = {
    "generation": generation,
    "inputs": fixed_and_rebatched,
    "replicas": classifier,
    "report": small_cnn,
    "saved-programs": small_cnn,
    "several-ipus": classifier,
    "tile-programming": tile_programming,
    "training": training,
}
"""For each page that takes files or variables for granted, what makes them."""


@pytest.mark.parametrize(
    "page", [page.stem for page in PAGES if blocks(page.stem) and page.stem not in TESTED_ELSEWHERE]
)
def test_the_examples_run(page, sandbox):
    implied = {} if page in WITH_OUTPUT else {"ipuc": ipuc}
    run_page(page, **implied, **ASSUMED.get(page, dict)())


def test_the_readme_compiles_a_module(sandbox):
    pytest.importorskip("torch")
    assert run_page("README", "torch")["exe"].report()["memory"]["verdict"] == "fits"


def test_the_example_rule_agrees_with_onnxruntime(sandbox):
    names = {}
    exec(python_blocks("extending")[0], names)
    assert onnx_rules.ONNX_RULES["Softsign"].function is names["softsign"]
    check_op("Softsign", normal(5, 7))


def test_the_guide_adds_an_option_by_editing_two_files(tmp_path):
    copy = tmp_path / "ipuc"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "docs", "test"))
    edits = [text for language, text in blocks("extending") if language == "py"]
    assert len(edits) == 2
    for edit in edits:
        file, class_name = re.match(r"# In (\S+), in the class (\w+):", edit).groups()
        source = (copy / file).read_text()
        end = next(n for n in ast.parse(source).body if getattr(n, "name", "") == class_name)
        lines = source.splitlines(keepends=True)
        lines.insert(end.end_lineno, textwrap.indent(edit, "    "))
        (copy / file).write_text("".join(lines))
    keyword = f"import ipuc; ipuc.compile({str(DEMO)!r}, dims={{'batch': 1}}, count_ops=True)"
    flag = ["-m", "ipuc", "report", DEMO, "--dim", "batch=1", "--count-ops"]
    for arguments in (["-c", keyword], flag):
        printed = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)
        assert re.match(r"\d+ ops are left", printed)


def test_shown_output_must_match():
    printed = '%0 = a {b = 1} : c loc("x"("Input"))\n%1 = d\n'
    assert shows("%0 = a {…}\n  : c\n%1 = d\n", printed)
    assert not shows("%0 = a {b = 2} : c\n%1 = d\n", printed)
    assert not shows("%0 = a …\n", printed)


def test_the_api_page_names_every_option():
    text = NAMED["python-api"].read_text()
    assert [o.name for o in fields(Options) if not re.search(f"`{o.name}[`=]", text)] == []


def test_the_readme_leads_to_every_page():
    index = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in index] == []


def test_no_two_pages_have_one_name():
    assert len(NAMED) == len(PAGES)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *PAGES[1:]], ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_each_page_that_the_source_names_is_there():
    folders = [path for path in ROOT.glob("[a-z]*/") if path.name not in ("build", "dist")]
    files = [*ROOT.glob("*.py"), *ROOT.glob("*.md"), *(f for d in folders for f in d.rglob("*.py"))]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [path for path in named if not (ROOT / path).exists()] == []
