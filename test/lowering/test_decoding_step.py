"""The layouts that make a decoder's step quick: of its cache, its scores and its small tensors."""

import numpy as np
import pytest

import ipuc
from ipuc.dialects.vertex import RunOp, layout_of

from support import assert_same, check_model, make_model, node, normal, reference

RUNS = {"checked": True}, {"engine": "numpy"}, {"engine": "native"}


def runs_of(executable, name):
    ops = (op for op in executable._module.walk() if isinstance(op, RunOp))
    return [op for op in ops if op.codelet.data.NAME.endswith(name)]


def attention(heads, context, tokens):
    """Attention to caches whose rows are written as PyTorch's `index_copy` writes them."""
    nodes = []
    for x in "kv":
        nodes += [
            node("Transpose", x, f"{x}_rows", perm=[2, 0, 1, 3]),
            node("ScatterND", f"{x}_rows at new_{x}", f"{x}_written"),
            node("Transpose", f"{x}_written", f"next_{x}", perm=[1, 2, 0, 3]),
        ]
    nodes += [
        node("Transpose", "next_k", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "q keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights next_v", "y"),
    ]
    inputs = {x: normal(1, heads, context, 32) for x in "kv"}
    inputs |= {f"new_{x}": normal(tokens, 1, heads, 32) for x in "kv"}
    inputs |= {"q": normal(1, heads, 3 * tokens, 32) / 4, "at": np.arange(tokens)[:, None] * 7 + 2}
    return make_model(nodes, inputs, "y next_k next_v"), inputs


@pytest.mark.parametrize("partials", ["float32", "float16"])
@pytest.mark.parametrize(("heads", "context", "tokens"), [(1, 50, 1), (3, 301, 1), (2, 700, 8)])
def test_keys_and_values_are_written_in_runs_where_they_lie(heads, context, tokens, partials):
    model, inputs = attention(heads, context, tokens)
    expected, state = reference(model, inputs), {x: inputs.pop(x) for x in "kv"}
    options = {"precision": "float16", "partials": partials, "tiles": 96}
    exe = ipuc.compile(model, state={"k": "next_k", "v": "next_v"}, **options)
    updates = runs_of(exe, "UpdateAlong")
    assert len(updates) == 2 and all(op.codelet.data.axis < -1 for op in updates)
    for how in RUNS:
        exe.set_state(state)
        found = exe.run(inputs, **how) | {f"next_{x}": y for x, y in exe.state().items()}
        assert_same(found, expected, 1e-2)


def test_a_softmax_gets_its_rows_in_runs_from_transposed_scores():
    inputs = {"x": normal(2048, 9)}
    nodes = [node("Exp", "x", "e"), node("Transpose", "e", "t"), node("Softmax", "t", "y")]
    (finish,) = runs_of(check_model(make_model(nodes, inputs), inputs), "FinishRows")
    assert layout_of(finish.results[0]).shape == (9, 2048)


def test_a_residual_is_added_where_the_partials_were_summed():
    inputs = {"x": normal(1, 576), "h": normal(1, 576)}
    nodes = [node("Tanh", "x", "t"), node("MatMul", "h w", "p"), node("Add", "t p", "y")]
    exe = check_model(make_model(nodes, inputs, w=normal(576, 576)), inputs)
    (total,) = runs_of(exe, "Reduce")
    assert [use.operation.name for use in total.results[0].uses] == ["vertex.run"]


def test_small_parts_of_a_tensor_are_worked_on_side_by_side():
    inputs = {"x": normal(768)}
    nodes = [node("Tanh", "x", "t"), node("Split", "t sizes", "q k")]
    nodes += [node("Add", "q q", "twice"), node("Mul", "k k", "square")]
    model = make_model(nodes, inputs, "twice square", sizes=np.array([576, 192]))
    assert [op.starts_set for op in runs_of(check_model(model, inputs), "Map")][1:] == [True, False]
