"""An error from a rewrite or gradient rule names the node of its op, once."""

import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ipuc.dialects import ipu
from ipuc.dialects.module import Node
from ipuc.errors import UnsupportedError, UnsupportedOnTilesError
from ipuc.passes.rewriting import blamed_on


@pytest.mark.parametrize("kind", [UnsupportedError, UnsupportedOnTilesError])
@pytest.mark.parametrize("blamed", [["inner"], ["inner", "inner"], ["outer", "inner"]])
def test_an_unsupported_op_is_named_once(kind, blamed):
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block), Node("n", "Relu").location())
    ops = {"outer": module, "inner": graph.input("x", [2]).value.owner}

    def fail(first, *rest):
        with blamed_on(ops[first]):
            if rest:
                fail(*rest)
            raise kind("why")

    with pytest.raises(UnsupportedError, match=r"^node 'n' \(Relu\): why$"):
        fail(*blamed)
