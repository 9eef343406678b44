"""Decoders that depend on the length of their text, or on where in the cache a token lies."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto

import ipuc

from support.decoders import LENGTHS, POSITIONS, TRAINED_LENGTH, VOCABULARY, genai, greedy, optimum

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")
CONTEXT = 24
# One stays short, one grows long, one is long by its last token, and one ends past the chunks.
PROMPTS = [
    np.random.default_rng(length).integers(VOCABULARY, size=length).tolist()
    for length in (2, TRAINED_LENGTH - 2, TRAINED_LENGTH + 1, CONTEXT - 2)
]


def sent_controls(generator):
    return sum(name.startswith("control") for name in generator.executable.inputs)


def check(model, context=CONTEXT, **options):
    each = ipuc.Generator(model, context, tiles=16, chunk=4, **options)
    prompts = PROMPTS[: 4 if options else 3]
    expected = [greedy(model, given, min(6, context - len(given))) for given in prompts]
    if options:
        rows = zip(*each.generate(prompts, checked=True), strict=True)
        assert [list(row[: len(x)]) for row, x in zip(rows, expected, strict=True)] == expected
    assert [
        list(each.generate(*x)) for x in zip(prompts, map(len, expected), strict=True)
    ] == expected
    return each


def hidden_past_a_sum(g, scores, mask):
    """Takes the mask for a length, as if the padding came last."""
    count = g("Gather", g("Shape", "attention_mask"), 1)
    is_used = g("Less", g("Range", 0, count, 1), g("ReduceSum", "attention_mask", keepdims=0))
    return g("Where", is_used, g("Add", scores, mask), np.float32(-1e30))


def faint_alibi(g, scores, mask):
    places = g("Range", 0, g("Gather", g("Shape", scores), 3), 1)
    bias = g("Mul", g("Cast", places, to=TensorProto.FLOAT), np.float32(1e-3))
    return g("Add", g("Add", scores, bias), mask)


MODELS = {f"scale by the {x}": partial(optimum, length=x) for x in LENGTHS} | {
    "tables by the mask's shape": partial(genai, length="mask's shape"),
    "tables by the past's shape": partial(genai, length="past's shape"),
    "tables by the last position": partial(genai, length="last position", fused=False),
    "implied positions": partial(optimum, "implied"),
    "window": partial(optimum, window=5),
    "merged window": partial(optimum, window=CONTEXT - 1, merged=True),
    "mask as a length": partial(optimum, edit=hidden_past_a_sum),
    "faint alibi": partial(optimum, edit=faint_alibi),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_tokens_are_those_of_the_usual_calls(name):
    assert sent_controls(check(MODELS[name]()))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tables by the mask's shape", {"batch": 4, "ipus": 2}),
        ("scale by the last position", {"batch": 4}),
        ("window", {"batch": 2, "replicas": 2}),
    ],
)
def test_each_row_of_a_batch_has_its_own_length(name, options):
    check(MODELS[name](), **options)


def test_a_mask_from_the_host_in_float16():
    each = ipuc.Generator(model := optimum(window=5), CONTEXT, tiles=16, precision="float16")
    assert list(each.generate(PROMPTS[1], 3)) == greedy(model, PROMPTS[1], 3)


@pytest.mark.parametrize("model", [optimum(window=12), genai(length="mask's shape")], ids=range(2))
def test_the_host_sends_nothing_where_the_context_hides_the_dependence(model):
    each = ipuc.Generator(model, TRAINED_LENGTH, tiles=16)
    assert list(each.generate(PROMPTS[0])) == greedy(model, PROMPTS[0], 10)
    assert not sent_controls(each)


def test_a_context_beyond_the_models_own_positions():
    def late_change(g, scores, mask):
        is_late = g("Greater", g("ReduceMax", "position_ids", keepdims=0), POSITIONS - 20)
        return g("Add", g("Where", is_late, g("Neg", scores), scores), mask)

    model, given = optimum(edit=late_change), (PROMPTS[2] * 10)[: POSITIONS - 10]
    each = ipuc.Generator(model, 2 * POSITIONS, tiles=16)
    assert sent_controls(each) and list(each.generate(given, 4)) == greedy(model, given, 4)


def test_a_model_that_was_traced_with_one_token_is_called_so():
    def one_query(g, scores, mask):
        return g("Reshape", g("Add", scores, mask), [0, 0, 1, -1])

    with pytest.warns(ipuc.CompileWarning, match="only one new token"):
        each = ipuc.Generator(optimum(window=5, edit=one_query), CONTEXT, tiles=16)
    assert list(each.generate(PROMPTS[1], 4)) == greedy(optimum(window=5), PROMPTS[1], 4)


def faint_running_sum(g, scores, mask):
    return g("Add", g("Add", scores, g("Mul", g("CumSum", scores, 3), np.float32(1e-6))), mask)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (faint_running_sum, r"\(CumSum\) depends on where in the cache a token lies"),
        (lambda g, scores, mask: scores, r"\(Softmax\) takes no notice of 'attention_mask'"),
    ],
)
def test_what_cannot_be_made_right_is_refused_by_name(edit, reason):
    with pytest.raises(ipuc.UnsupportedError, match=reason):
        ipuc.Generator(optimum(edit=edit), CONTEXT, tiles=16)
