"""The import paths that the manual calls stable, and all that any page names, resolve."""

import re
from importlib import import_module
from pkgutil import resolve_name

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
API = ROOT / "docs" / "reference" / "python-api.md"
SECTION = API.read_text().partition("## Stable import paths")[2]
STABLE = dict(re.findall(r"^\| `(ipuc[\w.]*)` \| (.*) \|$", SECTION, re.MULTILINE))
EXTRAS = {"ipuc.jax": "jax", "ipuc.poptorch": "torch", "ipuc.pytorch": "torch"}


def named_paths(text):
    """Each dotted path that starts with `ipuc`, and each name that is imported from one."""
    paths = set(re.findall(r"(?<![\w./-])ipuc(?:\.[A-Za-z_]\w*)+", text))
    for module, names in re.findall(r"\bfrom (ipuc[\w.]*) import (\([^)]*\)|[\w, ]+)", text):
        entries = filter(str.strip, names.strip("()").split(","))
        paths |= {f"{module}.{entry.split()[0]}" for entry in entries}
    return paths


def resolves(path):
    try:
        resolve_name(path)
    except (ImportError, AttributeError) as error:
        return error.name in EXTRAS.values()
    return True


def test_paths_are_found_and_a_wrong_one_does_not_resolve():
    text = "Call `ipuc.ops.add`.\nfrom ipuc.passes import IpuCse as Cse, Nonsense\n"
    found = {path: resolves(path) for path in named_paths(text)}
    assert [path for path in found if not found[path]] == ["ipuc.passes.Nonsense"]
    assert found.keys() >= {"ipuc.ops.add", "ipuc.passes.IpuCse"}
    assert len(STABLE) == SECTION.count("\n| `") > 20


@pytest.mark.parametrize("path", STABLE)
def test_a_stable_module_has_its_names(path):
    if extra := EXTRAS.get(path):
        pytest.importorskip(extra)
    module = import_module(path)
    names = re.findall(r"`(\w+)`", STABLE[path])
    if "__all__" in names:
        names += module.__all__
    assert [name for name in names if not hasattr(module, name)] == []


@pytest.mark.parametrize("package", ["ipuc.passes", "ipuc.lowering"])
def test_each_pass_is_an_attribute_named_after_it(package):
    module = import_module(package)
    for name in module.PASSES:
        assert getattr(module, name.title().replace("-", "")).name == name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_path_that_a_page_names_resolves(page):
    assert sorted(path for path in named_paths(page.read_text()) if not resolves(path)) == []
