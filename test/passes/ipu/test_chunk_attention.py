"""Attention in chunks, forced on a few tiles, against attention as a whole."""

import numpy as np
import onnx.parser
import pytest

import ipuc
from ipuc.passes import IpuChunkAttention

from support import assert_same, check_model, make_model, node, reference
from support.contrib import contrib_model

SMALL = ipuc.Target(tiles=4, tile_bytes=100_000)
FORCED = ipuc.pipeline().replace("ipu-chunk-attention", IpuChunkAttention(block_elements=128))
WHOLE = {"tiles": 4, "pipeline": ipuc.pipeline().without("ipu-chunk-attention")}
MASKS = ("none", "causal", "window", "constant", "padding", "bias", "causal and padding")
TAILS = ("none", "guard", "scaled")


def is_chunked(executable):
    return "ipu.loop" in executable.ir("ipu")


def check(model, inputs, expected=None, **options):
    chunked = ipuc.compile(model, tiles=4, pipeline=FORCED, host_fallback=False, **options)
    assert is_chunked(chunked)
    whole = ipuc.compile(model, **WHOLE, **options).run(inputs)
    tolerance = 1e-2 if options.get("precision") == "float16" else None
    for checked in (False, True):
        found = chunked.run(inputs, checked=checked)
        assert_same(found, whole, tolerance)
        if expected is not None:
            assert_same({name: found[name] for name in expected}, expected, tolerance)


def operands(random, queries, keys, dtype, heads=(2, 2, 2)):
    shapes = zip("qkv", heads, (queries, keys, keys), strict=True)
    return {name: random.standard_normal((1, h, n, 4)).astype(dtype) for name, h, n in shapes}


def spelled(random, mask, tail, dtype, fill, queries, keys):
    """Attention as exporters write it. Masks other than causal ones hide some rows throughout."""
    inputs = operands(random, queries, keys, dtype)
    weights = {"half": dtype(0.5), "zero": dtype(0), "fill": dtype(fill), "back": np.int64(-5)}
    weights |= {"size": np.array([queries, keys]), "flat": np.array([2, queries, keys])}
    weights |= {"flat_v": np.array([2, keys, 4])}
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "product"),
        node("Mul", "product half", "scaled"),
        node("ConstantOfShape", "size", "ones", value=np.ones(1, dtype)),
        node("Trilu", "ones", "lower", upper=0),
        node("Cast", "lower", "causal", to=onnx.TensorProto.BOOL),
    ]
    if "padding" in mask:
        inputs["padding"] = (np.arange(keys) >= 10) & (random.random(keys) < 0.8)
    if mask == "bias":
        inputs["bias"] = random.standard_normal((2, queries, keys)).astype(dtype)
        inputs["bias"][:, ::7] = fill
    if mask == "constant":
        weights["constant"] = np.tri(queries, keys, -10, dtype=bool)
    if mask == "window":
        nodes += [
            node("Trilu", "lower back", "band"),
            node("Greater", "band zero", "window"),
        ]
    if mask == "causal and padding":
        nodes.append(node("And", "causal padding", "both"))
    if mask in ("none", "bias"):
        nodes.append(node("Add", ["scaled", "bias" if mask == "bias" else "zero"], "scores"))
    else:
        nodes.append(node("Where", ["both" if " " in mask else mask, "scaled", "fill"], "scores"))
    nodes += [node("Reshape", "scores flat", "rows"), node("Softmax", "rows", "p")]
    if tail == "guard":
        nodes += [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "w")]
    else:
        nodes.append(
            node("Mul", "p lower", "w") if tail == "scaled" else node("Identity", "p", "w")
        )
    nodes += [node("Reshape", "v flat_v", "values"), node("MatMul", "w values", "y")]
    return nodes, inputs, weights


def drawn(seed, tails=TAILS):
    """A random spelling, which takes each mask in turn."""
    random = np.random.default_rng(seed)
    dtype = (np.float32, np.float16)[seed % 3 == 2]
    fill = (-np.inf, np.finfo(dtype).min, -np.inf, -1000)[seed % 4]
    mask, tail = MASKS[seed % len(MASKS)], tails[random.integers(len(tails))]
    if mask == "bias" and dtype == np.float16:
        fill = -np.inf  # added to a score, a large finite one leaves nothing but rounding
    return spelled(random, mask, tail, dtype, fill, *random.integers(17, 31, 2))


@pytest.mark.parametrize("seed", range(14))
def test_values_agree_with_whole_attention_and_onnxruntime(seed):
    nodes, inputs, weights = drawn(seed)
    model = make_model(nodes, inputs, weights=weights)
    expected = reference(model, inputs)
    is_exact = inputs["q"].dtype == np.float32 and "bias" not in inputs
    # onnxruntime's own softmax of a row of -inf depends on its build.
    check(model, inputs, expected if is_exact and np.isfinite(weights["fill"]) else None)


@pytest.mark.parametrize("seed", range(100, 107))
def test_gradients_agree_with_whole_attention(seed):
    nodes, inputs, weights = drawn(seed, ["guard"])
    nodes += [node("Sin", "y", "waves"), node("ReduceSum", "waves", "loss", keepdims=0)]
    model = make_model(nodes, inputs, "y loss", weights=weights)
    check(model, inputs, loss="loss", gradients=[n for n in inputs if n != "padding"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("masked", [False, True])
def test_onnx_attention_with_grouped_heads(dtype, masked):
    inputs = operands(np.random.default_rng(0), 21, 21, dtype, (4, 2, 2))
    if masked:
        inputs["mask"] = np.broadcast_to(np.arange(21) >= 10, (21, 21)).copy()
    model = make_model([node("Attention", list(inputs), "y", is_causal=1)], inputs, opset=23)
    check(model, inputs, None if masked else reference(model, inputs))


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}])
def test_onnxruntime_attention(options):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 27, 8), np.float32)
    model, inputs = contrib_model("MultiHeadAttention", [q, k, v], num_heads=2, unidirectional=1)
    check(model, inputs, reference(model, inputs), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_finite", [False, True])
def test_a_hidden_block_passes_on_what_it_would_without_chunks(is_finite, dtype):
    largest, random = np.finfo(dtype).max, np.random.default_rng(0)
    plain = operands(random, 24, 24, dtype) | {"bias": np.zeros(24, dtype)}
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "product"),
        node("Add", "product mask", "masked"),
        node("Identity", "masked", "scores") if is_finite else node("Add", "masked bias", "scores"),
        node("Softmax", "scores", "p"),
        node("MatMul", "p v", "y"),
    ]
    mask = np.where(np.tri(24), 0, -largest if is_finite else -np.inf).astype(dtype)
    model = make_model(nodes, plain, mask=mask)
    chunked = ipuc.compile(model, tiles=4, pipeline=FORCED)
    assert "odds = [" in chunked.ir("vertex")
    cases = [{name: x.copy() for name, x in plain.items()} for _ in range(5)]
    cases[0]["v"][0, 0, -1, 0], cases[1]["v"][0, 1, -1, 2] = np.nan, -np.inf
    cases[2]["k"][0, 0, -1, 0], cases[3]["bias"][-1] = np.nan, np.nan
    # The last key's score is so high that a finite mask does not hide it.
    cases[4]["q"][:], cases[4]["k"][:] = (1, 0, 0, 0), (-0.75 * largest, 0, 0, 0)
    cases[4]["k"][..., -1, :] *= -1
    for inputs in cases:
        q, k, v, bias = (np.float64(x) for x in inputs.values())
        with np.errstate(invalid="ignore"):
            scores = q @ k.swapaxes(-1, -2) + mask + (0 if is_finite else bias)
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            expected = (powers / powers.sum(-1, keepdims=True) @ v).astype(dtype)
        for checked in (False, True):
            assert_same(chunked.run(inputs, checked=checked), {"y": expected})


def test_large_values_do_not_overflow_in_half():
    inputs = operands(np.random.default_rng(0), 32, 32, np.float16)
    inputs["q"] *= 0
    inputs["v"][:] = 30_000
    model = make_model([node("Attention", "q k v", "y")], inputs, opset=23)
    check(model, inputs, {"y": inputs["v"]})


def test_only_scores_that_do_not_fit_are_chunked():
    inputs = operands(np.random.default_rng(0), 300, 300, np.float32)
    model = make_model([node("Attention", "q k v", "y")], inputs, opset=23)
    assert not is_chunked(ipuc.compile(model, tiles=8))
    assert is_chunked(check_model(model, inputs, target=SMALL))


def test_training_does_not_keep_the_scores():
    inputs = dict.fromkeys("qkv", (1, 2, 1024, 4))
    nodes = [node("Attention", "q k v", "y"), node("ReduceL2", "y", "loss", keepdims=0)]
    model = make_model(nodes, inputs, opset=23)
    report = ipuc.compile(model, tiles=4, loss="loss", gradients=list("qkv")).report()
    assert report["memory"]["peak_total_bytes"] < 2 * 1024 * 1024 * 4 / 4


def long_attention(heads, length, causal):
    tensor = f"float16[1, {heads}, {length}, 64]"
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 23]> g({tensor} q, {tensor} k, {tensor} v) '
        f"=> ({tensor} y) {{ y = Attention<is_causal = {causal}>(q, k, v) }}"
    )


def test_long_attention_fits_and_skips_hidden_blocks():
    full, causal = (ipuc.compile(long_attention(8, 65536, c)).report() for c in (0, 1))
    assert full["memory"]["fits"] and causal["memory"]["fits"]
    assert causal["cycles"]["total"] < 0.75 * full["cycles"]["total"]


def test_scores_that_are_held_count_towards_the_limit():
    with pytest.raises(ipuc.InvalidInputError, match="limit is 4,294,967,296"):
        ipuc.compile(long_attention(8, 65536, 0), **WHOLE)
