"""Small random decoders in the layouts that are published, and onnxruntime's tokens for them."""

import itertools
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from support import make_model, node

VOCABULARY, WIDTH, HEADS, KV_HEADS, SIZE, LAYERS, POSITIONS = 50, 64, 4, 2, 16, 2, 128
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class _Graph:
    """Nodes whose operands are names, arrays or lists of int64."""

    def __init__(self):
        self.nodes, self.weights, self.random = [], {}, np.random.default_rng(1)
        self.numbers = itertools.count()

    def __call__(self, op, *operands, name=None, **attributes):
        names = []
        for x in operands:
            names.append(x if isinstance(x, str) else f"w{len(self.weights)}")
            if not isinstance(x, str):
                self.weights[names[-1]] = np.asarray(x)
        outputs = name or [f"t{next(self.numbers)}"]
        self.nodes.append(node(op, names, outputs, **attributes))
        return outputs[0]

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def dense(self, x, outputs, name=None):
        return self("MatMul", x, self.normal(WIDTH, outputs, scale=1.5 / WIDTH**0.5), name=name)

    def layers(self, x, attend):
        for layer in range(LAYERS):
            normed = self("LayerNormalization", x, np.ones(WIDTH, np.float32))
            x = self("Add", x, self.dense(attend(normed, layer), WIDTH))
            x = self("Add", x, self("Tanh", self.dense(x, WIDTH)))
        self.dense(x, VOCABULARY, ["logits"])

    def model(self, inputs, head_size=SIZE):
        shapes = {name: ["batch", "new"] for name in inputs} | {"attention_mask": ["batch", "all"]}
        shape = ["batch", KV_HEADS, "past_sequence_length", head_size]
        pasts = {f"past_key_values.{name}": shape for name in CACHES}
        outputs = ["logits", *(f"present.{name}" for name in CACHES)]
        model = make_model([], {}, outputs, weights=self.weights)
        model.graph.node.extend(self.nodes)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        for given, dtype in ((shapes, TensorProto.INT64), (pasts, TensorProto.FLOAT)):
            model.graph.input.extend(
                helper.make_tensor_value_info(n, dtype, s) for n, s in given.items()
            )
        for output in model.graph.output:
            output.type.tensor_type.elem_type = TensorProto.FLOAT
        return model


def _extent(g, name, axis):
    return g("Gather", g("Shape", name), axis)


LENGTHS = {
    "mask's shape": lambda g: _extent(g, "attention_mask", 1),
    "mask's sum": lambda g: g("ReduceSum", "attention_mask", keepdims=0),
    "past's shape": lambda g: g(
        "Add", _extent(g, "past_key_values.1.key", 2), _extent(g, "input_ids", 1)
    ),
    "last position": lambda g: g("Add", g("ReduceMax", "position_ids", keepdims=0), 1),
}
"""The ways in which a model spells the length of its text."""
TRAINED_LENGTH = 12


def _if(g, condition, *branches):
    """An If with one result. Each branch is a function that adds its nodes."""
    graphs, first = [], len(g.nodes)
    for branch in branches:
        start, result = len(g.nodes), branch()
        outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
        graphs.append(helper.make_graph(g.nodes[start:], result, [], outputs))
    del g.nodes[first:]
    return g("If", condition, then_branch=graphs[0], else_branch=graphs[1])


def optimum(positions="given", window=None, causal=True, merged=False, length=None, edit=None):
    """A decoder that appends to its past. `positions` is "given", "counted" or "implied".

    With one of the `LENGTHS`, its scores shrink as the text outgrows `TRAINED_LENGTH`.
    `edit(g, scores, mask)` gives the last layer's scores.
    """
    g = _Graph()
    total, new = (g("Gather", g("Shape", x), 1) for x in ("attention_mask", "input_ids"))
    keys, own = g("Range", 0, total, 1), g("Range", g("Sub", total, new), total, 1)
    places = {"given": "position_ids", "implied": own}.get(positions)
    if positions == "counted":
        places = g("Gather", g("Sub", g("CumSum", "attention_mask", 1), 1), own, axis=1)
    gaps = g("Sub", g("Unsqueeze", own, [1]), keys)
    visible = g("Cast", g("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
    visible = g("And", visible, g("GreaterOrEqual", gaps, 0)) if causal else visible
    visible = g("And", visible, g("Less", gaps, window)) if window else visible
    mask = g("Where", visible, np.float32(0), np.finfo(np.float32).min)

    def heads(x, count):
        return g(
            "Transpose",
            g("Reshape", g.dense(x, count * SIZE), [0, 0, count, SIZE]),
            perm=[0, 2, 1, 3],
        )

    def cached(x, name):
        present = g(
            "Concat",
            f"past_key_values.{name}",
            heads(x, KV_HEADS),
            axis=2,
            name=[f"present.{name}"],
        )
        repeated = g("Expand", g("Unsqueeze", present, [2]), [HEADS // KV_HEADS, 1, 1])
        return g("Reshape", repeated, [0, HEADS, -1, SIZE])

    def attend(x, layer):
        k = g("Transpose", cached(x, f"{layer}.key"), perm=[0, 1, 3, 2])
        scores = g("Div", g("MatMul", heads(x, HEADS), k), np.float32(SIZE**0.5))
        if length:
            stretch = g("Cast", g("Sub", LENGTHS[length](g), TRAINED_LENGTH), to=TensorProto.FLOAT)
            scores = g("Div", scores, g("Max", stretch, np.float32(1)))
        scores = edit(g, scores, mask) if edit and layer else g("Add", scores, mask)
        y = g("MatMul", g("Softmax", scores), cached(x, f"{layer}.value"))
        return g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, WIDTH])

    tables = (g.normal(VOCABULARY, WIDTH), "input_ids"), (g.normal(POSITIONS, WIDTH), places)
    g.layers(g("Add", *(g("Gather", *each) for each in tables)), attend)
    model = g.model(["input_ids", *["position_ids"] * (positions == "given")])
    return _merged(model) if merged else model


def _merged(model):
    """The model as the branch of an If on `use_cache_branch`, whose other branch has no past."""

    def branch(prefix, forgets):
        nodes, made = [], {name for each in model.graph.node for name in each.output}
        for each in model.graph.node:
            nodes.append(copy := onnx.NodeProto.FromString(each.SerializeToString()))
            kept = [x for x in each.input if not (forgets and x.startswith("past_"))]
            copy.input[:] = [prefix + name if name in made else name for name in kept]
            copy.output[:], copy.name = [prefix + name for name in each.output], prefix + each.name
        outputs = [
            helper.make_tensor_value_info(prefix + y.name, 1, None) for y in model.graph.output
        ]
        return helper.make_graph(nodes, prefix, [], outputs)

    branches = {"then_branch": branch("with/", False), "else_branch": branch("without/", True)}
    del model.graph.node[:]
    model.graph.node.append(
        node("If", "use_cache_branch", [y.name for y in model.graph.output], **branches)
    )
    model.graph.input.append(
        helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    )
    return model


def genai(window=-1, length=None, fused=True, normed=False, **attributes):
    """A decoder of GroupQueryAttention, whose head size is an open dimension.

    With one of the `LENGTHS`, it has other rotary tables past `TRAINED_LENGTH`, as Phi-3 has.
    Unless they are `fused`, RotaryEmbedding reads them. Qwen3's heads are `normed`.
    """
    g = _Graph()
    lengths = g("Sub", g("ReduceSum", "attention_mask", [1], keepdims=0), 1)
    total = g("Gather", g("Shape", "attention_mask"), 1)
    counts = [g("Cast", x, to=TensorProto.INT32) for x in (lengths, total)]
    angles = np.outer(np.arange(POSITIONS), 0.6 ** np.arange(SIZE // 2)).astype(np.float32)
    tables = np.cos(angles), np.sin(angles)
    if length:
        is_long = g("Greater", LENGTHS[length](g), TRAINED_LENGTH)
        pairs = ((f(angles / 5), f(angles[:TRAINED_LENGTH])) for f in (np.cos, np.sin))
        tables = [_if(g, is_long, *(partial(g, "Identity", x) for x in pair)) for pair in pairs]

    def heads(x, count):
        x = g.dense(x, count * SIZE)
        if normed:
            x = g("LayerNormalization", g("Reshape", x, [0, -1, SIZE]), np.ones(SIZE, np.float32))
            x = g("Reshape", x, [0, -1, count * SIZE])
        if not fused:
            x = g("RotaryEmbedding", x, "position_ids", *tables, domain="com.microsoft")
        return x

    def attend(x, layer):
        names = CACHES[2 * layer : 2 * layer + 2]
        if fused and not normed:
            qkv = g.dense(x, (HEADS + 2 * KV_HEADS) * SIZE), "", ""
        else:
            qkv = heads(x, HEADS), heads(x, KV_HEADS), g.dense(x, KV_HEADS * SIZE)
        return g(
            "GroupQueryAttention",
            *qkv,
            *(f"past_key_values.{name}" for name in names),
            *(*counts, *(tables if fused else ())),
            name=[f"attended{layer}", *(f"present.{name}" for name in names)],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=int(fused),
            local_window_size=window,
            **attributes,
        )

    g.layers(g("Gather", g.normal(VOCABULARY, WIDTH), "input_ids"), attend)
    return g.model(["input_ids", *["position_ids"] * (not fused)], "kv_cache_dim")


def greedy(model, prompt, count):
    """The tokens that onnxruntime finds, with a past that grows and no padding."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    pasts, tokens = [np.zeros((1, KV_HEADS, 0, SIZE), np.float32)] * len(CACHES), list(prompt)
    for _ in range(count):
        held = pasts[0].shape[2]
        feeds = {
            "input_ids": np.array([tokens[held:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(held, len(tokens))[None],
            "use_cache_branch": np.array([held > 0]),
        } | {f"past_key_values.{name}": past for name, past in zip(CACHES, pasts, strict=True)}
        logits, *pasts = session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]
