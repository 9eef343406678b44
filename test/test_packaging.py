import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from xdsl.universe import Universe

import ipuc
from ipuc.driver.pipeline import registry
from ipuc.driver.pipeline.phases import PHASES

ROOT = Path(__file__).parent.parent


def test_the_package_list_is_complete():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = [file.parent for file in ROOT.glob("*/__init__.py")]
    folders = {file.parent.relative_to(ROOT) for top in tops for file in top.rglob("*.py")}
    assert set(listed) == {"ipuc", *(".".join(("ipuc", *folder.parts)) for folder in folders)}


def test_the_sdist_holds_all_that_the_tests_read(tmp_path):
    tree, generated = tmp_path / "tree", (".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(
        ROOT, tree, ignore=shutil.ignore_patterns(*generated, "*.weights.npz", "Output")
    )
    needed = {"Makefile", "README.md", "CONTRIBUTING.md", "py.typed"} | {
        path.relative_to(tree).as_posix()
        for folder in ("docs", "examples", "test", "tools")
        for path in (tree / folder).rglob("*")
        if path.is_file()
    }
    build = "from setuptools.build_meta import build_sdist; build_sdist('dist')"
    subprocess.run([sys.executable, "-P", "-c", build], cwd=tree, check=True, capture_output=True)
    (sdist,) = (tree / "dist").iterdir()
    with tarfile.open(sdist) as archive:
        assert needed - {name.partition("/")[2] for name in archive.getnames()} == set()


def test_each_public_name_resolves():
    assert all(getattr(ipuc, name) is not None for name in ipuc.__all__)
    assert not hasattr(ipuc, "nonsense")


def test_the_plug_in_offers_each_dialect_and_pass():
    universe = Universe.get_multiverse()
    for name in registry.dialects():
        assert universe.all_dialects[name]().name == name
    for name in registry.passes():
        assert universe.all_passes[name]().name == name
    assert {name for phase in PHASES for name in phase.passes} <= registry.passes().keys()


def test_the_package_runs_as_a_module(tmp_path):
    command = [sys.executable, "-m", "ipuc", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert result.stdout.startswith("Usage: ipuc ")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import ipuc.cli.main", {"numpy", "onnx", "xdsl"}),
        ("import ipuc.cli.opt, ipuc.dialects.onnx, ipuc.dialects.vertex", {"onnx"}),
    ],
)
def test_the_commands_import_little(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted.intersection(loaded)
