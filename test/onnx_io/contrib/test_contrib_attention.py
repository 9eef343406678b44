"""The contrib attentions and the rotary embedding, against onnxruntime."""

import numpy as np
import onnx
import pytest

import ipuc

from support import assert_same, check_model, normal, reference
from support.contrib import Weight, check_contrib, contrib_model

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16])
LOWEST = float(np.finfo(np.float32).min)
MASKS = {
    "none": None,
    "ends": np.int32([5, 2]),
    "ends and starts": np.int32([5, 4, 0, 2]),
    "keys": np.int32([[1, 0, 1, 1, 1], [0, 1, 1, 1, 0]]),
    "pairs": np.int32(np.arange(30).reshape(2, 3, 5) % 3 > 0),
}


def tables(rows, pairs, dtype=np.float32):
    angles = normal(rows, pairs) * 2
    return [Weight(f(angles).astype(dtype)) for f in (np.cos, np.sin)]


@each_float
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 16), [[0, 1, 2], [5, 3, 3]], 4, {}),
        ((2, 3, 16), [4], 4, {"interleaved": 1, "num_heads": 2, "scale": 1.0}),
        ((2, 3, 16), [2], 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((1, 3, 16), [[1, 4, 2]], 4, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((1, 2, 3, 8), [[6, 1, 2]], 4, {"is_packed_batching": 1}),
        ((1, 2, 3, 8), [1], 3, {"num_heads": 2, "rotary_embedding_dim": 6, "interleaved": 1}),
    ],
)
def test_rotary_embedding(dtype, shape, positions, pairs, attributes):
    operands = [normal(*shape, dtype=dtype), np.int64(positions), *tables(8, pairs, dtype)]
    check_contrib("RotaryEmbedding", operands, **attributes)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_past(mask, causal):
    operands = [normal(2, 3, 6), normal(6, 24), normal(24), MASKS[mask], normal(2, 2, 2, 2, 4)]
    check_contrib("Attention", operands, (0, 1), num_heads=2, unidirectional=causal)


@each_float
def test_attention(dtype):
    x, weights, bias = (normal(*shape, dtype=dtype) / 2 for shape in ((2, 5, 6), (6, 20), (20,)))
    common = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}
    check_contrib("Attention", [x, weights, bias], unidirectional=1, **common)
    operands = [x, Weight(weights), bias, MASKS["keys"], None, normal(1, 2, 5, 5, dtype=dtype)]
    for penalty in (-2.0, LOWEST):
        check_contrib("Attention", operands, scale=0.3, mask_filter_value=penalty, **common)
    operands = [x, weights[:, :12], bias[:12], np.int32([[0], [1]])]
    check_contrib("Attention", operands, (0, 1), num_heads=2)


@pytest.mark.parametrize("penalty", [-2.0, -100.0, LOWEST])
@pytest.mark.parametrize("mask", [None, np.int32([[0, 0, 1], [0, 0, 0]])], ids=["open", "hidden"])
def test_the_penalty_of_a_causal_mask(mask, penalty):
    operands = [*normal(3, 2, 3, 8), None, mask]
    attributes = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": penalty}
    check_contrib("MultiHeadAttention", operands, **attributes)


@pytest.mark.parametrize("mask", [name for name in MASKS if name != "ends and starts"])
def test_multi_head_cross_attention(mask):
    operands = [normal(2, 3, 8), normal(2, 5, 8), normal(2, 5, 4), normal(20), MASKS[mask]]
    check_contrib("MultiHeadAttention", [*operands, normal(2, 1, 3, 5)], num_heads=2, scale=0.7)


@each_float
@pytest.mark.parametrize("length", [1, 3])
def test_multi_head_attention_with_a_past(dtype, length):
    new, past = normal(3, 2, length, 8, dtype=dtype), normal(2, 2, 2, 2, 4, dtype=dtype)
    operands = [*new, normal(24, dtype=dtype), None, None, *past]
    check_contrib("MultiHeadAttention", operands, range(3), num_heads=2, unidirectional=1)


def test_multi_head_attention_to_cached_heads():
    operands = [normal(2, 3, 8), *normal(2, 2, 2, 5, 4), normal(24)]
    check_contrib("MultiHeadAttention", operands, num_heads=2)


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_gives_its_scores(causal):
    operands = [*normal(3, 2, 5, 8), None, MASKS["keys"]]
    attributes = {"num_heads": 2, "mask_filter_value": -9.0, "unidirectional": causal}
    model, feeds = contrib_model("MultiHeadAttention", operands, range(4), **attributes)
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    check_model(model, feeds, tiles=8)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_multi_head_attention(packed):
    # The CPU kernel takes only the unpacked form.
    parts, bias, op = normal(3, 2, 3, 8), normal(24), "MultiHeadAttention"
    expected = reference(*contrib_model(op, [*parts, bias], num_heads=2))
    stacked = np.stack(parts[-packed:].reshape(packed, 2, 3, 2, 4), axis=3)
    operands = [parts[0], stacked] if packed == 2 else [stacked, None]
    model, feeds = contrib_model(op, [*operands, None, bias], num_heads=2)
    check_model(model, feeds, expected=expected, tiles=8)


STEPS = {
    "prompt": (4, None, [4, 4]),
    "padded prompt": (4, 0, [2, 4]),
    "prompt in a buffer": (4, 7, [4, 3]),
    "token": (1, 5, [6, 6]),
    "uneven tokens": (1, 5, [3, 6]),
    "tokens in a buffer": (1, 8, [5, 1]),
    "later prompt": (3, 4, [7]),
    "later prompt in a buffer": (3, 9, [7]),
}
"""The new tokens, the length of the past, and the tokens of each row after the step."""


def grouped(step, dtype=np.float32, packed=False, extra=(), outputs=range(3), **attributes):
    """A GroupQueryAttention of 4 heads of 16 in 2 groups, and its inputs."""
    length, held, ends = STEPS[step]
    batch, total = len(ends), max(ends)
    q, k, v = (normal(batch, length, width, dtype=dtype) for width in (64, 32, 32))
    optional = {
        "positions": np.arange(batch * length).reshape(batch, length) * 2 % 7 + 1,
        "bias": normal(batch, 4, length, total, dtype=dtype),
        "sinks": normal(4, dtype=dtype),
    }
    operands = [
        *([np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]),
        *([None, None] if held is None else normal(2, batch, 2, held, 16, dtype=dtype)),
        np.int32(ends) - 1,
        Weight(np.int32(total)),
        *(tables(12, 8, dtype) if attributes.get("do_rotary") else [None, None]),
        *(array if name in extra else None for name, array in optional.items()),
    ]
    attributes = {"num_heads": 4, "kv_num_heads": 2} | attributes
    return contrib_model("GroupQueryAttention", operands, outputs, **attributes)


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step):
    check_model(*grouped(step), tiles=8)
    attributes = {"do_rotary": 1, "local_window_size": 3, "softcap": 2.0, "scale": 0.4}
    check_model(*grouped(step, packed=True, **attributes), tiles=8)


@pytest.mark.parametrize("step", ["prompt", "uneven tokens", "later prompt in a buffer"])
@pytest.mark.parametrize(
    "settings",
    [
        {"dtype": np.float16, "do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2},
        {"extra": ["positions", "bias"], "do_rotary": 1, "softcap": 3.0},
        {"extra": ["sinks", "bias"], "local_window_size": 2},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=["float16", "positions", "sinks", "smooth", "not causal"],
)
def test_the_options_of_group_query_attention(step, settings):
    check_model(*grouped(step, **settings), tiles=8)


@pytest.mark.parametrize(
    ("length", "ends", "biased"),
    [(1, [3, 5], False), (1, [6, 11], True), (3, [9], True), (8, [8], False)],
)
def test_a_windowed_cache_evicts_as_onnxruntime_does(length, ends, biased):
    batch, total = len(ends), max(ends)
    new, past = normal(3, batch, length, 16), normal(2, batch, 1, 5, 16)
    operands = [*new, *past, np.int32(ends) - 1, Weight(np.int32(total)), *tables(12, 8)]
    operands += [None, normal(batch, 1, length, total)] * biased
    settings = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    model, feeds = contrib_model(
        "GroupQueryAttention", operands, range(3), num_heads=1, kv_num_heads=1, **settings
    )
    expected, exe = reference(model, feeds), ipuc.compile(model, tiles=8)
    held = {3: 3, 5: 5, 6: 3, 8: 5, 9: 3, 11: 5}  # The schema leaves the other slots open.
    for found in (exe.run(feeds), exe.run(feeds, checked=True)):
        np.testing.assert_allclose(found["y0"], expected["y0"], atol=1e-5)
        for name in ("y1", "y2"):
            assert found[name].shape == expected[name].shape
            for ours, theirs, end in zip(found[name], expected[name], ends, strict=True):
                np.testing.assert_allclose(ours[:, : held[end]], theirs[:, : held[end]], atol=1e-5)


@pytest.mark.parametrize("penalty", [-1e4, -1e9, LOWEST])
@pytest.mark.parametrize("causal", [0, 1])
def test_a_row_that_is_all_hidden_in_float16(penalty, causal):
    new, past = normal(3, 2, 3, 16, dtype=np.float16), normal(2, 2, 2, 2, 8, dtype=np.float16)
    operands = [*new, None, np.int32([[0, 0, 0, 0, 0], [0, 0, 0, 1, 0]]), None, *past]
    settings = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": penalty}
    check_contrib("MultiHeadAttention", operands, range(3), **settings)


def test_a_partly_rotated_head():
    q, k, v = normal(3, 1, 3, 32)
    operands = [q, k, v, None, None, np.int32([2]), Weight(np.int32(3)), *tables(4, 8)]
    attributes = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1}
    check_contrib("GroupQueryAttention", operands, range(3), **attributes)


def test_what_lies_beyond_the_valid_past_is_not_read():
    model, feeds = grouped("tokens in a buffer")
    feeds["x3"][:, :, 4:] = feeds["x4"][:, :, 4:] = np.nan
    check_model(model, feeds, tiles=8)


def test_keys_that_another_layer_has_cached():
    empty, past = normal(1, 0, 16), normal(2, 1, 1, 5, 16)
    operands = [normal(1, 2, 32), empty, empty, *past, np.int32([4]), Weight(np.int32(5))]
    attributes = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    check_contrib("GroupQueryAttention", [*operands, *tables(8, 8)], range(3), **attributes)


def test_chunks_that_are_padded_on_the_right():
    ends, counts = [6, 2], [3, 1]
    operands = [*normal(3, 2, 3, 16), *normal(2, 2, 1, 8, 16), np.int32(ends) - 1]
    operands += [Weight(np.int32(8)), *tables(8, 8), *[None] * 7, np.int32(counts)]
    attributes = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1}
    model, feeds = contrib_model("GroupQueryAttention", operands, range(3), **attributes)

    def specified(outputs):
        rows = {f"y{b}": outputs["y0"][b, :count] for b, count in enumerate(counts)}
        return rows | {f"k{b}": outputs["y1"][b, :, :end] for b, end in enumerate(ends)}

    executable = ipuc.compile(model, tiles=8, host_fallback=False)
    for checked in (False, True):
        found = executable.run(feeds, checked=checked)
        assert_same(specified(found), specified(reference(model, feeds)))


@pytest.mark.parametrize("step", ["prompt", "uneven tokens", "later prompt in a buffer"])
def test_a_total_length_that_is_an_input(step):
    model, feeds = grouped(step, extra=["positions", "bias"], do_rotary=1)
    (total,) = (tensor for tensor in model.graph.initializer if tensor.name == "x6")
    feeds["x6"] = onnx.numpy_helper.to_array(total)
    model.graph.initializer.remove(total)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x6", onnx.TensorProto.INT32, []))
    expected = reference(model, feeds)
    if step != "prompt":
        with pytest.warns(ipuc.CompileWarning, match="GroupQueryAttention"):
            check_model(model, feeds, tiles=8, host_fallback=True)
        # A declared length of the present keeps all of it on the tiles.
        info = onnx.helper.make_tensor_value_info("y1", 1, expected["y1"].shape)
        model.graph.output[1].CopyFrom(info)
    check_model(model, feeds, expected=expected, tiles=8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k_quant_type": "PER_TENSOR"}, "the attribute 'k_quant_type' must be 'NONE'"),
        ({"outputs": range(4)}, "the output 'output_qk' is not supported"),
        ({"kv_num_heads": 3}, "4 heads do not make groups for 3"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ipuc.Error, match=message):
        ipuc.compile(grouped("token", **settings)[0])
