"""Each op can be imported by its class name, is registered once, and is checked by a lit test."""

import re

import pytest

from ipuc import dialects
from ipuc.codelets.functions import FUNCTIONS
from ipuc.dialects import ipu
from ipuc.dialects.ipu.reducers import REDUCERS

from support import ROOT

# A FileCheck directive that expects its text, under any prefix.
EXPECTATION = re.compile(r"^\s*// (?!RUN:)[A-Z0-9]+(?:-NEXT|-SAME|-DAG|-LABEL)?:(.*)", re.MULTILINE)


def ops_of(dialect):
    return list(getattr(dialects, dialect.upper()).operations)


@pytest.mark.parametrize("dialect", dialects.__all__)
def test_each_op_is_importable_by_its_class_name(dialect):
    module = getattr(dialects, dialect)
    assert [op.name for op in ops_of(dialect) if getattr(module, op.__name__, None) is not op] == []


@pytest.mark.parametrize("dialect", dialects.__all__)
def test_no_op_is_registered_twice(dialect):
    names = [op.name for op in ops_of(dialect)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("classes", "table", "prefix"),
    [(ipu.MAP_OPS, FUNCTIONS, "ipu."), (ipu.REDUCE_OPS, REDUCERS, "ipu.reduce_")],
)
def test_a_family_has_a_registered_op_for_each_row_of_its_table(classes, table, prefix):
    assert {row: op.name for row, op in classes.items()} == {row: prefix + row for row in table}
    assert set(classes.values()) <= set(ops_of("ipu"))


@pytest.mark.parametrize("dialect", sorted(set(dialects.__all__) - {"onnx"}))
def test_a_lit_test_expects_each_op_in_valid_ir(dialect):
    tests = (path.read_text(encoding="utf-8") for path in (ROOT / "test" / "lit").rglob("*.mlir"))
    valid = (text for text in tests if not re.search("--(verify|print)-diagnostics", text))
    expected = "\n".join(line for text in valid for line in EXPECTATION.findall(text))
    names = set(re.findall(r"\w+\.\w+", expected))
    assert [op.name for op in ops_of(dialect) if op.name not in names] == []
