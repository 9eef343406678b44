"""docs/reference/ir.md is current and whole, and each pass has its lit test."""

from dataclasses import dataclass

from generate_reference import DIALECTS, PAGE, described_ops, page, summary

from ipuc.codelets import CODELETS
from ipuc.driver.pipeline import registry

from support import ROOT


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `make reference`"


def test_the_page_has_every_dialect():
    assert set(DIALECTS) == set(registry.dialects())


def test_every_op_pass_and_codelet_is_described():
    missing = [op.name for name in DIALECTS for op in described_ops(name) if not summary(op)]
    missing += [name for name, load in registry.passes().items() if not summary(load())]
    missing += [name for name, codelet in CODELETS.items() if not summary(codelet)]
    assert missing == []


def test_an_inherited_or_generated_docstring_is_no_description():
    class Base:
        """Two
        lines.

        More.
        """

    @dataclass
    class Derived(Base):
        size: int

    assert (summary(Base), summary(Derived)) == ("Two lines.", "")


def test_every_pass_has_a_lit_test_of_its_name():
    tests = {path.stem for path in (ROOT / "test" / "lit").rglob("*.mlir")}
    assert set(registry.passes()) - tests == set()
