"""The quick forms of xDSL's classes do what xDSL's own do."""

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser

from ipuc.dialects import onnx
from ipuc.utils.xdsl_internals import QuickBlock, Snapshot, as_restored, copy_of

BRANCHES = """
builtin.module attributes {note = "outer"} {
  func.func @f(%flag: i1, %x: i32) -> i32 {
    %twice = arith.addi %x, %x : i32
    cf.cond_br %flag, ^left(%x : i32), ^right
  ^left(%y: i32):
    func.return %y : i32
  ^right:
    %zero = arith.constant 0 : i32
    func.return %zero : i32
  }
}
"""


def parsed(text):
    context = Context()
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    return Parser(context, text).parse_module()


def constants(count):
    return [onnx.ConstantOp.of(np.float32([n])) for n in range(count)]


def test_a_copy_is_xdsl_s_clone():
    module = parsed(BRANCHES)
    copy = copy_of(module)
    copy.verify()
    assert copy.is_structurally_equivalent(module.clone())
    assert "%twice = arith.addi %x, %x" in str(copy)


def test_a_snapshot_is_apart_from_its_module_and_its_copies():
    module = parsed(BRANCHES)
    snapshot = Snapshot(module)
    text = str(snapshot.restore())
    for each in (module, snapshot.restore()):
        each.attributes.clear()
        each.body.block.first_op.properties.pop("sym_name")
    assert str(snapshot.restore()) == text


def test_operands_are_a_view_that_keeps_the_uses_right():
    a, b, c = (op.output for op in constants(3))
    op = onnx.YieldOp.make([a, b, a])
    view = op.operands
    op.operands[-1] = c
    assert list(view) == [a, b, c] and view[1:] == (b, c)
    assert [[use.index for use in x.uses] for x in (a, b, c)] == [[0], [1], [2]]
    op.operands = reversed(op.operands)
    assert list(view) == [c, b, a]
    assert [[use.index for use in x.uses] for x in (a, b, c)] == [[2], [1], [0]]
    with pytest.raises(TypeError):
        view.append(a)


def test_uses_can_be_put_in_the_order_of_a_copy():
    def readers(module):
        ops = list(module.walk())
        uses = ([*y.uses] for op in ops for y in op.results)
        return [[(ops.index(use.operation), use.index) for use in each] for each in uses]

    a, b = sources = constants(2)
    sums = [onnx.SumOp.make([a.output, b.output, a.output], [onnx.UNKNOWN]) for _ in range(3)]
    module = ModuleOp([*sources, *reversed(sums)])
    assert readers(module) != readers(copy_of(module))
    assert readers(as_restored(module)) == readers(copy_of(module))


def test_a_walk_outlasts_the_erasing_of_its_op():
    block = QuickBlock(ops := constants(3))
    assert list(block.walk(reverse=True)) == ops[::-1]
    for op in block.ops:
        block.erase_op(op)
    assert block.is_empty
